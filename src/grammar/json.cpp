#include "grammar/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

namespace onebit::grammar {
namespace {

// Builds a Json tree from nlohmann's SAX events.
class TreeMaker {
 public:
  bool null() { return add({}); }
  bool boolean(bool truth) { return add({.type = Json::kBool, .truth = truth}); }
  bool number_integer(int64_t value) {
    return add({.type = Json::kNumber, .text = std::to_string(value)});
  }
  bool number_unsigned(uint64_t value) {
    return add({.type = Json::kNumber, .text = std::to_string(value)});
  }
  bool number_float(double /*value*/, const std::string& text) {
    return add({.type = Json::kNumber, .text = text});
  }
  bool string(std::string& text) { return add({.type = Json::kString, .text = std::move(text)}); }
  static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_array(size_t /*size*/) { return open(Json::kArray); }
  bool start_object(size_t /*size*/) { return open(Json::kObject); }
  bool end_array() { return close(); }
  bool end_object() { return close(); }
  bool key(std::string& text) {
    open_.back().keys.push_back(std::move(text));
    return true;
  }
  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    why = fmt::format("it is not valid JSON at byte {}", position);
    return false;
  }

  Json root;
  std::string why;

 private:
  bool add(Json value) {
    value.serial = ++values_;
    (open_.empty() ? root : open_.back().items.emplace_back()) = std::move(value);
    return true;
  }

  bool open(Json::Type type) {
    open_.push_back({.type = type});
    if (open_.size() > kMaxJsonDepth)
      why = fmt::format("it nests deeper than the limit of {}", kMaxJsonDepth);
    return why.empty();
  }

  bool close() {
    Json value = std::move(open_.back());
    open_.pop_back();
    value.by_key.resize(value.keys.size());
    std::iota(value.by_key.begin(), value.by_key.end(), 0);
    std::sort(value.by_key.begin(), value.by_key.end(), [&](uint32_t a, uint32_t b) {
      return std::tie(value.keys[a], b) < std::tie(value.keys[b], a);
    });
    return add(std::move(value));
  }

  std::vector<Json> open_;
  uint32_t values_ = 0;
};

}  // namespace

const Json* Json::find(std::string_view key) const {
  const auto at =
      std::partition_point(by_key.begin(), by_key.end(), [&](uint32_t i) { return keys[i] < key; });
  return at != by_key.end() && keys[*at] == key ? &items[*at] : nullptr;
}

std::optional<Json> parse_json(std::string_view text, std::string* why) {
  TreeMaker maker;
  if (const size_t zero = text.find('\0');
      zero != std::string_view::npos) {  // nlohmann would treat a NUL as the end of the text
    maker.why = fmt::format("it is not valid JSON at byte {}", zero + 1);
  } else if (nlohmann::json::sax_parse(text, &maker)) {
    return std::move(maker.root);
  }
  if (why != nullptr) *why = maker.why;
  return std::nullopt;
}

std::string escape_json(std::string_view text) {
  constexpr std::string_view kShort = "\"\\\b\f\n\r\t";
  std::string out;
  for (const char byte : text) {
    if (const size_t at = kShort.find(byte); at != std::string_view::npos) {
      out += {'\\', "\"\\bfnrt"[at]};
    } else if (static_cast<uint8_t>(byte) < ' ') {
      out += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      out += byte;
    }
  }
  return out;
}

std::string dump(const Json& json) {
  if (json.type == Json::kNull) return "null";
  if (json.type == Json::kBool) return json.truth ? "true" : "false";
  if (json.type == Json::kNumber) return json.text;
  if (json.type == Json::kString) return '"' + escape_json(json.text) + '"';
  const bool object = json.type == Json::kObject;
  std::string out = object ? "{" : "[";
  for (size_t i = 0; i < json.items.size(); ++i) {
    if (i > 0) out += ", ";
    if (object) out += '"' + escape_json(json.keys[i]) + "\": ";
    out += dump(json.items[i]);
  }
  return out + (object ? '}' : ']');
}

}  // namespace onebit::grammar
