#include "engine/state/state_file.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>
#include <utility>

#include "base/fail.h"
#include "base/half.h"

namespace onebit {
namespace {

constexpr std::string_view kMagic = "onebitST";
constexpr uint32_t kVersion = 1;
constexpr size_t kFixedBytes = 32;  // magic, version, count of tokens, identity
constexpr size_t kChecksumBytes = sizeof(uint64_t);

size_t header_bytes(size_t tokens) { return kFixedBytes + sizeof(Token) * tokens + kChecksumBytes; }

class Digest {
 public:
  void add_bytes(const void* data, size_t size) {
    const XXH128_hash_t part = XXH3_128bits(data, size);
    const uint64_t chain[] = {value[0], value[1], part.low64, part.high64};
    const XXH128_hash_t whole = XXH3_128bits(chain, sizeof chain);
    value = {whole.low64, whole.high64};
  }
  void add(std::string_view text) { add_bytes(text.data(), text.size()); }
  void add(std::initializer_list<int64_t> numbers) {
    add_bytes(numbers.begin(), sizeof(int64_t) * numbers.size());
  }
  template <class Number>
  void add(const std::vector<Number>& numbers) {
    add_bytes(numbers.data(), sizeof(Number) * numbers.size());
  }
  void add(const std::vector<std::string>& texts) {
    for (const std::string& text : texts) add(text);
  }

  ModelIdentity value{};
};

// Holds a sequence's pages while it lives.
struct Held : Sequence {
  Held(Scheduler& owner, std::span<const Token> text) : scheduler(owner) {
    tokens.assign(text.begin(), text.end());
  }
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() { scheduler.remove(*this); }
  Scheduler& scheduler;
};

}  // namespace

// One page of one cache, or one state.
struct StatePort::Block {
  CacheId cache = kNone;
  int page = 0;  // among the sequence's
  StateId state = kNone;
  size_t bytes = 0;

