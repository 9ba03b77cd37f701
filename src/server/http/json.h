#pragma once

// Reading and writing JSON. The library stays behind this header, since it is slow to compile.

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/http/api_error.h"

namespace onebit::server {

// A value in a parsed document, which it keeps alive. Null counts as absent, and so does all that
// is below an absent field. Asking for the wrong type throws a 400 that gives the path, such as
// 'messages[2].content'.
class Field {
 public:
  // Parses a JSON object within the limits on depth and size. Invalid UTF-8 and unpaired surrogate
  // escapes become U+FFFD. Of duplicate keys the last counts. `what` names the text in errors.
  static Field parse(const std::string& text, const std::string& what = "the body",
                     bool with_comments = false);

  explicit operator bool() const;
  bool is_boolean() const;
  bool is_number() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;
  bool is(std::string_view text) const { return is_string() && this->text() == text; }
  bool equals(const Field& other) const;

  Field operator[](std::string_view key) const;
  std::vector<std::string> keys() const;

  // The paths of the non-null members that operator[] has never looked up, such as "foo", at most
  // 32. With `nested`, also those inside each object that was looked into and not taken whole by
  // dump(), such as "messages[].foo".
  std::vector<std::string> unread(bool nested = false) const;

  // An array's items; an absent one has none.
  struct Iterator {
    const Field* array;
    size_t index;

    Field operator*() const { return array->at(index); }
    void operator++() { ++index; }
    bool operator==(const Iterator&) const = default;
  };
  size_t size() const;
  Field at(size_t index) const;
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size()}; }

  std::optional<bool> boolean() const;
  std::optional<float> number() const;
  // These two take 7.0 as 7: some clients have only one kind of number.
  std::optional<int64_t> integer(int64_t min, int64_t max) const;
  std::optional<uint64_t> bits() const;  // of any 64-bit integer, signed or not
  std::optional<std::string> string() const;
  const std::string& text() const;  // a string that must be there
  std::string object_text() const;  // empty if absent

  std::string dump() const;
  std::string path() const;       // searches the document
  size_t document_bytes() const;  // an estimate of the memory that the whole document takes
  [[noreturn]] void must_be(const std::string& expected) const;

 private:
  using Node = nlohmann::ordered_json;

  struct Document;

  Field(std::shared_ptr<Document> document, const Node* node, const Node* parent = nullptr,
        std::string key = {})
      : document_(std::move(document)), node_(node), parent_(parent), key_(std::move(key)) {}

  std::shared_ptr<Document> document_;
  const Node* node_;
  // For an absent field: its nearest ancestor that exists, and the path from there.
  const Node* parent_;
  std::string key_;
};

// A value, held as its text, and cheap enough to make for every token. Bytes that are not UTF-8
// become U+FFFD.
class Json {
 public:
  Json() : text_("null") {}
  Json(bool value) : text_(value ? "true" : "false") {}
  Json(std::integral auto value) : text_(std::to_string(value)) {}
  Json(double value);  // null unless it is finite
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

  static Json raw(std::string text);
  static Json object(std::initializer_list<std::pair<std::string_view, Json>> members = {});
  static Json array(std::initializer_list<Json> items = {});

  Json& add(std::string_view key, const Json& value);  // to an object that lacks the key
  Json& add_all(const Json& object);
  Json& push(const Json& item);  // to an array

  const std::string& text() const { return text_; }

 private:
  Json& append(std::string_view entries);

  std::string text_;
};

inline HttpResponse json_response(const Json& json) { return {.body = json.text()}; }

}  // namespace onebit::server
