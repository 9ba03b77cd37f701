#include "server/http/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <vector>

#include "base/fail.h"
#include "tokenizer/text_stream.h"

namespace onebit::server {
namespace {

constexpr size_t kMaxDepth = 64;
constexpr int kMaxValues = 1 << 21;
// The most keys, strings, arrays and objects in one JSON text. Each is a heap allocation.
constexpr int kMaxAllocations = 1 << 19;
constexpr size_t kBytesPerAllocation = 64;
constexpr size_t kBytesPerValue = 32;  // a 16-byte node, in a vector that may be half empty
// Looking up a key scans its object, so reading a large object takes quadratic time. Each object
// may have kFreeKeys, and all of them together kMaxFurtherKeys more.
constexpr int kFreeKeys = 64;
constexpr int kMaxFurtherKeys = 4096;

// Throws a 400 for JSON that is too deep or has too many values or keys. It counts brackets,
// quotes, commas and colons, before any tree is built. Returns an estimate of the bytes that the
// parsed text will take.
size_t check_limits(const std::string& text, const std::string& name) {
  const auto refuse = [&](const std::string& limit) {
    throw ApiError(400, fmt::format("{} has {}", name, limit));
  };
  std::vector<int> keys{0};  // the number of keys so far in each open array or object
  int values = 0;
  int allocations = 0;
  int further_keys = 0;
  bool quoted = false;
  for (const char *at = text.data(), *end = at + text.size(); at < end; ++at) {
    if (!quoted && (*at == '"' || *at == '[' || *at == '{') && ++allocations > kMaxAllocations) {
      refuse(fmt::format("more JSON keys, strings, arrays and objects than the limit of {}",
                         kMaxAllocations));
    }
    if (*at == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (*at == '\\') ++at;
    } else if (*at == '[' || *at == '{' || *at == ',') {
      if (*at != ',') keys.push_back(0);
      if (keys.size() > kMaxDepth + 1)
        refuse(fmt::format("JSON nested deeper than the limit of {}", kMaxDepth));
      if (++values > kMaxValues)
        refuse(fmt::format("more JSON values than the limit of {}", kMaxValues));
    } else if (*at == ']' || *at == '}') {
      if (keys.size() > 1) keys.pop_back();
    } else if (*at == ':') {
      if (++keys.back() > kFreeKeys) ++further_keys;
      if (further_keys > kMaxFurtherKeys) {
        refuse(fmt::format("more keys than the limit: {} in each object, and {} more in all",
                           kFreeKeys, kMaxFurtherKeys));
      }
    }
  }
  return text.size() + kBytesPerValue * values + kBytesPerAllocation * allocations;
}

// Returns the UTF-16 code unit of the \uXXXX escape at `at`, or 0 if there is no such escape.
unsigned escaped_unit(std::string_view text, size_t at) {
  if (at + 6 > text.size() || text[at] != '\\' || text[at + 1] != 'u') return 0;
  unsigned unit = 0;
  const char* end = text.data() + at + 6;
  return std::from_chars(end - 4, end, unit, 16).ptr == end ? unit : 0;
}

// Replaces each unpaired surrogate escape with \ufffd. JavaScript and Python write one for a
// string that was cut inside an emoji.
std::string replace_lone_surrogates(std::string text) {
  const auto is_high = [](unsigned unit) { return unit >= 0xD800 && unit < 0xDC00; };
  const auto is_low = [](unsigned unit) { return unit >= 0xDC00 && unit < 0xE000; };
  for (size_t at = 0; (at = text.find('\\', at)) != std::string::npos; at += 2) {
    const unsigned unit = escaped_unit(text, at);
    if (is_high(unit) && is_low(escaped_unit(text, at + 6))) {
      at += 6;
    } else if (is_high(unit) || is_low(unit)) {
      text.replace(at + 2, 4, "fffd");
    }
  }
  return text;
}

[[noreturn]] void throw_bad_request(const std::string& message, const std::string& path) {
  throw ApiError(400, message, path);
}

void append_quoted(std::string_view text, std::string& to) {
  const auto is_plain = [](char byte) {
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
  };
  if (std::ranges::all_of(text, is_plain)) {
    to.append(1, '"').append(text).push_back('"');
  } else {
    to += quote_json(text);
  }
}

}  // namespace

Field parse_json_object(const std::string& text, const std::string& name, size_t* parsed_bytes) {
  const size_t bytes = check_limits(text, name);
  if (parsed_bytes != nullptr) *parsed_bytes = bytes;
  Field root =
      Field::parse(replace_lone_surrogates(valid_utf8(text)), name, {.fail = throw_bad_request});
  if (!root.is_object()) root.must_be("a JSON object");
  return root;
}

Json::Json(double value) : text_(std::isfinite(value) ? fmt::format("{}", value) : "null") {
  if (text_.find_first_of(".en") == std::string::npos) text_ += ".0";
}

Json::Json(std::string_view text) { append_quoted(text, text_); }

Json Json::raw(std::string text) {
  Json json;
  json.text_ = std::move(text);
  return json;
}

Json Json::object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  size_t bytes = 2;
  for (const auto& [key, value] : members) bytes += key.size() + value.text_.size() + 4;
  Json json = raw("{}");
  json.text_.reserve(bytes);
  for (const auto& [key, value] : members) json.add(key, value);
  return json;
}

Json Json::array(std::initializer_list<Json> items) {
  Json json = raw("[]");
  for (const Json& item : items) json.push(item);
  return json;
}

Json& Json::add(std::string_view key, const Json& value) {
  text_.pop_back();
  if (text_.size() > 1) text_ += ',';
  append_quoted(key, text_);
  text_.append(1, ':').append(value.text_).push_back('}');
  return *this;
}

Json& Json::add_all(const Json& object) {
  return append(std::string_view(object.text_).substr(1, object.text_.size() - 2));
}

Json& Json::push(const Json& item) { return append(item.text_); }

Json& Json::append(std::string_view entries) {
  if (entries.empty()) return *this;
  const char closer = text_.back();
  text_.pop_back();
  if (text_.size() > 1) text_ += ',';
  text_.append(entries).push_back(closer);
  return *this;
}

}  // namespace onebit::server
