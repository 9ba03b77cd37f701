#pragma once

#include <memory>
#include <optional>
#include <string>

namespace onebit::npu {

// One HTTP request to 127.0.0.1, never through a proxy, whose reply is read as it comes. To destroy
// it closes the connection.
class Exchange {
 public:
  Exchange(int port, const std::string& path,
           const std::string& json = {});  // with no JSON it is a GET
  ~Exchange();

  // Waits a few hundredths of a second at most, and adds to `received`. Returns whether anything
  // came.
  bool pump();

  std::string received;
  std::optional<std::string> end;  // why it broke off, or empty if it is whole

 private:
  struct Handles;
  std::unique_ptr<Handles> handles_;
};

}  // namespace onebit::npu
