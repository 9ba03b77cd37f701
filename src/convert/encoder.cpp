#include "convert/encoder.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/file.h"
#include "base/log.h"
#include "tokenizer/json_fields.h"
#include "tokenizer/keys.h"

namespace onebit {
namespace {

using json_field::flag;
using json_field::get;
using json_field::Json;
using json_field::text;

// The names of a layer's modules, in the order of kLayerNames, and of the config's keys.
struct Dialect {
  const char* layer;
  std::array<const char*, 8> modules;
  const char* hidden;
  const char* layers;
  const char* heads;
  const char* ffn;
  const char* activation;
};

constexpr std::array<const char*, 8> kLayerNames{"attn_q",      "attn_k",           "attn_v",
                                                 "attn_output", "attn_output_norm", "ffn_up",
                                                 "ffn_down",    "layer_output_norm"};

constexpr Dialect kBert{
    "encoder.layer",
    {"attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense",
     "attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"},
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "hidden_act"};
constexpr Dialect kDistilled{
    "transformer.layer",
    {"attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm",
     "ffn.lin1", "ffn.lin2", "output_layer_norm"},
    "dim",
    "n_layers",
    "n_heads",
    "hidden_dim",
    "activation"};

struct EncoderFamily {
  std::string_view class_name;
  std::string_view model_type;
  std::string_view prefix;  // of the tensors, in a checkpoint with a head
  const Dialect* dialect;
  const char* pooler;  // the ranking head's two layers
  const char* scorer;
  bool positions_follow_padding;  // the first is pad_token_id + 1
};

constexpr EncoderFamily kFamilies[] = {
    {"BertModel", "bert", "bert.", &kBert, "pooler.dense", "classifier", false},
    {"RobertaModel", "roberta", "roberta.", &kBert, "classifier.dense", "classifier.out_proj",
     true},
    {"XLMRobertaModel", "xlm-roberta", "roberta.", &kBert, "classifier.dense",
     "classifier.out_proj", true},
    {"CamembertModel", "camembert", "roberta.", &kBert, "classifier.dense", "classifier.out_proj",
     true},
    {"DistilBertModel", "distilbert", "distilbert.", &kDistilled, "pre_classifier", "classifier",
     false},
};

// Null if there is no such file.
Json read_json(const std::string& path) {
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) return {};
  const auto limit_depth = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > 32) fail(ErrorCode::kBadInput, "{} is nested too deep", path);
    return true;
  };
  Json json = Json::parse(read_text_file(path, size_t{8} << 20), limit_depth, false);
  if (json.is_discarded()) fail(ErrorCode::kBadInput, "{} is not valid JSON", path);
  return json;
}

const EncoderFamily* find_family(const Json& config) {
  const auto* found =
      std::ranges::find(kFamilies, text(config, "model_type"), &EncoderFamily::model_type);
  return found == std::end(kFamilies) ? nullptr : found;
}

int64_t count(const Json& config, const char* name, int64_t least = 1) {
  const Json& value = get(config, name);
  if (!value.is_number_integer() || value < least || value > 1 << 24) {
    fail(ErrorCode::kBadInput, "{} is {}; it must be a whole number from {} to 2^24", name,
         printable(value.dump()), least);
  }
  return value.get<int64_t>();
}

void set(Source& source, const char* key, MetaValue value) {
  source.metadata.set(std::string("bert.") + key, std::move(value));
}

// Takes tensors out of the checkpoint, so that whatever is left is known to be unused.
class Checkpoint {
 public:
  Checkpoint(std::map<std::string, Safetensor> stored, std::string_view prefix, Source& source)
      : source_(source) {
    for (auto& [stored_name, tensor] : stored) {
      std::string name = stored_name.substr(stored_name.starts_with(prefix) ? prefix.size() : 0);
      if (name.ends_with(".gamma")) name.replace(name.size() - 5, 5, "weight");
      if (name.ends_with(".beta")) name.replace(name.size() - 4, 4, "bias");
      unused_.emplace(std::move(name), std::move(tensor));
    }
  }

  // `shape` has the outermost size first. The first `skipped_rows` are left out.
  void add(const std::string& from, const std::string& to, std::vector<int64_t> shape,
           int64_t skipped_rows = 0) {
    const auto node = unused_.extract(from);
    if (node.empty()) fail(ErrorCode::kBadInput, "tensor {} is missing", from);
    const Safetensor& stored = node.mapped();
    if (stored.shape != shape)
      fail(ErrorCode::kBadInput, "tensor {} has not the shape that config.json implies", from);
    const std::optional<Type> type = type_from_name(stored.dtype);
    if (!type)
      fail(ErrorCode::kUnsupported, "tensor {} has dtype {}, not F32, F16 or BF16", from,
           printable(stored.dtype));
    shape[0] -= skipped_rows;
    Matrix matrix{*type, shape.size() == 1 ? 1 : shape[0], shape.back(), stored.bytes.data()};
    matrix.data = matrix.row(skipped_rows);
    source_.tensors.push_back({{to, {shape.rbegin(), shape.rend()}, matrix, stored.file}});
  }

