#pragma once

// What an onebit_model holds: a Runtime with its loaded engine, and the reply in progress.

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "engine/core/encoder.h"
#include "runtime/generation.h"
#include "runtime/runtime.h"

namespace onebit::capi {

struct LoadOptions {
  runtime::ModelOptions model;
  int max_context = 0;        // a ceiling on the default context; 0 for none
  std::string chat_template;  // empty for the model's own
};

// A model loaded through the C API. Its functions throw on failure. Only the const functions and
// `cancelled` are thread-safe.
class LoadedModel {
  runtime::Runtime runtime_;  // first, since the constants below are read from it

 public:
  explicit LoadedModel(const LoadOptions& options);

  const std::string name;          // general.name, or empty
  const std::string device;        // such as "cpu, avx2 kernels, 8 threads"
  const SamplingOptions sampling;  // the model's own defaults
  std::atomic<bool> cancelled = false;

  const Model& model() const { return runtime_.model(); }
  size_t memory() const { return memory_; }
  int context() const { return engine_->limits().context; }
  int embedding_size() const { return inputs_ ? model().graph.output_width : 0; }

  PreparedChat prepare(const Conversation& conversation);
  PreparedChat prepare(std::string_view text, const OutputFormat& format) const;

  // Starts a reply, which replaces the last one. Step generation() until replying() is false.
  void begin_reply(const PreparedChat& prepared, Request request,
                   std::function<bool(const ReplyEvent&)> on_event);
  runtime::Generation& generation() { return *generation_; }
  bool replying() const { return generation_ && !generation_->outcome(); }

  // Writes embedding_size() floats for each text. Returns false if it was cancelled.
  bool embed(std::span<const char* const> texts, std::span<float> vectors);

 private:
  void require_text() const;

  size_t memory_ = 0;
  std::optional<EncoderInputs> inputs_;  // set if the model gives embeddings
  // Made at the first chat, since a model without a template can still continue a text.
  std::optional<ChatFormat> format_;
  const OutputBinder binder_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<runtime::Generation> generation_;
};

}  // namespace onebit::capi
