#pragma once

// The resident kernel's attention, with the head norms, RoPE and KV cache write fused in.
//
// The KV groups (16 tokens each) of a block's split pass through the ring, newest first, and the
// new token is patched into the first. In each pass over some groups, warp i scores group i, and
// then warp w weights value dimensions 16w to 16w + 15 of them all. MMAs have KV tokens as rows and
// query heads as columns. If the context is split, each of its blocks merges part of the outputs.

#include "backends/gpu/cuda_hip/attention/splits.cuh"
#include "backends/gpu/cuda_hip/resident/worker.cuh"

namespace onebit::gpu::ONEBIT_BUILD {

// The part of the context that one task takes, for the token at `position`.
struct KvSplit {
  static constexpr int kFewestGroups = 4;  // in a split, if there are several

  int begin;      // the first position that the token sees
  int count = 1;  // of splits in use
  int first_group;
  int end_group;

  ONEBIT_DEVICE KvSplit(const AttentionTask& task, int position)
      : begin(task.window > 0 ? max(0, position + 1 - task.window) : 0),
        first_group(begin / 16),
        end_group(position / 16 + 1) {
    const unsigned groups = end_group - first_group;
    if (groups <= task.pass_groups) return;
    count = min(task.max_splits, (groups + kFewestGroups - 1) / kFewestGroups);
    end_group = first_group + groups * (task.split + 1) / count;
    first_group += groups * task.split / count;
  }
};

// For heads of kSize dimensions or, if that is 0, for any head and for latent caches. Few warps
// work here, so every instruction adds to the token's latency, and the common shapes have their own
// code.
template <int kSize, bool kQuantized>
class ResidentAttention {
 public:
  ONEBIT_DEVICE ResidentAttention(Worker& worker, const AttentionTask& task)
      : worker_(worker),
        task_(task),
        shared_(at<Shared>(worker.work())),
        position_(control().step.row.position),
        heads_(task.heads) {}

  ONEBIT_DEVICE void run() {
    const KvSplit split(task_, position_);
    if (task_.split >= split.count) return clear_partials();
    const bool attends = kSize > 0 || task_.cache != nullptr;
    update_rope_terms();
    int groups = min(task_.pass_groups, split.end_group - split.first_group);
    int pass_at = attends ? worker_.skip_piece(groups * group_bytes()) : 0;
    const bool has_newest = attends && split.end_group > position_ / 16;
    const int jobs = heads_ + (!has_newest ? 0 : is_latent() ? 1 : 2);
    if (threadIdx.x < kSplitHeads) shared_.maxima[threadIdx.x] = ordered_bits(kMaskedScore);
    if (worker_.warp < jobs) {
      prepare_head(pass_at);
    } else if (task_.gate != nullptr) {
      receive_gates(jobs);
    }
    sync_workers();
    if (!attends) return write_prepared();

#pragma unroll 1
    for (int end = split.end_group;;) {
      worker_.wait_for_ring(worker_.ring.position);
      attend(shared_bytes() + pass_at, groups, end - 1, split.begin);
      worker_.release_pieces();
      end -= groups;
      if (end == split.first_group) break;
      groups = min(groups, end - split.first_group);
      pass_at = worker_.skip_piece(groups * group_bytes());
    }
    if (split.count == 1) {
      write_outputs();
      clear_partials();
    } else {
      post_partials();
      merge_splits(split.count);
    }
  }

 private:
  static constexpr int kEach = (kSize > 0 ? kSize : kMaxWideHead) / kLanes;
  static constexpr int kValueSteps = kSize > 0 ? 1 : kMaxWideTileValue / 16 / kWorkerWarps;

  struct Shared {
    uint2 weights[kWorkerWarps][kLanes];       // each KV group's softmax weights, as mma_half's b
    alignas(16) uint32_t maxima[kSplitHeads];  // ordered_bits of each head's highest score so far
    float outputs[kWorkerWarps][kSplitHeads * 16];
  };
  static_assert(sizeof(Shared) == AttentionTask::kQueriesAt);

  ONEBIT_DEVICE int size() const { return kSize > 0 ? kSize : task_.head_size; }
  ONEBIT_DEVICE int value_size() const { return kSize > 0 ? kSize : task_.value_size; }
  ONEBIT_DEVICE bool is_latent() const { return kSize == 0 && task_.latent; }
  ONEBIT_DEVICE int group_bytes() const {
    return kQuantized ? task_.format.group_bytes : 2 * kSize / 16 * kStepBytes;
  }

  ONEBIT_DEVICE KvPlane plane(bool is_value) const {
    if (!kQuantized) return {16, is_value ? kSize / 16 * kStepBytes : 0};
    return is_value ? task_.format.values : task_.format.keys;
  }

