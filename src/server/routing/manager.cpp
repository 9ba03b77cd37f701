#include "server/routing/manager.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "server/api/conversations.h"
#include "server/api/replies.h"
#include "server/routing/remote.h"
#include "server/routing/route_context.h"
#include "tokenizer/text_stream.h"
#include "tokenizer/utf8.h"

namespace onebit::server {
namespace {

using Kind = ReplyEvent::Kind;

constexpr size_t kMaxCallsInRound = 8;

bool is_manager_tool(std::string_view tool) { return tool == "experts" || tool == "delegate"; }

// Truncates `text` to `bytes` at a character boundary, and appends a note. Returns whether it did.
bool truncate_result(std::string& text, size_t bytes) {
  if (text.size() <= bytes) return false;
  text.resize(truncate_utf8(text, bytes).size());
  text += fmt::format("\n[The rest is cut: the limit is {} bytes.]", bytes);
  return true;
}

// Joins the model's output from all rounds (turns of the tool loop) into the one choice that the
// client sees, leaving out calls to the tools `experts` and `delegate`.
class RoundJoiner {
 public:
  explicit RoundJoiner(Listener& listener) : listener_(listener) {}

  void pass(const Choice& so_far, const Piece& piece) {
    Piece shown{piece.token, piece.text};
    for (ReplyEvent event : piece.events) {
      if (event.kind == Kind::kCallBegin) {
        in_hidden_call_ = is_manager_tool(event.text);
        client_calls_ += in_hidden_call_ ? 0 : 1;
      }
      const bool is_text = event.kind == Kind::kContent || event.kind == Kind::kReasoning;
      if (!is_text && in_hidden_call_) continue;
      if (event.kind == Kind::kContent && std::exchange(needs_break_, false))
        event.text.insert(0, "\n\n");
      event.call = std::max(client_calls_ - 1, 0);
      joined_.events.push_back(event);
      shown.events.push_back(std::move(event));
    }
    if (piece.token && !so_far.scores.empty()) joined_.scores.push_back(so_far.scores.back());
    listener_.on_piece(0, joined_, shown);
  }

  // Adds a finished round's token counts and timings to the totals.
  void end_round(const Choice& round) {
    Outcome earlier = std::exchange(joined_.outcome, round.outcome);
    Outcome& sum = joined_.outcome;
    sum.tokens.insert(sum.tokens.begin(), earlier.tokens.begin(), earlier.tokens.end());
    sum.prompt_tokens += earlier.prompt_tokens;
    sum.cached_tokens += earlier.cached_tokens;
    sum.drafted_tokens += earlier.drafted_tokens;
    sum.accepted_tokens += earlier.accepted_tokens;
    sum.prompt_seconds += earlier.prompt_seconds;
    sum.generation_seconds += earlier.generation_seconds;
    joined_.reasoning_tokens += round.reasoning_tokens;
    needs_break_ = std::ranges::count(joined_.events, Kind::kContent, &ReplyEvent::kind) > 0;
  }

  const Choice& joined() const { return joined_; }
  bool calls_client() const { return client_calls_ > 0; }

