#pragma once

// Compiles JSON Schema to a grammar. docs/reference/grammars.md lists the keywords that are
// enforced.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/builder.h"
#include "grammar/value_syntax.h"

namespace onebit::grammar {

struct SchemaOptions {
  bool strict = true;  // whether an unenforceable keyword is an error or a warning
  // If set, the schema describes a tool's arguments: only objects are allowed, in this notation.
  const Notation* arguments = nullptr;
};

struct CompiledSchema {
  NodeId rule = kNever;
  std::vector<std::string> warnings;  // each names a keyword and its JSON pointer
};

// Adds the schema's rules to `builder`. Throws kBadInput for a schema that is malformed or that no
// value satisfies, and kUnsupported past a limit. Messages name the keyword and its JSON pointer.
CompiledSchema add_schema(Builder& builder, std::string_view source,
                          const SchemaOptions& options = {});

// Whether the grammar of a tool's schema accepts `arguments`, a JSON object. Throws nothing.
bool allows_arguments(std::string_view source, std::string_view arguments);

constexpr unsigned type_bit(Json::Type type) { return 1U << type; }

// The JSON types that each of a tool's arguments may have, as bitmasks of type_bit.
struct ArgumentTypes {
  static constexpr unsigned kAny = 63;

  std::map<std::string, unsigned, std::less<>> declared;
  unsigned others = kAny;

  unsigned of(std::string_view key) const {
    const auto found = declared.find(key);
    return found != declared.end() ? found->second : others;
  }
};

// Reads the argument types from a tool's schema. An argument whose schema is invalid or too complex
// gets kAny. Throws nothing.
ArgumentTypes argument_types(std::string_view source, StepBudget& steps);

}  // namespace onebit::grammar
