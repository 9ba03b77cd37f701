#include "models/ollama/editor.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/log.h"

namespace onebit::models {
namespace {

bool matches(std::string_view name, std::string_view pattern) {
  return pattern.ends_with('.') ? name.starts_with(pattern) : name == pattern;
}

bool matches_any(const Tensor& tensor, Editor::Patterns patterns) {
  return std::ranges::any_of(patterns,
                             [&](std::string_view each) { return matches(tensor.name, each); });
}

std::vector<std::string> matching_keys(const Metadata& metadata, const std::string& pattern) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : metadata.entries()) {
    if (matches(key, pattern)) keys.push_back(key);
  }
  return keys;
}

}  // namespace

Editor::Editor(ModelFile& file)
    : file_(file), architecture_(file.metadata.string("general.architecture").value_or("")) {}

std::string Editor::full(std::string_view key) const {
  return key.starts_with("tokenizer.") ? std::string(key) : architecture_ + "." + std::string(key);
}

std::optional<int64_t> Editor::integer(std::string_view key) const {
  return file_.metadata.integer(full(key));
}
std::optional<double> Editor::real(std::string_view key) const {
  return file_.metadata.real(full(key));
}
std::optional<std::string> Editor::string(std::string_view key) const {
  return file_.metadata.string(full(key));
}

bool Editor::has_key(Patterns patterns) const {
  return std::ranges::any_of(patterns, [&](std::string_view pattern) {
    return !matching_keys(file_.metadata, full(pattern)).empty();
  });
}

bool Editor::has_tensor(Patterns patterns) const {
  return std::ranges::any_of(file_.tensors,
                             [&](const Tensor& tensor) { return matches_any(tensor, patterns); });
}

void Editor::set(std::string_view key, MetaValue value) {
  file_.metadata.set(full(key), std::move(value));
  changed_ = true;
}

void Editor::set_if_absent(std::string_view key, MetaValue value) {
  if (find(key) == nullptr) set(key, std::move(value));
}

void Editor::set_count(std::string_view key, int64_t count) {
  if (count < 0 || count > UINT32_MAX)
    fail(ErrorCode::kBadInput, "metadata {} would be {}", full(key), count);
  set(key, MetaValue::u32(static_cast<uint32_t>(count)));
}

void Editor::rename_key(std::string_view from, std::string_view to) {
  if (const MetaValue* value = find(from)) set_if_absent(to, *value);
  drop_keys({from});
}

void Editor::drop_keys(Patterns patterns) {
  for (const std::string_view pattern : patterns) {
    for (const std::string& key : matching_keys(file_.metadata, full(pattern))) {
      file_.metadata.erase(key);
      changed_ = true;
    }
  }
}

void Editor::rename_architecture(const std::string& name) {
  Metadata& metadata = file_.metadata;
  for (const std::string& key : matching_keys(metadata, architecture_ + ".")) {
    metadata.set(name + key.substr(architecture_.size()), *metadata.find(key));
    metadata.erase(key);
  }
  metadata.set("general.architecture", MetaValue::string(name));
  architecture_ = name;
  changed_ = true;
}

void Editor::rename_tensor(Tensor& tensor, const std::string& name) {
  if (file_.find(name) != nullptr) {
    fail(ErrorCode::kBadInput, "{} has both {} and {}, which are names of one tensor", file_.path,
         printable(tensor.name), printable(name));
  }
  tensor.name = name;
  changed_ = true;
}

void Editor::rename_tensor_endings(std::string_view from, std::string_view to) {
  for (Tensor& tensor : file_.tensors) {
    if (tensor.name.ends_with(from))
      rename_tensor(tensor, tensor.name.substr(0, tensor.name.size() - from.size()).append(to));
  }
}

void Editor::drop_tensors(Patterns patterns) {
  const auto is_dropped = [&](const Tensor& tensor) { return matches_any(tensor, patterns); };
  if (std::erase_if(file_.tensors, is_dropped) > 0) changed_ = true;
}

}  // namespace onebit::models
