#include "models/import/importer.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/fail.h"
#include "base/half.h"
#include "base/log.h"
#include "quant/decode.h"

namespace onebit::models {
namespace {

float mean_magnitude(const Matrix& matrix) {
  std::vector<float> values(matrix.columns);
  double total = 0;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    decode_row(matrix, row, values.data());
    for (const float value : values) total += std::abs(value);
  }
  return static_cast<float>(total / static_cast<double>(matrix.rows * matrix.columns));
}

bool any_name(const std::map<std::string, Safetensor>& tensors, std::string_view prefix) {
  const auto next = tensors.lower_bound(std::string(prefix));
  return next != tensors.end() && next->first.starts_with(prefix);
}

}  // namespace

Importer::Importer(std::string folder, Config& config, std::map<std::string, Safetensor> tensors,
                   Part part)
    : hidden(config.hidden),
      folder_(std::move(folder)),
      config_(config),
      multimodal_(any_name(tensors, "model.language_model.") ||
                  any_name(tensors, "language_model.") || any_name(tensors, "model.text_model.")) {
  if (part == Part::kVisionTower) {
    unused_ = std::move(tensors);
    return;
  }
  for (auto& [stored, tensor] : tensors) {
    const std::string name = text_model_name(stored);
    if (!name.empty() && !unused_.emplace(name, std::move(tensor)).second) {
      fail(ErrorCode::kBadInput, "{}: tensor {} is there under two names", folder_,
           printable(name));
    }
  }
  if (any_name(unused_, config.model_class.root)) root_ = config.model_class.root;
  read_rotation();
}

// Returns the name that a checkpoint of the text model alone would give a tensor, or an empty
// string for a tensor of a vision or audio tower.
std::string Importer::text_model_name(const std::string& name) const {
  constexpr std::pair<std::string_view, std::string_view> kPrefixes[] = {
      {"model.language_model.model.", "model."},
      {"model.language_model.", "model."},
      {"model.text_model.", "model."},
      {"language_model.model.", "model."},
      {"language_model.lm_head.", "lm_head."},
      {"language_model.", ""},
      {"lm_head.", "lm_head."},
      {"mtp.", "mtp."},
      {"model.mtp.", "mtp."}};
  for (const auto& [stored, plain] : kPrefixes) {
    if (name.starts_with(stored)) return std::string(plain) + name.substr(stored.size());
  }
  if (multimodal_ || name.starts_with("visual.")) return {};
  // The first BERT checkpoints have TensorFlow's names for a layer norm's weight and bias.
  if (name.ends_with("LayerNorm.gamma")) return name.substr(0, name.size() - 5) + "weight";
  if (name.ends_with("LayerNorm.beta")) return name.substr(0, name.size() - 4) + "bias";
  return name;
}

int64_t Importer::rows_of(const std::string& name) const {
  const auto found = unused_.find(from_ + name);
  return found == unused_.end() || found->second.shape.empty() ? 0 : found->second.shape[0];
}

void Importer::enter(std::string from, std::string to) {
  from_ = std::move(from);
  to_ = std::move(to);
}

void Importer::decoder(const std::function<void(int64_t)>& import_layer, const Names& names) {
  const Shape table{config_.vocabulary, hidden};
  std::string embedding = root_ + names.embedding + ".weight";
  // If the embedding and the LM head are tied, a checkpoint may store the table under either name.
  const bool only_head = !has(embedding) && has("lm_head.weight") && config_.tied.value_or(true);
  const bool own_head = !only_head && has_own_head(embedding);
  if (only_head) embedding = "lm_head.weight";
  copy(embedding, "token_embd.weight", table);
  for (int64_t layer = 0; layer < config_.layers; ++layer) {
    enter(fmt::format("{}{}{}.", root_, names.layers, layer), fmt::format("blk.{}.", layer));
    import_layer(layer);
  }
  enter("", "");
  norm(root_ + names.last_norm, names.last_norm_name);
  if (own_head && root_.empty() && !has("lm_head.weight")) {
    // AutoModel saves no head. Such a model gives embeddings and no logits.
    config_.set("onebit.headless", MetaValue::boolean(true));
  } else if (own_head) {
    copy("lm_head.weight", "output.weight", table);
  }
  drop("lm_head.weight");
}

// A checkpoint may store a tied head a second time. transformers unties the two if they differ.
bool Importer::has_own_head(const std::string& embedding) const {
  const auto head = unused_.find("lm_head.weight");
  if (head == unused_.end()) return !config_.tied.value_or(true);
  const auto table = unused_.find(embedding);
  return !config_.tied.value_or(false) || table == unused_.end() ||
         !std::ranges::equal(head->second.bytes, table->second.bytes);
}

