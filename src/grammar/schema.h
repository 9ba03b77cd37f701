#pragma once

// From JSON Schema to a grammar. docs/reference/grammars.md says which values it lets through.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/builder.h"
#include "grammar/spelling.h"

namespace onebit::grammar {

struct SchemaOptions {
  bool strict = true;  // a keyword that cannot be enforced is an error, and otherwise a warning
  // If set, the schema is a tool's: only objects count, and they are written as a call's arguments.
  const Notation* arguments = nullptr;
};

struct CompiledSchema {
  NodeId rule = kNever;
  std::vector<std::string> warnings;  // each names a keyword and its place
};

// Throws kBadInput for a schema that is malformed or that no value satisfies, and kUnsupported past
// a limit. Messages name the keyword and its place.
CompiledSchema add_schema(Builder& builder, std::string_view source,
                          const SchemaOptions& options = {});

constexpr unsigned type_bit(Json::Type type) { return 1U << type; }

// The types that a tool's arguments may have, as sums of type_bit.
struct ArgumentTypes {
  static constexpr unsigned kAny = 63;

  std::map<std::string, unsigned, std::less<>> declared;
  unsigned others = kAny;

  unsigned of(std::string_view key) const {
    const auto found = declared.find(key);
    return found != declared.end() ? found->second : others;
  }
};

// What cannot be worked out may have any type. Throws nothing.
ArgumentTypes argument_types(std::string_view source, Work& work);

}  // namespace onebit::grammar
