#include "cli/flags/llama_flags.h"

#include <array>
#include <charconv>
#include <optional>
#include <string_view>

#include "base/fail.h"
#include "base/log.h"

namespace onebit::cli {
namespace {

enum class Takes { kNothing, kValue, kSwitch };  // a switch is on, off or auto, and may be left out

// `names` and `harmless` are words separated by spaces.
struct Rule {
  std::string_view names;
  Takes takes;
  std::string_view reason;
  std::optional<std::string_view> harmless;  // if set, any other value is refused
};

constexpr std::string_view kAlwaysSo;
constexpr std::string_view kNoMeaning = "it has no meaning here";
constexpr std::string_view kNoDrafts = "drafts are sized as they go, and run on the model's device";
constexpr std::string_view kNoSampler = "that sampler is not implemented";
constexpr std::string_view kModelAsIs = "the model runs as its file describes it";

constexpr std::array kRules{
    Rule{"--jinja --metrics -cb --cont-batching -kvu --kv-unified --no-context-shift",
         Takes::kNothing, kAlwaysSo},
    Rule{"-fa --flash-attn", Takes::kSwitch, "each device has one attention kernel"},
    Rule{"-mm --mmproj -mmu --mmproj-url", Takes::kValue,
         "the model is loaded for text only, and images are refused"},
    Rule{"-hfd -hfrd --hf-repo-draft", Takes::kValue, "name a draft model with --model-draft"},
    Rule{"--draft-min --draft-n-min --draft-p-min --spec-draft-n-min --spec-draft-p-min -ngld "
         "--gpu-layers-draft "
         "--n-gpu-layers-draft -devd --device-draft -ctkd -ctvd -cd --ctx-size-draft",
         Takes::kValue, kNoDrafts},
    Rule{"--mmproj-offload --no-mmproj-offload --mmproj-auto --no-mmproj --no-mmproj-auto --mmap "
         "--no-mmap --mlock -dio "
         "--direct-io --warmup --no-warmup -nocb --no-cont-batching -no-kvu --no-kv-unified "
         "--swa-full -kvo "
         "--kv-offload -nkvo --no-kv-offload --repack -nr --no-repack --no-host --op-offload "
         "--no-op-offload -cmoe "
         "--cpu-moe --check-tensors --perf --no-perf --props --ui --webui --no-ui --no-webui -bs "
         "--backend-sampling -v "
         "--verbose --log-verbose --log-disable --log-prefix --no-log-prefix --log-timestamps "
         "--no-log-timestamps "
         "--no-prefill-assistant --cache-idle-slots --no-cache-idle-slots",
         Takes::kNothing, kNoMeaning},
    Rule{"-fit --fit --log-colors", Takes::kSwitch, kNoMeaning},
    Rule{"-tb --threads-batch --threads-http -C --cpu-mask -Cr --cpu-range --cpu-strict --prio "
         "--prio-batch --poll "
         "--poll-batch --numa -lm --load-mode --keep -dt --defrag-thold --cache-reuse -cram "
         "--cache-ram -ctxcp "
         "--ctx-checkpoints --swa-checkpoints -sps --slot-prompt-similarity -sm --split-mode -ts "
         "--tensor-split -ot --override-tensor -ncmoe --n-cpu-moe -fitt --fit-target -fitc "
         "--fit-ctx -mmdev "
         "--mmproj-device --image-min-tokens --image-max-tokens --sleep-idle-seconds --log-file "
         "-lv --verbosity "
         "--log-verbosity --tags --mirostat-lr --mirostat-ent --dry-base --dry-allowed-length "
         "--dry-penalty-last-n "
         "--dry-sequence-breaker --xtc-threshold --dynatemp-exp",
         Takes::kValue, kNoMeaning},

    Rule{"--mirostat --dry-multiplier --xtc-probability --dynatemp-range", Takes::kValue,
         kNoSampler, "0"},
    Rule{"--typical --typical-p", Takes::kValue, kNoSampler, "1"},
    Rule{"--top-nsigma --top-n-sigma --adaptive-target", Takes::kValue, kNoSampler, "-1"},
    Rule{"--samplers --sampler-seq --sampling-seq", Takes::kValue, "the samplers' order is fixed",
         "penalties;top_k;top_p;min_p;temperature ekpmt"},
    Rule{"--lora --lora-scaled --control-vector --control-vector-scaled --override-kv "
         "--rope-scaling --rope-scale "
         "--rope-freq-base --rope-freq-scale --yarn-orig-ctx --yarn-ext-factor --yarn-attn-factor "
         "--yarn-beta-slow "
         "--yarn-beta-fast",
         Takes::kValue, kModelAsIs, ""},
    Rule{"--attention", Takes::kValue, kModelAsIs, "causal"},
    Rule{"--embd-normalize", Takes::kValue, "embeddings have unit length", "2"},
    Rule{"--context-shift", Takes::kNothing,
         "a prompt is never cut, and an answer ends with the context", ""},
    Rule{"--no-jinja -sp --special --prefill-assistant", Takes::kNothing, "it is not implemented",
         ""},
    Rule{"--chat-template", Takes::kValue, "no templates are built in; use --chat-template-file",
         ""},
    Rule{"-mg --main-gpu", Takes::kValue, "name the GPU with --device, such as CUDA1", "0"},
    Rule{"-hff --hf-file -mu --model-url -hft --hf-token", Takes::kValue,
         "name a download as -hf owner/repo:QUANT, with any token in HF_TOKEN", ""},
    Rule{"--offline", Takes::kNothing, "set HF_HUB_OFFLINE=1", ""},
    Rule{"--ssl-key-file --ssl-cert-file --api-prefix --path", Takes::kValue,
         "leave that to a proxy", ""},
};

constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kLongForms{{
    {"-md", "--model-draft"},
    {"-dev", "--device"},
    {"-jf", "--json-schema-file"},
    {"-ngl", "--n-gpu-layers"},
    {"-np", "--parallel"},
    {"-ub", "--ubatch-size"},
    {"-ctk", "--cache-type-k"},
    {"-ctv", "--cache-type-v"},
    {"-rea", "--reasoning"},
    {"-to", "--timeout"},
}};

// Those of our own flags whose value may look like a flag.
constexpr std::string_view kTakeText = "-r --reverse-prompt --stop --api-key -a --alias";

bool has_word(std::string_view words, std::string_view word) {
  return !word.empty() && word.find(' ') == std::string_view::npos &&
         fmt::format(" {} ", words).find(fmt::format(" {} ", word)) != std::string::npos;
}

// "1.0" is "1".
std::string shortest(const std::string& value) {
  double number = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
  return error == std::errc() && end == value.data() + value.size() ? fmt::format("{}", number)
                                                                    : value;
}

const Rule* find_rule(std::string_view name) {
  for (const Rule& rule : kRules) {
    if (has_word(rule.names, name)) return &rule;
  }
  return nullptr;
}

std::string long_form(const std::string& argument) {
  for (const auto& [brief, full] : kLongForms) {
    if (argument == brief) return std::string(full);
  }
  return argument;
}

}  // namespace

std::vector<std::string> adapt_llama_flags(const std::vector<std::string>& arguments) {
  std::vector<std::string> kept;
  std::vector<std::string> notes;  // held back, so that a refusal is the only line
  for (size_t i = 0; i < arguments.size(); ++i) {
    const size_t equals = arguments[i].find('=');
    const std::string name = arguments[i].substr(0, equals);
    const bool has_next = i + 1 < arguments.size();
    const Rule* rule = find_rule(name);
    if (rule == nullptr) {
      kept.push_back(long_form(arguments[i]));
      if (has_next && has_word(kTakeText, arguments[i])) kept.push_back(arguments[++i]);
      continue;
    }
    std::string value;
    if (equals != std::string::npos) {
      value = arguments[i].substr(equals + 1);
    } else if (rule->takes == Takes::kValue && !has_next) {
      fail(ErrorCode::kUsage, "{} needs a value", name);
    } else if (rule->takes == Takes::kValue ||
               (rule->takes == Takes::kSwitch && has_next &&
                has_word("on off auto 1 0 true false", arguments[i + 1]))) {
      value = arguments[++i];
    }
    if (!rule->harmless) {
      if (rule->reason != kAlwaysSo)
        notes.push_back(fmt::format("{} is ignored: {}", name, rule->reason));
    } else if (!has_word(*rule->harmless, shortest(value))) {
      fail(ErrorCode::kUsage, "{} is not supported: {}", name, rule->reason);
    }
  }
  for (const std::string& note : notes) log_info(note);
  return kept;
}

}  // namespace onebit::cli