void Importer::drop(const std::string& prefix) {
  std::erase_if(unused_, [start = from_ + prefix](const auto& entry) {
    return entry.first.starts_with(start);
  });
}

std::pair<std::string, Safetensor> Importer::extract(const std::string& name, const Shape& shape) {
  auto node = unused_.extract(from_ + name);
  if (node.empty()) fail(ErrorCode::kBadInput, "{}: tensor {}{} is missing", folder_, from_, name);
  if (node.mapped().shape != shape) {
    fail(ErrorCode::kBadInput, "{}: tensor {} has shape {}, but config.json implies {}", folder_,
         node.key(), shape_text(node.mapped().shape), shape_text(shape));
  }
  return {node.key(), std::move(node.mapped())};
}

SourceTensor Importer::take(const std::string& name, const Shape& shape) {
  const auto origin = extract(name, shape);
  const Safetensor& stored = origin.second;
  const bool doubles = stored.dtype == "F64";
  const std::optional<Type> type = type_from_name(doubles ? "F32" : stored.dtype);
  if (!type) {
    fail(ErrorCode::kUnsupported,
         "{}: tensor {} has dtype {}; only F64, F32, F16 and BF16 are supported", folder_,
         origin.first, printable(stored.dtype));
  }
  Matrix matrix{*type, 1, shape.back(), stored.bytes.data()};
  for (size_t i = 0; i + 1 < shape.size(); ++i) matrix.rows *= shape[i];
  std::shared_ptr<std::vector<float>> narrowed;
  if (doubles) {
    narrowed = std::make_shared<std::vector<float>>();
    for (size_t at = 0; at < stored.bytes.size(); at += sizeof(double))
      narrowed->push_back(static_cast<float>(load_unaligned<double>(&stored.bytes[at])));
    matrix.data = reinterpret_cast<const uint8_t*>(narrowed->data());
  }
  return {.tensor = {"", Shape(shape.rbegin(), shape.rend()), matrix},
          .origins = {origin},
          .storage = narrowed};
}

float Importer::take_scale(const std::string& module) {
  const std::string name = module + ".weight_scale";
  if (const auto found = unused_.find(from_ + name);
      found != unused_.end() && found->second.shape.empty()) {
    found->second.shape = {1};
  }
  const float scale = take(name, {1}).values()[0];
  return config_.ternary == Ternary::kDivided ? 1 / scale : scale;
}

SourceTensor Importer::take_matrix(const std::string& module, const Shape& shape) {
  const std::string name = module + ".weight";
  const bool scaled =
      config_.ternary == Ternary::kDivided || config_.ternary == Ternary::kMultiplied;
  const bool packed =
      scaled && has(name) && unused_.at(from_ + name).dtype == "U8" && shape[0] % 4 == 0;
  SourceTensor weight;
  if (packed) {
    const auto origin = extract(name, {shape[0] / 4, shape[1]});
    const Matrix matrix{Type::kF32, shape[0], shape[1], origin.second.bytes.data()};
    weight = {.tensor = {"", {shape[1], shape[0]}, matrix},
              .coding = Coding::kPacked,
              .origins = {origin}};
  } else {
    weight = take(name, shape);
  }
  if (packed || (scaled && has(module + ".weight_scale"))) weight.scale = take_scale(module);
  if (config_.ternary == Ternary::kOnline) {
    weight.coding = Coding::kMaster;
    weight.scale = std::max(mean_magnitude(weight.tensor.matrix), 1e-5F);
    weight.release();
  }
  if (!std::isfinite(weight.scale)) {
    fail(ErrorCode::kBadInput, "{}: the scale of {}{} is not a finite number", folder_, from_,
         name);
  }
  return weight;
}

void Importer::put(const std::string& name, SourceTensor tensor) {
  tensor.tensor.name = to_ + name;
  imported_.push_back(std::move(tensor));
}

void Importer::norm(const std::string& module, const std::string& name, int64_t width) {
  const Shape shape{width != 0 ? width : hidden};
  const SourceTensor weight = take(module + ".weight", shape);
  const auto shift = [offset = norm_offset](float value) { return value + offset; };
  put(name + ".weight", norm_offset == 0 ? weight : map_values(weight, shift));
  if (has(module + ".bias")) copy(module + ".bias", name + ".bias", shape);
}

void Importer::linear(const std::string& module, const std::string& name, const Shape& shape,
                      bool bias, const IndexMap& rows) {
  // Microsoft's BitNet embedders have a norm on each matrix's input, and master weights that their
  // config does not announce. The norm's weight has no offset, even in Gemma.
  if (has(module + ".norm.weight")) {
    copy(module + ".norm.weight", name + "_norm_in.weight", {shape[1]});
    if (config_.ternary == Ternary::kNone) config_.ternary = Ternary::kOnline;
  }
  const SourceTensor weight = take_matrix(module, shape);
  put(name + ".weight", rows ? pick_rows(weight, shape, rows) : weight);
  if (!bias) return;
  SourceTensor offsets = take(module + ".bias", {shape[0]});
  if (config_.ternary == Ternary::kMultiplied) offsets.scale = weight.scale;
  put(name + ".bias", rows ? pick_rows(offsets, {shape[0]}, rows) : offsets);
}

