#include "convert/section.h"

#include <cmath>
#include <list>
#include <nlohmann/json.hpp>
#include <set>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "tokenizer/json_fields.h"

namespace onebit {
namespace {

using Json = nlohmann::json;

constexpr int kMaxDepth = 32;

// transformers 5 wraps infinity in an object.
bool is_infinity(const Json& value) {
  return value.is_object() && value.value("__float__", Json()) == "Infinity";
}

}  // namespace

struct Section::File {
  std::string path;
  std::list<Json> objects;  // the file's, and those made with defaults
  std::set<std::string> read;
};

Section Section::open(const std::string& path, size_t max_bytes) {
  const auto limit_depth = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxDepth)
      fail(ErrorCode::kBadInput, "{} is nested more than {} deep", path, kMaxDepth);
    return true;
  };
  const auto file = std::make_shared<File>(File{path});
  try {
    file->objects.push_back(
        Json::parse(json_field::with_finite_numbers(read_text_file(path, max_bytes)), limit_depth));
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    fail(ErrorCode::kBadInput, "{} is not valid JSON: {}", path,
         printable(what.substr(what.find(' ') + 1), 200));
  }
  if (!file->objects.front().is_object())
    fail(ErrorCode::kBadInput, "{} is not a JSON object", path);
  return {file, file->objects.front(), ""};
}

const Json* Section::find(const std::string& key) const {
  file_->read.insert(prefix_ + key);
  const auto found = json_->find(key);
  return found == json_->end() || found->is_null() ? nullptr : &*found;
}

bool Section::was_read(const std::string& key) const { return file_->read.contains(prefix_ + key); }

Section Section::section(const std::string& key) const {
  static const Json kEmpty = Json::object();
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) invalid(key, "an object");
  return {file_, value != nullptr ? *value : kEmpty, prefix_ + printable(key) + "."};
}

Section Section::with_defaults(std::string_view json) const {
  Json& merged = file_->objects.emplace_back(Json::parse(json));
  merged.update(*json_);
  return {file_, merged, prefix_};
}

std::vector<std::string> Section::keys() const {
  std::vector<std::string> found;
  for (const auto& [key, value] : json_->get_ref<const Json::object_t&>()) {
    if (!value.is_null()) found.push_back(key);
  }
  return found;
}

bool Section::holds(const std::string& key, std::string_view json) const {
  const Json* value = find(key);
  return value != nullptr && *value == Json::parse(json);
}

double Section::positive(const std::string& key, std::optional<double> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  const double number = value != nullptr && value->is_number() ? value->get<double>() : 0;
  if (number < 1e-30 || number > 1e30) invalid(key, "a positive number");
  return number;
}

int64_t Section::count(const std::string& key, std::optional<double> fallback) const {
  const double number = positive(key, fallback);
  if (number != std::floor(number) || number < 1 || number > 1 << 30)
    invalid(key, "a whole number up to 2^30");
  return static_cast<int64_t>(number);
}

int64_t Section::size(const std::string& key, std::optional<double> fallback) const {
  const int64_t number = count(key, fallback);
  if (number > 1 << 20) invalid(key, "a whole number up to 2^20");
  return number;
}

int64_t Section::size_or_zero(const std::string& key) const {
  return !has(key) || holds(key, "0") ? 0 : size(key);
}

bool Section::flag(const std::string& key, bool fallback) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_boolean()) invalid(key, "true or false");
  return value != nullptr ? value->get<bool>() : fallback;
}

std::string Section::text(const std::string& key, std::string_view fallback) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_string()) invalid(key, "a string");
  return value != nullptr ? value->get<std::string>() : std::string(fallback);
}

const Json& Section::array(const std::string& key, bool (*suits)(const Json&),
                           std::string_view wanted) const {
  static const Json kEmpty = Json::array();
  const Json* value = find(key);
  if (value == nullptr) return kEmpty;
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), suits)) invalid(key, wanted);
  return *value;
}

std::vector<Section> Section::sections(const std::string& key) const {
  std::vector<Section> found;
  const auto suits = [](const Json& each) { return each.is_object(); };
  for (const Json& item : array(key, suits, "a list of objects")) {
    found.push_back({file_, item, fmt::format("{}{}[{}].", prefix_, key, found.size())});
  }
  return found;
}

std::vector<std::string> Section::texts(const std::string& key) const {
  const auto suits = [](const Json& each) { return each.is_string(); };
  return array(key, suits, "a list of strings").get<std::vector<std::string>>();
}

std::vector<double> Section::numbers(const std::string& key) const {
  std::vector<double> found;
  const auto suits = [](const Json& each) { return each.is_number() || is_infinity(each); };
  for (const Json& item : array(key, suits, "a list of numbers")) {
    found.push_back(item.is_number() ? item.get<double>() : HUGE_VAL);
  }
  return found;
}

void Section::only(const std::string& key, std::string_view neutral) const {
  if (has(key) && !holds(key, neutral)) refuse(key);
}

void Section::refuse(const std::string& key, std::string_view advice) const {
  fail(ErrorCode::kUnsupported, "{}: {}{} is {}, which is not implemented{}", file_->path, prefix_,
       printable(key), shown(key), advice);
}

void Section::invalid(const std::string& key, std::string_view wanted) const {
  fail(ErrorCode::kBadInput, "{}: {}{} is {}; it must be {}", file_->path, prefix_, printable(key),
       shown(key), wanted);
}

std::string Section::shown(const std::string& key) const {
  return has(key) ? printable(find(key)->dump()) : "missing";
}

}  // namespace onebit
