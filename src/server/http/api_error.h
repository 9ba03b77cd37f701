#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "server/http/http.h"

namespace onebit::server {

// A failure as the client will see it.
class ApiError : public std::runtime_error {
 public:
  ApiError(int http_status, const std::string& message, std::string field = {},
           std::string error_code = {})
      : std::runtime_error(message),
        status(http_status),
        param(std::move(field)),
        code(std::move(error_code)) {}

  int status;
  std::string param;  // the request's field that is at fault, if one is
  std::string code;

  // Set for a prompt that is too long. Clients trim their history by these token counts.
  struct ContextOverflow {
    size_t prompt_tokens = 0;  // a lower bound if tokenizing stopped early
    int context = 0;
  };
  std::optional<ContextOverflow> overflow;
};

// What open requests are told when the server stops.
ApiError stopping_error();

// The exception that is being handled. An Error is the request's fault, unless it is of memory or
// of the device.
ApiError current_error();

// In OpenAI's shape.
HttpResponse error_response(const ApiError& error);

}  // namespace onebit::server
