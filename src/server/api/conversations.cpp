#include "server/api/conversations.h"

#include "base/fail.h"
#include "image/image.h"
#include "server/api/conversation/history.h"
#include "server/api/requests.h"

namespace onebit::server {

namespace {

// Bounds the time that one request's images take to decode.
constexpr int64_t kMaxRequestPixels = 16 * image::kMaxPixels;

// Returns the conversation with the model's own system prompt, opening turns and output format.
Conversation with_defaults(Conversation conversation, const ServiceOptions& options) {
  std::vector<Turn>& turns = conversation.turns;
  const auto has_system = [&] { return !turns.empty() && turns.front().role == Role::kSystem; };
  if (!options.system.empty() && !has_system())
    turns.insert(turns.begin(), Turn{Role::kSystem, options.system});
  turns.insert(turns.begin() + (has_system() ? 1 : 0), options.opening_turns.begin(),
               options.opening_turns.end());
  if (conversation.output.kind == OutputFormat::Kind::kText) conversation.output = options.output;
  return conversation;
}

}  // namespace

void admit_images(Conversation& conversation, const Service& service, Warnings& warnings) {
  const ModelProgram& graph = service.model.graph;
  int64_t pixels = 0;
  size_t count = 0;
  const auto check = [&](const image::File& file) {
    if (!graph.vision) {
      fail(ErrorCode::kUnsupported, "'{}' is an image, but this model reads only text: {}",
           file.name, graph.why_no_images);
    }
    pixels += image::read_size(file).area();
    if (pixels > kMaxRequestPixels || ++count > image::kMaxImagesInPrompt) {
      throw ApiError(400,
                     fmt::format("a request may have at most {} images, of {} pixels in all",
                                 image::kMaxImagesInPrompt, kMaxRequestPixels),
                     file.name);
    }
    image::decode(file);
  };
  for (Turn& turn : conversation.turns) {
    for (ContentPart& part : turn.content.parts()) {
      if (!part.image) continue;
      try {
        check(*part.image);
      } catch (const Error& error) {
        if (part.required) {
          throw ApiError(400, error.what(), part.image->name,
                         graph.vision ? "invalid_image" : "unsupported_content");
        }
        if (graph.vision) warnings.push_back(fmt::format("{}; it is left out", error.what()));
        part = {graph.vision ? "[Left out here: an image that could not be read.]"
                             : HistoryReader(warnings).leave_out("an image")};
      }
    }
  }
}

PreparedChat prepare(const Conversation& conversation, const Service& service) {
  if (!service.chat) throw ApiError(400, service.why_no_chat);
  const size_t max_tokens = token_count_limit(service);
  const ServiceOptions& options = service.options;
  const bool has_defaults = !options.system.empty() || !options.opening_turns.empty() ||
                            options.output.kind != OutputFormat::Kind::kText;
  try {
    return has_defaults ? service.chat->prepare(with_defaults(conversation, options), max_tokens)
                        : service.chat->prepare(conversation, max_tokens);
  } catch (const PromptTooLong&) {
    exceeds_context(max_tokens + 1, "tokens", "messages", service);
  }
}

void set_conversation(const Conversation& conversation, const Service& service, Task& task,
                      Warnings& warnings) {
  PreparedChat prepared = prepare(conversation, service);
  check_prompt(prepared.prompt.tokens, "messages", service);
  task.prompts = {std::move(prepared.prompt.tokens)};
  task.images = std::move(prepared.prompt.images);
  task.shown_tokens = std::move(prepared.shown_tokens);
  task.make_constraint = std::move(prepared.make_constraint);
  task.make_parser = std::move(prepared.make_parser);
  warnings.insert(warnings.end(), prepared.warnings.begin(), prepared.warnings.end());
}

void ResponseWriter::set_prompt(Conversation& conversation) {
  set_conversation(conversation, service, task, warnings);
}

}  // namespace onebit::server
