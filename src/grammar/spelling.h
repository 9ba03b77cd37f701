#pragma once

// How values are written: in JSON, or in the notation in which a family of models gives a call's
// arguments.

#include <map>

#include "grammar/builder.h"
#include "grammar/json.h"

namespace onebit::grammar {

struct Notation {
  enum Kind {
    kJson,
    kPython,  // (a="x", b=[True])
    kBare,    // {a:QUOTExQUOTE,b:[true]}, with sorted keys and no escapes
    kTagged,  // each argument between tags: a string as it is, and any other value in JSON
  };

  Kind kind = kJson;
  Phrase quote;  // kBare
  // kTagged: key_open KEY key_close VALUE value_close
  Phrase key_open;
  Phrase key_close;
  Phrase json_key_close;  // before a value that is no string, if that differs
  Phrase value_close;
  bool padded = false;  // a newline stands on each side of a value
};

// The characters of a key that needs no quotes.
const RangeSet& word_characters();

// The part of a grammar that depends on the notation. As in Builder, each function takes what comes
// next.
class Spelling {
 public:
  // `top` is whether an object is the one that holds a call's arguments.
  Spelling(Builder& builder, const Notation& notation);

  NodeId open(Json::Type container, bool top, NodeId next);
  NodeId close(Json::Type container, bool top, NodeId next);
  NodeId separator(bool top, NodeId next);
  NodeId string(const Automaton& language, Range length, NodeId next);
  NodeId constant(const Json& value, NodeId next);

  // A key and what parts it from its value. In tags, `text` and `json` are the two kinds of value;
  // elsewhere `text` is not used.
  NodeId key(std::string_view name, bool top, NodeId json, NodeId text = kNever);
  NodeId key(const Automaton& names, bool top, NodeId json, NodeId text = kNever);

  bool has_tags(bool top) const { return top && notation_.kind == Notation::kTagged; }
  NodeId raw_string(const Automaton& language, Range length,
                    NodeId next);  // no quotes and no escapes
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
  Automaton terminated_;  // texts that hold what ends a raw string
  NodeId gap_ = kNever;
  std::map<std::pair<RangeSet, char>, NodeId> escapes_;
};

}  // namespace onebit::grammar
