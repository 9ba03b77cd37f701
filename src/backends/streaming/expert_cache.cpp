#include "backends/streaming/expert_cache.h"

#include "base/fail.h"

namespace onebit {
namespace {

constexpr int kReaders = 6;

template <class Visit>
void for_each_matrix(const Program& program, const Visit& visit) {
  for (const Node& node : program.nodes) {
    const auto* op = std::get_if<Experts>(&node.op);
    if (op == nullptr) continue;
    for (const MatrixUse& use : op_matrices(node.op)) visit(*op, *program.weights[use.weight]);
  }
}

// Returns the file bytes of one expert's rows of the matrix.
size_t share_bytes(const Experts& op, const Matrix& matrix) {
  return matrix.rows / op.experts * row_bytes(matrix.type, matrix.columns);
}

size_t buffer_bytes(const Program& program) {
  size_t most = 0;
  for_each_matrix(program, [&](const Experts& op, const Tensor& tensor) {
    most = std::max(most, share_bytes(op, tensor.matrix));
  });
  return DirectFile::room_for(most);
}

}  // namespace

size_t ExpertCache::min_bytes(const Program& program, size_t entry_bytes) {
  int most = 0;
  for_each_matrix(program,
                  [&](const Experts& op, const Tensor&) { most = std::max(most, op.experts); });
  return kReaders * buffer_bytes(program) + most * entry_bytes;
}

ExpertCache::ExpertCache(const Program& program, size_t entry_bytes, size_t bytes, Fill fill)
    : program_(program), fill_(std::move(fill)), memory_(bytes) {
  for_each_matrix(program, [&](const Experts& op, const Tensor& tensor) {
    if (tensor.file == nullptr)
      fail(ErrorCode::kUnsupported,
           "tensor {} is not in a file as it is used, so it cannot be streamed", tensor.name);
    files_.try_emplace(tensor.file, tensor.file->path());
    ops_[op.gate] = &op;
  });
  const size_t each = buffer_bytes(program);
  for (size_t at = kReaders * each; at + entry_bytes <= bytes; at += entry_bytes)
    entries_.emplace_back().bytes = memory_.data() + at;
  for (int i = 0; i < kReaders; ++i) {
    readers_.emplace_back([this, buffer = memory_.data() + i * each](
                              const std::stop_token& ending) { serve(buffer, ending); });
  }
}

void ExpertCache::fetch(const Experts& op, std::span<const int> experts,
                        std::vector<const Entry*>& entries) {
  // Mark the cached experts as recently used first, so that this call cannot evict one that it
  // needs.
  for (const int expert : experts) {
    if (const auto found = index_.find({op.gate, expert}); found != index_.end())
      entries_.splice(entries_.end(), entries_, found->second);
  }
  entries.clear();
  const std::scoped_lock lock(mutex_);
  for (const int expert : experts) {
    const auto [place, is_missing] = index_.try_emplace({op.gate, expert}, entries_.begin());
    Entry& entry = *place->second;
    entries.push_back(&entry);
    ++(is_missing ? counts_.misses : counts_.hits);
    if (!is_missing) continue;
    if (entry.op != nullptr) index_.erase({entry.op->gate, entry.expert});
    entries_.splice(entries_.end(), entries_, place->second);
    entry.op = ops_.at(op.gate);
    entry.expert = expert;
    entry.ready = false;
    for (const WeightId id : {op.gate, op.up, op.down})
      counts_.bytes_read += id == kNone ? 0 : share_bytes(op, program_.weights[id]->matrix);
    wanted_.push_back(&entry);
    changed_.notify_one();
  }
}

void ExpertCache::read(Entry& entry, uint8_t* buffer) const {
  const Experts& op = *entry.op;
  for (const WeightId id : {op.gate, op.up, op.down}) {
    if (id == kNone) continue;
    const Tensor& tensor = *program_.weights[id];
    Matrix rows = tensor.matrix;
    const size_t bytes = share_bytes(op, rows);
    rows.data =
        files_.at(tensor.file)
            .read(rows.data - tensor.file->bytes().data() + entry.expert * bytes, bytes, buffer);
    rows.rows /= op.experts;
    fill_(op, id, rows, entry.bytes);
  }
}

void ExpertCache::serve(uint8_t* buffer, const std::stop_token& ending) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, ending, [&] { return !wanted_.empty(); })) {
    Entry& entry = *wanted_.front();
    wanted_.pop_front();
    lock.unlock();
    std::string fault;
    try {
      read(entry, buffer);
    } catch (const std::exception& error) {
      fault = error.what();
    }
    lock.lock();
    if (fault_.empty()) fault_ = fault;
    entry.ready = true;
    entry.ready.notify_all();
  }
}

void ExpertCache::check() {
  const std::scoped_lock lock(mutex_);
  if (!fault_.empty()) throw Error(ErrorCode::kIo, fault_);
}

}  // namespace onebit
