#include "models/blocks/rotation.h"

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "base/log.h"

namespace onebit::models {
namespace {

constexpr std::string_view kPrefix = "prism.hadamard.";
constexpr std::string_view kKeys[] = {"version",     "block_size",   "transform",
                                      "axis",        "sign_mode",    "sign_widths",
                                      "sign_values", "weight_names", "inverse_weight_names",
                                      "tied_output", "gdn_v_grouped"};

std::string key(std::string_view name) { return std::string(kPrefix) + std::string(name); }

// Whether the file has any prism.hadamard.* key. An unknown one is refused.
bool has_keys(const Metadata& metadata) {
  bool found = false;
  for (const auto& [name, value] : metadata.entries()) {
    if (!name.starts_with(kPrefix)) continue;
    found = true;
    if (std::ranges::find(kKeys, name.substr(kPrefix.size())) != std::end(kKeys)) continue;
    fail(ErrorCode::kUnsupported, "metadata {} may change the rotation and is not implemented",
         printable(name));
  }
  return found;
}

void require_text(const Metadata& metadata, std::string_view name, std::string_view wanted) {
  const std::string stated = metadata.string(key(name)).value_or("");
  if (stated == wanted) return;
  fail(ErrorCode::kUnsupported, "metadata {} is '{}', which is not implemented; '{}' is", key(name),
       printable(stated), wanted);
}

std::set<std::string> read_names(const Metadata& metadata, std::string_view name) {
  const MetaValue::Strings* names = metadata.strings(key(name));
  return names != nullptr ? std::set(names->begin(), names->end()) : std::set<std::string>();
}

}  // namespace

Rotation::Rotation(const ModelFile& file) {
  const Metadata& metadata = file.metadata;
  if (!has_keys(metadata)) return;
  const bool tied = metadata.boolean(key("tied_output")).value_or(false);
  if (const int64_t version = metadata.integer(key("version")).value_or(0);
      version != (tied ? 2 : 1)) {
    fail(ErrorCode::kUnsupported,
         "metadata {} is {}; only 1 without tied_output and 2 with it are implemented",
         key("version"), version);
  }
  require_text(metadata, "transform", "normalized-sylvester-walsh-hadamard");
  require_text(metadata, "axis", "input-last-dimension");
  const int64_t block = metadata.integer(key("block_size")).value_or(0);
  if (block < 1 || block > 1 << 20 || !std::has_single_bit(static_cast<uint64_t>(block))) {
    fail(ErrorCode::kBadInput, "metadata {} is {}, not a power of two up to 2^20",
         key("block_size"), block);
  }
  block_ = static_cast<int>(block);
  if (metadata.string(key("sign_mode")) != "identity") read_signs(metadata);
  groups_value_heads_ = metadata.boolean(key("gdn_v_grouped")).value_or(false);

  inputs_ = read_names(metadata, "weight_names");
  tables_ = read_names(metadata, "inverse_weight_names");
  if (inputs_.empty())
    fail(ErrorCode::kBadInput, "metadata {} is missing or empty", key("weight_names"));
  unused_ = inputs_;
  unused_.insert(tables_.begin(), tables_.end());
  const bool rotated_tied_head =
      tables_.contains("token_embd.weight") && file.find("output.weight") == nullptr;
  if (tied != rotated_tied_head || inputs_.contains("token_embd.weight")) {
    fail(ErrorCode::kBadInput,
         "metadata {} must be true exactly when there is no output.weight and token_embd.weight is "
         "among the inverse_weight_names, and weight_names may not hold that tensor",
         key("tied_output"));
  }
  if (tied) inputs_.insert("token_embd.weight");
}

void Rotation::read_signs(const Metadata& metadata) {
  require_text(metadata, "sign_mode", "explicit");
  const MetaValue::Integers* widths = metadata.integers(key("sign_widths"));
  const MetaValue::Integers* values = metadata.integers(key("sign_values"));
  if (widths == nullptr || values == nullptr || widths->empty()) {
    fail(ErrorCode::kBadInput, "metadata {} or sign_values is missing", key("sign_widths"));
  }
  if (std::ranges::any_of(*values, [](int64_t sign) { return sign != 1 && sign != -1; })) {
    fail(ErrorCode::kBadInput, "metadata {} holds something other than 1 and -1",
         key("sign_values"));
  }
  auto next = values->begin();
  for (const int64_t width : *widths) {
    if (width < 1 || width > values->end() - next || signs_.contains(static_cast<int>(width))) {
      fail(ErrorCode::kBadInput,
           "metadata {} holds {}, which is repeated or is not within sign_values",
           key("sign_widths"), width);
    }
    signs_[static_cast<int>(width)].assign(next, next + width);
    next += width;
  }
  if (next != values->end())
    fail(ErrorCode::kBadInput, "metadata {} is longer than its widths", key("sign_values"));
}

ValueId Rotation::rotate(Builder& graph, ValueId x, const Tensor& weight, bool inverse) {
  const int width = graph.width(x);
  if (width % block_ != 0 || (!signs_.empty() && !signs_.contains(width))) {
    fail(ErrorCode::kBadInput, "tensor {} has rows of {}, which {} or sign_widths does not suit",
         weight.name, width, key("block_size"));
  }
  return graph.rotate(x, signs_.empty() ? nullptr : &graph.constant(signs_.at(width)), block_,
                      inverse);
}

ValueId Rotation::input(Builder& graph, ValueId x, const Tensor& weight) {
  if (!rotates(weight)) return x;
  unused_.erase(weight.name);
  if (!rotated_.contains(x)) rotated_[x] = rotate(graph, x, weight, false);
  return rotated_.at(x);
}

ValueId Rotation::unrotate_rows(Builder& graph, ValueId rows, const Tensor& table) {
  if (!tables_.contains(table.name)) return rows;
  unused_.erase(table.name);
  return rotate(graph, rows, table, true);
}

void Rotation::ignore(const std::string& prefix) {
  std::erase_if(unused_, [&](const std::string& name) { return name.starts_with(prefix); });
}

void Rotation::refuse_leftovers() const {
  if (unused_.empty()) return;
  fail(ErrorCode::kUnsupported,
       "metadata {}* lists {}, which is absent or whose rotation is not implemented; without it "
       "the weights would give noise",
       kPrefix, printable(*unused_.begin()));
}

}  // namespace onebit::models
