#include "server/http/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <mutex>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/fail.h"
#include "base/log.h"
#include "tokenizer/text_stream.h"

namespace onebit::server {
namespace {

using Node = nlohmann::ordered_json;

constexpr size_t kMaxDepth = 64;
constexpr int kMaxValues = 1 << 21;
// Keys, strings, arrays and objects, each of which is a heap allocation.
constexpr int kMaxAllocations = 1 << 19;
constexpr size_t kBytesPerAllocation = 64;
constexpr size_t kMaxUnread = 32;
// An ordered object finds a key by a scan, so reading one costs the square of its size.
constexpr int kFreeKeys = 64;
constexpr int kMaxFurtherKeys = 4096;

// Counts brackets, commas and colons, so that nothing is built of a text that is past a limit.
// Returns an estimate of the memory that the parsed text will take.
size_t check_limits(const std::string& text, const std::string& what) {
  const auto refuse = [&](const std::string& limit) {
    throw ApiError(400, fmt::format("{} has {}", what, limit));
  };
  std::vector<int> keys{0};  // of each open array or object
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
  return text.size() + 2 * sizeof(Node) * values + kBytesPerAllocation * allocations;
}

// The UTF-16 code unit of the \uXXXX escape at `at`, or 0 if there is no such escape.
unsigned escaped_unit(std::string_view text, size_t at) {
  if (at + 6 > text.size() || text[at] != '\\' || text[at + 1] != 'u') return 0;
  unsigned unit = 0;
  const char* end = text.data() + at + 6;
  return std::from_chars(end - 4, end, unit, 16).ptr == end ? unit : 0;
}

// JavaScript and Python write an unpaired surrogate for a string that was cut inside an emoji.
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

std::string dump_node(const Node& node) {
  return node.dump(-1, ' ', false, Node::error_handler_t::replace);
}

void append_quoted(std::string_view text, std::string& to) {
  const auto is_plain = [](char byte) {
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
  };
  if (std::ranges::all_of(text, is_plain)) {
    to.append(1, '"').append(text).push_back('"');
  } else {
    to += dump_node(text);
  }
}

std::optional<std::string> path_to(const Node& from, const Node* target) {
  if (&from == target) return "";
  if (!from.is_structured()) return std::nullopt;
  size_t index = 0;
  for (auto item = from.begin(); item != from.end(); ++item, ++index) {
    const std::optional<std::string> rest = path_to(*item, target);
    if (rest)
      return (from.is_array() ? fmt::format("[{}]", index) : "." + printable(item.key())) + *rest;
  }
  return std::nullopt;
}

}  // namespace

// The parsed tree, and what has been read of it. Several threads may hold fields of one document.
struct Field::Document {
  enum Use : uint8_t { kLookedUp = 1, kLookedInto = 2, kDumped = 4 };

  void mark(const Node* node, Use use) {
    const std::lock_guard lock(mutex);
    uses[node] |= use;
  }

  bool has(const Node& node, Use use) const {
    const auto found = uses.find(&node);
    return found != uses.end() && (found->second & use) != 0;
  }

  // Adds to `paths` the members of the object `node` that were not looked up. `prefix` is its path.
  void list_unread(const Node& node, const std::string& prefix, bool nested,
                   std::vector<std::string>& paths) const {
    for (auto member = node.begin(); member != node.end(); ++member) {
      if (member->is_null() || paths.size() == kMaxUnread) continue;
      const std::string path = prefix + printable(member.key(), 64);
      if (!has(*member, kLookedUp)) {
        if (std::ranges::count(paths, path) == 0) paths.push_back(path);
      } else if (nested) {
        list_unread_below(*member, path, paths);
      }
    }
  }

  void list_unread_below(const Node& node, const std::string& path,
                         std::vector<std::string>& paths) const {
    if (!node.is_structured() || has(node, kDumped)) return;
    if (node.is_array()) {
      const std::string item_path = path + "[]";
      for (const Node& item : node) list_unread_below(item, item_path, paths);
    } else if (has(node, kLookedInto)) {
      list_unread(node, path + ".", true, paths);
    }
  }

