// A program for the tests of src/os to start. The first argument says what it does.

#include <chrono>
#include <cstdio>
#include <thread>

#include "base/file.h"
#include "os/terminal.h"

int main(int argc, char** argv) {
  using namespace onebit;
  const std::vector<std::string> arguments = os::start_program(argc, argv);
  const auto print = [](const std::string& text) {
    std::fwrite(text.data(), 1, text.size(), stdout);
  };
  const std::string& task = arguments.at(1);
  if (task == "copy") print(read_file("-"));
  if (task == "sleep") std::this_thread::sleep_for(std::chrono::minutes(1));
  for (size_t i = 2; task == "echo" && i < arguments.size(); ++i) print("[" + arguments[i] + "]");
  for (int i = 0; task == "flood" && i < 60'000; ++i) {
    print(std::string(1000, 'x'));
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (task != "fail") return 0;
  std::fputs("it failed", stderr);
  return 7;
}