// Reads hadamard_packing.json, in which PrismML's checkpoints list the matrices that have a
// Hadamard rotation folded in.
void Importer::read_rotation() {
  const std::string path = folder_ + "/hadamard_packing.json";
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) return;
  const Section top = Section::open(path, size_t{16} << 20);
  const bool tied = top.flag("tied_output");
  if (const int64_t version = top.count("schema_version"); version > 3 || tied != (version == 3)) {
    top.refuse("schema_version", "; 3 is with tied_output, and 1 and 2 without");
  }
  top.only("kind", R"("hadamard-weight-fold")");
  const Section transform = top.section("transform");
  transform.only("name", R"("normalized-signed-sylvester-walsh-hadamard")");

  const auto set = [&](std::string_view key, MetaValue value) {
    config_.metadata.set(fmt::format("prism.hadamard.{}", key), std::move(value));
  };
  set("version", MetaValue::u32(tied ? 2 : 1));
  if (tied) set("tied_output", MetaValue::boolean(true));
  set("block_size", MetaValue::u32(transform.size("block_size")));
  set("transform", MetaValue::string("normalized-sylvester-walsh-hadamard"));
  set("axis", MetaValue::string("input-last-dimension"));
  set("sign_mode", MetaValue::string(transform.text("sign_mode", "")));
  if (transform.text("sign_mode", "") != "identity") {
    const Section signs = top.section("signs");
    MetaValue::Integers widths;
    MetaValue::Integers values;
    for (const std::string& width : signs.keys()) {
      const std::vector<double> numbers = signs.numbers(width);
      const bool valid =
          std::ranges::all_of(numbers, [](double sign) { return std::abs(sign) == 1; });
      if (!valid || std::to_string(numbers.size()) != width)
        signs.invalid(width, "that many of 1 and -1");
      widths.push_back(std::ssize(numbers));
      values.insert(values.end(), numbers.begin(), numbers.end());
    }
    set("sign_widths", MetaValue::i32_array(std::move(widths)));
    set("sign_values", MetaValue::i32_array(std::move(values)));
  }
  for (const Section& record : top.sections("tensors")) {
    record.only("axis", "-1");
    const bool table = record.text("role", "") == "inverse-after-lookup";
    if (!table) record.only("role", R"("fold-before-matmul")");
    const std::string name = text_model_name(record.text("name", "?"));
    if (name.empty()) continue;
    if (!unused_.contains(name)) record.invalid("name", "a tensor of the checkpoint");
    rotated_[name] = table;
  }
  if (rotated_.empty()) top.invalid("tensors", "a list of the rotated tensors");
}

void Importer::list_rotated_tensors() {
  MetaValue::Strings matrices;
  MetaValue::Strings tables;
  for (const SourceTensor& each : imported_) {
    const auto listed = std::ranges::count_if(
        each.origins, [&](const auto& from) { return rotated_.contains(from.first); });
    if (listed == 0) continue;
    if (listed != std::ssize(each.origins)) {
      fail(ErrorCode::kUnsupported, "{}: only some parts of {} are rotated", folder_,
           each.tensor.name);
    }
    (rotated_.at(each.origins.front().first) ? tables : matrices).push_back(each.tensor.name);
  }
  Metadata& metadata = config_.metadata;
  metadata.set("prism.hadamard.weight_names", MetaValue::string_array(std::move(matrices)));
  if (!tables.empty())
    metadata.set("prism.hadamard.inverse_weight_names", MetaValue::string_array(std::move(tables)));
  // Records that a Hadamard-rotated ssm_out keeps the checkpoint's order of value heads.
  metadata.set("prism.hadamard.gdn_v_grouped", MetaValue::boolean(true));
}

std::vector<SourceTensor> Importer::finish() {
  for (const auto& [name, tensor] : unused_) {
    if (name.ends_with("rotary_emb.inv_freq") || name.starts_with("mtp.")) continue;
    fail(ErrorCode::kUnsupported, "{}: tensor {} is no part of the {} that config.json describes",
         folder_, printable(name), config_.model_class.name);
  }
  enter("", "");
  for (const auto& [name, values] : config_.vectors)
    put(name, float_tensor(values, {std::ssize(values)}));
  if (!rotated_.empty()) list_rotated_tensors();
  return std::move(imported_);
}

}  // namespace onebit::models
