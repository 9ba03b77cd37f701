// The functions of include/onebit.h. Each turns exceptions into a status, and those that use the
// engine hold the model exclusively for the length of the call.

#include "onebit.h"

#include <algorithm>
#include <mutex>

#include "base/log.h"
#include "capi/arguments.h"
#include "tokenizer/utf8.h"

struct onebit_model : onebit::capi::LoadedModel {
  using LoadedModel::LoadedModel;

  std::atomic<bool> in_call = false;
};

namespace onebit::capi {
namespace {

// A failure with a status that has no ErrorCode: ONEBIT_BUSY, ONEBIT_TOO_SMALL or ONEBIT_CANCELLED.
struct StatusError : std::runtime_error {
  StatusError(onebit_status which, const std::string& message)
      : std::runtime_error(message), status(which) {}
  onebit_status status;
};

// A fixed buffer, so that reporting "out of memory" needs no allocation.
thread_local char last_error[1024];

onebit_status report(onebit_status status, std::string_view message) {
  const std::string_view kept = truncate_utf8(message, sizeof last_error - 1);
  last_error[kept.copy(last_error, kept.size())] = '\0';
  return status;
}

onebit_status status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kBadInput:
    case ErrorCode::kUsage: return ONEBIT_BAD_INPUT;
    case ErrorCode::kUnsupported: return ONEBIT_UNSUPPORTED;
    case ErrorCode::kNotFound: return ONEBIT_NOT_FOUND;
    case ErrorCode::kOutOfMemory: return ONEBIT_OUT_OF_MEMORY;
    case ErrorCode::kIo: return ONEBIT_IO;
    case ErrorCode::kDevice: return ONEBIT_DEVICE;
  }
  return ONEBIT_INTERNAL;
}

