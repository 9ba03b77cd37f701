#pragma once

// The descriptor of a model family, and the list of families. Each has a folder in families/, whose
// graph.cpp defines NAME::family() and whose import.cpp defines NAME::classes() and, if it reorders
// any matrix, NAME::matrix_order().

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "models/import/config.h"

// The registry, in the order of `onebit archs`.
// clang-format off
#define ONEBIT_FAMILIES(FAMILY) \
  FAMILY(llama)                 \
  FAMILY(qwen)                  \
  FAMILY(qwen35)                \
  FAMILY(deepseek2)             \
  FAMILY(minimax)               \
  FAMILY(bitnet)                \
  FAMILY(granite)               \
  FAMILY(gemma)                 \
  FAMILY(gemma4)                \
  FAMILY(phi3)                  \
  FAMILY(lfm2)                  \
  FAMILY(gpt2)                  \
  FAMILY(mamba)                 \
  FAMILY(nemotron)              \
  FAMILY(zamba2)                \
  FAMILY(zaya1)                 \
  FAMILY(bert)
// clang-format on

namespace onebit::models {

class Reader;

// What an architecture's graph returns. build_program() applies the LM head, because a program that
// computes embeddings stops before it.
struct Body {
  ValueId hidden_states;
  const Tensor* head;  // null for an encoder
  float logit_scale = 1;
  float soft_cap = 0;  // the soft cap of the logits; 0 for none
  // A reranker's matrix of one row. A program that stops before the LM head applies it instead.
  const Tensor* ranking_head = nullptr;
};

// A vector that each layer has beyond Llama's tensors. gate/random_model.h adds these to its random
// test models.
struct LayerVector {
  enum class Width { kOne, kHead, kQueries, kKeys, kFeedForward };

  std::string_view name;  // the tensor's name after "blk.N."
  Width width;
};

// How FastFlowLM, the NPU's runtime, runs an architecture.
struct NpuSupport {
  // FastFlowLM's chat handler to use: one that leaves a prompt's tokens alone, if there is one.
  // Empty if FastFlowLM does not run the architecture.
  std::string_view handler;
  std::vector<std::string_view> listed_as;  // its family names in FastFlowLM's model list
  bool opens_thinking = false;              // the handler appends a <think> block to each prompt
  // FastFlowLM 1.0.2 and later need Q4NX tiles that onebit cannot write.
  bool tiles_changed = false;
};

// Maps a matrix's rows and columns in the model's file to those in a LoRA adapter of it. An empty
// function means that the order is the same.
struct MatrixOrder {
  std::function<int64_t(int64_t)> rows;
  std::function<int64_t(int64_t)> columns;
};

// One value of general.architecture.
struct Architecture {
  std::string_view name;
  Body (*build)(Reader& model, Builder& graph);
  std::string_view summary;  // which models have it, and what sets it apart
  // The implementations that tests compare this architecture's logits with, on random weights.
  std::string_view references = "transformers, llama.cpp";
  std::string_view real_model;  // a published model that tests also compare, if any
  bool drafts = false;          // the graph can add a multi-token prediction block
  std::vector<LayerVector> layer_vectors;
  NpuSupport npu;
  // The order of an adapter of the matrix `name`, such as "blk.0.attn_q". With `peft` the adapter
  // has the checkpoint's order, and without it GGUF's. Null if conversion reorders no matrix.
  MatrixOrder (*matrix_order)(Reader& model, std::string_view name, bool peft) = nullptr;
};

struct Family {
  std::vector<Architecture> architectures;
  std::vector<ModelClass> classes;
};

#define ONEBIT_DECLARE_FAMILY(name)                                          \
  namespace name {                                                           \
  Family family();                                                           \
  std::vector<ModelClass> classes();                                         \
  MatrixOrder matrix_order(Reader& model, std::string_view name, bool peft); \
  }
ONEBIT_FAMILIES(ONEBIT_DECLARE_FAMILY)
#undef ONEBIT_DECLARE_FAMILY

// The architectures and transformers classes of all families, in the order of ONEBIT_FAMILIES.
const std::vector<Architecture>& architectures();
const std::vector<ModelClass>& model_classes();

// Returns null for an architecture that is not implemented.
const Architecture* find_architecture(std::string_view name);

}  // namespace onebit::models
