#include "formats/gguf/writer.h"

#include "base/memory.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/header.h"

namespace onebit {
namespace {

void append_text(std::string& out, std::string_view text) {
  append_bytes<uint64_t>(out, text.size());
  out += text;
}

void append_item(std::string& out, MetaType type, int64_t item) {
  // The host is little-endian, so a narrower integer is the first bytes of the 64-bit one.
  out.append(reinterpret_cast<const char*>(&item), meta_item_bytes(type));
}

void append_item(std::string& out, MetaType type, double item) {
  type == MetaType::kF32 ? append_bytes(out, static_cast<float>(item)) : append_bytes(out, item);
}

void append_item(std::string& out, MetaType, const std::string& item) { append_text(out, item); }

void append_value(std::string& out, const MetaValue& value) {
  if (value.is_array) append_bytes(out, MetaType::kArray);
  append_bytes(out, value.type);
  std::visit(
      [&](const auto& items) {
        if (value.is_array) append_bytes<uint64_t>(out, items.size());
        for (const auto& item : items) append_item(out, value.type, item);
      },
      value.items);
}

uint64_t alignment_of(const Metadata& metadata) {
  return metadata.integer("general.alignment").value_or(kGgufDefaultAlignment);
}

std::string encode_header(const Metadata& metadata, std::span<const Tensor> tensors) {
  std::string header = "GGUF";
  append_bytes<uint32_t>(header, 3);
  append_bytes<uint64_t>(header, tensors.size());
  header += encode_gguf_metadata(metadata);
  uint64_t offset = 0;
  for (const Tensor& tensor : tensors) {
    append_text(header, tensor.name);
    append_bytes<uint32_t>(header, tensor.shape.size());
    for (const int64_t extent : tensor.shape) append_bytes(header, extent);
    append_bytes(header, type_info(tensor.matrix.type).gguf_id);
    append_bytes(header, offset);
    offset += round_up<uint64_t>(tensor.matrix.bytes(), alignment_of(metadata));
  }
  return header;
}

}  // namespace

std::string encode_gguf_metadata(const Metadata& metadata) {
  std::string out;
  append_bytes<uint64_t>(out, metadata.entries().size());
  // general.* goes first, where a person who looks at the file's start expects it.
  for (const bool general : {true, false}) {
    for (const auto& [key, value] : metadata.entries()) {
      if (key.starts_with("general.") != general) continue;
      append_text(out, key);
      append_value(out, value);
    }
  }
  return out;
}

GgufWriter::GgufWriter(const std::string& path, const Metadata& metadata,
                       std::span<const Tensor> tensors)
    : TensorWriter(path, encode_header(metadata, tensors), tensors, alignment_of(metadata), true) {}

}  // namespace onebit