// Runs `work`, and reports any exception as a status and this thread's last error.
template <class Work>
onebit_status guarded(Work work) noexcept {
  try {
    work();
    return ONEBIT_OK;
  } catch (const StatusError& error) {
    return report(error.status, error.what());
  } catch (const Error& error) {
    return report(status_of(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return report(ONEBIT_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return report(ONEBIT_INTERNAL, error.what());
  } catch (...) {
    return report(ONEBIT_INTERNAL, "a callback threw an exception");
  }
}

// Exclusive use of a model for the length of one call. Throws ONEBIT_BUSY rather than wait.
class Lease {
 public:
  explicit Lease(onebit_model* model) : model_(required(model, "model")) {
    if (model_.in_call.exchange(true))
      throw StatusError(ONEBIT_BUSY, "another call is using the model");
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() { model_.in_call = false; }

  // The model, ready for a new reply or embedding.
  LoadedModel& for_new_work() const {
    if (model_.replying())
      throw StatusError(ONEBIT_BUSY, "a stepwise reply is unfinished; step it to its end");
    model_.cancelled = false;
    return model_;
  }

 private:
  onebit_model& model_;
};

// Copies `items` to the caller's array. It sets `*count` even if the array is too small.
template <class Items, class Item>
void copy_out(const Items& items, Item* to, size_t capacity, size_t* count, const char* name) {
  required(count, "count") = items.size();
  if (items.size() > capacity) {
    throw StatusError(ONEBIT_TOO_SMALL, fmt::format("`{}` has room for {}, and needs {}", name,
                                                    capacity, items.size()));
  }
  std::ranges::copy(items, array(to, items.size(), name).begin());
}

onebit_finish finish_of(FinishReason reason) {
  if (reason == FinishReason::kLength) return ONEBIT_FINISH_LENGTH;
  if (reason == FinishReason::kContext) return ONEBIT_FINISH_CONTEXT;
  return reason == FinishReason::kStop ? ONEBIT_FINISH_STOP : ONEBIT_FINISH_CANCELLED;
}

void write_result(const runtime::Generation& generation, onebit_result* result) {
  if (result == nullptr) return;
  const Reply& reply = generation.reply();
  onebit_result made{.content = reply.content.c_str(),
                     .content_size = reply.content.size(),
                     .reasoning = reply.reasoning.c_str(),
                     .reasoning_size = reply.reasoning.size()};
  if (const std::optional<Outcome>& outcome = generation.outcome()) {
    made.prompt_seconds = outcome->prompt_seconds;
    made.generation_seconds = outcome->generation_seconds;
    made.finish = finish_of(outcome->reason);
    made.prompt_tokens = outcome->prompt_tokens;
    made.cached_tokens = outcome->cached_tokens;
    made.generated_tokens = static_cast<int32_t>(outcome->tokens.size());
  }
  write_struct(result, result->size, made);
}

// The body of onebit_chat and onebit_generate, which differ only in how they `prepare` the prompt.
template <class Prepare>
onebit_status reply(onebit_model* model, const onebit_options* given, onebit_result* result,
                    Prepare prepare) {
  return guarded([&] {
    const Lease lease(model);
    LoadedModel& loaded = lease.for_new_work();
    if (result != nullptr) check_size<onebit_result>(result->size, "onebit_result");
    const onebit_options options = read_options(given);
    const auto on_event = [on_text = options.on_text,
                           user = options.user](const ReplyEvent& event) {
      const onebit_part part =
          event.kind == ReplyEvent::Kind::kReasoning ? ONEBIT_REASONING : ONEBIT_CONTENT;
      return on_text == nullptr || on_text(user, part, event.text.c_str(), event.text.size()) == 0;
    };
    const PreparedChat prepared = prepare(loaded, options);
    loaded.begin_reply(prepared, make_request(options, loaded.sampling), on_event);
    while (options.stepwise == 0 && loaded.replying()) loaded.generation().step();
    write_result(loaded.generation(), result);
  });
}

struct Log {
  std::mutex mutex;
  onebit_log_callback callback = nullptr;
  void* user = nullptr;
} log_callback;

void write_log(LogLevel level, const std::string& line) {
  const std::lock_guard lock(log_callback.mutex);
  const onebit_log_level named = level == LogLevel::kInfo      ? ONEBIT_LOG_INFO
                                 : level == LogLevel::kWarning ? ONEBIT_LOG_WARNING
                                                               : ONEBIT_LOG_ERROR;
  if (log_callback.callback != nullptr)
    log_callback.callback(log_callback.user, named, line.c_str());
}

}  // namespace
}  // namespace onebit::capi

using namespace onebit;
using namespace onebit::capi;

const char* onebit_version() { return ONEBIT_VERSION; }

const char* onebit_last_error() { return last_error; }

void onebit_set_log(onebit_log_callback callback, void* user) {
  const std::lock_guard lock(log_callback.mutex);
  log_callback.callback = callback;
  log_callback.user = user;
  set_log_sink(callback != nullptr ? write_log : nullptr);
}

onebit_status onebit_load(const char* path, const onebit_load_options* options,
                          onebit_model** model) {
  return guarded([&] {
    required(model, "model") = nullptr;
    *model = new onebit_model(load_options(path, options));
  });
}

void onebit_close(onebit_model* model) { delete model; }

onebit_status onebit_describe(const onebit_model* model, onebit_model_info* info) {
  return guarded([&] {
    const LoadedModel& loaded = required(model, "model");
    const ModelProgram& graph = loaded.model().graph;
    check_size<onebit_model_info>(required(info, "info").size, "onebit_model_info");
    write_struct(info, info->size,
                 {.name = loaded.name.c_str(),
                  .architecture = graph.architecture.c_str(),
                  .device = loaded.device.c_str(),
                  .memory = loaded.memory(),
                  .vocabulary = graph.vocabulary,
                  .context = loaded.context(),
                  .trained_context = graph.trained_context,
                  .embedding_size = loaded.embedding_size()});
  });
}

onebit_status onebit_tokenize(const onebit_model* model, const char* text, size_t text_size,
                              uint32_t flags, int32_t* tokens, size_t capacity, size_t* count) {
  return guarded([&] {
    if (flags > (ONEBIT_ADD_BOS | ONEBIT_PARSE_SPECIAL))
      fail(ErrorCode::kUnsupported, "unknown `flags` {:#x}", flags);
    const EncodeOptions how{(flags & ONEBIT_ADD_BOS) != 0, (flags & ONEBIT_PARSE_SPECIAL) != 0};
    const std::string_view whole(text_size > 0 ? &required(text, "text") : "", text_size);
    copy_out(required(model, "model").model().tokenizer.encode(whole, how), tokens, capacity, count,
             "tokens");
  });
}

onebit_status onebit_detokenize(const onebit_model* model, const int32_t* tokens, size_t count,
                                char* text, size_t capacity, size_t* text_size) {
  return guarded([&] {
    const Tokenizer& tokenizer = required(model, "model").model().tokenizer;
    copy_out(tokenizer.decode(array(tokens, count, "tokens")), text, capacity,
             &required(text_size, "text_size"), "text");
  });
}

onebit_status onebit_default_options(onebit_options* options, size_t size) {
  return guarded([&] {
    check_size<onebit_options>(size, "onebit_options");
    write_struct(&required(options, "options"), size, default_options());
  });
}

onebit_status onebit_chat(onebit_model* model, const onebit_message* messages, size_t count,
                          const onebit_options* options, onebit_result* result) {
  return reply(model, options, result, [&](LoadedModel& loaded, const onebit_options& read) {
    return loaded.prepare(make_conversation(array(messages, count, "messages"), read));
  });
}

onebit_status onebit_generate(onebit_model* model, const char* prompt,
                              const onebit_options* options, onebit_result* result) {
  return reply(model, options, result, [&](LoadedModel& loaded, const onebit_options& read) {
    if (read.reasoning_budget != -1) fail(ErrorCode::kBadInput, "`reasoning_budget` needs a chat");
    return loaded.prepare(&required(prompt, "prompt"), output_format(read));
  });
}

onebit_status onebit_step(onebit_model* model, onebit_result* result) {
  return guarded([&] {
    const Lease lease(model);
    check_size<onebit_result>(required(result, "result").size, "onebit_result");
    if (!model->replying()) fail(ErrorCode::kBadInput, "no stepwise reply is in progress");
    model->generation().step();
    write_result(model->generation(), result);
  });
}

void onebit_cancel(onebit_model* model) {
  if (model != nullptr) model->cancelled = true;
}

onebit_status onebit_embed(onebit_model* model, const char* const* texts, size_t count,
                           float* vectors, size_t capacity) {
  return guarded([&] {
    const Lease lease(model);
    LoadedModel& loaded = lease.for_new_work();
    const size_t size = loaded.embedding_size();
    if (size == 0)
      fail(ErrorCode::kUnsupported,
           "this model was loaded for text; see `embeddings` in its options");
    if (capacity / size < count) {
      throw StatusError(
          ONEBIT_TOO_SMALL,
          fmt::format("`vectors` has room for {} floats, not {} x {}", capacity, count, size));
    }
    const std::span all = array(texts, count, "texts");
    for (const char* text : all) required(text, "texts[i]");
    if (!loaded.embed(all, array(vectors, count * size, "vectors")))
      throw StatusError(ONEBIT_CANCELLED, "cancelled");
  });
}
