#include "server/routing/manager.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "server/api/conversations.h"
#include "server/api/replies.h"
#include "server/routing/remote.h"
#include "server/routing/route_context.h"
#include "tokenizer/text_stream.h"

namespace onebit::server {
namespace {

using Kind = ReplyEvent::Kind;

constexpr size_t kMaxCallsInRound = 8;

bool is_own(std::string_view tool) { return tool == "experts" || tool == "delegate"; }

// Whether it was cut, which is between two characters.
bool cut(std::string& text, size_t bytes) {
  if (text.size() <= bytes) return false;
  size_t end = bytes;
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;
  text.resize(end);
  text += fmt::format("\n[The rest is cut: the limit is {} bytes.]", bytes);
  return true;
}

// Joins the rounds into the one choice that the client sees.
class Relay {
 public:
  explicit Relay(Listener& listener) : listener_(listener) {}

  void pass(const Choice& so_far, const Piece& piece) {
    Piece shown{piece.token, piece.text};
    for (ReplyEvent event : piece.events) {
      if (event.kind == Kind::kCallBegin) {
        hides_ = is_own(event.text);
        calls_ += hides_ ? 0 : 1;
      }
      const bool is_text = event.kind == Kind::kContent || event.kind == Kind::kReasoning;
      if (!is_text && hides_) continue;
      if (event.kind == Kind::kContent && std::exchange(needs_break_, false))
        event.text.insert(0, "\n\n");
      event.call = std::max(calls_ - 1, 0);
      joined_.events.push_back(event);
      shown.events.push_back(std::move(event));
    }
    if (piece.token && !so_far.scores.empty()) joined_.scores.push_back(so_far.scores.back());
    listener_.on_piece(0, joined_, shown);
  }

  // The figures are sums over the rounds.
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
  bool calls_client() const { return calls_ > 0; }

