#pragma once

// The syntax of values in a grammar: JSON, or the notation in which a model family writes a tool
// call's arguments.

#include <map>

#include "grammar/builder.h"
#include "grammar/json.h"

namespace onebit::grammar {

struct Notation {
  enum Kind {
    kJson,
    kPython,  // (a="x", b=[True])
    kBare,    // {a:QUOTExQUOTE,b:[true]}, with sorted keys and no escapes
    kTagged,  // each argument between tags: strings raw, other values in JSON
  };

  Kind kind = kJson;
  Phrase quote;  // for kBare: the delimiter of strings
  // For kTagged, an argument is: key_open KEY key_close VALUE value_close
  Phrase key_open;
  Phrase key_close;
  Phrase json_key_close;  // if set, replaces key_close before a non-string value
  Phrase value_close;
  bool padded = false;  // a newline stands on each side of a value
};

// The characters of a key that needs no quotes.
const RangeSet& word_characters();

// Builds the grammar nodes for brackets, keys, strings and constants in one Notation. As in
// Builder, each method takes the node that comes next. `top` is true for the object that holds a
// tool call's arguments.
class ValueSyntax {
 public:
  ValueSyntax(Builder& builder, const Notation& notation);

  NodeId open(Json::Type container, bool top, NodeId next);
  NodeId close(Json::Type container, bool top, NodeId next);
  NodeId separator(bool top, NodeId next);
  NodeId string(const Automaton& language, Range length, NodeId next);
  NodeId constant(const Json& value, NodeId next);

  // Matches a key and its separator, followed by the node `json`. In tagged notation, `text` is the
  // alternative for a raw string value; other notations ignore it.
  NodeId key(std::string_view name, bool top, NodeId json, NodeId text = kNever);
  NodeId key(const Automaton& names, bool top, NodeId json, NodeId text = kNever);

  bool has_tags(bool top) const { return top && notation_.kind == Notation::kTagged; }
  // Matches a string that has no quotes or escapes.
  NodeId raw_string(const Automaton& language, Range length, NodeId next);
  NodeId close_tag(NodeId next);

 private:
  NodeId gap(NodeId next);
  NodeId quoted(std::string_view text, NodeId next);
  NodeId escaped_character(const RangeSet& set, char quote, NodeId next);
  NodeId escapes(const RangeSet& set, char quote);
  NodeId after_key(bool top, NodeId json, NodeId text);
  bool has_bare_keys(bool top) const;

  Builder& builder_;
  const Notation& notation_;
  Automaton terminated_;  // the texts that contain a raw string's terminator
  NodeId gap_ = kNever;
  std::map<std::pair<RangeSet, char>, NodeId> escapes_;
};

}  // namespace onebit::grammar
