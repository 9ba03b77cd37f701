#include "engine/vision/tile_encoder.h"

#include <algorithm>
#include <numeric>

#include "base/memory.h"

namespace onebit {
namespace {

constexpr int kWindowsInStep = 16;
constexpr int kProjectorRows = 256;

Limits limits_for(int sequences, int rows_each) {
  return {.rows = sequences * rows_each,
          .outputs = 1,
          .sequences = sequences,
          .context = rows_each,
          .pages = sequences * ceil_div(rows_each, kPageTokens)};
}

}  // namespace

std::vector<std::pair<const Program*, Limits>> tower_programs(const models::VisionTower& tower) {
  const int patches = tower.token_patches();
  std::vector<std::pair<const Program*, Limits>> programs;
  programs.reserve(tower.stages.size() + 1);
  for (const auto& [program, windowed] : tower.stages) {
    programs.emplace_back(
        &program, windowed ? limits_for(kWindowsInStep, tower.window * tower.window * patches)
                           : limits_for(1, tower.max_tokens * patches));
  }
  programs.emplace_back(&tower.projector,
                        limits_for(1, std::min(kProjectorRows, tower.max_tokens)));
  return programs;
}

TileEncoder::TileEncoder(const models::VisionTower& tower, Backend& backend) : tower_(tower) {
  tower.file.require_intact();
  for (const auto& [program, limits] : tower_programs(tower))
    loaded_.push_back({program, limits, backend.load(*program, limits)});
  tower.file.require_intact();
}

// Runs sequences of these lengths, which follow one another in each input, in as many steps as the
// limits need. Returns each output with all its rows.
TileEncoder::Matrices TileEncoder::run(Loaded& loaded,
                                       const std::vector<std::span<const float>>& inputs,
                                       const std::vector<int>& sequence_rows) {
  const Program& program = *loaded.program;
  std::vector<int32_t> pages(loaded.limits.pages);
  std::iota(pages.begin(), pages.end(), 0);
  const size_t pages_each = pages.size() / loaded.limits.sequences;
  Matrices outputs(program.outputs.size());
  size_t first_row = 0;
  for (size_t next = 0; next < sequence_rows.size();) {
    Batch batch{.wants_logits = false};
    int rows = 0;
    for (int i = 0; i < loaded.limits.sequences && next < sequence_rows.size(); ++i, ++next) {
      batch.sequences.push_back({.first_row = rows,
                                 .rows = sequence_rows[next],
                                 .pages = std::span(pages).subspan(i * pages_each, pages_each)});
      rows += sequence_rows[next];
    }
    batch.tokens.resize(rows);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const size_t width = program.values[program.inputs[i].value].width;
      batch.inputs.push_back(inputs[i].subspan(first_row * width, rows * width));
    }
    const StepResult result = loaded.executor->run(batch);
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i].insert(outputs[i].end(), result.outputs[i].begin(), result.outputs[i].end());
    first_row += rows;
  }
  return outputs;
}

std::vector<float> TileEncoder::encode(const image::Bitmap& tile) {
  const models::TileInputs given = models::tile_inputs(tower_, tile);
  const auto tokens = static_cast<int>(given.order.size());
  const std::vector<int> whole_tile{tokens * tower_.token_patches()};
  Matrices rows;
  for (size_t i = 0; i < tower_.stages.size(); ++i) {
    std::vector<std::span<const float>> inputs;
    inputs.emplace_back(i == 0 ? given.pixels : rows.back());
    if (i == 0 && !given.positions.empty()) inputs.emplace_back(given.positions);
    if (!given.rope.empty()) inputs.emplace_back(given.rope);
    rows = run(loaded_[i], inputs, tower_.stages[i].windowed ? given.window_patches : whole_tile);
  }

  const int chunk = loaded_.back().limits.rows;
  std::vector<int> chunks(tokens / chunk, chunk);
  if (tokens % chunk != 0) chunks.push_back(tokens % chunk);
  const Matrices parts = run(loaded_.back(), {rows.begin(), rows.end()}, chunks);
  const size_t width = tower_.width;
  std::vector<float> embeddings(tokens * parts.size() * width);
  for (int i = 0; i < tokens; ++i) {
    for (size_t part = 0; part < parts.size(); ++part) {
      std::copy_n(&parts[part][i * width], width,
                  &embeddings[(given.order[i] * parts.size() + part) * width]);
    }
  }
  return embeddings;
}

}  // namespace onebit
