#include <map>
#include <mutex>

#include "os/file.h"
#include "os/windows/win32.h"

namespace onebit::os {
namespace {

// Keeps each mapped file open, because a view does not, and a deleted file loses its bytes when its
// last handle closes.
struct OpenFiles {
  std::mutex mutex;
  std::map<const void*, Handle> by_view;
};

OpenFiles& open_files() {
  static OpenFiles& files = *new OpenFiles;  // never freed, to outlive static mappings
  return files;
}

}  // namespace

const uint8_t* map_file(Descriptor file, size_t bytes) {
  HANDLE self = GetCurrentProcess();
  HANDLE copy = nullptr;
  if (!succeeded(
          DuplicateHandle(self, handle_of(file), self, &copy, 0, FALSE, DUPLICATE_SAME_ACCESS)))
    return nullptr;
  Handle kept(copy);
  const Handle mapping(CreateFileMappingW(copy, nullptr, PAGE_READONLY, 0, 0, nullptr));
  const void* view = mapping ? MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, bytes) : nullptr;
  if (!succeeded(view != nullptr)) return nullptr;
  const std::scoped_lock lock(open_files().mutex);
  open_files().by_view[view] = std::move(kept);
  return static_cast<const uint8_t*>(view);
}

// Windows refuses to truncate a file that is mapped.
bool mapping_has_faulted(const uint8_t* /*data*/) { return false; }

void unmap_file(const uint8_t* data, size_t /*bytes*/) {
  const std::scoped_lock lock(open_files().mutex);
  UnmapViewOfFile(data);
  open_files().by_view.erase(data);
}

// VirtualUnlock() on pages that are not locked removes them from the working set.
void release_mapped(const uint8_t* data, size_t bytes) {
  VirtualUnlock(const_cast<uint8_t*>(data), bytes);
}

}  // namespace onebit::os
