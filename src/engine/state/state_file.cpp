#include "engine/state/state_file.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/half.h"
#include "base/memory.h"
#include "engine/core/lora.h"
#include "engine/state/hash.h"
#include "models/vision/image_input.h"

namespace onebit {
namespace {

constexpr std::string_view kMagic = "onebitST";
constexpr uint32_t kVersion = 3;
constexpr size_t kChecksumBytes = sizeof(uint64_t);

// Offsets of the header's fields. The tokens follow the identity in version 1, and the count of
// computed tokens in version 2. Version 3 is written only for state that LoRA adapters changed.
constexpr size_t kVersionAt = 8;
constexpr size_t kTokenCountAt = 12;
constexpr size_t kIdentityAt = 16;
constexpr size_t kOwnerAt = 32;
constexpr size_t kSaltAt = 48;
constexpr size_t kComputedAt = 64;
constexpr size_t kAdaptersAt = 68;
constexpr size_t kTokensAt[] = {kOwnerAt, kAdaptersAt, 84};  // in each version

uint32_t version_for(const CacheScope& scope) {
  return scope.adapters == CacheScope::Digest{} ? 2 : 3;
}

size_t header_bytes(uint32_t version, size_t tokens) {
  return kTokensAt[version - 1] + sizeof(Token) * tokens + kChecksumBytes;
}

// A sequence outside the scheduler's queues, whose pages are released when it goes out of scope.
struct HeldSequence : Sequence {
  HeldSequence(Scheduler& owner, std::span<const Token> text, const CacheScope& cache_scope)
      : scheduler(owner) {
    tokens.assign(text.begin(), text.end());
    scope = cache_scope;
  }
  HeldSequence(const HeldSequence&) = delete;
  HeldSequence& operator=(const HeldSequence&) = delete;
  ~HeldSequence() { scheduler.remove(*this); }

  Scheduler& scheduler;
};

// Zeroes the positions of a page from `used` on. They hold whatever an earlier request left there.
void clear_unused_positions(const KvCache& cache, int used, std::span<uint8_t> page) {
  const size_t row_bytes = sizeof(uint16_t) * cache.head_size;
  // A page is a list of [kPageTokens, head_size] matrices: the keys, then the values, of each head.
  for (size_t matrix = 0; matrix < page.size(); matrix += kPageTokens * row_bytes)
    std::memset(page.data() + matrix + used * row_bytes, 0, (kPageTokens - used) * row_bytes);
}

}  // namespace

StateHeader read_state_header(std::span<const uint8_t> file) {
  if (file.size() < kOwnerAt)
    fail(ErrorCode::kBadInput, "the state file is cut short: it has {} bytes", file.size());
  if (std::memcmp(file.data(), kMagic.data(), kMagic.size()) != 0)
    fail(ErrorCode::kBadInput, "this is not a state file of onebit");
  StateHeader header;
  header.version = load_unaligned<uint32_t>(&file[kVersionAt]);
  if (header.version < 1 || header.version > kVersion) {
    fail(ErrorCode::kUnsupported,
         "the state file has version {}, and this release reads versions 1 to {}", header.version,
         kVersion);
  }
  const size_t tokens_at = kTokensAt[header.version - 1];
  const uint64_t count = load_unaligned<uint32_t>(&file[kTokenCountAt]);
  if (file.size() < tokens_at + sizeof(Token) * count + kChecksumBytes)
    fail(ErrorCode::kBadInput, "the state file is cut short or damaged in its list of tokens");
  const size_t checksum_at = tokens_at + sizeof(Token) * count;
  header.bytes = checksum_at + kChecksumBytes;
  header.checksum = checksum(file.first(checksum_at));
  const uint64_t computed =
      header.version == 1 ? count : load_unaligned<uint32_t>(&file[kComputedAt]);
  if (header.checksum != load_unaligned<uint64_t>(&file[checksum_at]) || count == 0 ||
      count > INT_MAX / 2 || computed > count) {
    fail(ErrorCode::kBadInput, "the state file's header is damaged");
  }
  header.computed = static_cast<int>(computed);
  header.model = load_unaligned<ModelIdentity>(&file[kIdentityAt]);
  using Digest = CacheScope::Digest;
  if (header.version > 1) header.scope.owner = load_unaligned<Digest>(&file[kOwnerAt]);
  if (header.version > 1) header.scope.salt = load_unaligned<Digest>(&file[kSaltAt]);
  if (header.version > 2) header.scope.adapters = load_unaligned<Digest>(&file[kAdaptersAt]);
  header.tokens.resize(count);
  std::memcpy(header.tokens.data(), &file[tokens_at], sizeof(Token) * count);
  return header;
}

std::optional<StateHeader> try_read_state_header(const std::string& path) {
  try {
    return read_state_header(MappedFile(path).bytes());
  } catch (const Error&) {
    return std::nullopt;
  }
}

// One checksummed part of a file: a page of one layer's KV cache, or one layer's recurrent state.
struct StatePort::Block {
  CacheId cache = kNone;
  int page = 0;  // an index into the sequence's page table
  StateId state = kNone;
  size_t bytes = 0;

