#pragma once

// The project's checked JSON reader. nlohmann's header is slow to compile, so it stays behind this
// one.

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace onebit {

struct JsonOptions {
  bool comments = false;
  // Accepts the bare word Infinity, which Python writes, as 1e308.
  bool infinity = false;
  // If set, it is called on any error, to throw the caller's own exception in place of
  // Error(kBadInput). `path` is that of the field at fault, or empty.
  void (*fail)(const std::string& message, const std::string& path) = nullptr;
};

// A value in a parsed document, which it keeps alive. Null counts as absent, and so does everything
// below an absent field. Asking for the wrong type throws an error that gives the field's path,
// such as 'messages[2].content'. Several threads may hold fields of one document.
class JsonField {
 public:
  // Parses in linear time, to a depth of 64. Members keep their order, and of duplicate keys the
  // last value counts. `name` names the text in errors.
  static JsonField parse(std::string_view text, const std::string& name, JsonOptions options = {});
  // Reads and parses a file. It accepts a byte order mark, and the bare Infinity that Python
  // writes.
  static JsonField open(const std::string& path, size_t max_bytes);
  // Like open(), but gives an absent field if there is no such file.
  static JsonField open_optional(const std::string& path, size_t max_bytes);

  explicit operator bool() const;
  bool exists() const { return node_ != nullptr; }  // true for an explicit null too
  bool is_boolean() const;
  bool is_number() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;
  bool is(std::string_view value) const { return is_string() && text() == value; }
  bool equals(const JsonField& other) const;  // objects may differ in their members' order

  // An object's members. A lookup scans the object, so read a large one through members().
  JsonField operator[](std::string_view key) const;
  std::vector<std::string> keys() const;
  std::vector<std::pair<std::string_view, JsonField>> members() const;

  // Whether operator[] has found this member.
  bool was_read(std::string_view key) const;
  // The paths of the non-null members that operator[] has never looked up, such as "foo", at most
  // 32. With `nested`, also those inside each object that was looked into and not taken whole by
  // dump(), such as "messages[].foo".
  std::vector<std::string> unread(bool nested = false) const;

  // An array's items; an absent array has none.
  struct Iterator {
    const JsonField* array;
    size_t index;

    JsonField operator*() const { return array->at(index); }
    void operator++() { ++index; }
    bool operator==(const Iterator&) const = default;
  };
  size_t size() const;
  JsonField at(size_t index) const;
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size()}; }

  // Typed getters. Those that return an optional give nothing for an absent field. 7.0 counts as an
  // integer, since some writers have only one kind of number.
  std::optional<bool> boolean() const;
  std::optional<double> real() const;
  std::optional<float> number() const;  // within float's range
  std::optional<int64_t> integer(int64_t min, int64_t max) const;
  std::optional<uint64_t> bits() const;  // any 64-bit integer; a negative one wraps around
  std::optional<std::string> string() const;
  const std::string& text() const;  // a string that must be present
  std::string object_text() const;  // an object as JSON; empty if absent

  std::string dump() const;
  const std::string& document_name() const;
  std::string path() const;  // searches the whole document, so it is for error messages only
  [[noreturn]] void must_be(const std::string& expected) const;

 private:
  using Node = nlohmann::ordered_json;
  struct Document;

  JsonField(std::shared_ptr<Document> document, const Node* node, const Node* parent = nullptr,
            std::string key = {})
      : document_(std::move(document)), node_(node), parent_(parent), key_(std::move(key)) {}

  std::shared_ptr<Document> document_;
  const Node* node_;
  // For a field that the document lacks: its nearest ancestor that exists, and the path from there.
  const Node* parent_;
  std::string key_;
};

// `text` as a JSON string, with its quotes. Bytes that are not UTF-8 become U+FFFD.
std::string quote_json(std::string_view text);

}  // namespace onebit
