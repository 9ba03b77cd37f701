#pragma once

// The JSON of requests and responses: parsing within the server's limits, and a light writer.

#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/json.h"
#include "server/http/api_error.h"

namespace onebit::server {

// A value in a parsed request. Asking it for the wrong type throws a 400 that gives its path.
using Field = JsonField;

// Parses a JSON object, or throws a 400 if `text` is anything else or is past a limit on size or
// depth. Invalid UTF-8 and unpaired surrogate escapes become U+FFFD. `name` names the text in
// errors. `parsed_bytes`, if given, receives an estimate of the memory that the result holds.
Field parse_json_object(const std::string& text, const std::string& name = "the body",
                        size_t* parsed_bytes = nullptr);

// A JSON value under construction, held as its serialised text, which makes it cheap enough to
// build for every token. Bytes that are not UTF-8 become U+FFFD.
class Json {
 public:
  Json() : text_("null") {}
  Json(bool value) : text_(value ? "true" : "false") {}
  Json(std::integral auto value) : text_(std::to_string(value)) {}
  Json(double value);  // NaN and infinity become null
  Json(std::string_view text);
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const Field& field) : text_(field.dump()) {}
  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}
  template <class T>
  Json(const std::vector<T>& items) : text_("[]") {
    for (const T& item : items) push(item);
  }

  static Json raw(std::string text);  // `text` is already JSON
  static Json object(std::initializer_list<std::pair<std::string_view, Json>> members = {});
  static Json array(std::initializer_list<Json> items = {});

  Json& add(std::string_view key, const Json& value);  // adds a new member to an object
  Json& add_all(const Json& object);                   // adds every member of `object`
  Json& push(const Json& item);                        // appends to an array

  const std::string& text() const { return text_; }

 private:
  Json& append(std::string_view entries);

  std::string text_;
};

inline HttpResponse json_response(const Json& json) { return {.body = json.text()}; }

}  // namespace onebit::server
