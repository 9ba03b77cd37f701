#pragma once

// One schema's text: its references, its patterns and formats, and how to name a place in it.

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
    std::string unsupported;  // why there is no language
  };

  SchemaDocument(std::string_view source, Work& work);
  SchemaDocument(const SchemaDocument&) = delete;
  SchemaDocument& operator=(const SchemaDocument&) = delete;

  const Json& root() const { return root_; }
  Work& work() { return work_; }
  // Up to draft 7, the keywords beside a $ref do not count.
  bool ref_stands_alone() const { return old_draft_; }

  // What `reference`, the value of a $ref, points at. Null if that is another document; throws if
  // it is missing.
  const Json* resolve(const Json& schema, const Json& reference) const;

  // Throws if it is malformed.
  const Pattern& pattern(const Json& schema, std::string_view keyword, std::string_view text,
                         Reading reading);

  // Texts that are valid in a format. Null for a format that is not known.
  static const Automaton* format(std::string_view name);

  std::string place(const Json& schema,
                    std::string_view keyword) const;  // such as 'pattern' at #/properties/code
  [[noreturn]] void reject(const Json& schema, std::string_view keyword,
                           std::string_view what) const;

 private:
  void index(const Json& json, const std::string& outer_base);

  Json root_;
  Work& work_;
  bool old_draft_ = false;
  std::map<std::string, const Json*> named_;  // by URI, with the anchor if there is one
  std::map<const Json*, std::string> bases_;  // of each $ref's value
  std::map<std::pair<std::string_view, Reading>, Pattern> patterns_;
};

}  // namespace onebit::grammar