  int32_t page_in(const Program& program, const Sequence& sequence) const {
    return (program.caches[cache].window != 0 ? sequence.recent.window_pages
                                              : sequence.pages)[page];
  }
};

ModelIdentity identify(const Model& model) {
  constexpr size_t kSampleBytes = 4096;
  constexpr size_t kSamples = 4;
  Digest digest;
  for (const auto& [key, value] : model.file.metadata.entries()) {
    if (!key.starts_with(model.graph.architecture + ".") && !key.starts_with("prism.")) continue;
    digest.add(key);
    std::visit([&](const auto& items) { digest.add(items); }, value.items);
  }
  for (const Tensor& tensor : model.file.tensors) {
    const Matrix& matrix = tensor.matrix;
    digest.add(tensor.name);
    digest.add({type_info(matrix.type).gguf_id, matrix.rows, matrix.columns});
    if (matrix.bytes() <= 2 * kSamples * kSampleBytes) {
      digest.add_bytes(matrix.data, matrix.bytes());
      continue;
    }
    for (size_t i = 0; i < kSamples; ++i)
      digest.add_bytes(matrix.data + (matrix.bytes() - kSampleBytes) / (kSamples - 1) * i,
                       kSampleBytes);
    tensor.release_rows(0, matrix.rows);
  }
  const Program& program = model.graph.program;
  for (const KvCache& cache : program.caches)
    digest.add({cache.kv_heads, cache.head_size, cache.window, cache.latent});
  for (const SlotState& state : program.states) digest.add({state.floats});
  // The context can choose between tables. Their last bits may differ between systems.
  for (const RopeTable& table : program.ropes) {
    for (const float frequency : table.frequencies) digest.add({float_to_bfloat(frequency)});
  }
  return digest.value;
}

StateHeader read_state_header(std::span<const uint8_t> file) {
  if (file.size() < kFixedBytes)
    fail(ErrorCode::kBadInput, "the state file is cut short: it has {} bytes", file.size());
  if (std::memcmp(file.data(), kMagic.data(), kMagic.size()) != 0)
    fail(ErrorCode::kBadInput, "this is not a state file of onebit");
  if (const auto version = load_unaligned<uint32_t>(&file[8]); version != kVersion) {
    fail(ErrorCode::kUnsupported,
         "the state file has version {}, and this release reads version {}", version, kVersion);
  }
  const size_t tokens = load_unaligned<uint32_t>(&file[12]);
  StateHeader header{.bytes = header_bytes(tokens)};
  if (file.size() < header.bytes)
    fail(ErrorCode::kBadInput, "the state file is cut short or damaged in its list of tokens");
  header.checksum = XXH3_64bits(file.data(), header.bytes - kChecksumBytes);
  if (header.checksum != load_unaligned<uint64_t>(&file[header.bytes - kChecksumBytes]) ||
      tokens == 0 || tokens % kPageTokens != 0) {
    fail(ErrorCode::kBadInput, "the state file's header is damaged");
  }
  std::memcpy(header.model.data(), &file[16], sizeof header.model);
  header.tokens.resize(tokens);
  std::memcpy(header.tokens.data(), &file[kFixedBytes], sizeof(Token) * tokens);
  return header;
}

StatePort::StatePort(const Model& model, Executor& executor, Scheduler& scheduler,
                     const Limits& limits)
    : program_(model.graph.program),
      identity_(identify(model)),
      executor_(executor),
      scheduler_(scheduler),
      context_(limits.context) {}

std::vector<StatePort::Block> StatePort::blocks(int tokens) const {
  std::vector<Block> list;
  for (int page = 0; page < tokens / kPageTokens; ++page) {
    for (CacheId id = 0; id < std::ssize(program_.caches); ++id) {
      if (program_.caches[id].window != 0 && page < scheduler_.first_window_page(tokens)) continue;
      list.push_back({.cache = id,
                      .page = page,
                      .bytes = sizeof(uint16_t) * page_fp16_count(program_.caches[id])});
    }
  }
  for (StateId id = 0; id < std::ssize(program_.states); ++id)
    list.push_back({.state = id, .bytes = sizeof(float) * program_.states[id].floats});
  return list;
}

size_t StatePort::file_bytes(int tokens) const {
  size_t bytes = header_bytes(tokens);
  for (const Block& block : blocks(tokens)) bytes += block.bytes + kChecksumBytes;
  return bytes;
}

int StatePort::cached(std::span<const Token> tokens) {
  Held sequence(scheduler_, tokens);
  return scheduler_.hold_cached(sequence);
}

int StatePort::save(std::span<const Token> tokens, const Sink& sink) {
  Held sequence(scheduler_, tokens);
  const int count = scheduler_.hold_cached(sequence);
  if (count == 0) return 0;
  std::vector<uint8_t> bytes(header_bytes(count));
  std::memcpy(bytes.data(), kMagic.data(), kMagic.size());
  store_unaligned(&bytes[8], kVersion);
  store_unaligned(&bytes[12], static_cast<uint32_t>(count));
  std::memcpy(&bytes[16], identity_.data(), sizeof identity_);
  std::memcpy(&bytes[kFixedBytes], tokens.data(), sizeof(Token) * count);
  uint64_t seed = XXH3_64bits(bytes.data(), bytes.size() - kChecksumBytes);
  store_unaligned(&bytes[bytes.size() - kChecksumBytes], seed);
  if (!sink(bytes)) return 0;
  for (const Block& block : blocks(count)) {
    bytes.resize(block.bytes + kChecksumBytes);
    if (block.state != kNone) {
      executor_.read_state(block.state, sequence.recent.slot,
                           reinterpret_cast<float*>(bytes.data()));
    } else {
      executor_.read_page(block.cache, block.page_in(program_, sequence),
                          reinterpret_cast<uint16_t*>(bytes.data()));
    }
    store_unaligned(&bytes[block.bytes], XXH3_64bits_withSeed(bytes.data(), block.bytes, ++seed));
    if (!sink(bytes)) return 0;
  }
  return count;
}

int StatePort::restore(std::span<const uint8_t> file, int most) {
  const StateHeader header = read_state_header(file);
  const auto held = static_cast<int>(std::min<size_t>(header.tokens.size(), 1 << 30));
  const int count = restores_parts() ? std::min(held, most / kPageTokens * kPageTokens) : held;
  if (header.model != identity_) fail(ErrorCode::kBadInput, "the state file is of another model");
  if (count > context_)
    fail(ErrorCode::kBadInput, "the state file has {} tokens, and the context only {}", count,
         context_);
  if (const size_t wanted = file_bytes(held); file.size() != wanted) {
    fail(ErrorCode::kBadInput, "the state file is {}: it has {} bytes, not {}",
         file.size() < wanted ? "cut short" : "damaged", file.size(), wanted);
  }
  Held sequence(scheduler_, std::span(header.tokens).first(count));
  if (!scheduler_.make_room(sequence))
    fail(ErrorCode::kOutOfMemory, "the cache has no room for a state of {} tokens", count);
  const uint8_t* at = file.data() + header.bytes;
  uint64_t seed = header.checksum;
  for (const Block& block : blocks(count)) {
    const uint8_t* data = std::exchange(at, at + block.bytes + kChecksumBytes);
    if (XXH3_64bits_withSeed(data, block.bytes, ++seed) !=
        load_unaligned<uint64_t>(data + block.bytes)) {
      fail(ErrorCode::kBadInput,
           "the state file is damaged: the checksum of the block at byte {} is wrong",
           data - file.data());
    }
    if (block.state != kNone) {
      executor_.write_state(block.state, sequence.recent.slot,
                            reinterpret_cast<const float*>(data));
    } else if (program_.caches[block.cache].window != 0 ||
               block.page >= sequence.computed / kPageTokens) {
      executor_.write_page(block.cache, block.page_in(program_, sequence),
                           reinterpret_cast<const uint16_t*>(data));
    }
  }
  scheduler_.publish(sequence);
  return count;
}

}  // namespace onebit