  Node root;
  size_t bytes = 0;
  std::mutex mutex;
  std::unordered_map<const Node*, uint8_t> uses;
};

Field Field::parse(const std::string& text, const std::string& what, bool with_comments) {
  const auto document = std::make_shared<Document>();
  document->bytes = with_comments ? text.size() : check_limits(text, what);
  try {
    const auto check_depth = [&](int depth, Node::parse_event_t /*event*/, Node& /*node*/) {
      if (depth <= static_cast<int>(kMaxDepth)) return true;
      throw ApiError(
          400, fmt::format("{} has JSON nested deeper than the limit of {}", what, kMaxDepth));
    };
    document->root =
        Node::parse(replace_lone_surrogates(valid_utf8(text)),
                    with_comments ? check_depth : Node::parser_callback_t(), true, with_comments);
  } catch (const Node::exception& error) {
    // It reads "[json.exception.parse_error.101] parse error at line 1, ...".
    const std::string_view cause = error.what();
    throw ApiError(400, fmt::format("{} is not valid JSON: {}", what,
                                    printable(cause.substr(cause.find(' ') + 1), 200)));
  }
  if (!document->root.is_object())
    throw ApiError(400, fmt::format("{} must be a JSON object", what));
  return {document, &document->root};
}

Field::operator bool() const { return node_ != nullptr && !node_->is_null(); }
bool Field::is_boolean() const { return node_ != nullptr && node_->is_boolean(); }
bool Field::is_number() const { return node_ != nullptr && node_->is_number(); }
bool Field::is_string() const { return node_ != nullptr && node_->is_string(); }
bool Field::is_array() const { return node_ != nullptr && node_->is_array(); }
bool Field::is_object() const { return node_ != nullptr && node_->is_object(); }
bool Field::equals(const Field& other) const { return *this && other && *node_ == *other.node_; }

Field Field::operator[](std::string_view key) const {
  if (node_ == nullptr) return {document_, nullptr, parent_, fmt::format("{}.{}", key_, key)};
  if (*this && !is_object()) must_be("an object");
  document_->mark(node_, Document::kLookedInto);
  const auto found = node_->find(std::string(key));
  if (found == node_->end()) return {document_, nullptr, node_, fmt::format(".{}", key)};
  document_->mark(&*found, Document::kLookedUp);
  return {document_, &*found};
}

std::vector<std::string> Field::unread(bool nested) const {
  std::vector<std::string> paths;
  if (!is_object()) return paths;
  const std::string own_path = path();
  const std::lock_guard lock(document_->mutex);
  document_->list_unread(*node_, own_path.empty() ? "" : own_path + ".", nested, paths);
  return paths;
}

std::vector<std::string> Field::keys() const {
  std::vector<std::string> names;
  if (!*this) return names;
  if (!is_object()) must_be("an object");
  for (auto item = node_->begin(); item != node_->end(); ++item) names.push_back(item.key());
  return names;
}

size_t Field::size() const {
  if (*this && !is_array()) must_be("an array");
  return *this ? node_->size() : 0;
}

Field Field::at(size_t index) const {
  if (index >= size()) must_be(fmt::format("an array of at least {}", index + 1));
  return {document_, &(*node_)[index]};
}

std::optional<bool> Field::boolean() const {
  if (!*this) return std::nullopt;
  if (!is_boolean()) must_be("true or false");
  return node_->get<bool>();
}

std::optional<float> Field::number() const {
  if (!*this) return std::nullopt;
  if (!is_number() || std::abs(node_->get<double>()) > std::numeric_limits<float>::max())
    must_be("a finite number");
  return node_->get<float>();
}

std::optional<int64_t> Field::integer(int64_t min, int64_t max) const {
  if (!*this) return std::nullopt;
  const double real = is_number() ? node_->get<double>() : 0.5;
  if (real != std::floor(real) || real < static_cast<double>(min) ||
      real > static_cast<double>(max)) {
    must_be(fmt::format("an integer from {} to {}", min, max));
  }
  return static_cast<int64_t>(real);
}

std::optional<uint64_t> Field::bits() const {
  if (!*this) return std::nullopt;
  if (node_->is_number_integer()) return node_->get<uint64_t>();
  const double real = is_number() ? node_->get<double>() : 0.5;
  if (real != std::floor(real) || real < -0x1p63 || real >= 0x1p64) must_be("an integer");
  return real < 0 ? static_cast<uint64_t>(static_cast<int64_t>(real)) : static_cast<uint64_t>(real);
}

std::optional<std::string> Field::string() const {
  return *this ? std::optional(text()) : std::nullopt;
}

const std::string& Field::text() const {
  if (!is_string()) must_be("a string");
  return node_->get_ref<const std::string&>();
}

std::string Field::object_text() const {
  if (*this && !is_object()) must_be("an object");
  return *this ? dump() : "";
}

std::string Field::dump() const {
  if (node_ == nullptr) return "null";
  document_->mark(node_, Document::kDumped);
  return dump_node(*node_);
}

size_t Field::document_bytes() const { return document_->bytes; }

std::string Field::path() const {
  const std::string path =
      path_to(document_->root, node_ != nullptr ? node_ : parent_).value_or("") + key_;
  return path.empty() ? path : path.substr(1);
}

void Field::must_be(const std::string& expected) const {
  const std::string name = path();
  throw ApiError(400, fmt::format("'{}' must be {}", name, expected), name);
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