  static ONEBIT_DEVICE RopeTerm* rope_terms() {
    return reinterpret_cast<RopeTerm*>(shared_bytes() + kControlBytes);
  }

  // The queries in FP16, as mma_half's b: [step of 16 dimensions][lane].
  ONEBIT_DEVICE uint2* queries() const { return reinterpret_cast<uint2*>(&shared_ + 1); }

  // [head][dimension]. Each is sigmoid(gate).
  ONEBIT_DEVICE float* gates() const {
    return reinterpret_cast<float*>(worker_.work() + task_.gates_at());
  }

  ONEBIT_DEVICE float* exchange(int head) const {
    return reinterpret_cast<float*>(worker_.work() + task_.exchange_at()) +
           head * task_.padded_size();
  }

  ONEBIT_DEVICE float* partials(int split, int head) const {
    return task_.partials + (split * heads_ + head) * (value_size() + 4);
  }

  // For a task that posts no partial results in this step. If it did in the previous one, their
  // tags would pass for those of the next.
  ONEBIT_DEVICE void clear_partials() const {
    const int previous = control().step.previous_position;
    if (previous < 16 * task_.pass_groups) return;
    if (const int count = KvSplit(task_, previous).count; count == 1 || task_.split >= count)
      return;
#pragma unroll 1
    for (int i = threadIdx.x; i < heads_ * (value_size() + 4); i += kWorkers)
      partials(task_.split, 0)[i] = 0;
  }

  // Layers mostly share a RoPE table, so its terms are kept from task to task.
  ONEBIT_DEVICE void update_rope_terms() const {
    Control& shared = control();
    const int count = task_.padded_size();
    if (task_.rope.pairs == 0) return;
    if (shared.rope_frequencies == task_.rope.frequencies && shared.rope_size == count) return;
    compute_rope_terms(task_.rope, position_, count, rope_terms(), kWorkers);
    sync_workers();
    if (threadIdx.x == 0)
      shared.rope_frequencies = task_.rope.frequencies, shared.rope_size = count;
  }

  // The first warps each take a query head, and the next two the new key and value. `newest_at` is
  // the new token's KV group in shared memory. All that can be is done before the input is awaited.
  ONEBIT_DEVICE void prepare_head(int newest_at) {
    const int lane = lane_index();
    const int part = max(0, worker_.warp - heads_ + 1);
    const bool is_value = part == 2;
    const HeadInput input = task_.inputs[part];
    const float* in = input.in + (part == 0 ? worker_.warp * input.step : 0) + lane;
    const auto has = [&](int i) { return kSize > 0 || lane + i * kLanes < size(); };
    const auto from = [&](int i) { return in + i * kLanes; };
    float v[kEach];
    worker_.request(v, has, from);
    float weights[kSize > 0 ? kEach : 1];  // the widest heads leave no registers for them
#pragma unroll
    for (int i = 0; i < kSize / kLanes; ++i)
      weights[i] = input.norm_weights != nullptr ? input.norm_weights[lane + i * kLanes] : 0;
    const bool has_rope = task_.rope.pairs > 0 && !is_value;
    float* own_exchange = exchange(worker_.warp);
    const size_t page = control().step.pages[task_.window > 0];
    uint8_t* cached = task_.cache + page * task_.page_bytes + position_ / 16 % 2 * group_bytes();
    const KvPlane own_plane = plane(is_value);
    const bool writes = task_.writes;
    if (part > 0) worker_.wait_for_ring(worker_.ring.position);
    worker_.settle(v, from);

    if (input.norm_weights != nullptr) {
      norm_head(v, size(), input.epsilon, [&](int i) {
        return kSize > 0 ? weights[i] : input.norm_weights[lane + i * kLanes];
      });
    }
    if (has_rope) rope_head(v, size(), rope_terms(), own_exchange);
    if (kQuantized) rotate_head(v, input.rotation);
    if (part > 0) {
      store_head(own_plane, is_value, size(), position_ % 16, v, [&]<class T>(int offset, T bytes) {
        at<T>(shared_bytes() + newest_at + offset) = bytes;
        if (writes) at<T>(cached + offset) = bytes;
      });
      return;
    }
    half* query =
        reinterpret_cast<half*>(queries() + lane / 16 * kLanes + worker_.warp * 4 + lane % 8 / 2) +
        lane % 16 / 8 * 2 + lane % 2;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (!has(i)) continue;
      if (kSize == 0 && task_.cache == nullptr) {
        own_exchange[lane + i * kLanes] = v[i];
      } else {
        query[i * 2 * kLanes * 4] = __float2half(v[i]);
      }
    }
  }

