#include "backends/gpu/plan/support.h"

#include "backends/gpu/args/attention.h"
#include "backends/gpu/args/experts.h"
#include "backends/gpu/args/recurrent.h"

namespace onebit::gpu {
namespace {

// Visits an op, and records the first kernel limit that it breaks.
struct Check {
  const Program& program;
  std::string refusal;

  void refuse(const std::string& need, int found) {
    if (refusal.empty())
      refusal = "the GPU kernels need " + need + ", not " + std::to_string(found);
  }

  void at_most(const std::string& what, int value, int limit) {
    if (value > limit) refuse(what + " of at most " + std::to_string(limit), value);
  }

  void multiple(const std::string& what, int value, int of) {
    if (value % of != 0) refuse(what + " that is a multiple of " + std::to_string(of), value);
  }

  void cache(CacheId id) {
    at_most("a head size", program.caches[id].head_size, kMaxWideHead);
    multiple("a head size", program.caches[id].head_size, 16);
    multiple("a latent size", program.caches[id].latent, 4);
  }

  void operator()(const Rope& op) {
    if (program.values[op.in].rows != Rows::kTokens) refusal = "it needs a row for every token";
    at_most("a head size", op.head_size, kMaxWideHead);
  }

  void operator()(const HeadLinear& op) {
    at_most("a count of heads", op.heads, kMaxParts);
    multiple("a head size", program.values[op.in].width / op.heads, 4);
  }

  void operator()(const CacheWrite& op) { cache(op.cache); }
  void operator()(const Attention& op) { cache(op.cache); }
  void operator()(const Rotate& op) { at_most("a block", op.block, kMaxRotation); }
  void operator()(const GatedDelta& op) { at_most("a key size", op.shape.key_size, kMaxDeltaKeys); }
  void operator()(const Scan& op) { at_most("a state size", op.shape.state_size, kMaxScanState); }
  // These run at any shape.
  void operator()(const OneOf<Embed, Norm, Linear, GatedActivation, Add, SelectRows, LayerNorm,
                              Activate, Affine, Gather, Route, Experts, Convolve> auto& /*op*/) {}
};

}  // namespace

Support support_for(const Program& program, const Op& op) {
  Check check{program};
  std::visit(check, op);
  if (!check.refusal.empty()) return {false, check.refusal};
  return {true, op_matrices(op).empty() ? std::string(op_name(op)) : "tensor-core matmul"};
}

}  // namespace onebit::gpu
