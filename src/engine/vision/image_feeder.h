#pragma once

// Supplies the rows of a prompt that are images. It encodes a tile only when the prefill is about
// to reach it, so one that lies within a cached prefix is never encoded.
//
// In Sequence::tokens, each such row has a negative id that is derived from the image's digest.
// The prefix cache and state files compare tokens, and so tell images apart.

#include <list>
#include <map>
#include <optional>

#include "engine/core/job.h"
#include "engine/core/model.h"
#include "engine/vision/tile_encoder.h"

namespace onebit {

class ImageFeeder {
 public:
  // The model must have a tower, which is loaded when the first tile needs it.
  ImageFeeder(const Model& model, Backend& backend) : graph_(model.graph), backend_(backend) {}

  // Finds the places of the job's images in its prompt, and gives those rows their ids. Throws if
  // an image's header is bad, or if the prompt's placeholders do not match the images.
  void add(Job& job);
  void forget(const Job& job) { prompts_.erase(job.id); }
  // Drops the cached embeddings of this owner (the digest of an API key).
  void erase(const CacheScope::Digest& owner);

  // Sets Sequence::ready_end, before a step is planned. If `may_encode`, it first encodes the next
  // missing tile that starts within `rows` rows. Returns whether it did.
  bool advance(Job& job, int rows, bool may_encode);

  // Whether all of a job's rows from `first` on are as they would be with no images.
  bool is_plain_text(const Job& job, int first) const;
  // Appends these rows of the job to the data of the program's image input.
  void append_rows(const Job& job, int first, int count, std::vector<float>& input) const;

 private:
  using Digest = std::array<uint64_t, 2>;
  using Embeddings = std::shared_ptr<const std::vector<float>>;

  struct Tile {
    int first = 0;  // its first row's place in the prompt
    image::Size tokens;
    int shift = 0;  // how far M-RoPE's positions have fallen behind the places, before this tile
    image::SharedFile file;
    int index = 0;  // among its image's tiles
    Digest digest{};
    Embeddings embeddings;  // held only until its rows are computed

    int end() const { return first + static_cast<int>(tokens.area()); }
    // In M-RoPE a tile takes as many positions as its longer side has tokens.
    int shift_after() const {
      return shift + end() - first - std::max(tokens.width, tokens.height);
    }
  };
  struct Prompt {
    std::vector<Tile> tiles;
    image::SharedFile cut;  // the image whose tiles are in `bitmaps`
    std::vector<image::Bitmap> bitmaps;
  };
  struct Cached {
    CacheScope scope;
    Digest digest;
    Embeddings embeddings;
  };

  Digest digest_of(const image::File& file);
  Embeddings find_cached(const Job& job, const Tile& tile);
  Embeddings encode(const Job& job, Prompt& prompt, const Tile& tile);

  const ModelProgram& graph_;
  Backend& backend_;
  std::optional<uint64_t> tower_hash_;
  std::optional<TileEncoder> encoder_;
  std::map<uint64_t, Prompt> prompts_;  // by the job's id
  // Recent tiles, the latest first. They serve prompts that the prefix cache does not cover.
  std::list<Cached> cache_;
};

}  // namespace onebit
