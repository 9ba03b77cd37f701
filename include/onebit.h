// libonebit: runs a local language model. docs/reference/library.md has examples and how to link.
//
// All text is UTF-8, and is NUL-terminated unless it comes with a size. A model serves one call at
// a time, from any thread; a call that overlaps another gets ONEBIT_BUSY. Separate models are
// independent.
//
// Each struct that may grow starts with its own size, so a program keeps working with later
// releases of the library.

#ifndef ONEBIT_H
#define ONEBIT_H

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(ONEBIT_BUILDING_DLL)
#define ONEBIT_API __declspec(dllexport)
#elif defined(_WIN32)
#define ONEBIT_API
#else
#define ONEBIT_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

// ---- Errors and the log

typedef enum onebit_status {
  ONEBIT_OK = 0,
  ONEBIT_BAD_INPUT = 1,    // a damaged file or an invalid argument
  ONEBIT_UNSUPPORTED = 2,  // valid, but not for this model, device or release
  ONEBIT_NOT_FOUND = 3,
  ONEBIT_OUT_OF_MEMORY = 4,
  ONEBIT_IO = 5,
  ONEBIT_DEVICE = 6,     // the device is absent or has faulted
  ONEBIT_TOO_SMALL = 7,  // the caller's buffer cannot hold the result
  ONEBIT_BUSY = 8,
  ONEBIT_CANCELLED = 9,  // from onebit_embed; a cancelled reply is no error
  ONEBIT_INTERNAL = 10
} onebit_status;

// The library's version, such as "0.1.0".
ONEBIT_API const char* onebit_version(void);

// The message of this thread's last failed call. It stays valid until the thread's next failure.
ONEBIT_API const char* onebit_last_error(void);

typedef enum onebit_log_level {
  ONEBIT_LOG_INFO = 0,
  ONEBIT_LOG_WARNING = 1,
  ONEBIT_LOG_ERROR = 2
} onebit_log_level;
typedef void (*onebit_log_callback)(void* user, onebit_log_level level, const char* line);

// Sends log lines to `callback` in place of standard error, which NULL restores. The calls never
// overlap. The callback must not call the library.
ONEBIT_API void onebit_set_log(onebit_log_callback callback, void* user);

// ---- Models

typedef struct onebit_model onebit_model;

// A LoRA adapter, which docs/reference/lora.md describes.
typedef struct onebit_adapter {
  const char* path;  // a GGUF or a PEFT folder
  double scale;      // 1 applies it as trained, and 0 not at all
} onebit_adapter;

// Zero is each field's default, so start from: onebit_load_options options = {sizeof options};
typedef struct onebit_load_options {
  size_t size;
  const char* device;         // "auto", "cpu", "gpu", or a numbered one such as "CUDA1"
  const char* isa;            // the CPU's instruction set; by default its best
  const char* chat_template;  // Jinja, or a built-in name, in place of the model's own
  size_t memory_budget;       // in bytes; by default all that is free
  int32_t threads;            // by default the physical cores that the process may use
  int32_t context;            // in tokens; by default the model's own, or as much of it as fits
  int32_t most_context;       // a ceiling on the default context
  int32_t batch_tokens;       // the prefill batch size; by default the device's choice
  int32_t byte_cache;         // not 0: the KV cache has 8 bits a value, not FP16
  // Not 0: a language model gives embeddings instead of text, as an encoder always does.
  int32_t embeddings;
  const onebit_adapter* adapters;
  size_t adapter_count;
} onebit_load_options;

// Loads a GGUF, 1BP or Q4NX file, which must not change until it is closed. `options` may be NULL.
ONEBIT_API onebit_status onebit_load(const char* path, const onebit_load_options* options,
                                     onebit_model** model);

// Frees the model, which no other call may be using. NULL is ignored.
ONEBIT_API void onebit_close(onebit_model* model);

typedef struct onebit_model_info {
  size_t size;
  const char* name;  // empty if the file gives none
  const char* architecture;
  const char* device;  // such as "cpu, avx2 kernels, 8 threads"
  size_t memory;       // bytes on that device, with a full KV cache
  int32_t vocabulary;
  int32_t context;
  int32_t trained_context;
  int32_t embedding_size;  // 0 if it gives no embeddings
} onebit_model_info;

// Fills `info`, whose `size` must be set first. Its strings last as long as the model. It never
// returns ONEBIT_BUSY.
ONEBIT_API onebit_status onebit_describe(const onebit_model* model, onebit_model_info* info);

// ---- Tokens

enum {
  ONEBIT_ADD_BOS = 1,       // add BOS, and EOS, if the model's tokenizer does
  ONEBIT_PARSE_SPECIAL = 2  // text that spells a control token becomes that token
};

// These two never return ONEBIT_BUSY. They set `*count` or `*text_size` to the size of the whole
// result. If that exceeds `capacity`, they write nothing else and return ONEBIT_TOO_SMALL. The text
// is not NUL-terminated.
ONEBIT_API onebit_status onebit_tokenize(const onebit_model* model, const char* text,
                                         size_t text_size, uint32_t flags, int32_t* tokens,
                                         size_t capacity, size_t* count);