 private:
  Listener& listener_;
  Choice joined_;
  int client_calls_ = 0;  // calls so far to the client's own tools
  bool in_hidden_call_ = false;
  bool needs_break_ = false;
};

// Stops the model from delegating again, by removing the tools `experts` and `delegate`. If they
// are the only tools, they stay in the prompt and are disabled instead, so that the cached prefix
// still matches.
void withdraw_tools(Conversation& conversation) {
  conversation.turns.back().content.append(
      "[No further delegation is possible. Give your answer now.]", "\n\n");
  if (std::ranges::all_of(conversation.tools, is_manager_tool, &Tool::name)) {
    conversation.tool_choice = ToolChoice::kNever;
  } else {
    std::erase_if(conversation.tools, [](const Tool& tool) { return is_manager_tool(tool.name); });
  }
}

}  // namespace

Manager::Manager(const ManagerOptions& options, Models& models)
    : options_(options),
      models_(models),
      model_(models.require(Purpose::kText, options.model, "manager.model")) {
  Json names = Json::array();
  Json expert_list = Json::array();
  for (const Expert& expert : options.experts) {
    if (expert.url.empty()) models.require(Purpose::kText, expert.model, "manager.experts");
    names.push(expert.name);
    expert_list.push(Json::object({{"name", expert.name}, {"description", expert.description}}));
  }
  expert_list_ = expert_list.text();
  const auto text = [](const char* description) {
    return Json::object({{"type", "string"}, {"description", description}});
  };
  const Json properties =
      Json::object({{"expert", text("Who is to do it.").add("enum", names)},
                    {"task", text("What to do, in full.")},
                    {"context", text("What the expert needs to know, such as code or text.")}});
  const Json parameters = Json::object({{"type", "object"},
                                        {"properties", properties},
                                        {"required", Json::array({"expert", "task"})},
                                        {"additionalProperties", false}});
  tools_ = {{"experts", "List the experts to whom you can delegate, and what each is good at.",
             R"({"type":"object","properties":{},"additionalProperties":false})", true},
            {"delegate",
             "Give a task to an expert, and get the answer. The expert sees nothing of this "
             "conversation.",
             parameters.text(), true}};
}

void Manager::add_tools(Conversation& conversation) const {
  if (std::ranges::any_of(conversation.tools, is_manager_tool, &Tool::name)) {
    throw ApiError(
        400,
        "the tool names 'experts' and 'delegate' are reserved for this server's project manager",
        "tools");
  }
  conversation.tools.insert(conversation.tools.end(), tools_.begin(), tools_.end());
}

void Manager::run(Conversation conversation, ResponseWriter& writer, Listener& listener,
                  const Responder& client) const {
  try {
    std::vector<Choice> choices = run_rounds(std::move(conversation), writer, listener, client);
    listener.on_choice(0, choices[0]);
    listener.on_done(std::move(choices));
  } catch (const std::exception&) {
    listener.on_error(current_error());
  }
}

std::vector<Choice> Manager::run_rounds(Conversation conversation, ResponseWriter& writer,
                                        Listener& listener, const Responder& client) const {
  RoundJoiner joiner(listener);
  Json rounds = Json::array();
  Task task = writer.task;
  for (int round = 1;; ++round) {
    const Choice turn =
        run_task(model_.runner, task, client, [&](const Choice& so_far, const Piece& piece) {
          joiner.pass(so_far, piece);
          return true;
        })[0];
    joiner.end_round(turn);
    Reply reply = turn.reply();
    std::erase_if(reply.calls, [](const ToolCall& call) { return !is_manager_tool(call.name); });
    if (reply.calls.empty()) break;
    const char* skip_reason = nullptr;
    if (joiner.calls_client()) {
      skip_reason = "the same turn calls a tool of the client's";
    } else if (turn.outcome.reason != FinishReason::kStop) {
      skip_reason = "the turn was cut short";
    } else if (round > options_.rounds) {
      skip_reason = "no rounds are left";
    }
    if (!std::exchange(conversation.prefill, false))
      conversation.turns.push_back({Role::kAssistant});
    Turn& last = conversation.turns.back();
    last.content.append(reply.content);
    last.reasoning += reply.reasoning;
    last.calls = reply.calls;
    Json records = Json::array();
    for (size_t i = 0; i < reply.calls.size(); ++i) {
      const bool is_over_limit = skip_reason == nullptr && i >= kMaxCallsInRound;
      Result result =
          execute_call(reply.calls[i], is_over_limit ? "the round has too many calls" : skip_reason,
                       task.cache_scope, client);
      conversation.turns.push_back({Role::kTool, std::move(result.text)});
      records.push(result.record);
    }
    rounds.push(Json::object({{"round", round}, {"calls", records}}));
    if (skip_reason != nullptr) break;
    conversation.tool_choice = ToolChoice::kAuto;  // only the first round's call can be forced
    if (round == options_.rounds) withdraw_tools(conversation);
    Warnings repeated;
    set_conversation(conversation, model_.service(), task, repeated);
  }
  writer.extra_fields.add("rounds", rounds);
  return {joiner.joined()};
}

// Executes one tool call, unless there is a `skip_reason`. A failure becomes the call's result, so
// that the model can react to it.
Manager::Result Manager::execute_call(const ToolCall& call, const char* skip_reason,
                                      const CacheScope& scope, const Responder& client) const {
  const auto start = std::chrono::steady_clock::now();
  Json record = Json::object({{"tool", call.name}, {"arguments", call.arguments}});
  std::string text;
  const char* status = "ok";
  try {
    if (skip_reason != nullptr)
      fail(ErrorCode::kBadInput, "it was not run, because {}", skip_reason);
    text = call.name == "experts"
               ? expert_list_
               : valid_utf8(delegate(parse_json_object(call.arguments, "the call"), scope, client));
    if (call.name != "experts" && truncate_result(text, options_.result_bytes)) status = "cut";
  } catch (const std::exception& error) {
    if (client.gone()) throw;
    text = fmt::format("The call failed: {}", error.what());
    status = "failed";
  }
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  log_info(fmt::format("project manager: {}: {}, {:.0f} ms", call.name, status, taken.count()));
  return {text, record.add("status", status).add("result", text).add("ms", taken.count())};
}

std::string Manager::delegate(const Field& arguments, const CacheScope& scope,
                              const Responder& client) const {
  const auto expert =
      std::ranges::find(options_.experts, arguments["expert"].text(), &Expert::name);
  if (expert == options_.experts.end())
    arguments["expert"].must_be("the name of one of " + expert_list_);
  std::string question = arguments["context"].string().value_or("");
  question += (question.empty() ? "" : "\n\n") + arguments["task"].text();
  std::string answer = expert->url.empty()
                           ? ask_local(*expert, question, scope, client)
                           : ask_remote(*expert, question, options_.timeout_seconds, client);
  if (answer.empty()) fail(ErrorCode::kBadInput, "the expert's answer is empty");
  return answer;
}

// Asks one of this server's models. Generation stops once the answer exceeds `result_bytes`.
std::string Manager::ask_local(const Expert& expert, const std::string& question,
                               const CacheScope& scope, const Responder& client) const {
  HostedModel& model = models_.require(Purpose::kText, expert.model, "manager.experts");
  model.refresh();
  const Service& service = model.service();
  Task task{.cache_scope = scope, .model = &service.model, .generation = service.options.defaults};
  Warnings ignored;
  set_conversation({.turns = {{Role::kUser, question}}}, service, task, ignored);
  Reply reply;
  run_task(model.runner, std::move(task), client,
           [&](const Choice& /*so_far*/, const Piece& piece) {
             for (const ReplyEvent& event : piece.events) reply.add(event);
             return std::ssize(reply.content) <= options_.result_bytes;
           });
  return reply.content;
}

}  // namespace onebit::server