  // A linear layer, or a norm.
  void add_module(const std::string& from, const std::string& to,
                  const std::vector<int64_t>& shape) {
    add(from + ".weight", to + ".weight", shape);
    add(from + ".bias", to + ".bias", {shape[0]});
  }

  int64_t rows_of(const std::string& name) const {
    const auto found = unused_.find(name);
    return found == unused_.end() || found->second.shape.empty() ? 0 : found->second.shape[0];
  }

  // Embeddings use neither the pooler nor the heads of pre-training.
  void refuse_leftovers() const {
    constexpr std::string_view kSpare[] = {"embeddings.position_ids",
                                           "embeddings.token_type_ids",
                                           "pooler.",
                                           "cls.",
                                           "lm_head.",
                                           "vocab_"};
    for (const auto& entry : unused_) {
      if (std::ranges::any_of(
              kSpare, [&](std::string_view start) { return entry.first.starts_with(start); }))
        continue;
      fail(ErrorCode::kUnsupported, "tensor {} is no part of an embedding model or a reranker",
           printable(entry.first));
    }
  }

 private:
  std::map<std::string, Safetensor> unused_;
  Source& source_;
};

void read_arithmetic(const Json& config, const Dialect& dialect, Source& source) {
  const std::string positions = text(config, "position_embedding_type");
  if (!positions.empty() && positions != "absolute") {
    fail(ErrorCode::kUnsupported, "position_embedding_type is '{}', which is not implemented",
         printable(positions));
  }
  if (flag(config, "is_decoder") == true)
    fail(ErrorCode::kUnsupported, "is_decoder is true, which is not implemented");
  const std::string activation = text(config, dialect.activation);
  if (activation == "relu" || activation == "gelu_new" || activation == "gelu_pytorch_tanh") {
    set(source, "hidden_activation", MetaValue::string(activation));
  } else if (!activation.empty() && activation != "gelu") {
    fail(ErrorCode::kUnsupported, "{} is '{}', which is not implemented", dialect.activation,
         printable(activation));
  }
  const Json& epsilon = get(config, "layer_norm_eps");
  if (!epsilon.is_null() && !(epsilon.is_number() && epsilon > 0))
    fail(ErrorCode::kBadInput, "layer_norm_eps must be a positive number");
  source.metadata.set("general.architecture", MetaValue::string("bert"));
  set(source, "attention.layer_norm_epsilon",
      MetaValue::f32(epsilon.is_null() ? 1e-12F : epsilon.get<float>()));
  set(source, "attention.causal", MetaValue::boolean(false));
  set(source, "embedding_length", MetaValue::u32(count(config, dialect.hidden)));
  set(source, "feed_forward_length", MetaValue::u32(count(config, dialect.ffn)));
  set(source, "block_count", MetaValue::u32(count(config, dialect.layers)));
  set(source, "attention.head_count", MetaValue::u32(count(config, dialect.heads)));
}

void read_tensors(const Json& config, const EncoderFamily& family, Checkpoint& checkpoint,
                  Source& source) {
  const Dialect& dialect = *family.dialect;
  const int64_t hidden = count(config, dialect.hidden);
  const int64_t ffn = count(config, dialect.ffn);
  const int64_t skipped =
      family.positions_follow_padding ? count(config, "pad_token_id", 0) + 1 : 0;
  const int64_t positions = count(config, "max_position_embeddings", skipped + 1);
  const int64_t segments = checkpoint.rows_of("embeddings.token_type_embeddings.weight");
  set(source, "context_length", MetaValue::u32(positions - skipped));
  source.metadata.set(tokenizer_key::kSegmentCount, MetaValue::u32(std::max<int64_t>(segments, 1)));

  checkpoint.add("embeddings.word_embeddings.weight", "token_embd.weight",
                 {count(config, "vocab_size"), hidden});
  checkpoint.add("embeddings.position_embeddings.weight", "position_embd.weight",
                 {positions, hidden}, skipped);
  if (segments > 0)
    checkpoint.add("embeddings.token_type_embeddings.weight", "token_types.weight",
                   {segments, hidden});
  checkpoint.add_module("embeddings.LayerNorm", "token_embd_norm", {hidden});
  const std::vector<int64_t> square{hidden, hidden};
  const std::vector<int64_t> shapes[] = {square,   square,        square,        square,
                                         {hidden}, {ffn, hidden}, {hidden, ffn}, {hidden}};
  for (int64_t layer = 0; layer < count(config, dialect.layers); ++layer) {
    for (size_t i = 0; i < kLayerNames.size(); ++i) {
      checkpoint.add_module(fmt::format("{}.{}.{}", dialect.layer, layer, dialect.modules[i]),
                            fmt::format("blk.{}.{}", layer, kLayerNames[i]), shapes[i]);
    }
  }
  if (const int64_t labels = checkpoint.rows_of(std::string(family.scorer) + ".weight");
      labels > 0) {
    if (labels != 1)
      fail(ErrorCode::kUnsupported, "the model classifies into {} labels; a reranker has one",
           labels);
    checkpoint.add_module(family.pooler, "cls", square);
    checkpoint.add_module(family.scorer, "cls.output", {1, hidden});
    if (family.dialect == &kDistilled)
      set(source, "classifier.activation", MetaValue::string("relu"));
    set(source, "pooling_type", MetaValue::u32(4));
  }
  checkpoint.refuse_leftovers();
}

