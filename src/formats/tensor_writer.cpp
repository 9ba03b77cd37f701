#include "formats/tensor_writer.h"

#include <algorithm>
#include <stdexcept>

#include "base/memory.h"

namespace onebit {

TensorWriter::TensorWriter(const std::string& path, std::string_view header,
                           std::span<const Tensor> tensors, uint64_t alignment, bool pad_end)
    : file_(path), alignment_(alignment), pad_end_(pad_end) {
  for (const Tensor& tensor : tensors) unwritten_.push_back(tensor.matrix.bytes());
  std::ranges::reverse(unwritten_);
  put(header.data(), header.size());
  pad();
}

void TensorWriter::write(std::span<const uint8_t> data) {
  while (!data.empty()) {
    if (unwritten_.empty()) throw std::logic_error("more tensor data than the header declares");
    const size_t count = std::min<uint64_t>(data.size(), unwritten_.back());
    put(data.data(), count);
    data = data.subspan(count);
    unwritten_.back() -= count;
    if (unwritten_.back() == 0) {
      unwritten_.pop_back();
      if (pad_end_ || !unwritten_.empty()) pad();
    }
  }
}

uint64_t TensorWriter::finish() {
  if (!unwritten_.empty()) throw std::logic_error("less tensor data than the header declares");
  file_.commit();
  return position_;
}

void TensorWriter::put(const void* data, size_t size) {
  file_.write(data, size);
  position_ += size;
}

void TensorWriter::pad() {
  const std::string zeros(round_up(position_, alignment_) - position_, '\0');
  put(zeros.data(), zeros.size());
}

}  // namespace onebit
