#include "engine/vision/image_feeder.h"

#include <algorithm>
#include <climits>

#include "base/fail.h"
#include "engine/state/hash.h"
#include "engine/state/identity.h"
#include "models/vision/image_input.h"

namespace onebit {
namespace {

constexpr size_t kMaxCachedFloats = size_t{64} << 20;

// An id from -2 down. The page pool pads with -1.
Token row_id(const std::array<uint64_t, 2>& digest, int row) {
  const std::span bytes(reinterpret_cast<const uint8_t*>(digest.data()), sizeof digest);
  return -2 - static_cast<Token>(checksum(bytes, row) % INT32_MAX);
}

}  // namespace

// The digest covers all that decides an image's rows, since state files outlive the process.
ImageFeeder::Digest ImageFeeder::digest_of(const image::File& file) {
  const models::VisionTower& tower = *graph_.vision;
  if (!tower_hash_) {
    Hasher files;
    for (const auto& each : tower.file.files) files.add({static_cast<int64_t>(hash_file(*each))});
    tower_hash_ = files.value()[0];
  }
  Hasher hasher;
  hasher.add({static_cast<int64_t>(*tower_hash_), tower.min_tokens, tower.max_tokens});
  hasher.add(std::string_view(file.bytes));
  return hasher.value();
}

void ImageFeeder::add(Job& job) {
  const models::VisionTower& tower = *graph_.vision;
  std::vector<Token>& tokens = job.tokens;
  const auto mismatch = [] {
    fail(ErrorCode::kBadInput, "the prompt's image tokens do not match its images");
  };
  Prompt prompt;
  auto next = tokens.begin();
  for (const image::SharedFile& file : job.request.images) {
    const models::ImageLayout layout = models::lay_out(tower, *file);
    const Digest digest = digest_of(*file);
    for (int index = 0; index < layout.tiles(); ++index) {
      next = std::find(next, tokens.end(), tower.placeholder_id);
      const Tile tile{.first = static_cast<int>(next - tokens.begin()),
                      .tokens = layout.tile,
                      .shift = prompt.tiles.empty() ? 0 : prompt.tiles.back().shift_after(),
                      .file = file,
                      .index = index,
                      .digest = {digest[0], digest[1] + index}};
      for (int row = 0; row < layout.tile_tokens(); ++row) {
        if (next == tokens.end() || *next != tower.placeholder_id) mismatch();
        *next++ = row_id(tile.digest, row);
      }
      prompt.tiles.push_back(tile);
    }
  }
  if (next == tokens.end() || std::find(next, tokens.end(), tower.placeholder_id) != tokens.end())
    mismatch();
  job.outcome.prompt_in_cache = tokens;
  job.ready_end = 0;
  job.request.shift_keep.reset();  // a context shift would move the images, or cut through one
  prompts_[job.id] = std::move(prompt);
}

void ImageFeeder::erase(const CacheScope::Digest& owner) {
  cache_.remove_if([&](const Cached& each) { return each.scope.owner == owner; });
}

ImageFeeder::Embeddings ImageFeeder::find_cached(const Job& job, const Tile& tile) {
  const auto found = std::ranges::find_if(cache_, [&](const Cached& each) {
    return each.digest == tile.digest && each.scope == job.scope;
  });
  if (!job.reuses || found == cache_.end()) return nullptr;
  cache_.splice(cache_.begin(), cache_, found);
  return found->embeddings;
}

ImageFeeder::Embeddings ImageFeeder::encode(const Job& job, Prompt& prompt, const Tile& tile) {
  if (prompt.cut != tile.file) prompt.bitmaps = models::cut_tiles(*graph_.vision, *tile.file);
  prompt.cut = tile.file;
  if (!encoder_) encoder_.emplace(*graph_.vision, backend_);
  Embeddings embeddings =
      std::make_shared<const std::vector<float>>(encoder_->encode(prompt.bitmaps[tile.index]));
  cache_.push_front({job.scope, tile.digest, embeddings});
  size_t floats = 0;
  cache_.remove_if(
      [&](const Cached& each) { return (floats += each.embeddings->size()) > kMaxCachedFloats; });
  return embeddings;
}

bool ImageFeeder::advance(Job& job, int rows, bool may_encode) {
  // How much is cached is known only once the scheduler has admitted the job.
  if (!job.ready_end || job.pages.empty()) return false;
  job.start_clock();
  Prompt& prompt = prompts_.at(job.id);
  bool encoded = false;
  job.ready_end = INT_MAX;
  for (Tile& tile : prompt.tiles) {
    if (tile.end() <= job.computed) {
      tile.embeddings.reset();
      continue;
    }
    const bool is_near = tile.first < job.computed + rows;
    if (is_near && !tile.embeddings) tile.embeddings = find_cached(job, tile);
    if (is_near && !tile.embeddings && may_encode && !encoded) {
      tile.embeddings = encode(job, prompt, tile);
      ++job.outcome.encoded_tiles;
      encoded = true;
    }
    if (tile.embeddings) continue;
    job.ready_end = std::max(tile.first, job.computed);
    return encoded;
  }
  prompt.cut.reset();
  prompt.bitmaps.clear();
  return encoded;
}

bool ImageFeeder::is_plain_text(const Job& job, int first) const {
  const auto found = prompts_.find(job.id);
  return found == prompts_.end() ||
         (!graph_.image_input->has_mrope() && first >= found->second.tiles.back().end());
}

void ImageFeeder::append_rows(const Job& job, int first, int count,
                              std::vector<float>& input) const {
  const auto found = prompts_.find(job.id);
  std::span<const Tile> tiles;
  if (found != prompts_.end()) tiles = found->second.tiles;
  for (int place = first; place < first + count; ++place) {
    const auto after = std::ranges::upper_bound(tiles, place, {}, &Tile::first);
    const Tile* tile = after == tiles.begin() ? nullptr : &*std::prev(after);
    if (tile == nullptr || place >= tile->end()) {
      const int position = place - (tile != nullptr ? tile->shift_after() : 0);
      graph_.image_input->append_row({}, place, {position, position, position}, input);
      continue;
    }
    const int row = place - tile->first;
    const int start = tile->first - tile->shift;
    const size_t width = tile->embeddings->size() / static_cast<size_t>(tile->tokens.area());
    graph_.image_input->append_row(
        std::span(*tile->embeddings).subspan(row * width, width), place,
        {start, start + row / tile->tokens.width, start + row % tile->tokens.width}, input);
  }
}

}  // namespace onebit
