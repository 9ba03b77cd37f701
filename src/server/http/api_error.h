#pragma once

// Errors that are reported to the client, and their HTTP responses.

#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "server/http/http.h"

namespace onebit::server {

// An error with its HTTP status and the fields of OpenAI's error object.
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

// The 503 that open requests get when the server shuts down.
ApiError stopping_error();

// Converts the exception being handled; call it only inside a catch block. An ApiError is returned
// unchanged. An onebit::Error becomes a 400, or a 500 if it is kOutOfMemory or kDevice. Any other
// std::exception becomes a 500.
ApiError current_error();

// Formats an error as OpenAI's API does.
HttpResponse error_response(const ApiError& error);

}  // namespace onebit::server
