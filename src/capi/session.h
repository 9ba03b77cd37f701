#pragma once

// A loaded model behind the C API, in C++'s terms. Errors are thrown.

#include <atomic>
#include <optional>

#include "chat/chat_format.h"
#include "engine/core/encoder.h"

namespace onebit::capi {

struct SessionOptions {
  DeviceOptions device;
  PlanOptions plan;
  int most_context = 0;
  bool embeddings = false;
  std::string chat_template;
};

class Session {
 public:
  using OnText = std::function<bool(const ReplyEvent&)>;  // false cancels

  Session(const std::string& path, SessionOptions options);

  // These never change.
  const Model& model() const { return model_; }
  const std::string& name() const { return name_; }
  const std::string& device() const { return device_; }
  size_t memory() const { return memory_; }
  int context() const { return engine_->limits().context; }
  int embedding_size() const { return inputs_ ? model_.graph.output_width : 0; }

  PreparedChat prepare(const Conversation& conversation);
  PreparedChat prepare(std::string_view text, const OutputFormat& format);

  // One reply at a time: begin() it, and step() until it has an outcome or a step throws.
  void begin(const PreparedChat& prepared, Request request, OnText on_text);
  void step();
  bool replying() const { return request_.has_value(); }
  const Reply& reply() const { return reply_; }
  const std::optional<Outcome>& outcome() const { return outcome_; }

  // False if it was cancelled.
  bool embed(std::span<const char* const> texts, std::span<float> vectors);

  std::atomic<bool> cancelled = false;

 private:
  void require_text() const;
  void advance();
  void take(std::vector<ReplyEvent> events);
  bool deliver();

  const std::string chat_template_;
  std::unique_ptr<Backend> backend_;
  const Model model_;
  std::string name_;
  std::string device_;
  size_t memory_ = 0;
  std::optional<EncoderInputs> inputs_;
  std::optional<ChatFormat>
      format_;  // made at the first chat: a model without a template can still continue a text
  std::optional<OutputBinder> binder_;

  std::optional<Engine::RequestId> request_;
  std::unique_ptr<ReplyParser> parser_;
  OnText on_text_;
  std::vector<ReplyEvent> undelivered_;
  Reply reply_;
  std::optional<Outcome> outcome_;

  std::unique_ptr<Engine> engine_;
};

}  // namespace onebit::capi
