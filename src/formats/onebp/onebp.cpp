#include "formats/onebp/onebp.h"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <fstream>
#include <unordered_set>

#include "base/fail.h"
#include "base/half.h"
#include "base/log.h"
#include "formats/gguf/header.h"
#include "formats/gguf/i2s_order.h"
#include "formats/gguf/writer.h"
#include "formats/onebp/parts.h"
#include "formats/tiles.h"

namespace onebit {
namespace {

using namespace onebp;

constexpr uint32_t kMaxTensors = 1 << 20;
constexpr uint32_t kMaxDimensions = 4;
constexpr int64_t kMaxWeights = int64_t{1} << 44;

struct Cursor {
  std::span<const uint8_t> bytes;
  const std::string& name;
  size_t position = 0;

  const uint8_t* take(uint64_t count) {
    if (count > bytes.size() - position) {
      fail(ErrorCode::kBadInput,
           "{} is truncated or damaged: at byte {} its header runs past its actual size, {} bytes",
           name, position, bytes.size());
    }
    position += count;
    return bytes.data() + position - count;
  }

  template <class T>
  T read() {
    return load_unaligned<T>(take(sizeof(T)));
  }
};

[[noreturn]] void damaged(const std::string& file, const Entry& entry, const std::string& how) {
  fail(ErrorCode::kBadInput, "{} is damaged: tensor {} {}", file, printable(entry.name), how);
}

Entry read_entry(Cursor& cursor, const Header& header) {
  Entry entry;
  const auto length = cursor.read<uint32_t>();
  entry.name.assign(reinterpret_cast<const char*>(cursor.take(length)), length);
  // The name ends in a NUL, which some early writers left out. A zero byte here must be that NUL,
  // because the number of dimensions, which follows, is never 0.
  if (cursor.position < cursor.bytes.size() && cursor.bytes[cursor.position] == 0)
    ++cursor.position;
  const auto dimensions = cursor.read<uint32_t>();
  if (dimensions == 0 || dimensions > kMaxDimensions) {
    damaged(cursor.name, entry, fmt::format("has {} dimensions", dimensions));
  }
  for (int64_t weights = 1; entry.shape.size() < dimensions;) {
    const int64_t extent = cursor.read<uint32_t>();
    if (extent == 0 || extent > kMaxWeights / weights) {
      damaged(cursor.name, entry, fmt::format("has a dimension of {}", extent));
    }
    weights *= extent;
    entry.shape.insert(entry.shape.begin(), extent);
  }
  entry.offset = cursor.read<uint64_t>();
  entry.bytes = cursor.read<uint64_t>();
  entry.quant = header.version >= 2 ? cursor.read<uint32_t>() : header.quant;
  return entry;
}

void add_gguf_tensor(ModelFile& model, const Entry& entry, const uint8_t* data) {
  const uint32_t id = entry.quant - kFirstGgufQuant;
  if (!type_from_gguf_id(id)) {
    fail(ErrorCode::kUnsupported, "{}: tensor {} has GGUF's type {}, which is not supported",
         model.path, printable(entry.name), id);
  }
  Matrix& matrix = add_tensor(model, entry.name, entry.shape, Type::kF32).matrix;
  matrix.data = data;
  for (const TypeInfo& info : all_types()) {  // two types share GGUF id 42; their sizes differ
    matrix.type = info.type;
    if (info.gguf_id == id && matrix.columns % info.block_weights == 0 &&
        matrix.bytes() == entry.bytes)
      return;
  }
  damaged(model.path, entry,
          fmt::format("has {} bytes, which do not suit its shape and type", entry.bytes));
}

void add_entry(ModelFile& model, const Header& header, const Entry& entry,
               std::span<const uint8_t> data) {
  if (entry.bytes == 0) {
    if (entry.offset >= model.tensors.size() || model.tensors[entry.offset].shape != entry.shape) {
      damaged(model.path, entry, "is an alias, but not of an earlier tensor of its shape");
    }
    Tensor alias = model.tensors[entry.offset];
    alias.name = entry.name;
    return model.tensors.push_back(std::move(alias));
  }
  if (entry.offset > data.size() || entry.bytes > data.size() - entry.offset) {
    fail(ErrorCode::kBadInput,
         "{} is truncated or damaged: tensor {} runs past its end; download it again", model.path,
         printable(entry.name));
  }
  data = data.subspan(entry.offset, entry.bytes);
  if (entry.quant >= kFirstGgufQuant) return add_gguf_tensor(model, entry, data.data());
  if (header.tile_rows != kTileRows || header.tile_columns != kTileColumns ||
      header.group_columns != kGroupColumns || header.scale_type != 0) {
    fail(ErrorCode::kUnsupported,
         "{}: only tiles of 32 by 256, with a BF16 scale for each 32, are supported", model.path);
  }
  add_tiled_tensor(model, entry, data);
}

// Fills 1BP's fixed header, which repeats some metadata for programs that read nothing else. Those
// programs require the sizes to be at least 1.
Header describe(const Metadata& metadata, std::span<const Tensor> tensors) {
  const std::string architecture = metadata.string("general.architecture").value_or("");
  const auto number = [&](const std::string& key, uint32_t otherwise = 0) {
    const MetaValue* value =
        metadata.find(key.starts_with("tokenizer.") ? key : architecture + "." + key);
    const auto* items =
        value != nullptr ? std::get_if<MetaValue::Integers>(&value->items) : nullptr;
    return items == nullptr || items->empty() || items->front() == 0
               ? otherwise
               : static_cast<uint32_t>(items->front());
  };
  Header header{.magic = kMagic, .version = kOnebpVersion};
  std::map<uint32_t, uint64_t> bytes;
  for (const Tensor& tensor : tensors)
    bytes[type_info(tensor.matrix.type).gguf_id] += tensor.matrix.bytes();
  const auto commonest =
      std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; });
  header.quant = kFirstGgufQuant + (bytes.empty() ? 0 : commonest->first);
  header.hidden = number("embedding_length", 1);
  header.layers = number("block_count", 1);
  header.heads = number("attention.head_count");
  header.kv_heads = number("attention.head_count_kv");
  header.head_size = header.heads == 0 ? 0
                                       : number("attention.key_length",
                                                std::max(1U, header.hidden / header.heads));
  header.expert_width = number("expert_feed_forward_length");
  header.feed_forward = number("feed_forward_length", std::max(1U, header.expert_width));
  const MetaValue::Strings* tokens = metadata.strings("tokenizer.ggml.tokens");
  header.vocabulary = tokens == nullptr ? 1 : std::max<uint32_t>(1, tokens->size());
  header.context = number("context_length");
  header.tile_rows = kTileRows;
  header.tile_columns = kTileColumns;
  header.group_columns = kGroupColumns;
  const double base = metadata.real(architecture + ".rope.freq_base").value_or(0);
  header.rope_base = std::bit_cast<uint32_t>(static_cast<float>(base));
  header.bos = number("tokenizer.ggml.bos_token_id");
  header.eos = number("tokenizer.ggml.eos_token_id");
  header.tensors = tensors.size();
  header.experts = number("expert_count");
  header.architecture = header.experts > 0 ? 1 : 0;
  header.experts_used = number("expert_used_count");
  header.shared_width = number("expert_shared_feed_forward_length");
  header.dense_layers = number("leading_dense_block_count");
  header.window = number("attention.sliding_window");
  metadata.string("general.name")
      .value_or(architecture)
      .copy(header.tag.data(), header.tag.size() - 1);
  return header;
}

