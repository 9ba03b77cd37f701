#include "chat/turns.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace onebit {
namespace {

using Turns = std::vector<Turn>;

void join(std::string& text, const std::string& more, std::string_view glue = "\n\n") {
  if (!text.empty() && !more.empty()) text += glue;
  text += more;
}

void absorb(Turn& turn, const Turn& next) {
  join(turn.content, next.content);
  join(turn.reasoning, next.reasoning);
  turn.calls.insert(turn.calls.end(), next.calls.begin(), next.calls.end());
}

// Some APIs give one turn's reasoning, text and calls as items of their own.
Turns join_assistant_pieces(Turns turns) {
  Turns result;
  for (Turn& turn : turns) {
    const auto is_piece = [](const Turn& each) {
      return each.content.empty() || !each.calls.empty();
    };
    const bool follows =
        turn.role == Role::kAssistant && !result.empty() && result.back().role == Role::kAssistant;
    if (follows && (is_piece(turn) || is_piece(result.back()))) {
      absorb(result.back(), turn);
    } else {
      result.push_back(std::move(turn));
    }
  }
  return result;
}

std::string as_object(const std::string& arguments) {
  if (arguments.find_first_not_of(kWhiteSpace) == std::string::npos) return "{}";
  const std::optional<grammar::Json> json = grammar::parse_json(arguments);
  if (json && json->type == grammar::Json::kObject) return arguments;
  return R"({"arguments": ")" + grammar::escape_json(arguments) + "\"}";
}

