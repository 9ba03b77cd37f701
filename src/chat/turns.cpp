#include "chat/turns.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

namespace onebit {
namespace {

using Turns = std::vector<Turn>;

constexpr std::string_view kParagraph = "\n\n";

void add_paragraph(std::string& text, const std::string& more) {
  if (!text.empty() && !more.empty()) text += kParagraph;
  text += more;
}

void absorb(Turn& turn, Turn next) {
  turn.content.append(std::move(next.content), kParagraph);
  add_paragraph(turn.reasoning, next.reasoning);
  turn.calls.insert(turn.calls.end(), next.calls.begin(), next.calls.end());
}

// Joins the reasoning, text and calls of one reply, which some APIs send as separate items.
Turns join_assistant_pieces(Turns turns) {
  Turns result;
  for (Turn& turn : turns) {
    const auto is_piece = [](const Turn& each) {
      return each.content.empty() || !each.calls.empty();
    };
    const bool follows =
        turn.role == Role::kAssistant && !result.empty() && result.back().role == Role::kAssistant;
    if (follows && (is_piece(turn) || is_piece(result.back()))) {
      absorb(result.back(), std::move(turn));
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

// Gives each result its call's id and name, and sorts results into the order of their calls, since
// most templates show no ids. A generated id depends only on earlier messages, so a cached prefix
// stays valid.
void pair_results(Turns& turns, const TurnStyle& style) {
  size_t made = 0;
  size_t numbered = 0;
  const auto fix_id = [&](std::string& id) {
    const bool is_short = id.size() == 9 && std::all_of(id.begin(), id.end(), [](uint8_t c) {
                            return std::isalnum(c) != 0;
                          });
    if (id.empty() || (style.short_ids && !is_short))
      id = fmt::format("call{:05}", made++ % 100'000);
  };
  // The latest message's calls that have no result yet: the id as given, and the call's index.
  std::multimap<std::string, size_t> unanswered;
  const std::vector<ToolCall>* calls = nullptr;
  for (size_t i = 0; i < turns.size();) {
    if (!turns[i].calls.empty()) {
      unanswered.clear();
      calls = &turns[i].calls;
      for (ToolCall& call : turns[i].calls) {
        unanswered.emplace(call.id, unanswered.size());
        if (style.numbered_ids) call.id = fmt::format("functions.{}:{}", call.name, numbered++);
        fix_id(call.id);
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
      fix_id(result.call_id);
      results.emplace(index, std::move(result));
    }
    if (results.empty()) ++i;
    for (auto& pair : results) turns[i++] = std::move(pair.second);
  }
}

// Moves the text of each message with calls to where the template will show it.
Turns place_prose(Turns turns, TurnStyle::Prose prose) {
  // The last user or system message. Templates drop the reasoning that precedes it.
  size_t latest_request = 0;
  for (size_t i = 0; i < turns.size(); ++i) {
    if (turns[i].role == Role::kUser || turns[i].role == Role::kSystem) latest_request = i;
  }
  Turns result;
  for (size_t i = 0; i < turns.size(); ++i) {
    Turn& turn = turns[i];
    if (prose != TurnStyle::kBeside && !turn.calls.empty() && !turn.content.empty()) {
      if (prose == TurnStyle::kApart) {
        result.push_back({Role::kAssistant, std::exchange(turn.content, {})});
      } else if (prose == TurnStyle::kAsReasoning && i > latest_request) {
        add_paragraph(turn.reasoning, std::exchange(turn.content, {}).text());
      } else if (i + 1 < turns.size() && turns[i + 1].role == Role::kTool) {
        Content quoted =
            "(With this call you said: " + std::exchange(turn.content, {}).text() + ")";
        quoted.append(std::move(turns[i + 1].content), "\n");
        turns[i + 1].content = std::move(quoted);
      }
    }
    result.push_back(std::move(turn));
  }
  return result;
}

// Gives each call a message of its own, followed by its result.
Turns split_calls(Turns turns) {
  Turns result;
  for (size_t i = 0; i < turns.size();) {
    Turn& turn = turns[i++];
    if (turn.calls.size() < 2) {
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

std::string describe_documents(std::string_view documents) {
  std::string text = "Answer from these documents:";
  const grammar::Json list = grammar::parse_json(documents).value_or(grammar::Json());
  for (const grammar::Json& document : list.items) {
    text += "\n<document>\n";
    for (size_t i = 0; i < document.keys.size(); ++i) {
      const grammar::Json& value = document.items[i];
      text += fmt::format("{}: {}\n", document.keys[i],
                          value.type == grammar::Json::kString ? value.text : grammar::dump(value));
    }
    text += "</document>";
  }
  return text;
}

// Inserts a system message after those that open the conversation.
void add_system(Turns& turns, std::string text) {
  const auto rest =
      std::ranges::find_if(turns, [](const Turn& t) { return t.role != Role::kSystem; });
  turns.insert(rest, {Role::kSystem, std::move(text)});
}

// Rewrites tool results as user messages, between <tool_response> tags.
Turns write_out_results(Turns turns) {
  Turns result;
  bool after_result = false;
  for (Turn& turn : turns) {
    const bool is_result = turn.role == Role::kTool;
    if (is_result)
      turn = {.content = "<tool_response>\n" + turn.content.text() + "\n</tool_response>"};
    if (after_result && turn.role == Role::kUser) {
      result.back().content.append(std::move(turn.content), "\n");
    } else {
      result.push_back(std::move(turn));
    }
    after_result = is_result;
  }
  return result;
}

// Merges the system messages that open the conversation. A system message that the template would
// refuse, drop or move becomes user text in the same place. It is merged with any neighbouring user
// message, because some templates insist that roles alternate.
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
      absorb(result.back(), std::move(turn));
    } else {
      result.push_back(std::move(turn));
    }
    last_was_recast = recast;
  }
  return result;
}

// Makes user and assistant alternate, by merging neighbours and adding placeholders.
Turns alternate(Turns turns) {
  Turns result;
  for (Turn& turn : turns) {
    const Role last = result.empty() ? Role::kSystem : result.back().role;
    if (turn.role == Role::kUser && last == Role::kTool)
      result.push_back({Role::kAssistant, "(no reply)"});
    if (turn.role == Role::kAssistant && last == Role::kSystem) result.emplace_back();
    if (turn.role == last && (last == Role::kUser || last == Role::kAssistant)) {
      absorb(result.back(), std::move(turn));
    } else {
      result.push_back(std::move(turn));
    }
  }
  return result;
}

}  // namespace

Turns arrange_turns(const PromptInput& input, const TurnStyle& style, const CallMarkup& markup,
                    std::string_view token_prefix) {
  Turns turns = join_assistant_pieces({input.turns.begin(), input.turns.end()});
  pair_results(turns, style);
  if (style.tools == TurnStyle::kNative) {
    turns = place_prose(std::move(turns), style.prose);
    if (style.one_call_a_turn) turns = split_calls(std::move(turns));
  } else {
    for (Turn& turn : turns) {
      if (turn.calls.empty()) continue;
      turn.content.append(spell_calls(markup, std::exchange(turn.calls, {}), token_prefix), "\n");
    }
  }
  if (style.tools == TurnStyle::kGeneric) {
    turns = write_out_results(std::move(turns));
    if (!input.tools.empty()) add_system(turns, describe_tools(input.tools, markup, token_prefix));
  }
  if (!input.documents.empty() && !style.native_documents)
    add_system(turns, describe_documents(input.documents));
  turns = place_system_turns(std::move(turns), style);
  return style.alternating ? alternate(std::move(turns)) : std::move(turns);
}

}  // namespace onebit