std::string encode_header(const Metadata& metadata, std::span<const Tensor> tensors) {
  std::string head;
  append_bytes(head, describe(metadata, tensors));
  uint64_t offset = 0;
  for (const Tensor& tensor : tensors) {
    append_bytes<uint32_t>(head, tensor.name.size());
    head += tensor.name + '\0';
    append_bytes<uint32_t>(head, tensor.shape.size());
    for (size_t i = tensor.shape.size(); i-- > 0;) {
      if (tensor.shape[i] > UINT32_MAX) {
        fail(ErrorCode::kUnsupported, "tensor {} has a dimension too large for 1BP",
             printable(tensor.name));
      }
      append_bytes<uint32_t>(head, tensor.shape[i]);
    }
    append_bytes(head, offset);
    append_bytes<uint64_t>(head, tensor.matrix.bytes());
    append_bytes<uint32_t>(head, kFirstGgufQuant + type_info(tensor.matrix.type).gguf_id);
    offset += round_up<uint64_t>(tensor.matrix.bytes(), kAlignment);
  }
  head += encode_gguf_metadata(metadata);
  return head;
}

}  // namespace

std::optional<uint32_t> onebp_version(const std::string& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored))
    return std::nullopt;
  std::array<uint32_t, 2> start{};
  std::ifstream(std::filesystem::path(path), std::ios::binary)
      .read(reinterpret_cast<char*>(start.data()), sizeof start);
  return start[0] == kMagic ? std::optional(start[1]) : std::nullopt;
}

