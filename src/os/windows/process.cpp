#include "os/process.h"

#include <array>
#include <cerrno>
#include <filesystem>

#include "os/system.h"
#include "os/windows/win32.h"

namespace onebit::os {
namespace {

HANDLE as_handle(intptr_t value) { return handle_of(static_cast<Descriptor>(value)); }

// Finds an .exe on the PATH, or returns "". Left to itself, CreateProcess would search the current
// folder first, and would pass a batch file's arguments to a shell.
std::wstring find_program(const std::string& name) {
  std::wstring file = widen(name);
  if (file.size() < 4 || lstrcmpiW(file.c_str() + file.size() - 4, L".exe") != 0) file += L".exe";
  if (std::filesystem::path(file).has_parent_path()) return file;
  const std::wstring folders = widen(variable("PATH"));
  if (folders.empty()) return {};
  return text_from([&](wchar_t* text, DWORD room) {
    return SearchPathW(folders.c_str(), file.c_str(), nullptr, room, text, nullptr);
  });
}

// Quotes arguments as the C runtime parses them: backslashes are special only before a quote.
std::wstring command_line(const std::vector<std::string>& arguments) {
  std::string line;
  for (const std::string& argument : arguments) {
    line += line.empty() ? "\"" : " \"";
    size_t backslashes = 0;
    for (const char letter : argument) {
      if (letter == '"') line.append(backslashes + 1, '\\');
      backslashes = letter == '\\' ? backslashes + 1 : 0;
      line += letter;
    }
    line.append(backslashes, '\\').append("\"");
  }
  return widen(line);
}

// Returns an inheritable copy of the stream's handle, or one to NUL if there is no such stream.
Handle inheritable(std::FILE* stream) {
  HANDLE self = GetCurrentProcess();
  HANDLE copy = nullptr;
  if (stream != nullptr && HandleToLong(handle_of(stream)) > 0 &&
      DuplicateHandle(self, handle_of(stream), self, &copy, 0, TRUE, DUPLICATE_SAME_ACCESS) !=
          FALSE) {
    return Handle(copy);
  }
  SECURITY_ATTRIBUTES inherited{sizeof inherited, nullptr, TRUE};
  return open_shared("NUL", GENERIC_READ | GENERIC_WRITE, OPEN_EXISTING, 0, &inherited);
}

// Creates a suspended process that inherits only the three handles in `streams`.
bool create(const std::wstring& program, std::wstring line, std::array<HANDLE, 3> streams,
            DWORD flags, PROCESS_INFORMATION& child) {
  SIZE_T size = 0;
  InitializeProcThreadAttributeList(nullptr, 1, 0, &size);
  std::vector<uint64_t> room(size / sizeof(uint64_t) + 1);
  STARTUPINFOEXW start{};
  start.StartupInfo = {.cb = sizeof start,
                       .dwFlags = STARTF_USESTDHANDLES,
                       .hStdInput = streams[0],
                       .hStdOutput = streams[1],
                       .hStdError = streams[2]};
  start.lpAttributeList = reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(room.data());
  if (!succeeded(InitializeProcThreadAttributeList(start.lpAttributeList, 1, 0, &size)))
    return false;
  const bool started =
      succeeded(UpdateProcThreadAttribute(
          start.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST,
          static_cast<void*>(streams.data()), sizeof streams, nullptr, nullptr)) &&
      succeeded(CreateProcessW(program.c_str(), line.data(), nullptr, nullptr, TRUE,
                               flags | EXTENDED_STARTUPINFO_PRESENT | CREATE_SUSPENDED, nullptr,
                               nullptr, &start.StartupInfo, &child));
  DeleteProcThreadAttributeList(start.lpAttributeList);
  return started;
}

}  // namespace

bool Process::start(const Launch& launch) {
  const std::wstring program = find_program(launch.arguments[0]);
  if (program.empty()) {
    errno = ENOENT;
    return false;
  }
  const Handle input = inheritable(launch.input);
  const Handle output = inheritable(launch.output);
  const Handle errors = inheritable(launch.errors != nullptr ? launch.errors : stderr);
  PROCESS_INFORMATION child{};
  if (!create(program, command_line(launch.arguments), {input.get(), output.get(), errors.get()},
              launch.apart ? CREATE_NEW_PROCESS_GROUP : 0, child)) {
    return false;
  }
  id_ = HandleToLong(child.hProcess);
  if (launch.apart || launch.max_memory != 0)
    group_ = HandleToLong(CreateJobObjectW(nullptr, nullptr));
  if (group_ != 0 && launch.max_memory != 0) {
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
    limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_PROCESS_MEMORY;
    limits.ProcessMemoryLimit = launch.max_memory;
    SetInformationJobObject(as_handle(group_), JobObjectExtendedLimitInformation, &limits,
                            sizeof limits);
  }
  if (group_ != 0) AssignProcessToJobObject(as_handle(group_), child.hProcess);
  ResumeThread(child.hThread);
  CloseHandle(child.hThread);
  return true;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it is a member on other systems
bool Process::start_copy(const std::function<int()>& /*work*/, std::FILE* /*output*/,
                         uint64_t /*max_memory*/) {
  errno = ENOSYS;
  return false;
}

std::optional<Exit> Process::poll() {
  if (id_ == 0 || WaitForSingleObject(as_handle(id_), 0) == WAIT_TIMEOUT) return exit_;
  DWORD status = 1;
  GetExitCodeProcess(as_handle(id_), &status);
  CloseHandle(as_handle(id_));
  id_ = 0;
  exit_ = Exit{false, static_cast<int>(status)};
  return exit_;
}

Process::~Process() {
  if (id_ != 0) {
    if (group_ != 0) TerminateJobObject(as_handle(group_), 1);
    TerminateProcess(as_handle(id_), 1);
    WaitForSingleObject(as_handle(id_), INFINITE);
    CloseHandle(as_handle(id_));
  }
  if (group_ != 0) CloseHandle(as_handle(group_));
}

int process_id() { return static_cast<int>(GetCurrentProcessId()); }

}  // namespace onebit::os
