#include "chat/json_call_reader.h"

#include <algorithm>
#include <array>
#include <utility>

namespace onebit {
namespace {

using grammar::Json;

// What may stand before, between and after the JSON objects of tool calls. Longer spellings precede
// their prefixes.
constexpr std::array<std::string_view, 10> kWrappers = {
    "```json",         "```xml",           "```", "<tools>", "</tools>",
    "<function_call>", "</function_call>", "[",   "]",       ","};
constexpr std::array<std::string_view, 5> kCallKeys = {"name", "arguments", "parameters", "type",
                                                       "id"};

grammar::Phrase pattern(std::string_view text) { return grammar::parse_phrase(text, nullptr); }

Match skip_wrapper(Cursor& cursor) {
  for (const std::string_view wrapper : kWrappers) {
    if (const Match match = cursor.take(wrapper); match != Match::kNo) return match;
  }
  return Match::kNo;
}

}  // namespace

// Whether the JSON object at `cursor` starts like a tool call. It looks only at the first keys, so
// that ordinary JSON answers stream without delay.
Match JsonCallReader::begins_call(Cursor cursor) const {
  Match match = cursor.take(pattern(R"({~("type"~:~"function"~,~))"));
  if (match != Match::kYes) return match;
  match = cursor.take(R"("arguments")");
  if (match != Match::kNo) return match;
  std::string_view name;
  match = cursor.take(pattern(R"("name"~:~")"));
  if (match == Match::kYes) match = cursor.take_until(kNotInNames, name);
  if (match != Match::kYes) return match;
  if (!plan_.tools.contains(name)) return Match::kNo;
  // With "parameters" it is a call in Llama's own format, which CallReader streams.
  return cursor.take(pattern(plan_.calls.format->bare ? R"("~,~"arguments")" : R"("~,)"));
}

// Adds object_ to calls_, or returns false if it is not a valid tool call. No grammar constrained
// it, so a strict tool's schema is checked here.
bool JsonCallReader::add_call() {
  const std::optional<Json> call = grammar::parse_json(std::exchange(object_, {}));
  if (!call || (!calls_.empty() && !plan_.parallel_calls)) return false;
  for (const std::string& key : call->keys) {
    if (std::ranges::count(kCallKeys, key) == 0) return false;
  }
  const Json* name = call->find("name");
  const Json* given = call->find("arguments");
  if (given == nullptr) given = call->find("parameters");
  if (name == nullptr || given == nullptr) return false;
  const auto tool = plan_.tools.find(name->text);
  const std::optional<Json> arguments =
      given->type == Json::kString ? grammar::parse_json(given->text) : *given;
  if (tool == plan_.tools.end() || !arguments || arguments->type != Json::kObject) return false;
  std::string text = grammar::dump(*arguments);
  const std::string& schema = tool->second.strict_schema;
  if (!schema.empty() && !grammar::allows_arguments(schema, text)) return false;
  calls_.push_back({.name = tool->first, .arguments = std::move(text)});
  return true;
}

bool JsonCallReader::read(std::string_view marked, bool is_final) {
  text_ += marked;
  Cursor cursor{std::string_view(text_).substr(position_), is_final};
  for (;;) {
    if (in_object_) {
      if (!literal_.read(cursor, object_)) break;
      in_object_ = false;
      if (!add_call()) return false;
    }
    cursor.take_spaces();
    if (cursor.rest.empty()) break;
    const bool is_object = cursor.rest[0] == '{';
    const Match match = is_object ? begins_call(cursor) : skip_wrapper(cursor);
    if (match == Match::kNo) return false;
    if (match == Match::kUndecided) break;
    in_object_ = is_object;
  }
  position_ = text_.size() - cursor.rest.size();
  return true;
}

bool JsonCallReader::finish(std::vector<ReplyEvent>& events) {
  if (!read({}, true) || in_object_ || calls_.empty()) return false;
  int index = 0;
  for (const ToolCall& call : calls_) {
    events.push_back({ReplyEvent::Kind::kCallBegin, call.name, index});
    events.push_back({ReplyEvent::Kind::kArguments, call.arguments, index});
    events.push_back({ReplyEvent::Kind::kCallEnd, {}, index++});
  }
  return true;
}

}  // namespace onebit
