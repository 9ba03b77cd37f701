#include "npu/repack.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "formats/q4nx/q4nx.h"
#include "hub/disk.h"
#include "models/import/q4nx_config.h"
#include "models/registry.h"
#include "npu/packer.h"
#include "npu/tokenizer_files.h"

namespace onebit::npu {
namespace {

namespace fs = std::filesystem;
using q4nx::TensorLayout;

// Tensors that some GGUFs store as one fused tensor, with the parts' rows concatenated in order.
struct Fusion {
  std::string_view whole;
  std::array<std::string_view, 3> parts;
};

constexpr Fusion kFusions[] = {{"attn_qkv", {"attn_q", "attn_k", "attn_v"}},
                               {"attn_qkv_gate", {"attn_qkv", "attn_gate"}},
                               {"ssm_beta_alpha", {"ssm_beta", "ssm_alpha"}},
                               {"ffn_gate_up_exps", {"ffn_gate_exps", "ffn_up_exps"}}};

int64_t matrix_rows(const TensorLayout& layout) {
  return layout.shape[layout.shape.size() == 1 ? 0 : 1];
}

// Finds the fused tensor that holds a Q4NX tensor's rows. Names are blk.N.STEM.SUFFIX.
Packing find_fused(const ModelFile& model, const std::vector<TensorLayout>& layouts,
                   const TensorLayout& layout) {
  const size_t end = layout.gguf_name.rfind('.');
  const size_t start = layout.gguf_name.rfind('.', end - 1) + 1;
  const auto renamed = [&](std::string_view stem) {
    return std::string(layout.gguf_name).replace(start, end - start, stem);
  };
  for (const Fusion& fusion : kFusions) {
    const Tensor* whole = model.find(renamed(fusion.whole));
    if (whole == nullptr) continue;
    std::optional<int64_t> first;
    int64_t total = 0;
    for (const std::string_view stem : fusion.parts) {
      const auto part = std::ranges::find(layouts, renamed(stem), &TensorLayout::gguf_name);
      if (part == layouts.end()) continue;
      if (part->gguf_name == layout.gguf_name) first = total;
      total += matrix_rows(*part);
    }
    const int64_t own = matrix_rows(layout);
    if (!first || whole->matrix.rows * whole->matrix.columns !=
                      layout.rows() / own * total * layout.columns())
      continue;
    return {layout, whole, [own, total, offset = *first](int64_t row) {
              const int64_t matrix = row / own;  // the expert, in a stack of them
              return matrix * total + offset + row % own;
            }};
  }
  return {layout};
}

bool has_shape(const Tensor& tensor, const TensorLayout& layout) {
  return tensor.matrix.columns == layout.shape[0] &&
         tensor.matrix.rows * tensor.matrix.columns == layout.rows() * layout.columns();
}

std::vector<Packing> match_tensors(const ModelFile& model, const q4nx::Config& config) {
  const std::vector<TensorLayout> layouts = q4nx::list_layouts(config.metadata);
  std::vector<Packing> packings;
  std::set<const Tensor*> taken;
  for (const TensorLayout& layout : layouts) {
    Packing packing{layout, model.find(layout.gguf_name)};
    if (packing.source == nullptr && layout.gguf_name == "output.weight")
      packing.source = model.find("token_embd.weight");
    if (packing.source == nullptr || !has_shape(*packing.source, layout))
      packing = find_fused(model, layouts, layout);
    if (packing.source == nullptr && layout.optional) continue;
    if (packing.source == nullptr) {
      fail(ErrorCode::kUnsupported,
           "Q4NX needs a tensor {} that this model does not have in that shape", layout.gguf_name);
    }
    taken.insert(packing.source);
    packings.push_back(std::move(packing));
  }
  const std::string architecture = *config.metadata.string("general.architecture");
  const int64_t layers = *config.metadata.integer(architecture + ".block_count");
  for (const Tensor& tensor : model.tensors) {
    const bool drafts =
        tensor.name.starts_with("blk.") && std::strtol(&tensor.name[4], nullptr, 10) >= layers;
    if (taken.contains(&tensor) || config.vectors.contains(tensor.name) || drafts) continue;
    fail(ErrorCode::kUnsupported, "Q4NX cannot express this {} model's tensor {}", architecture,
         printable(tensor.name));
  }
  return packings;
}

// Returns the safetensors header of model.q4nx. With `flat_grid`, a quantised matrix's rows and
// columns of tiles are written as one dimension, as every architecture but qwen35moe has them.
std::string make_header(const std::vector<Packing>& packings, bool flat_grid) {
  std::string json;
  uint64_t offset = 0;
  for (const Packing& packing : packings) {
    const TensorLayout& layout = packing.layout;
    std::vector<int64_t> shape = layout.stored_shape();
    if (layout.tiled() && flat_grid) shape = {shape[0] * shape[1]};
    if (layout.tiled()) shape.push_back(static_cast<int64_t>(packing.tile()));
    std::string extents;
    for (const int64_t extent : shape)
      extents += (extents.empty() ? "" : ",") + std::to_string(extent);
    json += fmt::format(R"({}"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                        json.empty() ? "{" : ",", layout.name,
                        layout.tiled()                    ? "I8"
                        : layout.form == q4nx::Form::kF32 ? "F32"
                                                          : "BF16",
                        extents, offset, offset + packing.bytes());
    offset += packing.bytes();
  }
  json += "}";
  json.resize(round_up<size_t>(json.size(), 8), ' ');
  const uint64_t length = json.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + json;
}

void require_ours(const fs::path& folder, const ModelFile& model, const TextFiles& files) {
  if (std::error_code ignored; fs::equivalent(folder, model.path, ignored)) {
    fail(ErrorCode::kUsage, "the output, {}, is the source itself; give it another name",
         folder.string());
  }
  const fs::path config = folder / "config.json";
  if (hub::is_file(config) &&
      read_file(config.string()).find("\"onebit_q4nx_version\"") != std::string::npos)
    return;
  for (const fs::path& path : hub::children(folder)) {
    if (path.filename() != kQ4nxWeights && !files.contains(path.filename().string())) continue;
    fail(ErrorCode::kUsage, "{} belongs to another model and would be replaced; name a new folder",
         path.string());
  }
}

}  // namespace

uint64_t write_q4nx(const ModelFile& model, const fs::path& folder, const ProgressFn& progress) {
  build_program(model);  // checks every shape and key
  const std::string config_text = q4nx::write_config(model);
  const q4nx::Config config = q4nx::read_config(config_text, "this model's config.json in Q4NX");
  std::vector<Packing> packings = match_tensors(model, config);
  // Widest types first, as in safetensors, so that each tensor is aligned for its type.
  std::ranges::sort(packings, {}, [](const Packing& each) {
    return std::tuple(each.layout.tiled(), each.layout.form != q4nx::Form::kF32, each.layout.name);
  });
  TextFiles files = tokenizer_files(model.metadata);
  files["config.json"] = config_text;
  require_ours(folder, model, files);

  uint64_t total = 0;
  for (const Packing& packing : packings) total += packing.bytes();
  const bool existed = hub::is_folder(folder);
  hub::make_folders(folder);
  try {
    hub::require_space(folder, total, "the Q4NX folder");
    AtomicFile weights((folder / kQ4nxWeights).string());
    const std::string header =
        make_header(packings, !q4nx::is_hybrid(*config.metadata.string("general.architecture")));
    weights.write(header);
    uint64_t done = 0;
    for (const Packing& packing : packings) {
      pack(packing, [&](std::span<const uint8_t> bytes) {
        weights.write(bytes.data(), bytes.size());
        done += bytes.size();
        if (progress) progress({"Repacking", done, total});
      });
    }
    model.require_intact();
    // The old weights go first, or an interruption could leave them with the new config files.
    hub::remove_file(folder / kQ4nxWeights);
    for (const auto& [name, text] : files) hub::write_small_file(folder / name, text);
    weights.commit();
    return header.size() + total;
  } catch (const Error&) {
    if (!existed) hub::remove_empty_folders(folder);
    throw;
  }
}

}  // namespace onebit::npu
