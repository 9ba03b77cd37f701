#include "server/http/json.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/log.h"

namespace onebit::server {
namespace {

using Node = nlohmann::ordered_json;

constexpr size_t kMaxDepth = 64;
constexpr int kMaxValues = 1 << 21;
// An ordered object finds a key by a scan, so reading one costs the square of its size.
constexpr int kFreeKeys = 64;
constexpr int kMaxFurtherKeys = 4096;

// Counts brackets, commas and colons, so that nothing is built of a text that is past a limit.
void check_limits(const std::string& text, const std::string& what) {
  const auto refuse = [&](const std::string& limit) {
    throw ApiError(400, fmt::format("{} has {}", what, limit));
  };
  std::vector<int> keys{0};  // of each open array or object
  int values = 0;
  int further_keys = 0;
  bool quoted = false;
  for (const char *at = text.data(), *end = at + text.size(); at < end; ++at) {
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

Field Field::parse(const std::string& text, const std::string& what, bool with_comments) {
  if (!with_comments) check_limits(text, what);
  std::shared_ptr<const Node> root;
  try {
    const auto check_depth = [&](int depth, Node::parse_event_t /*event*/, Node& /*node*/) {
      if (depth <= static_cast<int>(kMaxDepth)) return true;
      throw ApiError(
          400, fmt::format("{} has JSON nested deeper than the limit of {}", what, kMaxDepth));
    };
    root = std::make_shared<Node>(Node::parse(
        text, with_comments ? check_depth : Node::parser_callback_t(), true, with_comments));
  } catch (const Node::exception& error) {
    const std::string_view cause =
        error.what();  // "[json.exception.parse_error.101] parse error at line 1, ..."
    throw ApiError(400, fmt::format("{} is not valid JSON: {}", what,
                                    printable(cause.substr(cause.find(' ') + 1), 200)));
  }
  if (!root->is_object()) throw ApiError(400, fmt::format("{} must be a JSON object", what));
  return {root, root.get()};
}

Field::operator bool() const { return node_ != nullptr && !node_->is_null(); }
bool Field::is_boolean() const { return node_ != nullptr && node_->is_boolean(); }
bool Field::is_number() const { return node_ != nullptr && node_->is_number(); }
bool Field::is_string() const { return node_ != nullptr && node_->is_string(); }
bool Field::is_array() const { return node_ != nullptr && node_->is_array(); }
bool Field::is_object() const { return node_ != nullptr && node_->is_object(); }
bool Field::equals(const Field& other) const { return *this && other && *node_ == *other.node_; }

Field Field::operator[](std::string_view key) const {
  if (node_ == nullptr) return {root_, nullptr, parent_, fmt::format("{}.{}", key_, key)};
  if (*this && !is_object()) must_be("an object");
  const auto found = node_->find(std::string(key));
  if (found == node_->end()) return {root_, nullptr, node_, fmt::format(".{}", key)};
  return {root_, &*found};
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
  return {root_, &(*node_)[index]};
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

// 7.0 counts as an integer: some clients have only one kind of number.
std::optional<int64_t> Field::integer(int64_t least, int64_t most) const {
  if (!*this) return std::nullopt;
  const double real = is_number() ? node_->get<double>() : 0.5;
  if (real != std::floor(real) || real < static_cast<double>(least) ||
      real > static_cast<double>(most)) {
    must_be(fmt::format("an integer from {} to {}", least, most));
  }
  return static_cast<int64_t>(real);
}

std::optional<uint64_t> Field::bits() const {
  if (!*this) return std::nullopt;
  if (!node_->is_number_integer()) must_be("an integer");
  return node_->get<uint64_t>();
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

std::string Field::dump() const { return node_ != nullptr ? dump_node(*node_) : "null"; }

std::string Field::path() const {
  const std::string path = path_to(*root_, node_ != nullptr ? node_ : parent_).value_or("") + key_;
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
