#include "server/hosting/service.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "runtime/vision.h"
#include "tokenizer/text_stream.h"

namespace onebit::server {

Service make_service(const ServiceOptions& options, const Model& model) {
  validate(options.defaults.sampling, model.tokenizer.size());
  const TextStream checks_stop_strings(options.defaults.stop);
  Service service{.options = options,
                  .model = model,
                  .binder = OutputBinder(model.tokenizer),
                  .created = std::time(nullptr)};
  for (Token token = 0; token < model.tokenizer.size(); ++token) {
    service.longest_piece = std::max(service.longest_piece, model.tokenizer.piece(token).size());
  }
  if (options.purpose != Purpose::kText) {
    service.encoder.emplace(model, options.pooling);
    if (options.purpose == Purpose::kRanking) service.encoder->require_ranking();
    if (options.purpose == Purpose::kEmbedding) service.encoder->require_embeddings();
    service.why_no_chat = "this model is served for embeddings or reranking";
    return service;
  }
  // Compile the default grammar now, so that a bad one stops the start and not every request.
  if (options.output.kind != OutputFormat::Kind::kText) {
    for (const std::string& warning : service.binder.bind(options.output).warnings)
      log_warning(warning);
  }
  try {
    if (options.template_source.empty() &&
        model.file.metadata.string("tokenizer.chat_template").value_or("").empty()) {
      fail(ErrorCode::kUnsupported, "the model has no chat template");
    }
    service.chat.emplace(model.file.metadata, model.tokenizer, options.template_source,
                         ChatDefaults{.thinking = options.thinking,
                                      .template_kwargs = options.template_kwargs,
                                      .images = runtime::image_markup(model)});
  } catch (const Error& error) {
    if (!options.template_source.empty() || !options.template_kwargs.empty()) throw;
    service.why_no_chat =
        fmt::format("{}; use /v1/completions, or start with --chat-template-file", error.what());
    log_warning("there will be no chat: " + service.why_no_chat);
  }
  return service;
}

void set_limits(Service& service, const Limits& limits) {
  service.limits = limits;
  if (service.encoder)
    service.encoder.emplace(service.model, service.options.pooling, limits.context);
}

}  // namespace onebit::server
