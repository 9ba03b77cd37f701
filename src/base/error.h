#pragma once

// The project's exception type, and the error codes that choose exit statuses and HTTP statuses.

#include <stdexcept>
#include <string>

namespace onebit {

enum class ErrorCode {
  kBadInput,     // a damaged file or an invalid request
  kUnsupported,  // valid, but not implemented
  kNotFound,
  kUsage,        // a wrong command line: exit status 2
  kOutOfMemory,  // exit status 3
  kIo,           // the disk or the network failed
  kDevice,       // the device is absent or has faulted
};

// Its message names the cause, and is shown to the user unchanged.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace onebit
