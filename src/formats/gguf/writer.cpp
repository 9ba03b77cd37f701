#include "formats/gguf/writer.h"

#include <algorithm>
#include <stdexcept>

#include "base/memory.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/header.h"

namespace onebit {
namespace {

template <class T>
void append(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void append_text(std::string& out, std::string_view text) {
  append<uint64_t>(out, text.size());
  out += text;
}

void append_item(std::string& out, MetaType type, int64_t item) {
  out.append(reinterpret_cast<const char*>(&item),
             meta_item_bytes(type));  // the low bytes come first
}

void append_item(std::string& out, MetaType type, double item) {
  type == MetaType::kF32 ? append(out, static_cast<float>(item)) : append(out, item);
}

void append_item(std::string& out, MetaType, const std::string& item) { append_text(out, item); }

void append_value(std::string& out, const MetaValue& value) {
  if (value.is_array) append(out, MetaType::kArray);
  append(out, value.type);
  std::visit(
      [&](const auto& items) {
        if (value.is_array) append<uint64_t>(out, items.size());
        for (const auto& item : items) append_item(out, value.type, item);
      },
      value.items);
}

}  // namespace

std::string encode_gguf_metadata(const Metadata& metadata) {
  std::string out;
  append<uint64_t>(out, metadata.entries().size());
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
    : file_(path),
      alignment_(metadata.integer("general.alignment").value_or(kGgufDefaultAlignment)) {
  std::string header = "GGUF";
  append<uint32_t>(header, 3);
  append<uint64_t>(header, tensors.size());
  header += encode_gguf_metadata(metadata);
  uint64_t offset = 0;
  for (const Tensor& tensor : tensors) {
    append_text(header, tensor.name);
    append<uint32_t>(header, tensor.shape.size());
    for (const int64_t extent : tensor.shape) append(header, extent);
    append(header, type_info(tensor.matrix.type).gguf_id);
    append(header, offset);
    unwritten_.push_back(tensor.matrix.bytes());
    offset += round_up(unwritten_.back(), alignment_);
  }
  std::ranges::reverse(unwritten_);
  put(header.data(), header.size());
  pad();
}

void GgufWriter::write(std::span<const uint8_t> data) {
  while (!data.empty()) {
    if (unwritten_.empty())
      throw std::logic_error("more tensor data than the GGUF header declares");
    const size_t count = std::min<uint64_t>(data.size(), unwritten_.back());
    put(data.data(), count);
    data = data.subspan(count);
    unwritten_.back() -= count;
    if (unwritten_.back() == 0) {
      unwritten_.pop_back();
      pad();
    }
  }
}

uint64_t GgufWriter::finish() {
  if (!unwritten_.empty()) throw std::logic_error("less tensor data than the GGUF header declares");
  file_.commit();
  return position_;
}

void GgufWriter::put(const void* data, size_t size) {
  file_.write(data, size);
  position_ += size;
}

void GgufWriter::pad() {
  const std::string zeros(round_up(position_, alignment_) - position_, '\0');
  put(zeros.data(), zeros.size());
}

}  // namespace onebit