// GGUF's number for it. Older files have a flag for each way to pool.
uint32_t pooling_type(const Json& pooling) {
  std::string mode;
  for (const Json& name : get(pooling, "pooling_mode"))
    mode += name.is_string() ? name.get<std::string>() : "?";
  for (const char* name : {"cls_token", "mean_tokens", "max_tokens", "mean_sqrt_len_tokens",
                           "weightedmean_tokens", "lasttoken"}) {
    if (flag(pooling, (std::string("pooling_mode_") + name).c_str()) == true)
      mode += (mode.empty() ? "" : " and ") + std::string(name);
  }
  if (mode == "mean" || mode == "mean_tokens") return 1;
  if (mode == "cls" || mode == "cls_token") return 2;
  if (mode != "lasttoken")
    fail(ErrorCode::kUnsupported, "pooling by '{}' is not implemented", printable(mode));
  return 3;
}

// A folder without modules.json is pooled by the mean, as in sentence-transformers.
void read_modules(const std::string& folder, Source& source) {
  const Json settings = read_json(folder + "/config_sentence_transformers.json");
  const Json& prompts = get(settings, "prompts");
  for (const auto& [name, key] :
       {std::pair("query", "onebit.query_prefix"), std::pair("passage", "onebit.document_prefix"),
        std::pair("document", "onebit.document_prefix")}) {
    if (!text(prompts, name).empty()) set(source, key, MetaValue::string(text(prompts, name)));
  }
  if (!text(settings, "default_prompt_name").empty())
    fail(ErrorCode::kUnsupported, "default_prompt_name is not implemented");
  if (source.metadata.find("bert.pooling_type") == nullptr)
    set(source, "pooling_type", MetaValue::u32(1));
  for (const Json& module : read_json(folder + "/modules.json")) {
    const std::string type = text(module, "type");
    if (type.ends_with(".Transformer") || type.ends_with(".Normalize")) continue;
    if (!type.ends_with(".Pooling"))
      fail(ErrorCode::kUnsupported, "the module {} is not implemented", printable(type));
    const std::string name = text(module, "path") + "/config.json";
    const Json pooling = name.find("..") == std::string::npos
                             ? read_json(fmt::format("{}/{}", folder, name))
                             : Json();
    if (pooling.is_null())
      fail(ErrorCode::kNotFound, "{}, which says how the model pools, is missing", printable(name));
    if (flag(pooling, "include_prompt") == false)
      fail(ErrorCode::kUnsupported, "pooling without the prompt is not implemented");
    set(source, "pooling_type", MetaValue::u32(pooling_type(pooling)));
  }
}

// The window is the length that the model was tuned for, which is often less than its table of
// positions.
void read_window(const std::string& folder, Source& source) {
  const Json settings = read_json(folder + "/sentence_bert_config.json");
  const Json tokenizer = read_json(folder + "/tokenizer_config.json");
  const bool lowers = flag(tokenizer, "do_lower_case") == true &&
                      text(tokenizer, "tokenizer_class").find("BertTokenizer") != std::string::npos;
  if (flag(settings, "do_lower_case") == true && !lowers) {
    fail(ErrorCode::kUnsupported,
         "do_lower_case in sentence_bert_config.json is not implemented for a cased tokenizer");
  }
  const Json& stated = get(settings, "max_seq_length");
  const Json& window = stated.is_null() ? get(tokenizer, "model_max_length") : stated;
  if (window.is_number_integer() && window > 0 &&
      window < *source.metadata.integer("bert.context_length")) {
    set(source, "onebit.window", MetaValue::u32(window.get<uint32_t>()));
  }
}

}  // namespace

std::vector<std::string_view> encoder_classes() {
  std::vector<std::string_view> names;
  for (const EncoderFamily& family : kFamilies) names.push_back(family.class_name);
  return names;
}

bool is_encoder_config(const std::string& path) {
  try {
    return find_family(read_json(path)) != nullptr;
  } catch (const Error&) {  // the importer of language models names the fault
    return false;
  }
}

Source open_encoder_folder(const std::string& folder) {
  const Json config = read_json(folder + "/config.json");
  Safetensors stored = open_safetensors(folder);
  try {
    const EncoderFamily* family = find_family(config);
    if (family == nullptr) fail(ErrorCode::kUnsupported, "config.json describes no encoder");
    Source source;
    source.files = std::move(stored.files);
    Checkpoint checkpoint(std::move(stored.tensors), family->prefix, source);
    read_arithmetic(config, *family->dialect, source);
    read_tensors(config, *family, checkpoint, source);
    read_modules(folder, source);
    read_window(folder, source);
    return source;
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", folder, error.what());
  }
}

}  // namespace onebit
