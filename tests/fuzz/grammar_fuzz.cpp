// Fuzzes GBNF. Any input must give an Error, or a grammar whose masks are right and never lead to a
// dead end.

#include <cstdlib>

#include "../unit/grammar/walk.h"
#include "base/error.h"
#include "grammar/gbnf.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace onebit;
  using namespace onebit::grammar;
  try {
    Builder builder;
    const NodeId root =
        add_gbnf(builder, {reinterpret_cast<const char*>(data), size}, &awkward_vocabulary());
    const auto grammar = builder.finish();
    if (!grammar->nodes[root].can_end || !grammar->token_sets.empty()) return 0;
    if (!walk(grammar, root, size, 8).masks_agree) std::abort();
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with("the model has no token")) std::abort();
  }
  return 0;
}
