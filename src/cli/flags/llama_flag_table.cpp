#include "cli/flags/llama_flag_table.h"

#include <algorithm>
#include <sstream>

namespace onebit::cli {
namespace {

// A heading gives the handling, and the reason, of the indented lines below it. Each of those is
// one flag, in these words:
//
//   --name -n   its spellings; those after a "/" are negative
//   VALUE       a value that it takes; [on|off] is an optional one
//   $NAME       the variable LLAMA_ARG_NAME; $$NAME is NAME itself
//   =VALUE      a neutral value
//
// It covers llama.cpp b9222 and f5e6915, and older spellings that launch scripts still have.
constexpr std::string_view kTable = R"(
implemented
  --help -h --usage
  --version
  --list-devices
  --model -m FILE $MODEL
  --hf-repo -hf -hfr REPO $HF_REPO
  --hf-file -hff FILE $HF_FILE
  --hf-token -hft TOKEN
  --offline $OFFLINE $$LLAMA_OFFLINE
  --alias -a NAMES $ALIAS
  --tags TAGS $TAGS
  --override-kv OVERRIDES
  --lora FILE
  --lora-scaled FILE
  --lora-init-without-apply
  --mmproj -mm FILE $MMPROJ
  --mmproj-auto / --no-mmproj --no-mmproj-auto $MMPROJ_AUTO
  --no-mmproj $NO_MMPROJ
  --image-min-tokens N $IMAGE_MIN_TOKENS
  --image-max-tokens N $IMAGE_MAX_TOKENS
  --sleep-idle-seconds N
  --models-dir FOLDER $MODELS_DIR
  --models-max N $MODELS_MAX
  --models-autoload / --no-models-autoload $MODELS_AUTOLOAD
  --context-shift / --no-context-shift $CONTEXT_SHIFT
  --keep N
  --device -dev NAME $DEVICE
  --n-gpu-layers --gpu-layers -ngl N $N_GPU_LAYERS
  --threads -t N $THREADS
  --ctx-size -c N $CTX_SIZE
  --kv-unified-per-slot N $KV_UNIFIED_PER_SLOT
  --parallel -np N $N_PARALLEL
  --batch-size -b N $BATCH
  --ubatch-size -ub N $UBATCH
  --cache-type-k -ctk TYPE $CACHE_TYPE_K
  --cache-type-v -ctv TYPE $CACHE_TYPE_V
  --cache-prompt / --no-cache-prompt $CACHE_PROMPT
  --n-predict --predict -n N $N_PREDICT
  --reverse-prompt -r TEXT
  --escape -e / --no-escape
  --ignore-eos
  --seed -s N
  --samplers NAMES
  --sampler-seq --sampling-seq LETTERS
  --temp --temperature N $TEMPERATURE
  --top-k N $TOP_K
  --top-p N $TOP_P
  --min-p N $MIN_P
  --top-nsigma --top-n-sigma N
  --typical --typical-p N
  --xtc-probability N
  --xtc-threshold N
  --repeat-last-n N
  --repeat-penalty N $REPEAT_PENALTY
  --presence-penalty N $PRESENCE_PENALTY
  --frequency-penalty N $FREQUENCY_PENALTY
  --dry-multiplier N
  --dry-base N
  --dry-allowed-length N
  --dry-penalty-last-n N
  --dry-sequence-breaker TEXT
  --adaptive-target N
  --adaptive-decay N
  --dynatemp-range N
  --dynatemp-exp N
  --mirostat N
  --mirostat-lr N
  --mirostat-ent N
  --logit-bias -l BIAS
  --grammar GRAMMAR
  --grammar-file FILE
  --json-schema -j SCHEMA
  --json-schema-file -jf FILE
  --spm-infill
  --embeddings --embedding $EMBEDDINGS
  --reranking --rerank $RERANKING
  --pooling TYPE $POOLING
  --embd-normalize N
  --chat-template TEMPLATE $CHAT_TEMPLATE
  --chat-template-file FILE $CHAT_TEMPLATE_FILE
  --chat-template-kwargs JSON $CHAT_TEMPLATE_KWARGS $$LLAMA_CHAT_TEMPLATE_KWARGS
  --prefill-assistant / --no-prefill-assistant $PREFILL_ASSISTANT
  --reasoning -rea MODE $REASONING
  --reasoning-format FORMAT $THINK
  --reasoning-effort LEVEL $REASONING_EFFORT
  --reasoning-budget N $THINK_BUDGET
  --reasoning-preserve / --no-reasoning-preserve $REASONING_PRESERVE
  --spec-type TYPES $SPEC_TYPE
  --model-draft --spec-draft-model -md FILE $SPEC_DRAFT_MODEL $MODEL_DRAFT
  --model-draft --spec-draft-hf --hf-repo-draft -hfd -hfrd REPO $SPEC_DRAFT_HF_REPO $HFD_REPO
  --draft-max --spec-draft-n-max --draft --draft-n N $SPEC_DRAFT_N_MAX $DRAFT_MAX
  --host ADDRESSES $HOST
  --port N $PORT
  --api-prefix PATH $API_PREFIX
  --api-key KEYS $$LLAMA_API_KEY
  --api-key-file FILE $API_KEY_FILE
  --cors-origins ORIGINS $CORS_ORIGINS
  --cors-methods METHODS $CORS_METHODS
  --cors-headers HEADERS $CORS_HEADERS
  --cors-credentials / --no-cors-credentials $CORS_CREDENTIALS
  --timeout -to N $TIMEOUT
  --sse-ping-interval N $SSE_PING_INTERVAL
  --ui --webui / --no-ui --no-webui $UI $WEBUI
  --slots / --no-slots $ENDPOINT_SLOTS
  --slot-save-path FOLDER $SLOT_SAVE_PATH
  --verbose --log-verbose -v

always on: chats are always rendered with a Jinja template, the model's own by default
  --jinja / --no-jinja $JINJA
always on: requests are always batched
  --cont-batching -cb / --no-cont-batching -nocb $CONT_BATCHING
always on: sequences share one paged KV cache, and each may use all of -c
  --kv-unified -kvu / --no-kv-unified -no-kvu $KV_UNIFIED
always on:
  --metrics $ENDPOINT_METRICS

ignored: each device has one attention kernel
  --flash-attn -fa [on|off] $FLASH_ATTN
ignored: the vision tower is a local file, and runs on the model's device a tile at a time
  --mmproj-url -mmu URL $MMPROJ_URL
  --mmproj-offload / --no-mmproj-offload $MMPROJ_OFFLOAD
  --mmproj-device -mmdev NAME $$MTMD_BACKEND_DEVICE
  --mtmd-batch-max-tokens N $MTMD_BATCH_MAX_TOKENS
ignored: a request can give neither a video nor a file's path
  --video-fps N $VIDEO_FPS
  --video-timestamp-interval N $VIDEO_TIMESTAMP_INTERVAL
  --video-ffmpeg-dir FOLDER $VIDEO_FFMPEG_DIR
  --media-path FOLDER
  --media-allow-private-urls $MEDIA_ALLOW_PRIVATE_URLS
ignored: there are no speech routes
  --model-vocoder -mv FILE
  --hf-repo-v -hfv -hfrv REPO $HF_REPO_V
  --hf-file-v -hffv FILE $HF_FILE_V
  --tts-use-guide-tokens
  --tts-lang NAME
  --tts-voice NAME
ignored: onebit places and schedules its own threads; see -t
  --threads-batch -tb N
  --threads-http N $THREADS_HTTP
  --cpu-mask -C MASK
  --cpu-mask-batch -Cb MASK
  --cpu-range -Cr RANGE
  --cpu-range-batch -Crb RANGE
  --cpu-strict N
  --cpu-strict-batch N
  --prio N
  --prio-batch N
  --poll N
  --poll-batch N
  --numa TYPE $NUMA
ignored: onebit has one way to load weights
  --mmap / --no-mmap $MMAP
  --mlock $MLOCK
  --direct-io -dio / --no-direct-io -ndio $DIO
  --load-mode -lm MODE $LOAD_MODE
  --lazy-mode -lzm MODE $LAZY_MODE
  --repack / --no-repack -nr $REPACK
  --no-host $NO_HOST
  --check-tensors
  --warmup / --no-warmup
ignored: the whole model runs on one device of this machine; see --device and --memory-budget
  --split-mode -sm MODE $SPLIT_MODE
  --tensor-split -ts SHARES $TENSOR_SPLIT
  --override-tensor -ot RULES $OVERRIDE_TENSOR
  --cpu-moe -cmoe $CPU_MOE
  --n-cpu-moe -ncmoe N $N_CPU_MOE
  --n-cpu-ffn -ncffn N $N_CPU_FFN
  --moe-cache-mib N $MOE_CACHE_MIB
  --moe-cache-cpu-share N $MOE_CACHE_CPU_SHARE
  --kv-offload -kvo / --no-kv-offload -nkvo $KV_OFFLOAD
  --op-offload / --no-op-offload
  --backend-sampling -bs $BACKEND_SAMPLING
  --rpc SERVERS $RPC
  --fit -fit [on|off] $FIT
  --fit-target -fitt SIZES $FIT_TARGET
  --fit-ctx -fitc N $FIT_CTX
ignored: the prefix cache manages its own pages and checkpoints
  --cache-reuse N $CACHE_REUSE
  --cache-ram -cram N $CACHE_RAM
  --cache-idle-slots / --no-cache-idle-slots $CACHE_IDLE_SLOTS
  --slot-prompt-similarity -sps N
  --defrag-thold -dt N $DEFRAG_THOLD
  --swa-full $SWA_FULL
  --ctx-checkpoints --swa-checkpoints -ctxcp N $CTX_CHECKPOINTS $SWA_CHECKPOINTS
  --checkpoint-min-step -cms N $CHECKPOINT_MIN_SPACING_NT
  --checkpoint-every-n-tokens -cpent N $CHECKPOINT_EVERY_NT
ignored: drafts are sized as they go, and run on the model's device
  --spec-default
  --spec-draft-n-min --draft-min --draft-n-min N $SPEC_DRAFT_N_MIN $DRAFT_MIN
  --spec-draft-p-min --draft-p-min N $SPEC_DRAFT_P_MIN $DRAFT_P_MIN
  --spec-draft-p-split --draft-p-split N $SPEC_DRAFT_P_SPLIT $DRAFT_P_SPLIT
  --spec-draft-n-ubatch N $SPEC_DRAFT_N_UBATCH
  --spec-draft-ctx-size --ctx-size-draft -cd N $SPEC_DRAFT_CTX_SIZE $CTX_SIZE_DRAFT
  --spec-draft-sampling MODE $SPEC_DRAFT_SAMPLING
  --spec-draft-backend-sampling / --no-spec-draft-backend-sampling $SPEC_DRAFT_BACKEND_SAMPLING
  --spec-draft-device --device-draft -devd NAME
  --spec-draft-ngl --gpu-layers-draft --n-gpu-layers-draft -ngld N $N_GPU_LAYERS_DRAFT
  --spec-draft-type-k --cache-type-k-draft -ctkd TYPE $SPEC_DRAFT_CACHE_TYPE_K $CACHE_TYPE_K_DRAFT
  --spec-draft-type-v --cache-type-v-draft -ctvd TYPE $SPEC_DRAFT_CACHE_TYPE_V $CACHE_TYPE_V_DRAFT
  --spec-draft-override-tensor --override-tensor-draft -otd RULES
  --spec-draft-cpu-moe --cpu-moe-draft -cmoed $SPEC_DRAFT_CPU_MOE $CPU_MOE_DRAFT
  --spec-draft-n-cpu-moe --spec-draft-ncmoe --n-cpu-moe-draft -ncmoed N $SPEC_DRAFT_N_CPU_MOE
  --spec-draft-threads --threads-draft -td N
  --spec-draft-threads-batch --threads-batch-draft -tbd N
  --spec-draft-cpu-mask --cpu-mask-draft -Cd MASK
  --spec-draft-cpu-mask-batch --cpu-mask-batch-draft -Cbd MASK
  --spec-draft-cpu-range --cpu-range-draft -Crd RANGE
  --spec-draft-cpu-range-batch --cpu-range-batch-draft -Crbd RANGE
  --spec-draft-cpu-strict --cpu-strict-draft N
  --spec-draft-cpu-strict-batch --cpu-strict-batch-draft N
  --spec-draft-prio --prio-draft N
  --spec-draft-prio-batch --prio-batch-draft N
  --spec-draft-poll --poll-draft N
  --spec-draft-poll-batch --poll-batch-draft N
ignored: prompt lookup has no settings
  --lookup-cache-static -lcs FILE
  --lookup-cache-dynamic -lcd FILE
  --spec-ngram-size-n N
  --spec-ngram-size-m N
  --spec-ngram-min-hits N
  --spec-ngram-mod-n-min N
  --spec-ngram-mod-n-max N
  --spec-ngram-mod-n-match N
  --spec-ngram-simple-size-n N
  --spec-ngram-simple-size-m N
  --spec-ngram-simple-min-hits N
  --spec-ngram-map-k-size-n N
  --spec-ngram-map-k-size-m N
  --spec-ngram-map-k-min-hits N
  --spec-ngram-map-k4v-size-n N
  --spec-ngram-map-k4v-size-m N
  --spec-ngram-map-k4v-min-hits N
ignored: the log has one level and one format, goes to standard error, and holds no prompts
  --verbosity --log-verbosity -lv N $LOG_VERBOSITY $$LLAMA_LOG_VERBOSITY
  --log-disable
  --log-file FILE $LOG_FILE $$LLAMA_LOG_FILE
  --log-colors [on|off] $LOG_COLORS $$LLAMA_LOG_COLORS
  --log-prefix / --no-log-prefix $LOG_PREFIX $$LLAMA_LOG_PREFIX
  --log-timestamps / --no-log-timestamps $LOG_TIMESTAMPS $$LLAMA_LOG_TIMESTAMPS
  --log-jsonl / --no-log-jsonl $LOG_JSONL
  --log-prompts-dir FOLDER
  --perf / --no-perf $PERF
ignored: it is a setting of llama.cpp's own chat page
  --ui-config --webui-config JSON $UI_CONFIG $WEBUI_CONFIG
  --ui-config-file --webui-config-file FILE $UI_CONFIG_FILE $WEBUI_CONFIG_FILE
ignored: no property can be changed through /props
  --props $ENDPOINT_PROPS
ignored: a port has one server; a second one fails to start
  --reuse-port $REUSE_PORT
ignored: it only qualifies a flag that onebit refuses
  --control-vector-layer-range START END
  --grp-attn-w -gaw N $GRP_ATTN_W
  --tools-runtime NAME $TOOLS_RUNTIME
  --allow-unauthenticated-tools $ALLOW_UNAUTHENTICATED_TOOLS
  --ui-mcp-proxy-allow-private-urls $UI_MCP_PROXY_ALLOW_PRIVATE_URLS
  --connect-code CODE $CONNECT_CODE
ignored: loaded models always leave a tenth of the memory free; see --memory-budget
  --models-memory-margin N $MODELS_MEMORY_MARGIN
ignored: it is for another of llama.cpp's programs
  $SHOW_TIMINGS $NO_SHOW_TIMINGS $FIT_ESTIMATE VALUE
ignored: downloads go to the Hugging Face cache; see HF_HOME
  $$LLAMA_CACHE FOLDER

refused: control vectors are not implemented
  --control-vector FILE
  --control-vector-scaled FILE
refused: the model runs as its metadata describes it; see --override-kv
  --attention TYPE =causal
  --rope-scaling TYPE $ROPE_SCALING_TYPE
  --rope-scale N $ROPE_SCALE
  --rope-freq-base N $ROPE_FREQ_BASE =0
  --rope-freq-scale N $ROPE_FREQ_SCALE =0
  --yarn-orig-ctx N $YARN_ORIG_CTX =0
  --yarn-ext-factor N $YARN_EXT_FACTOR =-1
  --yarn-attn-factor N $YARN_ATTN_FACTOR =-1
  --yarn-beta-slow N $YARN_BETA_SLOW =-1
  --yarn-beta-fast N $YARN_BETA_FAST =-1
  --grp-attn-n -gan N $GRP_ATTN_N =1
refused: control tokens are never part of an answer's text
  --special -sp
refused: tool calls are always parsed; --reasoning-format none leaves reasoning in the content
  --skip-chat-parsing / --no-skip-chat-parsing $SKIP_CHAT_PARSING
refused: reasoning that reaches its budget is closed with no message
  --reasoning-budget-message TEXT $THINK_BUDGET_MESSAGE
refused: draft tokens are always verified
  --spec-synth-len N $SPEC_SYNTH_LEN
  --spec-synth-rates RATES $SPEC_SYNTH_RATES
refused: name the GPU with --device, such as CUDA1
  --main-gpu -mg N $MAIN_GPU =0
refused: a model's shards must lie in one folder, under their usual names
  --shard --ple FILES $SHARD
refused: only Hugging Face is downloaded from; use -hf owner/repo:QUANT, or -m FILE
  --model-url -mu URL $MODEL_URL
  --docker-repo -dr NAME $DOCKER_REPO
refused: there are no presets; name the model with -hf
  --embd-gemma-default
  --embd-bge-small-en-default
  --embd-e5-small-en-default
  --embd-gte-small-default
  --fim-qwen-1.5b-default
  --fim-qwen-3b-default
  --fim-qwen-7b-default
  --fim-qwen-7b-spec
  --fim-qwen-14b-spec
  --fim-qwen-30b-default
  --gpt-oss-20b-default
  --gpt-oss-120b-default
  --vision-gemma-4b-default
  --vision-gemma-12b-default
refused: each model's own flags go in a --config file
  --models-preset FILE $MODELS_PRESET
refused: TLS is not implemented; put a reverse proxy in front
  --ssl-key-file FILE $SSL_KEY_FILE
  --ssl-cert-file FILE $SSL_CERT_FILE
refused: no files are served; put a reverse proxy in front
  --path FOLDER $STATIC_PATH
refused: this server runs no shell or MCP tools, and forwards no requests
  --tools NAMES $TOOLS
  --agent -ag / --no-agent -no-ag $AGENT
  --mcp-servers-config FILE $MCP_SERVERS_CONFIG
  --mcp-servers-json JSON $MCP_SERVERS_JSON
  --ui-mcp-proxy / --no-ui-mcp-proxy $UI_MCP_PROXY
  --webui-mcp-proxy / --no-webui-mcp-proxy $WEBUI_MCP_PROXY
  --connect $CONNECT
refused: `onebit list` shows the downloaded models
  --cache-list -cl
refused: it is not implemented
  --completion-bash
  --license
)";

// Parses a heading into the fields that the flags below it share.
LlamaFlag parse_heading(std::string_view line) {
  using enum LlamaFlag::Handling;
  const size_t reason = std::min(line.find(": "), line.size());
  LlamaFlag shared{.reason = line.substr(std::min(reason + 2, line.size()))};
  if (line.starts_with("always on")) shared.handling = kAlwaysOn;
  if (line.starts_with("ignored")) shared.handling = kIgnored;
  if (line.starts_with("refused")) shared.handling = kRefused;
  return shared;
}

LlamaFlag parse_flag(std::string_view line, LlamaFlag flag) {
  std::istringstream words{std::string(line)};
  bool negative = false;
  for (std::string word; words >> word;) {
    if (word == "/") {
      negative = true;
    } else if (word[0] == '-') {
      (negative ? flag.negative_names : flag.names).push_back(word);
    } else if (word[0] == '$') {
      flag.variables.push_back(word[1] == '$' ? word.substr(2) : "LLAMA_ARG_" + word.substr(1));
    } else if (word[0] == '=') {
      flag.neutral_values.push_back(word.substr(1));
    } else {
      ++flag.values;
      flag.is_switch = word[0] == '[';
    }
  }
  return flag;
}

std::vector<LlamaFlag> parse_table(std::string_view text) {
  std::vector<LlamaFlag> flags;
  LlamaFlag shared;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(line.size() + 1);
    if (line.starts_with(' ')) {
      flags.push_back(parse_flag(line, shared));
    } else if (!line.empty()) {
      shared = parse_heading(line);
    }
  }
  return flags;
}

}  // namespace

const std::vector<LlamaFlag>& llama_flags() {
  static const std::vector<LlamaFlag> flags = parse_table(kTable);
  return flags;
}

}  // namespace onebit::cli