ONEBIT_API onebit_status onebit_detokenize(const onebit_model* model, const int32_t* tokens,
                                           size_t count, char* text, size_t capacity,
                                           size_t* text_size);

// ---- Replies

typedef enum onebit_part { ONEBIT_CONTENT = 0, ONEBIT_REASONING = 1 } onebit_part;

// Receives the reply as it is generated, on the calling thread, in pieces of whole characters.
// Returning anything but 0 cancels the reply.
typedef int (*onebit_text_callback)(void* user, onebit_part part, const char* text,
                                    size_t text_size);

// In a sampling field of onebit_options: the value that the model's makers recommend.
#define ONEBIT_MODEL_DEFAULT INT32_MIN

// A sampling parameter by its name in llama-server's requests, such as "dry_multiplier",
// "xtc_probability", "typical_p" or "top_n_sigma". docs/reference/text.md lists them.
typedef struct onebit_parameter {
  const char* name;
  double value;
} onebit_parameter;

// The options of one reply. Start from onebit_default_options.
typedef struct onebit_options {
  size_t size;
  onebit_text_callback on_text;  // may be NULL
  void* user;
  const char* const* stop;  // stop strings, which end the reply and are left out of it
  size_t stop_count;
  const char* json_schema;   // a JSON schema that the content must follow, or NULL
  const char* grammar;       // a GBNF grammar that it must follow, or NULL; not both
  int64_t seed;              // -1: a random seed
  int32_t max_tokens;        // -1: until an end token or a full context
  int32_t reasoning_budget;  // tokens, in a chat. -1: no limit; 0: no reasoning
  // These six start as ONEBIT_MODEL_DEFAULT. Each comment gives the value used for a model that
  // recommends none.
  float temperature;                   // 0.8; 0 is greedy
  int32_t top_k;                       // 40; 0 is off
  float top_p;                         // 0.95; 1 is off
  float min_p;                         // 0.05; 0 is off
  float repeat_penalty;                // 1, which is off
  float presence_penalty;              // 0, which is off
  int32_t ignore_end;                  // not 0: keep generating after an end token
  int32_t stepwise;                    // not 0: the call returns at once, and onebit_step generates
  const onebit_parameter* parameters;  // they override the six sampling fields above
  size_t parameter_count;
  const char* samplers;  // their order, such as "dry;top_k;xtc;temperature"; NULL for the model's
  const char* const* dry_breakers;  // DRY's sequence breakers; NULL for the usual ones
  size_t dry_breaker_count;
  const float* adapter_scales;  // one for each adapter, or none for the scales given at the load
  size_t adapter_scale_count;
} onebit_options;

// Fills `options` with the defaults. `size` is sizeof(onebit_options).
ONEBIT_API onebit_status onebit_default_options(onebit_options* options, size_t size);

typedef enum onebit_finish {
  ONEBIT_FINISH_NOT_YET = 0,
  ONEBIT_FINISH_STOP = 1,     // an end token or a stop string
  ONEBIT_FINISH_LENGTH = 2,   // max_tokens
  ONEBIT_FINISH_CONTEXT = 3,  // the context is full
  ONEBIT_FINISH_CANCELLED = 4
} onebit_finish;

// A reply so far. Set `size` first. The strings last until the model's next reply or step. The
// counts and timings are set once the reply has finished.
typedef struct onebit_result {
  size_t size;
  const char* content;
  size_t content_size;
  const char* reasoning;
  size_t reasoning_size;
  double prompt_seconds;
  double generation_seconds;  // from the first token to the last
  onebit_finish finish;
  int32_t prompt_tokens;
  int32_t cached_tokens;  // of the prompt, reused from the KV cache of earlier calls
  int32_t generated_tokens;
} onebit_result;

typedef struct onebit_message {
  const char* role;     // "system", "user" or "assistant"
  const char* content;  // always plain text: it cannot spell a control token
} onebit_message;

// Generates the assistant's next message. Pass the whole conversation each time: the prefix cache
// spares the prefill of what was sent before. `options` and `result` may be NULL.
ONEBIT_API onebit_status onebit_chat(onebit_model* model, const onebit_message* messages,
                                     size_t count, const onebit_options* options,
                                     onebit_result* result);

// Continues `prompt`, with no chat template. Text in it that spells a control token becomes that
// token.
ONEBIT_API onebit_status onebit_generate(onebit_model* model, const char* prompt,
                                         const onebit_options* options, onebit_result* result);

// Advances a stepwise reply by one prefill batch or one decode step, for use in an event loop. Call
// it until it fails or `result->finish` is set; until then the model is busy.
ONEBIT_API onebit_status onebit_step(onebit_model* model, onebit_result* result);

// Ends the reply or embedding in progress, if there is one, at its next step. It may be called from
// any thread, a callback or a signal handler.
ONEBIT_API void onebit_cancel(onebit_model* model);

// ---- Embeddings

// Writes a vector of unit length and `embedding_size` floats for each text. `capacity` counts
// floats. A text longer than the context is refused.
ONEBIT_API onebit_status onebit_embed(onebit_model* model, const char* const* texts, size_t count,
                                      float* vectors, size_t capacity);

#ifdef __cplusplus
}
#endif

#endif
