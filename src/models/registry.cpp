#include "models/registry.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "models/families.h"

namespace onebit {
namespace {

struct Family {
  models::Body (*emit)(models::Reader&, Builder&);
  Architecture about;
};

constexpr std::string_view kBoth = "transformers, llama.cpp";

constexpr Family kFamilies[] = {
    {models::llama,
     {"llama",
      "Llama, Mistral, Mixtral, SmolLM2, Falcon-E and Falcon3-1.58. Optional biases, window and "
      "experts",
      kBoth, "SmolLM2-135M-Instruct"}},
    {models::mistral3,
     {"mistral3", "Ministral 3. YaRN, and queries that grow past the original context", kBoth}},
    {models::qwen2, {"qwen2", "Qwen2 and 2.5. Biases on Q, K and V", kBoth}},
    {models::qwen3, {"qwen3", "Qwen3; Bonsai 1.7B, 4B and 8B. A norm on each Q and K head", kBoth}},
    {models::qwen3moe, {"qwen3moe", "Qwen3-Coder-30B-A3B. qwen3 with experts", kBoth}},
    {models::qwen35,
     {"qwen35",
      "Qwen3.5 to 3.8; Bonsai 27B, 2 and 2.5. Gated delta nets between layers of gated attention",
      kBoth}},
    {models::qwen35moe,
     {"qwen35moe", "Qwen3.5-35B-A3B. qwen35 with experts, and a shared one behind a gate", kBoth}},
    {models::deepseek2,
     {"deepseek2",
      "DeepSeek V2 and V3, GLM-4.7-Flash. A latent cache; leading dense layers, shared and grouped "
      "experts",
      kBoth}},
    {models::bitnet,
     {"bitnet", "1bitLLM's models. Sub-norms and SiLU; optional scale tensors", kBoth}},
    {models::bitnet_b158,
     {"bitnet-b1.58", "Microsoft's 2B-4T. Sub-norms and squared ReLU", "transformers"}},
    {models::bitnet_b158,
     {"bitnet-25", "The name of bitnet-b1.58 in its first upload", "transformers"}},
    {models::minicpm,
     {"minicpm", "MiniCPM 1, 2 and 4. Three scales and LongRoPE",
      "transformers' Granite with its settings, llama.cpp"}},
    {models::granite,
     {"granite", "Granite 3 and the dense Granite 4. Four scales", kBoth, "granite-4.0-350m"}},
    {models::gemma2, {"gemma2", "Gemma 2. Windows, soft caps, and norms after each block", kBoth}},
    {models::gemma3, {"gemma3", "Gemma 3's text model. Windows with a RoPE of their own", kBoth}},
    {models::gemma4,
     {"gemma4",
      "Gemma 4's text model. Two head sizes, shared caches, an embedding for each layer, experts",
      kBoth}},
    {models::phi3, {"phi3", "Phi-3, 3.5 and 4. Joined matrices, a window and LongRoPE", kBoth}},
    {models::lfm2,
     {"lfm2", "LFM2 and 2.5, the dense ones. Gated short convolutions between layers of attention",
      kBoth}},
    {models::gpt2, {"gpt2", "GPT-2. Learned positions and layer norms", kBoth, "gpt2"}},
    {models::mamba,
     {"mamba", "Mamba and Falcon Mamba. A selective scan in place of attention", kBoth}},
    {models::mamba2, {"mamba2", "Mamba 2 and Codestral Mamba. The same with heads", kBoth}},
    {models::zamba2,
     {"zamba2", "Zamba2. Mamba 2, and shared transformer blocks with adapters", "transformers"}},
    {models::zaya1,
     {"zaya1", "ZAYA1. Convolved queries and keys, and a network that routes to one expert or none",
      kBoth}},
    {models::bert,
     {"bert", "BERT, RoBERTa, XLM-R and DistilBERT: embedding models and rerankers",
      "transformers, sentence-transformers",
      "all-MiniLM-L6-v2, paraphrase-multilingual-MiniLM-L12-v2, ms-marco-MiniLM-L6-v2"}},
};

void refuse_other_kinds(const Metadata& metadata) {
  if (const auto kind = metadata.string("general.type"); kind && *kind != "model") {
    fail(ErrorCode::kUnsupported, "the file holds no language model: its general.type is '{}'",
         printable(*kind));
  }
}

void require_drafting_head(const ModelFile& file, std::string_view architecture,
                           const ProgramOptions& options) {
  if (options.hidden_states) fail(ErrorCode::kUsage, "a drafting head is of no use to embeddings");
  if (file.metadata.integer(fmt::format("{}.nextn_predict_layers", architecture)).value_or(0) ==
      0) {
    fail(ErrorCode::kUnsupported, "{} has no block for multi-token prediction to draft with",
         file.path);
  }
  if (!architecture.starts_with("qwen35")) {
    fail(ErrorCode::kUnsupported, "drafting by multi-token prediction is not implemented for {}",
         architecture);
  }
}

const Family& find_family(const Metadata& metadata) {
  const auto architecture = metadata.string("general.architecture");
  if (!architecture) fail(ErrorCode::kBadInput, "metadata general.architecture is missing");
  std::string known;
  for (const Family& family : kFamilies) {
    if (family.about.name == *architecture) return family;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.about.name);
  }
  fail(ErrorCode::kUnsupported, "architecture '{}' is not implemented; those that are: {}",
       printable(*architecture), known);
}

}  // namespace

std::vector<Architecture> architectures() {
  std::vector<Architecture> all;
  for (const Family& family : kFamilies) all.push_back(family.about);
  return all;
}

ModelProgram build_program(const ModelFile& file, ProgramOptions options) {
  refuse_other_kinds(file.metadata);
  const Family& family = find_family(file.metadata);
  if (file.tensors.empty()) fail(ErrorCode::kBadInput, "{} holds no weights", file.path);

  if (options.drafting_head) require_drafting_head(file, family.about.name, options);

  models::Reader reader(file, family.about.name, options.context, options.drafting_head);
  Builder builder;
  const models::Body body = family.emit(reader, builder);
  ValueId result = body.hidden_states;
  if (body.head != nullptr && options.hidden_states) {
    reader.rotation().ignore(body.head->name);
  } else if (body.head != nullptr) {
    result = builder.linear(reader.rotation().input(builder, result, *body.head), *body.head,
                            nullptr, body.logit_scale);
    result = builder.soft_cap(result, body.soft_cap);
  }
  const int context = reader.count("context_length", 1 << 30);
  const auto vocabulary = static_cast<int>(reader.tensor("token_embd.weight", {0, 0}).matrix.rows);
  const int width = builder.width(result);
  reader.refuse_leftovers();
  return {builder.finish(result), std::string(family.about.name), context, vocabulary, width};
}

}  // namespace onebit