  int32_t physical_page(const Program& program, const Sequence& sequence) const {
    const bool windowed = program.caches[cache].window != 0;
    return windowed ? sequence.recent.window_pages[page] : sequence.pages[page];
  }
};

StatePort::StatePort(const Model& model, Executor& executor, Scheduler& scheduler,
                     WeightGuard& guard, const Limits& limits)
    : model_(model),
      program_(model.graph.program),
      identity_(identify(model)),
      executor_(executor),
      scheduler_(scheduler),
      guard_(guard),
      limits_(limits) {}

// Lists the KV pages and recurrent states that a file holds for this many tokens, in file order.
std::vector<StatePort::Block> StatePort::blocks(int tokens) const {
  std::vector<Block> list;
  if (tokens == 0) return list;
  for (int page = 0; page < ceil_div(tokens, kPageTokens); ++page) {
    for (CacheId id = 0; id < std::ssize(program_.caches); ++id) {
      const KvCache& cache = program_.caches[id];
      if (cache.window != 0 && page < scheduler_.first_window_page(tokens)) continue;
      list.push_back(
          {.cache = id, .page = page, .bytes = sizeof(uint16_t) * page_fp16_count(cache)});
    }
  }
  for (StateId id = 0; id < std::ssize(program_.states); ++id)
    list.push_back({.state = id, .bytes = sizeof(float) * program_.states[id].floats});
  return list;
}

size_t StatePort::blocks_bytes(int tokens) const {
  size_t bytes = 0;
  for (const Block& block : blocks(tokens)) bytes += block.bytes + kChecksumBytes;
  return bytes;
}

size_t StatePort::file_bytes(int tokens) const {
  return header_bytes(model_.adapters.empty() ? 2 : kVersion, tokens) + blocks_bytes(tokens);
}

int StatePort::cached(std::span<const Token> tokens, const CacheScope& scope) {
  HeldSequence held(scheduler_, tokens, scope);
  return scheduler_.hold_cached(held);
}

// Writes a file that lists `tokens`, with the state of the first `held.computed` of them. Returns
// false if the sink abandons it.
bool StatePort::write(const Sequence& held, std::span<const Token> tokens, const Sink& sink) {
  const uint32_t version = version_for(held.scope);
  std::vector<uint8_t> bytes(header_bytes(version, tokens.size()));
  std::memcpy(bytes.data(), kMagic.data(), kMagic.size());
  store_unaligned(&bytes[kVersionAt], version);
  store_unaligned(&bytes[kTokenCountAt], static_cast<uint32_t>(tokens.size()));
  store_unaligned(&bytes[kIdentityAt], identity_);
  store_unaligned(&bytes[kOwnerAt], held.scope.owner);
  store_unaligned(&bytes[kSaltAt], held.scope.salt);
  store_unaligned(&bytes[kComputedAt], static_cast<uint32_t>(held.computed));
  if (version > 2) store_unaligned(&bytes[kAdaptersAt], held.scope.adapters);
  std::memcpy(&bytes[kTokensAt[version - 1]], tokens.data(), tokens.size_bytes());
  const size_t checksum_at = bytes.size() - kChecksumBytes;
  uint64_t seed = checksum(std::span(bytes).first(checksum_at));
  store_unaligned(&bytes[checksum_at], seed);
  if (!sink(bytes)) return false;

  for (const Block& block : blocks(held.computed)) {
    bytes.resize(block.bytes + kChecksumBytes);
    const std::span<uint8_t> data(bytes.data(), block.bytes);
    if (block.state != kNone) {
      executor_.read_state(block.state, held.recent.slot, reinterpret_cast<float*>(data.data()));
    } else {
      executor_.read_page(block.cache, block.physical_page(program_, held),
                          reinterpret_cast<uint16_t*>(data.data()));
      const int used = std::min(kPageTokens, held.computed - block.page * kPageTokens);
      clear_unused_positions(program_.caches[block.cache], used, data);
    }
    store_unaligned(&bytes[block.bytes], checksum(data, ++seed));
    if (!sink(bytes)) return false;
  }
  return true;
}

int StatePort::save(std::span<const Token> tokens, const Sink& sink, const CacheScope& scope) {
  HeldSequence held(scheduler_, tokens, scope);
  const int count = scheduler_.hold_cached(held);
  return count > 0 && write(held, tokens.first(count), sink) ? count : 0;
}

// Runs the prefill of the tokens after the sequence's last full page, if a page is free for them.
void StatePort::compute_partial_page(Sequence& sequence, std::span<const float> lora) {
  const auto end = static_cast<int>(sequence.tokens.size());
  if (!scheduler_.allocate_pages(sequence, end)) return;
  while (sequence.computed < end) {
    const int rows = std::min(limits_.rows, end - sequence.computed);
    const auto first = sequence.tokens.begin() + sequence.computed;
    Batch batch{
        .tokens = {first, first + rows},
        .sequences = {{.rows = rows, .first_position = sequence.computed, .pages = sequence.pages}},
        .wants_logits = false};
    std::vector<float> image_input;
    if (const auto& images = model_.graph.image_input) {
      for (int place = sequence.computed; place < sequence.computed + rows; ++place)
        images->append_row({}, place, {place, place, place}, image_input);
      batch.inputs.emplace_back(image_input);
    }
    std::vector<float> lora_input;
    if (!model_.adapters.empty()) {
      append_lora_rows(model_, lora, rows, lora_input);
      batch.inputs.emplace_back(lora_input);
    }
    executor_.run(batch);
    guard_.check();
    sequence.computed += rows;
  }
}

int StatePort::save_all(const SavedSequence& sequence, const Sink& sink) {
  std::span<const Token> tokens = sequence.tokens;
  CacheScope scope = sequence.scope;
  std::vector<float> lora;
  if (sequence.lora) {
    lora = sequence.lora->empty() ? default_lora_scales(model_) : *sequence.lora;
    scope.adapters = lora_digest(model_, lora);
  }
  HeldSequence held(scheduler_, tokens.first(sequence.computed), scope);
  const int missing = sequence.computed - scheduler_.hold_cached(held);
  const bool knows_scales = lora_digest(model_, lora) == scope.adapters;
  const bool has_images = std::ranges::any_of(tokens, [](Token token) { return token < 0; });
  if (restores_prefixes() && missing < kPageTokens && knows_scales && !has_images)
    compute_partial_page(held, lora);
  if (held.computed < sequence.computed) tokens = tokens.first(held.computed);
  return !tokens.empty() && write(held, tokens, sink) ? static_cast<int>(tokens.size()) : 0;
}

int StatePort::restore(std::span<const uint8_t> file, const CacheScope& scope, int max_tokens) {
  const StateHeader header = read_state_header(file);
  if (header.model != (header.version == 1 ? identify_version_1(model_) : identity_))
    fail(ErrorCode::kBadInput, "the state file is of another model");
  if (header.scope.adapters != scope.adapters)
    fail(ErrorCode::kBadInput, "the state file was computed with other LoRA adapters or scales");
  // Ids from -2 down are the rows of images.
  const auto is_valid = [&](Token token) { return token != -1 && token < model_.graph.vocabulary; };
  const bool ends_at_page = header.computed % kPageTokens == 0;
  if (!std::ranges::all_of(header.tokens, is_valid) || !(ends_at_page || restores_prefixes()))
    fail(ErrorCode::kBadInput, "the state file's header is damaged");
  const int count = restores_prefixes() ? std::min(header.computed, max_tokens) : header.computed;
  if (count > limits_.context) {
    fail(ErrorCode::kBadInput, "the state file has {} tokens, and the context only {}", count,
         limits_.context);
  }
  if (const size_t expected = header.bytes + blocks_bytes(header.computed);
      file.size() != expected) {
    fail(ErrorCode::kBadInput, "the state file is {}: it has {} bytes, not {}",
         file.size() < expected ? "cut short" : "damaged", file.size(), expected);
  }
  if (count == 0) return 0;

  HeldSequence held(scheduler_, std::span(header.tokens).first(count), scope);
  if (!scheduler_.allocate_state(held))
    fail(ErrorCode::kOutOfMemory, "the cache has no room for a state of {} tokens", count);
  const int shared_pages = held.computed / kPageTokens;  // cached already, and not to be written
  size_t offset = header.bytes;
  uint64_t seed = header.checksum;
  std::vector<uint8_t> data;
  for (const Block& block : blocks(count)) {
    // Copy the block first, so that the bytes checked are the bytes used even if the file changes.
    data.assign(&file[offset], &file[offset + block.bytes]);
    if (checksum(data, ++seed) != load_unaligned<uint64_t>(&file[offset + block.bytes])) {
      fail(ErrorCode::kBadInput,
           "the state file is damaged: the checksum of the block at byte {} is wrong", offset);
    }
    offset += block.bytes + kChecksumBytes;
    if (block.state != kNone) {
      executor_.write_state(block.state, held.recent.slot,
                            reinterpret_cast<const float*>(data.data()));
    } else if (program_.caches[block.cache].window != 0 || block.page >= shared_pages) {
      executor_.write_page(block.cache, block.physical_page(program_, held),
                           reinterpret_cast<const uint16_t*>(data.data()));
    }
  }
  scheduler_.publish_state(held);
  return count;
}

}  // namespace onebit
