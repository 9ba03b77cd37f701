#include "formats/json.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <limits>
#include <mutex>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"

namespace onebit {
namespace {

using Node = nlohmann::ordered_json;

constexpr size_t kMaxDepth = 64;
constexpr size_t kMaxUnread = 32;

// A SAX handler that builds the tree. nlohmann's own builder scans an ordered object for every key
// that it adds, which would take minutes on a tokenizer's vocabulary.
class TreeBuilder {
 public:
  Node root;
  std::string fault;  // why parsing stopped, as a predicate such as "is not valid JSON: ..."

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(value); }
  static bool binary(Node::binary_t& /*value*/) { return false; }
  bool start_array(size_t /*size*/) { return open(); }
  bool start_object(size_t /*size*/) { return open(); }

  bool key(std::string& name) {
    open_.back().keys.push_back(name);
    return true;
  }

  bool end_array() { return close(std::move(open_.back().values)); }

  bool end_object() {
    constexpr size_t kMaxScanned = 16;
    Container& container = open_.back();
    Node::object_t members;
    members.reserve(container.keys.size());
    std::unordered_map<std::string_view, Node*> by_key;
    for (size_t i = 0; i < container.keys.size(); ++i) {
      const std::string& name = container.keys[i];
      if (container.keys.size() <= kMaxScanned) {
        members[name] = std::move(container.values[i]);
        continue;
      }
      Node*& value = by_key[name];
      if (value == nullptr) value = &members.emplace_back(name, nullptr).second;
      *value = std::move(container.values[i]);
    }
    return close(std::move(members));
  }

  bool parse_error(size_t /*at*/, const std::string& /*token*/, const Node::exception& error) {
    // Drops the tag from what(): "[json.exception.parse_error.101] parse error at line 1, ...".
    const std::string_view cause = error.what();
    fault = "is not valid JSON: " + printable(cause.substr(cause.find(' ') + 1), 200);
    return false;
  }

 private:
  struct Container {
    std::vector<std::string> keys;  // empty for an array
    Node::array_t values;
  };

