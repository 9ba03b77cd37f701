// Exposes the C API to JavaScript through embind, for the one model of a worker. onebit/engine.d.ts
// has the types.

#include <emscripten/bind.h>
#include <emscripten/val.h>
#include <unistd.h>

#include <deque>
#include <new>
#include <string>
#include <vector>

#include "onebit.h"

namespace {

using emscripten::val;

// The ceiling on the default context. A browser has no overcommit or swap for a large KV cache.
constexpr int kMaxChosenContext = 4096;
// The prefill batch size. A cancel waits for one step, and the kernels gain little from more rows.
constexpr int kStepRows = 32;

struct Failure {
  onebit_status status;
  std::string message;
};

onebit_model* model = nullptr;

val& piece_listener() {
  static val listener;
  return listener;
}

void check(onebit_status status) {
  if (status != ONEBIT_OK) throw Failure{status, onebit_last_error()};
}

const char* code_name(onebit_status status) {
  switch (status) {
    case ONEBIT_BAD_INPUT: return "bad_input";
    case ONEBIT_UNSUPPORTED: return "unsupported";
    case ONEBIT_NOT_FOUND: return "not_found";
    case ONEBIT_OUT_OF_MEMORY: return "out_of_memory";
    case ONEBIT_IO: return "io";
    case ONEBIT_DEVICE: return "device";
    case ONEBIT_CANCELLED: return "cancelled";
    default: return "internal";
  }
}

val object(std::initializer_list<std::pair<const char*, val>> fields) {
  val made = val::object();
  for (const auto& [name, value] : fields) made.set(name, value);
  return made;
}

val text_of(const char* data, size_t size) { return val(std::string(data, size)); }
val text_of(const char* text) { return val(std::string(text)); }

template <class T>
val copy_of(const std::vector<T>& items) {
  return val(emscripten::typed_memory_view(items.size(), items.data())).call<val>("slice");
}

// Runs `work` and returns {value} or {failure}. An exception that escaped from WebAssembly would
// leave its stack unbalanced.
template <class Work>
val outcome(const Work& work) {
  const auto failed = [](onebit_status status, const std::string& message) {
    return object(
        {{"failure", object({{"code", text_of(code_name(status))}, {"message", val(message)}})}});
  };
  try {
    return object({{"value", work()}});
  } catch (const Failure& failure) {
    return failed(failure.status, failure.message);
  } catch (const std::bad_alloc&) {
    return failed(ONEBIT_OUT_OF_MEMORY, "the engine is out of memory");
  }
}

// Owns the C strings that one call passes to the library.
class Texts {
 public:
  const char* keep(const val& text) {
    if (text.isUndefined()) return nullptr;
    const std::string& kept = kept_.emplace_back(text.as<std::string>());
    if (kept.find('\0') != std::string::npos)
      throw Failure{ONEBIT_BAD_INPUT, "a text holds the character U+0000"};
    return kept.c_str();
  }