  // The warps from `first_warp` on receive the gates.
  ONEBIT_DEVICE void receive_gates(int first_warp) const {
#pragma unroll 1
    for (int i = (threadIdx.x - first_warp * kLanes) * 4; i < heads_ * size();
         i += (kWorkerWarps - first_warp) * kLanes * 4) {
      const float4 v =
          worker_.receive<float4>(task_.gate + i / size() * task_.gate_step + i % size());
      *reinterpret_cast<float4*>(gates() + i) = {sigmoid(v.x), sigmoid(v.y), sigmoid(v.z),
                                                 sigmoid(v.w)};
    }
  }

  ONEBIT_DEVICE void write_prepared() const {
#pragma unroll 1
    for (int i = threadIdx.x; i < heads_ * size(); i += kWorkers) {
      const float value = exchange(i / size())[i % size()];
      worker_.output(task_.out + i, task_.gate != nullptr ? value * gates()[i] : value);
    }
  }

  // Scores one KV group, whose first token is at position `first`, and raises the maxima. The
  // columns of absent heads hold stale data, and affect no other column.
  ONEBIT_DEVICE void score(const uint8_t* group, int first, int begin, float (&scores)[4]) const {
    constexpr int kBatch = kSize == 64 ? 4 : 8;
    const int lane = lane_index();
    const int steps = size() / 16;
    float odd[4] = {};
#pragma unroll 2
    for (int done = 0; done < steps; done += kBatch) {
      uint4 keys[kBatch] = {};
      load_kv_fragments<true>(plane(false), false, group, done, steps, keys);
      widen_fragments(plane(false), false, keys);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const uint2 q = queries()[min(done + i, steps - 1) * kLanes + lane];
        mma_half(i % 2 == 0 ? scores : odd, {keys[i].x, keys[i].z, keys[i].y, keys[i].w}, q.x, q.y);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int token = first + lane / 4 + i / 2 * 8;
      const float scaled = score_of < kSize == 0 > (task_, scores[i] + odd[i]);
      scores[i] = token >= begin && token <= position_ ? scaled : kMaskedScore;
    }
#pragma unroll
    for (int h = 0; h < 2; ++h)
      atomicMax(shared_.maxima + lane % 4 * 2 + h, ordered_bits(fmaxf(scores[h], scores[h + 2])));
  }

  // Adds a pass of `groups` KV groups to the sums. They count down from group `newest`.
  ONEBIT_DEVICE void attend(const uint8_t* pass, int groups, int newest, int begin) {
    const int lane = lane_index();
    const int warp = worker_.warp;
    float scores[4] = {};
    if (warp < groups) score(pass + warp * group_bytes(), (newest - warp) * 16, begin, scores);
    sync_workers();
    const uint2 ordered = reinterpret_cast<const uint2*>(shared_.maxima)[lane % 4];
    const float2 top{from_ordered_bits(ordered.x), from_ordered_bits(ordered.y)};
    const auto weights = [&](int i) {
      return transpose_fragment(
          pack_fp16(fast_exp2(scores[i] - top.x), fast_exp2(scores[i + 1] - top.y)));
    };
    shared_.weights[warp][lane] = warp < groups ? uint2{weights(0), weights(2)} : uint2{};
    const float rescale[2] = {fast_exp2(maxima_.x - top.x), fast_exp2(maxima_.y - top.y)};
    maxima_ = top;
    sync_workers();
#pragma unroll
    for (int s = 0; s < kValueSteps; ++s) {
      if ((warp + s * kWorkerWarps) * 16 >= value_size()) break;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sums_[s][i] *= rescale[i % 2], totals_[i] *= s == 0 ? rescale[i % 2] : 1;
      weight_values(pass, groups, position_ + 1 - newest * 16, s);
    }
  }