 private:
  Listener& listener_;
  Choice joined_;
  int calls_ = 0;  // of the client's tools
  bool hides_ = false;
  bool needs_break_ = false;
};

// A client's tools stay. Ours stay too if they are the only ones, so that the cached prompt does.
void withdraw_tools(Conversation& conversation) {
  conversation.turns.back().content.append(
      "[No further delegation is possible. Give your answer now.]", "\n\n");
  if (std::ranges::all_of(conversation.tools, is_own, &Tool::name)) {
    conversation.tool_choice = ToolChoice::kNever;
  } else {
    std::erase_if(conversation.tools, [](const Tool& tool) { return is_own(tool.name); });
  }
}

}  // namespace

Manager::Manager(const ManagerOptions& options, Models& models)
    : options_(options),
      models_(models),
      model_(models.require(Purpose::kText, options.model, "manager.model")) {
  Json names = Json::array();
  Json roster = Json::array();
  for (const Expert& expert : options.experts) {
    if (expert.url.empty()) models.require(Purpose::kText, expert.model, "manager.experts");
    names.push(expert.name);
    roster.push(Json::object({{"name", expert.name}, {"description", expert.description}}));
  }
  roster_ = roster.text();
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

void Manager::equip(Conversation& conversation) const {
  if (std::ranges::any_of(conversation.tools, is_own, &Tool::name)) {
    throw ApiError(
        400,
        "'tools' cannot have one named 'experts' or 'delegate': this server's project manager has",
        "tools");
  }
  conversation.tools.insert(conversation.tools.end(), tools_.begin(), tools_.end());
}

void Manager::run(Conversation conversation, ResponseWriter& wording, Listener& listener,
                  const Responder& client) const {
  try {
    std::vector<Choice> choices =
        parse_conversation(std::move(conversation), wording, listener, client);
    listener.on_choice(0, choices[0]);
    listener.on_done(std::move(choices));
  } catch (const std::exception&) {
    listener.on_error(current_error());
  }
}

std::vector<Choice> Manager::parse_conversation(Conversation conversation, ResponseWriter& wording,
                                                Listener& listener, const Responder& client) const {
  Relay relay(listener);
  Json rounds = Json::array();
  Task task = wording.task;
  for (int round = 1;; ++round) {
    const Choice turn =
        run_task(model_.runner, task, client, [&](const Choice& so_far, const Piece& piece) {
          relay.pass(so_far, piece);
          return true;
        })[0];
    relay.end_round(turn);
    Reply reply = turn.reply();
    std::erase_if(reply.calls, [](const ToolCall& call) { return !is_own(call.name); });
    if (reply.calls.empty()) break;
    const char* obstacle = relay.calls_client() ? "the same turn calls a tool of the client's"
                           : turn.outcome.reason != FinishReason::kStop ? "the turn was cut short"
                           : round > options_.rounds                    ? "no rounds are left"
                                                                        : nullptr;
    if (!std::exchange(conversation.prefill, false))
      conversation.turns.push_back({Role::kAssistant});
    Turn& said = conversation.turns.back();
    said.content.append(reply.content);
    said.reasoning += reply.reasoning;
    said.calls = reply.calls;
    Json records = Json::array();
    for (size_t i = 0; i < reply.calls.size(); ++i) {
      const bool is_surplus = obstacle == nullptr && i >= kMaxCallsInRound;
      Result result =
          perform(reply.calls[i], is_surplus ? "the round has too many calls" : obstacle, client);
      conversation.turns.push_back({Role::kTool, std::move(result.text)});
      records.push(result.record);
    }
    rounds.push(Json::object({{"round", round}, {"calls", records}}));
    if (obstacle != nullptr) break;
    conversation.tool_choice = ToolChoice::kAuto;  // a forced call has been made
    if (round == options_.rounds) withdraw_tools(conversation);
    Warnings repeated;
    set_conversation(conversation, model_.service(), task, repeated);
  }
  wording.notes.add("rounds", rounds);
  return {relay.joined()};
}

// A failure is a result like any other, since the model may know what to do about it.
Manager::Result Manager::perform(const ToolCall& call, const char* obstacle,
                                 const Responder& client) const {
  const auto start = std::chrono::steady_clock::now();
  Json record = Json::object({{"tool", call.name}, {"arguments", call.arguments}});
  std::string text;
  const char* status = "ok";
  try {
    if (obstacle != nullptr) fail(ErrorCode::kBadInput, "it was not run, because {}", obstacle);
    text = call.name == "experts"
               ? roster_
               : valid_utf8(delegate(Field::parse(call.arguments, "the call"), client));
    if (call.name != "experts" && cut(text, options_.result_bytes)) status = "cut";
  } catch (const std::exception& error) {
    if (client.gone()) throw;
    text = fmt::format("The call failed: {}", error.what());
    status = "failed";
  }
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  log_info(fmt::format("project manager: {}: {}, {:.0f} ms", call.name, status, taken.count()));
  return {text, record.add("status", status).add("result", text).add("ms", taken.count())};
}

std::string Manager::delegate(const Field& arguments, const Responder& client) const {
  const auto expert =
      std::ranges::find(options_.experts, arguments["expert"].text(), &Expert::name);
  if (expert == options_.experts.end())
    arguments["expert"].must_be("the name of one of " + roster_);
  std::string question = arguments["context"].string().value_or("");
  question += (question.empty() ? "" : "\n\n") + arguments["task"].text();
  std::string answer = expert->url.empty()
                           ? ask_local(*expert, question, client)
                           : ask_remote(*expert, question, options_.timeout_seconds, client);
  if (answer.empty()) fail(ErrorCode::kBadInput, "the expert's answer is empty");
  return answer;
}

// It is stopped as soon as it has said more than can be passed on.
std::string Manager::ask_local(const Expert& expert, const std::string& question,
                               const Responder& client) const {
  HostedModel& model = models_.require(Purpose::kText, expert.model, "manager.experts");
  Task task{.generation = model.service().options.defaults};
  Warnings ignored;
  set_conversation({.turns = {{Role::kUser, question}}}, model.service(), task, ignored);
  Reply reply;
  run_task(model.runner, std::move(task), client,
           [&](const Choice& /*so_far*/, const Piece& piece) {
             for (const ReplyEvent& event : piece.events) reply.add(event);
             return std::ssize(reply.content) <= options_.result_bytes;
           });
  return reply.content;
}

}  // namespace onebit::server
