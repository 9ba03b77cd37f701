#include "formats/gguf/gguf.h"

#include <algorithm>
#include <filesystem>
#include <unordered_set>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "formats/gguf/header.h"
#include "formats/gguf/i2s_order.h"

namespace onebit {
namespace {

constexpr int64_t kMaxShards = 99999;

struct Shard {
  std::string path;
  std::unique_ptr<MappedFile> file;  // null if the bytes are the caller's
  std::span<const uint8_t> bytes;
  GgufHeader header;
  std::vector<size_t> by_offset;  // indices of the header's entries, in the order of their data
};

Shard read_shard(const std::string& path, std::span<const uint8_t> bytes) {
  Shard shard{path, nullptr, bytes, read_gguf_header(bytes, path)};
  for (size_t i = 0; i < shard.header.entries.size(); ++i) shard.by_offset.push_back(i);
  std::ranges::stable_sort(shard.by_offset, {},
                           [&](size_t i) { return shard.header.entries[i].offset; });
  return shard;
}

Shard open_shard(const std::string& path) {
  auto file = std::make_unique<MappedFile>(path);
  Shard shard = read_shard(path, file->bytes());
  shard.file = std::move(file);
  return shard;
}

// Whether every Q2_0 tensor (GGUF type 42), if it had the block size of `layout`, would end where
// the next tensor starts. The end of a file counts as a next tensor only with `use_file_end`.
bool layout_fits(const std::vector<Shard>& shards, Type layout, bool use_file_end) {
  for (const Shard& shard : shards) {
    const GgufHeader& header = shard.header;
    for (size_t i = 0; i < shard.by_offset.size(); ++i) {
      const GgufEntry& entry = header.entries[shard.by_offset[i]];
      const Matrix& matrix = entry.tensor.matrix;
      if (matrix.type != Type::kQ2_0) continue;
      if (matrix.columns % type_info(layout).block_weights != 0) return false;
      const uint64_t end = entry.offset + tensor_bytes(layout, matrix.rows, matrix.columns);
      const uint64_t padded_end = round_up(end, header.alignment);
      if (i + 1 < shard.by_offset.size()) {
        if (padded_end != header.entries[shard.by_offset[i + 1]].offset) return false;
      } else if (use_file_end) {
        const uint64_t size = shard.bytes.size();
        if (size < header.data_start + end || size > header.data_start + padded_end) return false;
      }
    }
  }
  return true;
}

// GGUF type 42 (Q2_0) has two layouts, with 64 or 128 weights a block. Returns the file's, which
// nothing but the tensors' sizes reveals.
Type layout_of_id_42(const std::vector<Shard>& shards) {
  const std::string& path = shards[0].path;
  const Metadata& metadata = shards[0].header.metadata;
  const MetaValue* version = metadata.find("general.quantization_version");
  if (metadata.find("oxibonsai.quant_format") != nullptr ||
      (version != nullptr && version->type == MetaType::kString)) {
    fail(ErrorCode::kUnsupported,
         "{} was written by oxibonsai, whose type 42 has its scale last and is not Q2_0; use the "
         "publisher's GGUF",
         path);
  }
  // The tensors' offsets are tried before the file's size, so that a truncated file is reported as
  // truncated and not as an unknown layout.
  for (const bool use_file_end : {false, true}) {
    const bool narrow = layout_fits(shards, Type::kQ2_0, use_file_end);
    const bool wide = layout_fits(shards, Type::kQ2_0_128, use_file_end);
    if (narrow != wide) return narrow ? Type::kQ2_0 : Type::kQ2_0_128;
    if (!narrow) {
      fail(
          ErrorCode::kUnsupported,
          "{}: the sizes of its tensors of type 42 fit neither layout of Q2_0 (64 or 128 weights "
          "a block); it is truncated or damaged, or holds bitnet.cpp's TL2, which is not supported",
          path);
    }
  }
  fail(ErrorCode::kUnsupported,
       "{}: its tensors of type 42 are so small that both layouts of Q2_0 (64 and 128 weights a "
       "block) fit them",
       path);
}

void resolve_id_42(std::vector<Shard>& shards) {
  std::vector<Matrix*> matrices;
  for (Shard& shard : shards) {
    for (GgufEntry& entry : shard.header.entries) {
      if (entry.tensor.matrix.type == Type::kQ2_0) matrices.push_back(&entry.tensor.matrix);
    }
  }
  if (matrices.empty()) return;
  const Type layout = layout_of_id_42(shards);
  for (Matrix* matrix : matrices) matrix->type = layout;
}

void check_extents(const Shard& shard) {
  const GgufHeader& header = shard.header;
  const GgufEntry* previous = nullptr;
  uint64_t end = 0;
  for (const size_t index : shard.by_offset) {
    const GgufEntry& entry = header.entries[index];
    if (entry.offset % header.alignment != 0) {
      fail(ErrorCode::kBadInput,
           "{} is damaged: tensor {} is at offset {}, which is not a multiple of {}", shard.path,
           printable(entry.tensor.name), entry.offset, header.alignment);
    }
    if (previous != nullptr && entry.offset < end) {
      fail(ErrorCode::kBadInput,
           "{} is damaged, or means another layout by {}'s id: tensor {} runs into {}", shard.path,
           type_info(previous->tensor.matrix.type).name, printable(previous->tensor.name),
           printable(entry.tensor.name));
    }
    previous = &entry;
    end = entry.offset + entry.tensor.matrix.bytes();
  }
  if (previous != nullptr && header.data_start + end > shard.bytes.size()) {
    fail(ErrorCode::kBadInput,
         "{} is truncated: expected {} bytes, but its actual size is {}; download it again",
         shard.path, header.data_start + end, shard.bytes.size());
  }
}

ModelFile assemble(std::vector<Shard> shards) {
  resolve_id_42(shards);
  ModelFile model{shards[0].path};
  std::unordered_set<std::string> names;
  for (Shard& shard : shards) {
    check_extents(shard);
    for (GgufEntry& entry : shard.header.entries) {
      if (!names.insert(entry.tensor.name).second) {
        fail(ErrorCode::kBadInput, "{} is damaged: tensor {} appears twice", shard.path,
             printable(entry.tensor.name));
      }
      entry.tensor.matrix.data = shard.bytes.data() + shard.header.data_start + entry.offset;
      entry.tensor.file = shard.file.get();
      model.tensors.push_back(std::move(entry.tensor));
    }
    if (shard.file) model.files.push_back(std::move(shard.file));
  }
  model.metadata = std::move(shards[0].header.metadata);
  refuse_other_i2s_orders(model);
  return model;
}

std::string shard_suffix(int64_t index, int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

// Opens all shards of the split model that `given` belongs to, and returns them in order.
std::vector<Shard> open_set(Shard given) {
  const int64_t count =
      std::max<int64_t>(given.header.metadata.integer("split.count").value_or(1), 1);
  const int64_t own = count == 1 ? 0 : given.header.metadata.integer("split.no").value_or(-1);
  if (count > kMaxShards || own < 0 || own >= count) {
    fail(ErrorCode::kBadInput, "{} is damaged: split.no is {} and split.count is {}", given.path,
         own, count);
  }
  const std::string suffix = count == 1 ? "" : shard_suffix(own, count);
  if (!given.path.ends_with(suffix)) {
    fail(ErrorCode::kBadInput,
         "{} is shard {} of {}; its name must end in {} for the others to be found", given.path,
         own + 1, count, suffix);
  }
  const std::string stem = given.path.substr(0, given.path.size() - suffix.size());

  std::vector<Shard> shards;
  for (int64_t index = 0; index < count; ++index) {
    if (index == own) continue;
    const std::string path = stem + shard_suffix(index, count);
    if (std::error_code error; !std::filesystem::exists(path, error) && !error) {
      fail(ErrorCode::kNotFound, "shard {} of {} is missing: {}", index + 1, count, path);
    }
    const Metadata& metadata = shards.emplace_back(open_shard(path)).header.metadata;
    if (metadata.integer("split.no") != index || metadata.integer("split.count") != count) {
      fail(ErrorCode::kBadInput, "{} is not shard {} of {}, by its split.no and split.count", path,
           index + 1, count);
    }
  }
  shards.insert(shards.begin() + own, std::move(given));
  return shards;
}

}  // namespace

ModelFile open_gguf(const std::string& path) {
  ModelFile model = assemble(open_set(open_shard(path)));
  const std::optional<int64_t> expected = model.metadata.integer("split.tensors.count");
  if (model.files.size() > 1 && expected && *expected != std::ssize(model.tensors)) {
    fail(ErrorCode::kBadInput,
         "the shards of {} hold {} tensors, not the {} of split.tensors.count: are they one set?",
         model.path, model.tensors.size(), *expected);
  }
  return model;
}

ModelFile parse_gguf(std::span<const uint8_t> bytes, const std::string& name) {
  std::vector<Shard> shards;
  shards.push_back(read_shard(name, bytes));
  return assemble(std::move(shards));
}

}  // namespace onebit
