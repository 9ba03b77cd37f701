// The parts of the GPU back end that need no device.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "backends/gpu/kv_transfer.h"
#include "backends/gpu/plan/launches.h"
#include "backends/gpu/plan/resident_plan.h"
#include "backends/gpu/plan/support.h"
#include "backends/gpu/repack.h"
#include "backends/gpu/vendor/driver.h"
#include "base/memory.h"
#include "gpu/random_program.h"

namespace onebit::gpu {
namespace {

constexpr Card kHopper{132, 227 << 10, 228 << 10, true};
constexpr Card kAda{24, 99 << 10, 100 << 10, false};
constexpr Card kTuring{40, 64 << 10, 64 << 10, false};

TEST(Driver, NamesTheVersionThatTheBuildNeeds) {
  EXPECT_EQ(cuda::old_driver_message(12040, 13000),
            "the NVIDIA driver is too old: it supports CUDA 12.4, and this build needs CUDA 13; "
            "install driver 580 or later, or build onebit with CUDA 12");
  EXPECT_TRUE(cuda::old_driver_message(11080, 12060).ends_with("install driver 525 or later"));
}

TEST(Repack, KeepsEveryWeightOfEveryType) {
  constexpr int kRows = 19;
  for (const TypeInfo& info : all_types()) {
    RandomTensors tensors;
    const int columns = info.block_weights == 1 ? 163 : 5 * info.block_weights;
    const Matrix& matrix = tensors.make(info.type, kRows, columns, 0.02F).matrix;
    std::vector<uint8_t> tiles(packed_bytes(matrix));
    for (int i = 0; i < 2 * ceil_div(columns, kChunkColumns) * kLanes; ++i) {
      pack_lane(file_rows(matrix, kRows, matrix.data), i / kLanes % 2, i / kLanes / 2, i % kLanes,
                tiles.data());
    }
    std::vector<float> values(kRows * columns);
    for (int i = 0; i < kRows * columns; ++i) {
      values[i] =
          packed_weight(layout_of(info.type), tiles.data(), columns, i / columns, i % columns) *
          tensor_scale(matrix);
    }
    EXPECT_TRUE(values == decode_matrix(matrix)) << info.name;
  }
}

TEST(Repack, StaysWithinFivePercentOfTheFile) {
  for (const TypeInfo& info : all_types()) {
    const Matrix matrix{info.type, 576, round_up(576, info.block_weights)};
    EXPECT_LE(packed_bytes(matrix), matrix.bytes() * 1.05) << info.name;
  }
}

LoadedProgram planned(const Program& program, const Card& card, const Limits& limits) {
  LoadedProgram loaded = plan_program(program, limits, card, true);
  loaded.tensor_scales.assign(program.weights.size(), 1);
  return loaded;
}

TEST(Plan, DecodesInFiveLaunchesALayer) {
  for (const bool extras : {false, true}) {
    const RandomProgram model({.type = Type::kQ4_K, .layers = 3, .extras = extras});
    const LoadedProgram loaded = planned(model.program(), kHopper, {8, 1, 1, 64, 2});
    // Besides the layers: the embedding, two selections, the head and the argmax.
    EXPECT_EQ(
        plan_launches(loaded, {.rows = 1, .outputs = 1, .split_rows = 1, .decoding = true}).size(),
        3 * 5 + 5);
    EXPECT_EQ(plan_stages(model.program(), false).size(), model.program().nodes.size());
  }
}

size_t decoding_launches(const Shape& shape) {
  const RandomProgram model(shape);
  const LoadedProgram loaded =
      planned(model.program(), kHopper, {.rows = 8, .outputs = 1, .sequences = 1, .context = 64});
  return plan_launches(loaded,
                       {.rows = 1, .outputs = 1, .split_rows = 1, .decoding = true, .sequences = 1})
             .size() -
         5;
}

TEST(Plan, FusesHybridsRotationsAndExperts) {
  const std::vector mixers{Mixer::kDelta, Mixer::kGatedAttention};
  EXPECT_EQ(decoding_launches({.mixers = mixers}), 2 * 5);
  EXPECT_EQ(decoding_launches({.rotation = 256, .mixers = mixers}),
            2 * 9 + 1);  // each rotation is one more
  EXPECT_EQ(decoding_launches({.experts = 4}), 2 * 8);
  // A scan absorbs its slices and its gate, and the norm after it its column weights.
  EXPECT_EQ(decoding_launches({.mixers = {Mixer::kScan}}), 2 * 7);
}

// The tests on a GPU would pass on the launch chain alone, so this shows that they reach the
// kernel.
TEST(ResidentPlan, TakesEveryKindOfLayer) {
  using enum Mixer;
  for (Card card : {kHopper, kAda}) {
    card.has_resident = true;
    for (const Shape& shape : {Shape{.type = Type::kQ4_K, .extras = true},
                               {.rotation = 256, .mixers = {kDelta, kGatedAttention}},
                               {.experts = 3, .mixers = {kLatent, kScan}},
                               {.extras = true, .mixers = {kScan}}}) {
      const RandomProgram model(shape);
      const auto plan = plan_resident(planned(model.program(), card, {8, 1, 1, 64, 2}), nullptr);
      ASSERT_TRUE(plan && std::ssize(plan->blocks) == card.multiprocessors);
      EXPECT_EQ(plan.value_or(ResidentPlan{}).ring_at + plan.value_or(ResidentPlan{}).ring_bytes,
                card.block_shared_bytes);
    }
  }
}

TEST(Support, RefusesHeadsThatItHasNoKernelFor) {
  for (const int size : {40, 656}) {
    const RandomProgram model({.type = Type::kF16, .head_size = size, .layers = 1});
    const auto& nodes = model.program().nodes;
    const auto attention = std::ranges::find_if(
        nodes, [](const Node& n) { return std::holds_alternative<Attention>(n.op); });
    const Support support = support_for(model.program(), attention->op);
    EXPECT_FALSE(support.supported);
    EXPECT_NE(support.text.find(std::to_string(size)), std::string::npos) << support.text;
  }
}

TEST(Plan, KeepsAValueThatAnotherOpReads) {
  RandomTensors tensors;
  Builder builder;
  const Tensor& matrix = tensors.make(Type::kF16, 64, 64, 1);
  const ValueId normed = builder.norm(builder.embed(matrix), tensors.make(Type::kF32, 1, 64, 1), 0);
  const ValueId matmul = builder.linear(normed, matrix);
  const Program program =
      builder.finish(builder.select_rows(builder.add(builder.add(matmul, normed), matmul)));
  EXPECT_EQ(plan_stages(program, true).size(), program.nodes.size());
}

TEST(Plan, KeepsOneCopyOfATiedHead) {
  const RandomProgram model({.type = Type::kQ8_0, .vocabulary = 8000, .layers = 1});
  size_t in_file = 0;
  for (const Tensor* weight : model.program().weights) in_file += weight->matrix.bytes();
  EXPECT_LE(planned(model.program(), kHopper, {8, 1, 1, 64, 2}).placement.needs.weights,
            in_file * 1.01);
}

void expect_product_fits(const Card& card, Layout layout, int outputs, int columns, int rows) {
  MatmulArgs matmul{.segment_count = 1, .chunks = ceil_div(columns, kChunkColumns)};
  matmul.segments[0] = {
      .layout = layout, .rows = outputs, .chunk_bytes = format_of(layout).chunk_bytes()};
  MatvecArgs matvec{.matmul = matmul, .rows = rows, .total_rows = rows};
  if (const auto geometry = rows <= kMatvecRows ? tile_matvec(card, matvec) : std::nullopt) {
    EXPECT_LE(geometry->shared_bytes, card.block_shared_bytes);
    EXPECT_GE(geometry->grid[0] * matvec.matmul.block_tiles * kTileRows, outputs);
  }
  const int bits = matvec_bits(matvec);
  if (rows <= kMatvecRows && bits != kNotInteger && bits != kSubBlockBits) {
    matvec.total_rows = rows == kMatvecRows ? kMaxMatvecRows : rows;
    const auto geometry = tile_prequantized_matvec(card, matvec);
    EXPECT_TRUE(geometry && geometry->shared_bytes <= card.block_shared_bytes);
    EXPECT_LE(matvec.matmul.span, held_chunks(bits, matvec.block_runs) * kMatvecWarps);
  }
  GemmArgs gemm{matmul};
  const int tile_rows = gemm_tile_rows(card, rows, matmul);
  const Geometry geometry = tile_gemm(card, rows, tile_rows, gemm);
  EXPECT_LE(geometry.shared_bytes, card.block_shared_bytes);
  EXPECT_TRUE(!card.overlaps || geometry.kernel == Kernel::kGemm16 ||
              geometry.threads % (4 * kLanes) == 0);
  if (geometry.grid[2] == 1) return;
  const int blocks = geometry.grid[0] * geometry.grid[1] * geometry.grid[2];
  EXPECT_LE(blocks, max_split_blocks(card));
  EXPECT_LE(sizeof(float) * blocks * geometry.threads * tile_rows, partial_bytes(card));
}

TEST(Tiling, FitsEveryCard) {
  for (const Card& card : {kHopper, kAda, kTuring}) {
    for (const TypeInfo& info : all_types()) {
      for (const auto& [outputs, columns] :
           {std::pair{3, 256}, {576, 1536}, {151669, 4096}, {8192, 28672}}) {
        for (const int rows : {1, 4, 16, 64, 128, 2048})
          expect_product_fits(card, layout_of(info.type), outputs, columns, rows);
      }
    }
  }
}

TEST(Pages, SurviveTheDevicesLayouts) {
  for (const KvCache& cache : {KvCache{3, 48}, {1, 80, 0, 64}}) {
    std::vector<uint16_t> halves(page_fp16_count(cache));
    for (size_t i = 0; i < halves.size(); ++i)
      halves[i] = float_to_half(std::sin(static_cast<float>(i * i % 9973)));
    using enum KvCacheType;
    for (const auto& [type, tolerance] : {std::pair{KvCacheTypes{}, 0.0},
                                          {{kQ8, kQ8}, 0.005},
                                          {{kF16, kQ8}, 0.005},
                                          {{kQ4, kQ4}, 0.3},
                                          {{kQ8, kQ4}, 0.3}}) {
      std::vector<uint8_t> page(page_bytes(cache, type));
      std::vector<uint16_t> again(halves.size());
      pack_page(cache, type, halves.data(), page.data());
      unpack_page(cache, type, page.data(), again.data());
      for (size_t i = 0; i < halves.size(); ++i)
        ASSERT_NEAR(half_to_float(again[i]), half_to_float(halves[i]), tolerance);
    }
  }
}

TEST(Step, ListsARaggedBatch) {
  std::vector<int32_t> pages(8);
  std::iota(pages.begin(), pages.end(), 10);
  const Batch batch{std::vector<int32_t>(133, 7),
                    {{0, 1, 40, pages}, {1, 130, 3, pages}, {131, 2, 0, pages}},
                    {0, 132}};
  std::vector<uint8_t> buffer(step_capacity({133, 2, 3, 256, 8}));
  const PackedStep packed = pack_step(batch, 0, buffer.data());
  EXPECT_TRUE((packed.bucket == Bucket{192, 2, 3, 2, false}));
  const StepOffsets offsets(packed.bucket);
  EXPECT_EQ(packed.bytes, offsets.pages + (2 + 5 + 1) * kPools * sizeof(int));
  EXPECT_LE(packed.bytes, buffer.size());
  const auto longest = load_unaligned<RowRun>(&buffer[offsets.tiles]);
  EXPECT_EQ(std::tuple(longest.row, longest.rows, longest.position, longest.first_page),
            std::tuple(129, 2, 131, 2));
  const auto last = load_unaligned<RowRun>(&buffer[offsets.split_rows + 2 * sizeof(RowRun)]);
  EXPECT_EQ(std::tuple(last.row, last.rows, last.position, last.first_page),
            std::tuple(132, 1, 1, 7));
}

}  // namespace
}  // namespace onebit::gpu