  bool add(Node value) {
    (open_.empty() ? root : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  bool open() {
    open_.emplace_back();
    if (open_.size() <= kMaxDepth) return true;
    fault = fmt::format("has JSON nested deeper than the limit of {}", kMaxDepth);
    return false;
  }

  bool close(Node container) {
    open_.pop_back();
    return add(std::move(container));
  }

  std::vector<Container> open_;
};

std::string replace_infinity(std::string_view original) {
  constexpr std::string_view kWord = "Infinity";
  std::string text(original);
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') quoted = !quoted;
    if (quoted && text[i] == '\\') ++i;
    if (!quoted && text[i] == 'I' && text.compare(i, kWord.size(), kWord) == 0)
      text.replace(i, kWord.size(), "1.00e308");
  }
  return text;
}

bool same_value(const Node& a, const Node& b) {
  if (!a.is_structured() || a.type() != b.type()) return a == b;
  if (a.is_array()) return std::equal(a.begin(), a.end(), b.begin(), b.end(), same_value);
  const auto is_in_b = [&](const auto& member) {
    const auto found = b.find(member.first);
    return found != b.end() && same_value(member.second, *found);
  };
  return a.size() == b.size() && std::ranges::all_of(a.get_ref<const Node::object_t&>(), is_in_b);
}

std::string dump_node(const Node& node) {
  return node.dump(-1, ' ', false, Node::error_handler_t::replace);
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

// The parsed tree, and what has been read of it.
struct JsonField::Document {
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

  [[noreturn]] void reject(const std::string& message, const std::string& path = {}) const {
    if (options.fail != nullptr) options.fail(message, path);
    throw Error(ErrorCode::kBadInput, path.empty() ? message : name + ": " + message);
  }

  Node root;
  std::string name;
  JsonOptions options;
  std::mutex mutex;
  std::unordered_map<const Node*, uint8_t> uses;
};

JsonField JsonField::parse(std::string_view text, const std::string& name, JsonOptions options) {
  const auto document = std::make_shared<Document>();
  document->name = name;
  document->options = options;
  const std::string finite = options.infinity ? replace_infinity(text) : "";
  if (options.infinity) text = finite;
  TreeBuilder builder;
  if (!Node::sax_parse(text, &builder, Node::input_format_t::json, true, options.comments))
    document->reject(name + " " + builder.fault);
  document->root = std::move(builder.root);
  return {document, &document->root};
}

JsonField JsonField::open(const std::string& path, size_t max_bytes) {
  return parse(read_text_file(path, max_bytes), path, {.infinity = true});
}

JsonField JsonField::open_optional(const std::string& path, size_t max_bytes) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) ? open(path, max_bytes) : parse("null", path);
}

JsonField::operator bool() const { return node_ != nullptr && !node_->is_null(); }
bool JsonField::is_boolean() const { return node_ != nullptr && node_->is_boolean(); }
bool JsonField::is_number() const { return node_ != nullptr && node_->is_number(); }
bool JsonField::is_string() const { return node_ != nullptr && node_->is_string(); }
bool JsonField::is_array() const { return node_ != nullptr && node_->is_array(); }
bool JsonField::is_object() const { return node_ != nullptr && node_->is_object(); }

bool JsonField::equals(const JsonField& other) const {
  return *this && other && same_value(*node_, *other.node_);
}

JsonField JsonField::operator[](std::string_view key) const {
  if (node_ == nullptr) return {document_, nullptr, parent_, fmt::format("{}.{}", key_, key)};
  if (*this && !is_object()) must_be("an object");
  document_->mark(node_, Document::kLookedInto);
  const auto found = node_->find(std::string(key));
  if (found == node_->end()) return {document_, nullptr, node_, fmt::format(".{}", key)};
  document_->mark(&*found, Document::kLookedUp);
  return {document_, &*found};
}

std::vector<std::string> JsonField::unread(bool nested) const {
  std::vector<std::string> paths;
  if (!is_object()) return paths;
  const std::string own_path = path();
  const std::lock_guard lock(document_->mutex);
  document_->list_unread(*node_, own_path.empty() ? "" : own_path + ".", nested, paths);
  return paths;
}

std::vector<std::string> JsonField::keys() const {
  std::vector<std::string> names;
  if (!*this) return names;
  if (!is_object()) must_be("an object");
  for (auto item = node_->begin(); item != node_->end(); ++item) names.push_back(item.key());
  return names;
}

std::vector<std::pair<std::string_view, JsonField>> JsonField::members() const {
  std::vector<std::pair<std::string_view, JsonField>> all;
  if (!*this) return all;
  if (!is_object()) must_be("an object");
  all.reserve(node_->size());
  for (const auto& [key, value] : node_->get_ref<const Node::object_t&>())
    all.emplace_back(key, JsonField(document_, &value));
  return all;
}

bool JsonField::was_read(std::string_view key) const {
  if (!is_object()) return false;
  const auto found = node_->find(std::string(key));
  const std::lock_guard lock(document_->mutex);
  return found != node_->end() && document_->has(*found, Document::kLookedUp);
}

size_t JsonField::size() const {
  if (*this && !is_array()) must_be("an array");
  return *this ? node_->size() : 0;
}

JsonField JsonField::at(size_t index) const {
  if (index >= size()) must_be(fmt::format("an array of at least {}", index + 1));
  return {document_, &(*node_)[index]};
}

std::optional<bool> JsonField::boolean() const {
  if (!*this) return std::nullopt;
  if (!is_boolean()) must_be("true or false");
  return node_->get<bool>();
}

std::optional<double> JsonField::real() const {
  if (!*this) return std::nullopt;
  if (!is_number()) must_be("a number");
  return node_->get<double>();
}

std::optional<float> JsonField::number() const {
  if (!*this) return std::nullopt;
  if (!is_number() || std::abs(node_->get<double>()) > std::numeric_limits<float>::max())
    must_be("a finite number");
  return node_->get<float>();
}

std::optional<int64_t> JsonField::integer(int64_t min, int64_t max) const {
  if (!*this) return std::nullopt;
  const double value = is_number() ? node_->get<double>() : 0.5;
  if (value != std::floor(value) || value < static_cast<double>(min) ||
      value > static_cast<double>(max)) {
    must_be(fmt::format("an integer from {} to {}", min, max));
  }
  return static_cast<int64_t>(value);
}

std::optional<uint64_t> JsonField::bits() const {
  if (!*this) return std::nullopt;
  if (node_->is_number_integer()) return node_->get<uint64_t>();
  const double value = is_number() ? node_->get<double>() : 0.5;
  if (value != std::floor(value) || value < -0x1p63 || value >= 0x1p64) must_be("an integer");
  return value < 0 ? static_cast<uint64_t>(static_cast<int64_t>(value))
                   : static_cast<uint64_t>(value);
}

std::optional<std::string> JsonField::string() const {
  return *this ? std::optional(text()) : std::nullopt;
}

const std::string& JsonField::text() const {
  if (!is_string()) must_be("a string");
  return node_->get_ref<const std::string&>();
}

std::string JsonField::object_text() const {
  if (*this && !is_object()) must_be("an object");
  return *this ? dump() : "";
}

std::string JsonField::dump() const {
  if (node_ == nullptr) return "null";
  document_->mark(node_, Document::kDumped);
  return dump_node(*node_);
}

const std::string& JsonField::document_name() const { return document_->name; }

std::string JsonField::path() const {
  const std::string path =
      path_to(document_->root, node_ != nullptr ? node_ : parent_).value_or("") + key_;
  return path.starts_with('.') ? path.substr(1) : path;
}

void JsonField::must_be(const std::string& expected) const {
  const std::string where = path();
  const std::string subject = where.empty() ? document_->name : "'" + where + "'";
  document_->reject(subject + " must be " + expected, where);
}

std::string quote_json(std::string_view text) { return dump_node(text); }

}  // namespace onebit