// Gives each result its call's id and name, and the results of a turn the order of its calls, since
// most templates show no ids. An id that is made here depends only on what comes before it, so a
// cached prefix stays valid.
void pair_results(Turns& turns, bool short_ids) {
  size_t made = 0;
  const auto mend_id = [&](std::string& id) {
    const bool is_short = id.size() == 9 && std::all_of(id.begin(), id.end(), [](uint8_t c) {
                            return std::isalnum(c) != 0;
                          });
    if (id.empty() || (short_ids && !is_short)) id = fmt::format("call{:05}", made++ % 100'000);
  };
  std::multimap<std::string, size_t>
      unanswered;  // of the latest calls: the id as given, and the index
  const std::vector<ToolCall>* calls = nullptr;
  for (size_t i = 0; i < turns.size();) {
    if (!turns[i].calls.empty()) {
      unanswered.clear();
      calls = &turns[i].calls;
      for (ToolCall& call : turns[i].calls) {
        unanswered.emplace(call.id, unanswered.size());
        mend_id(call.id);
        call.arguments = as_object(call.arguments);
      }
    }
    std::multimap<size_t, Turn> results;
    size_t end = i;
    for (; end < turns.size() && turns[end].role == Role::kTool; ++end) {
      Turn& result = turns[end];
      auto call = unanswered.lower_bound(result.call_id);
      if (result.call_id.empty()) {
        call = std::min_element(unanswered.begin(), unanswered.end(),
                                [](auto& a, auto& b) { return a.second < b.second; });
      }
      size_t index = SIZE_MAX;
      if (call != unanswered.end() && (result.call_id.empty() || call->first == result.call_id)) {
        index = call->second;
        unanswered.erase(call);
        result.call_id = (*calls)[index].id;
        if (result.name.empty()) result.name = (*calls)[index].name;
      }
      mend_id(result.call_id);
      results.emplace(index, std::move(result));
    }
    if (results.empty()) ++i;
    for (auto& pair : results) turns[i++] = std::move(pair.second);
  }
}

Turns split_calls(Turns turns, const TurnStyle& style) {
  Turns result;
  for (size_t i = 0; i < turns.size();) {
    Turn& turn = turns[i++];
    if (!turn.calls.empty() && !turn.content.empty()) {
      if (style.prose == TurnStyle::kApart)
        result.push_back({Role::kAssistant, std::exchange(turn.content, {})});
      if (style.prose == TurnStyle::kAsReasoning)
        join(turn.reasoning, std::exchange(turn.content, {}));
    }
    if (!style.one_call_a_turn || turn.calls.size() < 2) {
      result.push_back(std::move(turn));
      continue;
    }
    for (ToolCall& call : std::exchange(turn.calls, {})) {
      result.push_back(std::exchange(turn, {.role = Role::kAssistant}));
      const bool is_answered =
          i < turns.size() && turns[i].role == Role::kTool && turns[i].call_id == call.id;
      result.back().calls.push_back(std::move(call));
      if (is_answered) result.push_back(std::move(turns[i++]));
    }
  }
  return result;
}

std::string describe_tools(std::span<const Tool> tools, const CallMarkup& markup,
                           std::string_view token_prefix) {
  std::string text = "You can call these tools:\n";
  for (const Tool& tool : tools) {
    const std::string parameters =
        grammar::dump(grammar::parse_json(tool.parameters).value_or(grammar::Json()));
    text += fmt::format(R"({{"name": "{}", "description": "{}", "parameters": {}}})", tool.name,
                        grammar::escape_json(tool.description), parameters) +
            "\n";
  }
  const ToolCall example{.name = "TOOL", .arguments = R"({"PARAMETER": "VALUE"})"};
  return text + "\nTo call a tool, write:\n" + spell_calls(markup, {&example, 1}, token_prefix) +
         "\nIts result will come back between <tool_response> tags. If you need no tool, answer in "
         "plain text.";
}

Turns write_out_results(Turns turns) {
  Turns result;
  bool after_result = false;
  for (Turn& turn : turns) {
    const bool is_result = turn.role == Role::kTool;
    if (is_result) turn = {.content = "<tool_response>\n" + turn.content + "\n</tool_response>"};
    if (after_result && turn.role == Role::kUser) {
      join(result.back().content, turn.content, "\n");
    } else {
      result.push_back(std::move(turn));
    }
    after_result = is_result;
  }
  return result;
}

// System turns that open the conversation become one. One that the template would refuse, drop or
// move stays where it is as the user's words, joined to theirs because some templates insist that
// the roles alternate.
Turns place_system_turns(Turns turns, const TurnStyle& style) {
  Turns result;
  bool opening = true;
  bool last_was_recast = false;
  for (Turn& turn : turns) {
    const bool is_system = turn.role == Role::kSystem;
    opening = opening && is_system;
    const bool recast =
        is_system && !(opening ? style.keeps_first_system : style.keeps_late_system);
    if (recast) turn.role = Role::kUser;
    if (!result.empty() && result.back().role == turn.role &&
        (opening || recast || last_was_recast)) {
      absorb(result.back(), turn);
    } else {
      result.push_back(std::move(turn));
    }
    last_was_recast = recast;
  }
  return result;
}

Turns alternate(Turns turns) {
  Turns result;
  for (Turn& turn : turns) {
    const Role last = result.empty() ? Role::kSystem : result.back().role;
    if (turn.role == Role::kUser && last == Role::kTool)
      result.push_back({Role::kAssistant, "(no reply)"});
    if (turn.role == Role::kAssistant && last == Role::kSystem) result.emplace_back();
    if (turn.role == last && (last == Role::kUser || last == Role::kAssistant)) {
      absorb(result.back(), turn);
    } else {
      result.push_back(std::move(turn));
    }
  }
  return result;
}

}  // namespace

Turns arrange_turns(Turns turns, std::span<const Tool> tools, const TurnStyle& style,
                    const CallMarkup& markup, std::string_view token_prefix) {
  turns = join_assistant_pieces(std::move(turns));
  pair_results(turns, style.short_ids);
  if (style.tools == TurnStyle::kNative) turns = split_calls(std::move(turns), style);
  for (Turn& turn : turns) {
    if (style.tools == TurnStyle::kNative || turn.calls.empty()) continue;
    join(turn.content, spell_calls(markup, std::exchange(turn.calls, {}), token_prefix), "\n");
  }
  if (style.tools == TurnStyle::kGeneric) {
    turns = write_out_results(std::move(turns));
    const auto rest = std::find_if(turns.begin(), turns.end(),
                                   [](const Turn& t) { return t.role != Role::kSystem; });
    if (!tools.empty())
      turns.insert(rest, {Role::kSystem, describe_tools(tools, markup, token_prefix)});
  }
  turns = place_system_turns(std::move(turns), style);
  return style.alternating ? alternate(std::move(turns)) : std::move(turns);
}

}  // namespace onebit
