#pragma once

// A parsed JSON Schema document: it resolves `$ref`s, compiles patterns and formats, and names
// locations for error messages.

#include <map>
#include <string>

#include "base/error.h"
#include "grammar/json.h"
#include "grammar/regex.h"

namespace onebit::grammar {

class SchemaDocument {
 public:
  struct Pattern {
    Automaton language;
    std::string unsupported;  // if not empty, why the pattern cannot be compiled
  };

  SchemaDocument(std::string_view source, StepBudget& steps);
  SchemaDocument(const SchemaDocument&) = delete;
  SchemaDocument& operator=(const SchemaDocument&) = delete;

  const Json& root() const { return root_; }
  StepBudget& steps() { return steps_; }
  // Whether the keywords beside a `$ref` are ignored, as they are up to draft 7.
  bool ref_stands_alone() const { return old_draft_; }

  // Returns the schema that the `$ref` value `reference` points to, or null if that is in another
  // document. Throws if this document has no such location.
  const Json* resolve(const Json& schema, const Json& reference) const;

  // Compiles and caches the regular expression `text`. Throws if it is malformed.
  const Pattern& pattern(const Json& schema, std::string_view keyword, std::string_view text,
                         RegexDialect dialect);

  // The DFA of a `format` such as "date", or null for an unknown one.
  static const Automaton* format(std::string_view name);

  // Names a keyword and its location, such as "'pattern' at #/properties/code".
  std::string place(const Json& schema, std::string_view keyword) const;
  [[noreturn]] void reject(const Json& schema, std::string_view keyword,
                           std::string_view what) const;

 private:
  void index(const Json& json, const std::string& outer_base);

  Json root_;
  StepBudget& steps_;
  bool old_draft_ = false;
  std::map<std::string, const Json*> named_;  // subschemas by URI, with any anchor
  std::map<const Json*, std::string> bases_;  // the base URI of each `$ref` value
  std::map<std::pair<std::string_view, RegexDialect>, Pattern> patterns_;
};

}  // namespace onebit::grammar