ModelFile parse_onebp(std::span<const uint8_t> bytes, const std::string& name) {
  Cursor cursor{bytes, name};
  const auto header = cursor.read<Header>();
  if (header.magic != kMagic) fail(ErrorCode::kBadInput, "{} is not a 1BP file", name);
  if (header.version < 1 || header.version > kOnebpVersion) {
    fail(ErrorCode::kUnsupported, "{} is 1BP version {}; only versions 1 to 5 are supported", name,
         header.version);
  }
  if (header.tensors > kMaxTensors)
    fail(ErrorCode::kBadInput, "{} is damaged: it has {} tensors", name, header.tensors);
  std::vector<Entry> entries;
  while (entries.size() < header.tensors) entries.push_back(read_entry(cursor, header));

  ModelFile model{name};
  if (header.version == kOnebpVersion) {
    model.metadata = read_gguf_metadata(bytes, cursor.position, name);
    const auto alignment =
        static_cast<uint64_t>(model.metadata.integer("general.alignment").value_or(1));
    // 1BP does not use general.alignment, but a GGUF converted from this file would.
    if (!std::has_single_bit(alignment) || alignment > 1 << 24) {
      fail(ErrorCode::kBadInput, "{} is damaged: general.alignment is not a small power of two",
           name);
    }
    cursor.position =
        std::min<uint64_t>(round_up<uint64_t>(cursor.position, kAlignment), bytes.size());
  }
  std::unordered_set<std::string_view> names;
  // The entries' total bytes may not exceed the file's size. Otherwise overlapping entries could
  // make a small file unpack to any amount of memory.
  uint64_t claimed = 0;
  for (const Entry& entry : entries) {
    if (!names.insert(entry.name).second) damaged(name, entry, "appears twice");
    add_entry(model, header, entry, bytes.subspan(cursor.position));
    claimed += entry.bytes;
    if (claimed > bytes.size()) damaged(name, entry, "overlaps another");
  }
  if (header.version < kOnebpVersion) add_placeholder_tokens(header, model);
  refuse_other_i2s_orders(model);
  return model;
}

ModelFile open_onebp(const std::string& path) {
  auto file = std::make_unique<MappedFile>(path);
  const std::span<const uint8_t> bytes = file->bytes();
  ModelFile model = parse_onebp(bytes, path);
  for (Tensor& tensor : model.tensors) {
    const std::less<> before;
    const uint8_t* data = tensor.matrix.data;
    if (!before(data, bytes.data()) && before(data, bytes.data() + bytes.size()))
      tensor.file = file.get();
  }
  file->release(bytes);
  model.files.push_back(std::move(file));
  return model;
}

OnebpWriter::OnebpWriter(const std::string& path, const Metadata& metadata,
                         std::span<const Tensor> tensors)
    : TensorWriter(path, encode_header(metadata, tensors), tensors, kAlignment, false) {}

}  // namespace onebit
