#include "chat/call_reader.h"

#include <algorithm>
#include <utility>

namespace onebit {
namespace {

using grammar::Json;
using grammar::Notation;
using grammar::PhrasePart;
using Kind = ReplyEvent::Kind;

constexpr size_t kNotFound = std::string_view::npos;
constexpr unsigned kStringBit = grammar::type_bit(Json::kString);
constexpr char kRawQuote = 1;
// The punctuation of every argument notation. kPunctuationInJson has each one's JSON equivalent.
constexpr std::string_view kPunctuation = "([{)]}\"',:= \t\r\n";
constexpr std::string_view kPunctuationInJson = "{[{}]}\"\",:: \t\r\n";

std::string quoted(std::string_view marked) {
  return '"' + grammar::escape_json(unmarked(marked)) + '"';
}

// Converts an argument written between tags to JSON. It becomes a string unless it parses as
// another type, which must be among `types` if those include strings.
std::string typed_value(std::string_view text, unsigned types) {
  const std::string listed = "[" + unmarked(text) + "]";
  Cursor cursor{listed, true};
  std::string json;
  if (LiteralReader({}).read(cursor, json) && cursor.rest.empty()) {
    const std::optional<Json> list = grammar::parse_json(json);
    const bool takes_text = (types & kStringBit) != 0;
    if (list && list->items.size() == 1 &&
        (!takes_text || (grammar::type_bit(list->items[0].type) & types & ~kStringBit) != 0)) {
      return grammar::dump(list->items[0]);
    }
  }
  return quoted(text);
}

}  // namespace

std::string unmarked(std::string_view text) {
  std::string result(text);
  std::erase(result, kTokenMark[0]);
  return result;
}

void add_event(std::vector<ReplyEvent>& events, Kind kind, std::string_view marked, int call) {
  std::string text = unmarked(marked);
  if (text.empty()) return;
  if (!events.empty() && events.back().kind == kind && events.back().call == call) {
    events.back().text += text;
  } else {
    events.push_back({kind, std::move(text), call});
  }
}

std::string call_starts(const ReplyPlan& plan) {
  std::string starts = spell(plan.calls.opener, kTokenMark).substr(0, 1);
  if (plan.calls.format->bare) starts += '{';
  if (plan.reads_unopened_calls()) starts += plan.calls.format->unopened[0];
  return starts;
}

std::string_view Cursor::take_spaces() {
  const std::string_view spaces = rest.substr(0, rest.find_first_not_of(kWhiteSpace));
  rest.remove_prefix(spaces.size());
  return spaces;
}

Match Cursor::take(std::string_view literal) {
  if (!rest.starts_with(literal))
    return !is_final && literal.starts_with(rest) ? Match::kUndecided : Match::kNo;
  rest.remove_prefix(literal.size());
  return Match::kYes;
}

Match Cursor::take(const grammar::Phrase& phrase) { return take(std::span(phrase)); }

Match Cursor::take(std::span<const PhrasePart> parts) {
  Cursor at = *this;
  for (size_t i = 0; i < parts.size(); i += 1 + parts[i].parts) {
    const PhrasePart& part = parts[i];
    Match match = Match::kYes;
    if (part.kind == PhrasePart::kOptional) {
      if (at.take(parts.subspan(i + 1, part.parts)) == Match::kUndecided) match = Match::kUndecided;
    } else if (part.kind == PhrasePart::kText || part.kind == PhrasePart::kToken) {
      if (part.kind == PhrasePart::kToken) match = at.take(kTokenMark);
      if (match == Match::kYes) match = at.take(part.text);
    } else {
      const auto belongs = [&](uint8_t byte) {
        return part.kind == PhrasePart::kWord
                   ? std::isalnum(byte) != 0
                   : kWhiteSpace.find(static_cast<char>(byte)) != kNotFound;
      };
      while (!at.rest.empty() && belongs(at.rest[0])) at.rest.remove_prefix(1);
      if (at.rest.empty() && !is_final) match = Match::kUndecided;
    }
    if (match != Match::kYes) return match;
  }
  *this = at;
  return Match::kYes;
}

Match Cursor::take_until(std::string_view delimiters, std::string_view& taken) {
  const size_t end = rest.find_first_of(delimiters);
  if (end == kNotFound && !is_final) return Match::kUndecided;
  taken = rest.substr(0, end);
  rest.remove_prefix(taken.size());
  return Match::kYes;
}

std::string_view Cursor::take_before(std::string_view literal) {
  size_t end = rest.find(literal[0]);
  while (end != kNotFound && Cursor{rest.substr(end), is_final}.take(literal) == Match::kNo) {
    end = rest.find(literal[0], end + 1);
  }
  const std::string_view taken = rest.substr(0, end);
  rest.remove_prefix(taken.size());
  return taken;
}

LiteralReader::LiteralReader(const Notation& notation)
    : raw_quote_(spell(notation.quote, kTokenMark)) {}

// read_string and read_word return false if they need more text.
bool LiteralReader::read_string(Cursor& cursor, std::string& out) {
  if (quote_ == kRawQuote) {
    out += grammar::escape_json(cursor.take_before(raw_quote_));
    if (cursor.take(raw_quote_) != Match::kYes) return false;
  } else if (cursor.rest[0] == '\\') {
    if (cursor.rest.size() < 2) return false;
    const char letter = cursor.rest[1];
    out += letter == '\'' ? "'" : letter == 'x' ? "\\u00" : cursor.rest.substr(0, 2);
    cursor.rest.remove_prefix(2);
    return true;
  } else if (cursor.take({&quote_, 1}) != Match::kYes) {
    const std::string_view plain =
        cursor.rest.substr(0, cursor.rest.find_first_of(std::string{quote_, '\\'}));
    out += grammar::escape_json(plain);
    cursor.rest.remove_prefix(plain.size());
    return true;
  }
  out += '"';
  quote_ = 0;
  return true;
}

bool LiteralReader::read_word(Cursor& cursor, std::string& out) {
  std::string_view word;
  Cursor at{cursor.rest.substr(1), cursor.is_final};
  if (at.take_until(" \t\r\n\"'<()[]{},:=\xFF", word) != Match::kYes) return false;
  word = cursor.rest.substr(0, word.size() + 1);
  cursor = at;
  out += wants_key_ ? quoted(word)
                    : std::string(word == "True"    ? "true"
                                  : word == "False" ? "false"
                                  : word == "None"  ? "null"
                                                    : word);
  return true;
}

bool LiteralReader::read(Cursor& cursor, std::string& out) {
  while (!cursor.rest.empty()) {
    const char next = cursor.rest[0];
    const Match raw = quote_ != 0 || raw_quote_.empty() ? Match::kNo : cursor.take(raw_quote_);
    if (raw == Match::kUndecided) return false;
    if (raw == Match::kYes) {
      quote_ = kRawQuote;
      out += '"';
    } else if (quote_ != 0) {
      if (!read_string(cursor, out)) return false;
    } else if (const size_t at = kPunctuation.find(next); at != kNotFound) {
      cursor.rest.remove_prefix(1);
      out += kPunctuationInJson[at];
      const bool opens = next == '(' || next == '[' || next == '{';
      const bool closes = next == ')' || next == ']' || next == '}';
      if (opens) open_ += next;
      if (closes && !open_.empty()) open_.pop_back();
      if (next == '"' || next == '\'') quote_ = next;
      if (open_.empty()) return true;
      if (opens || next == ',') wants_key_ = open_.back() != '[';
      if (next == ':' || next == '=') wants_key_ = false;
    } else if (!read_word(cursor, out)) {
      return false;
    }
  }
  return false;
}

void CallReader::add_content(std::string_view text) {
  const size_t end = plan_.tools.empty() ? text.size() : text.find_last_not_of(kWhiteSpace) + 1;
  if (end > 0) {
    const std::string held = std::exchange(spaces_, {}) + std::string(text.substr(0, end));
    const size_t begin = after_call_ && !has_content_ ? held.find_first_not_of(kWhiteSpace) : 0;
    add_event(*events_, Kind::kContent, std::string_view(held).substr(begin));
    has_content_ = true;
    after_call_ = false;
  }
  spaces_ += text.substr(end);
}

void CallReader::add_arguments(std::string_view json) {
  arguments_ += unmarked(json);
  add_event(*events_, Kind::kArguments, json, calls_ - 1);
}

// Starts a tool call if the text continues with `lead` (the markup before a first or a later call),
// the format's `head` and a callable tool's name. Other text stays content.
Match CallReader::begin_call(Cursor& cursor, const grammar::Phrase& lead) {
  const CallMarkup& markup = plan_.calls;
  Cursor at = cursor;
  std::string_view name;
  Match match = at.take(lead);
  if (match == Match::kYes) match = at.take(markup.head);
  if (match == Match::kYes) match = at.take_until(kNotInNames, name);
  if (const size_t colon = name.rfind(':'); markup.format->numbered && colon != kNotFound) {
    at.rest = cursor.rest.substr(cursor.rest.size() - at.rest.size() - (name.size() - colon));
    name = name.substr(0, colon);
  }
  const auto tool = plan_.tools.find(name);
  if (match == Match::kYes) match = tool == plan_.tools.end() ? Match::kNo : at.take(markup.middle);
  const bool tagged = markup.notation.kind == Notation::kTagged;
  if (match == Match::kYes && !tagged)
    match = Cursor(at).take(markup.notation.kind == Notation::kPython ? "(" : "{");
  if (match != Match::kYes) return match;
  if (calls_ > 0 && !plan_.parallel_calls) return Match::kNo;

  cursor = at;
  events_->push_back({Kind::kCallBegin, tool->first, calls_++});
  types_ = &tool->second.types;
  literal_ = LiteralReader(markup.notation);
  arguments_.clear();
  spaces_.clear();
  after_call_ = true;
  phase_ = tagged ? kKey : kLiteral;
  return match;
}

bool CallReader::read_content(Cursor& cursor) {
  const CallMarkup& markup = plan_.calls;
  const std::string starts = call_starts(plan_);
  for (size_t from = 0; !cursor.rest.empty(); from = 1) {
    const auto is_closed = [&] {
      return plan_.tools.empty() || (plan_.formatted_answer && has_content_);
    };
    const std::string_view plain =
        cursor.rest.substr(0, is_closed() ? kNotFound : cursor.rest.find_first_of(starts, from));
    add_content(plain);
    cursor.rest.remove_prefix(plain.size());
    if (cursor.rest.empty() || is_closed()) continue;
    Match match = begin_call(cursor, markup.opener);
    if (match == Match::kNo && (markup.format->bare || plan_.reads_unopened_calls()))
      match = begin_call(cursor, {});
    if (match != Match::kNo) return match == Match::kYes;
  }
  return false;
}

bool CallReader::read_key(Cursor& cursor) {
  const Notation& notation = plan_.calls.notation;
  Cursor at = cursor;
  std::string_view key;
  Match match = at.take(grammar::Phrase{{.kind = PhrasePart::kSpace}});
  if (match != Match::kYes) return false;
  cursor = at;
  match = at.take(notation.key_open);
  if (match == Match::kYes) match = at.take_until("<>\"\n\xFF", key);
  value_types_ = notation.json_key_close.empty() ? types_->of(key) : kStringBit;
  if (match == Match::kYes) {
    match = at.take(notation.key_close);
    if (match == Match::kNo && !notation.json_key_close.empty()) {
      match = at.take(notation.json_key_close);
      value_types_ = 0;
    }
  }
  if (match == Match::kYes) {
    cursor = at;
    add_arguments((arguments_.empty() ? "{" : ",") + quoted(key) + ":");
    phase_ = kValueStart;
  } else if (match == Match::kNo) {
    match = Cursor(cursor).take(grammar::Phrase{plan_.calls.tail[0]});
    if (match == Match::kYes) add_arguments(arguments_.empty() ? "{}" : "}");
    if (match != Match::kUndecided) phase_ = kTail;
  }
  return match != Match::kUndecided;
}

bool CallReader::read_value(Cursor& cursor) {
  const Notation& notation = plan_.calls.notation;
  if (phase_ == kValueStart) {
    if (notation.padded && cursor.take("\n") == Match::kUndecided) return false;
    phase_ = value_types_ == kStringBit ? kText : kValue;
    if (phase_ == kText) add_arguments("\"");
  }
  const std::string close = spell(notation.value_close, kTokenMark);
  Cursor at = cursor;
  std::string_view text = at.take_before(close);
  const bool closed = at.take(close) == Match::kYes;
  if (notation.padded && text.ends_with('\n')) text.remove_suffix(1);
  cursor.rest = closed ? at.rest : cursor.rest.substr(text.size());
  if (phase_ == kText) {
    add_arguments(grammar::escape_json(text) + (closed ? "\"" : ""));
  } else {
    value_ += text;
    if (closed) add_arguments(typed_value(std::exchange(value_, {}), value_types_));
  }
  if (closed) phase_ = kKey;
  return closed;
}

// Complete arguments make a call, even if the model leaves out the closing markup.
bool CallReader::read_tail(Cursor& cursor) {
  const Match match = cursor.take(plan_.calls.tail);
  if (match == Match::kUndecided) return false;
  if (match == Match::kNo && cursor.is_final) {  // skip closing markup that is only partly written
    Cursor open{cursor.rest, false};
    if (open.take(plan_.calls.tail) == Match::kUndecided) cursor.rest = {};
  }
  if (grammar::parse_json(arguments_)) events_->push_back({Kind::kCallEnd, {}, calls_ - 1});
  phase_ = kAfterCall;
  return true;
}

bool CallReader::read_after_call(Cursor& cursor) {
  const Match next = begin_call(cursor, plan_.calls.between);
  if (next != Match::kNo) return next == Match::kYes;
  if (cursor.take(plan_.calls.end) == Match::kUndecided) return false;
  phase_ = kContent;
  return true;
}

// Returns whether another step could make progress.
bool CallReader::step(Cursor& cursor) {
  switch (phase_) {
    case kContent: return read_content(cursor);
    case kKey: return read_key(cursor);
    case kTail: return read_tail(cursor);
    case kAfterCall: return read_after_call(cursor);
    case kLiteral: break;
    default: return read_value(cursor);
  }
  std::string json;
  if (literal_.read(cursor, json)) phase_ = kTail;
  add_arguments(json);
  return phase_ == kTail;
}

void CallReader::run(bool is_final, std::vector<ReplyEvent>& events) {
  events_ = &events;
  Cursor cursor{buffer_, is_final};
  while (step(cursor)) {
  }
  buffer_.erase(0, buffer_.size() - cursor.rest.size());
}

void CallReader::read(std::string_view marked, std::vector<ReplyEvent>& events) {
  buffer_ += marked;
  run(false, events);
}

void CallReader::finish(bool complete, std::vector<ReplyEvent>& events) {
  const bool in_markup =
      phase_ != kContent ||
      Cursor{buffer_, true}.take(grammar::Phrase{plan_.calls.opener[0]}) == Match::kYes;
  if (!complete && in_markup) return;  // a truncated call must not appear as content
  run(true, events);
  if (!after_call_) add_event(events, Kind::kContent, spaces_);
}

}  // namespace onebit