  // Adds this warp's s-th step of the values to its sums. The pass's first group has `tokens`
  // tokens. A batch's groups past the pass's end are zeros, as are their weights.
  ONEBIT_DEVICE void weight_values(const uint8_t* pass, int groups, int tokens, int s) {
    constexpr int kBatch = 4;
    constexpr uint32_t kOnes = 0x3C003C00;
    const int step = worker_.warp + s * kWorkerWarps;
#pragma unroll 1
    for (int first = 0; first < groups; first += kBatch, tokens = 16) {
      uint4 values[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        uint4 one[1] = {};
        load_kv_fragments<true>(plane(true), !is_latent(), pass + (first + i) * group_bytes(), step,
                                first + i < groups ? step + 1 : 0, one);
        values[i] = one[0];
      }
      widen_fragments(plane(true), !is_latent(), values);
      if (is_latent()) {
#pragma unroll
        for (uint4& v : values) v = as_values(v);
      }
      values[0] = first_values(values[0], tokens);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const uint2 p = shared_.weights[first + i][lane_index()];
        mma_half(sums_[s], {values[i].x, values[i].z, values[i].y, values[i].w}, p.x, p.y);
        if (s == 0) mma_half(totals_, {kOnes, kOnes, kOnes, kOnes}, p.x, p.y);
      }
    }
  }

  // Calls action(head, dimension, four sums, denominator) for each four sums that exist. The warp
  // transposes them through shared memory, so that it writes each cache line with one store.
  template <class Action>
  ONEBIT_DEVICE void for_each_four(Action action) const {
    const int lane = lane_index();
    const int head = lane / 4;
    const float totals[2] = {from_lane(totals_[0], head / 2), from_lane(totals_[1], head / 2)};
    float* own = shared_.outputs[worker_.warp];
#pragma unroll
    for (int s = 0; s < kValueSteps; ++s) {
      const int d = (worker_.warp + s * kWorkerWarps) * 16 + lane % 4 * 4;
      if (s > 0) sync_warp();
#pragma unroll
      for (int i = 0; i < 4; ++i)
        own[(lane % 4 * 2 + i % 2) * 16 + i / 2 * 8 + lane / 4] = sums_[s][i];
      sync_warp();
      if (head < heads_ && d < value_size())
        action(head, d, reinterpret_cast<float4*>(own)[lane],
               head % 2 == 0 ? totals[0] : totals[1]);
    }
  }

  ONEBIT_DEVICE void write_outputs() const {
    if (worker_.warp * 16 >= value_size()) return;
    float* out = task_.out;
    const bool gated = task_.gate != nullptr;
    for_each_four([&](int head, int d, float4 sums, float total) {
      const int index = head * value_size() + d;
      sums = scaled(sums, fast_reciprocal(total));
      worker_.output(out + index,
                     gated ? times(sums, *reinterpret_cast<float4*>(gates() + index)) : sums);
    });
  }

  ONEBIT_DEVICE void post_partials() const {
    if (worker_.warp * 16 >= value_size()) return;
    for_each_four([&](int head, int d, float4 sums, float total) {
      float* own = partials(task_.split, head);
      worker_.post(own + d, sums);
      if (d == 0)
        worker_.post(own + value_size(), float4{from_ordered_bits(shared_.maxima[head]), total});
    });
  }

  // Merges this split's share of the outputs, four at a time. A few lanes divide the splits of each
  // four between them.
  ONEBIT_DEVICE void merge_splits(unsigned splits) const {
    constexpr int kBatch = 2;
    const unsigned head_fours = value_size() / 4;
    const int each = (heads_ * head_fours + splits - 1) / splits;
    const int end = min((task_.split + 1) * each, heads_ * head_fours);
    const int lane_bits =
        min(min(32 - __clz((splits - 1) / kBatch), 5), __clz(each - 1) - __clz(kWorkers - 1));
    const int lanes = 1 << lane_bits;
    const int member = threadIdx.x & (lanes - 1);
    const int four = task_.split * each + (threadIdx.x >> lane_bits);
    if (!any_lane(four < end)) return;
    const float* own = partials(0, four / head_fours);
    const int d = four % head_fours * 4;
    const int stride = heads_ * (value_size() + 4);
    Partial partial;
#pragma unroll 1
    for (int first = member; first < splits; first += kBatch * lanes) {
      float4 loaded[2 * kBatch];
      const auto has = [&](int i) { return four < end && first + i / 2 * lanes < splits; };
      worker_.receive(loaded, has, [&](int i) {
        return own + (first + i / 2 * lanes) * stride + (i % 2 == 0 ? d : value_size());
      });
      float2 softmax[kBatch];
      float4 sums[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        softmax[i] = {has(2 * i) ? loaded[2 * i + 1].x : kMaskedScore, loaded[2 * i + 1].y};
        sums[i] = loaded[2 * i];
      }
      partial.merge(softmax, sums);
    }
#pragma unroll 1
    for (int mask = 1; mask < lanes; mask *= 2) {
      const auto other = [&](float value) { return from_lane_xor(value, mask); };
      const float4& sum = partial.sum;
      const float2 softmax[1] = {{other(partial.max_score), other(partial.total)}};
      const float4 sums[1] = {{other(sum.x), other(sum.y), other(sum.z), other(sum.w)}};
      partial.merge(softmax, sums);
    }
    if (member != 0 || four >= end) return;
    float4 result = partial.result();
    if (task_.gate != nullptr) result = times(result, reinterpret_cast<float4*>(gates())[four]);
    worker_.output(task_.out + four * 4, result);
  }

  Worker& worker_;
  const AttentionTask& task_;
  Shared& shared_;
  int position_;
  int heads_;
  // Lane 4g + t has heads 2t and 2t + 1, and of each step dimensions g and g + 8.
  float2 maxima_{kMaskedScore, kMaskedScore};
  float totals_[4] = {};
  float sums_[kValueSteps][4] = {};
};

}  // namespace onebit::gpu::ONEBIT_BUILD