 private:
  std::deque<std::string> kept_;
};

template <class T>
void read_number(const val& value, T& field) {
  if (!value.isUndefined()) field = static_cast<T>(value.as<double>());
}

uintptr_t extend_heap(intptr_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(sbrk(bytes));
  return address == UINTPTR_MAX ? 0 : address;
}

val load(const val& path, const val& given) {
  return outcome([&] {
    Texts texts;
    onebit_load_options options{sizeof options};
    options.device = "cpu";
    options.chat_template = texts.keep(given["chatTemplate"]);
    options.embeddings = given["embeddings"].isTrue() ? 1 : 0;
    options.byte_cache = given["byteCache"].isTrue() ? 1 : 0;
    options.most_context = kMaxChosenContext;
    options.batch_tokens = kStepRows;
    read_number(given["threads"], options.threads);
    read_number(given["context"], options.context);
    read_number(given["memoryBudget"], options.memory_budget);
    check(onebit_load(texts.keep(path), &options, &model));

    onebit_model_info info{sizeof info};
    check(onebit_describe(model, &info));
    return object({{"architecture", text_of(info.architecture)},
                   {"device", text_of(info.device)},
                   {"context", val(info.context)},
                   {"trainedContext", val(info.trained_context)},
                   {"vocabulary", val(info.vocabulary)},
                   {"embeddingSize", val(info.embedding_size)}});
  });
}

// Calls `fill` with room for `guess` items, and once more with the size that it asks for if that
// was too small.
template <class Items, class Fill>
Items filled(size_t guess, const Fill& fill) {
  Items items(guess, 0);
  size_t size = 0;
  onebit_status status = fill(items.data(), items.size(), &size);
  items.resize(size);
  if (status == ONEBIT_TOO_SMALL) status = fill(items.data(), items.size(), &size);
  check(status);
  return items;
}

val tokenize(const std::string& text, bool add_bos, bool parse_special) {
  const uint32_t flags =
      (add_bos ? ONEBIT_ADD_BOS : 0) | (parse_special ? ONEBIT_PARSE_SPECIAL : 0);
  return outcome([&] {
    return copy_of(
        filled<std::vector<int32_t>>(text.size() / 2, [&](int32_t* out, size_t room, size_t* size) {
          return onebit_tokenize(model, text.data(), text.size(), flags, out, room, size);
        }));
  });
}

// The bytes go through TextDecoder, which replaces a character that the last token leaves
// unfinished.
val detokenize(const val& given) {
  return outcome([&] {
    const auto tokens = emscripten::convertJSArrayToNumberVector<int32_t>(given);
    const val bytes = copy_of(
        filled<std::vector<char>>(tokens.size() * 8, [&](char* out, size_t room, size_t* size) {
          return onebit_detokenize(model, tokens.data(), tokens.size(), out, room, size);
        }));
    return val::global("TextDecoder")
        .new_(text_of("utf-8"), object({{"ignoreBOM", val(true)}}))
        .call<val>("decode", bytes);
  });
}

int pass_piece(void* /*user*/, onebit_part part, const char* text, size_t size) {
  piece_listener()(text_of(part == ONEBIT_REASONING ? "reasoning" : "content"),
                   text_of(text, size));
  return 0;
}

val begin(const val& input, const val& given, const val& on_piece) {
  piece_listener() = on_piece;
  return outcome([&] {
    Texts texts;
    onebit_options options{};
    check(onebit_default_options(&options, sizeof options));
    options.stepwise = 1;
    options.on_text = pass_piece;
    options.json_schema = texts.keep(given["jsonSchema"]);
    options.grammar = texts.keep(given["grammar"]);
    read_number(given["seed"], options.seed);
    read_number(given["maxTokens"], options.max_tokens);
    read_number(given["reasoningBudget"], options.reasoning_budget);
    read_number(given["temperature"], options.temperature);
    read_number(given["topK"], options.top_k);
    read_number(given["topP"], options.top_p);
    read_number(given["minP"], options.min_p);
    read_number(given["repeatPenalty"], options.repeat_penalty);
    read_number(given["presencePenalty"], options.presence_penalty);
    options.ignore_end = given["ignoreEnd"].isTrue() ? 1 : 0;
    std::vector<const char*> stops;
    if (given["stop"].isArray()) {
      for (const val& stop : given["stop"]) stops.push_back(texts.keep(stop));
    }
    options.stop = stops.data();
    options.stop_count = stops.size();

    if (input.isString()) {
      check(onebit_generate(model, texts.keep(input), &options, nullptr));
    } else {
      std::vector<onebit_message> messages;
      for (const val& message : input)
        messages.push_back({texts.keep(message["role"]), texts.keep(message["content"])});
      check(onebit_chat(model, messages.data(), messages.size(), &options, nullptr));
    }
    return val::null();
  });
}

val step() {
  return outcome([] {
    constexpr const char* kFinishes[] = {"", "stop", "length", "context", "cancelled"};
    onebit_result result{sizeof result};
    check(onebit_step(model, &result));
    if (result.finish == ONEBIT_FINISH_NOT_YET) return val::null();
    return object({{"content", text_of(result.content, result.content_size)},
                   {"reasoning", text_of(result.reasoning, result.reasoning_size)},
                   {"finish", text_of(kFinishes[result.finish])},
                   {"promptTokens", val(result.prompt_tokens)},
                   {"cachedTokens", val(result.cached_tokens)},
                   {"generatedTokens", val(result.generated_tokens)},
                   {"promptSeconds", val(result.prompt_seconds)},
                   {"generationSeconds", val(result.generation_seconds)}});
  });
}

void cancel() { onebit_cancel(model); }

val embed(const val& given) {
  return outcome([&] {
    Texts texts;
    const char* text = texts.keep(given);
    onebit_model_info info{sizeof info};
    check(onebit_describe(model, &info));
    std::vector<float> vector(info.embedding_size);
    check(onebit_embed(model, &text, 1, vector.data(), vector.size()));
    return copy_of(vector);
  });
}

}  // namespace

EMSCRIPTEN_BINDINGS(onebit) {
  emscripten::function("extendHeap", &extend_heap);
  emscripten::function("load", &load);
  emscripten::function("tokenize", &tokenize);
  emscripten::function("detokenize", &detokenize);
  emscripten::function("begin", &begin);
  emscripten::function("step", &step);
  emscripten::function("cancel", &cancel);
  emscripten::function("embed", &embed);
}
