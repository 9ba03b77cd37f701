#include "server/service.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "text/text_stream.h"

namespace onebit::server {
namespace {

// Whether the template takes these roles, and shows each message in its place.
bool shows_in_order(const ChatTemplate& renderer, const ChatOptions& options,
                    std::initializer_list<const char*> roles) {
  std::vector<Message> messages;
  for (const char* role : roles) messages.push_back({role, fmt::format("probe-{}", messages.size())});
  try {
    const std::string text = renderer.apply(messages, options).text;
    size_t at = 0;
    for (const Message& message : messages) at = text.find(message.content, at);
    return at != std::string::npos;
  } catch (const Error&) {
    return false;
  }
}

ChatFormat make_chat_format(const ServerOptions& options, const Model& model) {
  const bool own = options.template_source.empty();
  const std::string source =
      own ? model.file.metadata.string("tokenizer.chat_template").value_or("") : options.template_source;
  if (source.empty()) fail(ErrorCode::kUnsupported, "the model has no chat template");
  const ChatTemplate renderer = own ? ChatTemplate::from_metadata(model.file.metadata, model.tokenizer)
                                    : ChatTemplate::from_source(source, model.tokenizer);
  const ChatOptions defaults{.enable_thinking = options.thinking, .kwargs = options.template_kwargs};
  if (!defaults.kwargs.empty()) {  // so that bad ones stop the server, and not each request
    renderer.apply(std::vector<Message>{{"user", "probe"}}, defaults);
  }
  return {renderer, source, shows_in_order(renderer, defaults, {"system", "user"}),
          shows_in_order(renderer, defaults, {"system", "user", "assistant", "system", "user"})};
}

}  // namespace

Service make_service(const ServerOptions& options, const Model& model) {
  validate(options.defaults.sampling, model.tokenizer.size());
  const TextStream checks_stop_strings(options.defaults.stop);
  Service service{.options = options, .model = model, .created = std::time(nullptr)};
  for (Token token = 0; token < model.tokenizer.size(); ++token) {
    service.longest_piece = std::max(service.longest_piece, model.tokenizer.piece(token).size());
  }
  try {
    service.chat = make_chat_format(options, model);
  } catch (const Error& error) {
    if (!options.template_source.empty() || !options.template_kwargs.empty()) throw;
    service.why_no_chat = fmt::format("{}; use /v1/completions, or start with --chat-template-file", error.what());
    if (!options.pooling) log_warning("there will be no chat: " + service.why_no_chat);
  }
  return service;
}

}  // namespace onebit::server
