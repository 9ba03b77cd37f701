// Fuzzes JSON schemas. Any input must give an Error, or a grammar whose masks are right and whose
// outputs are JSON.

#include <cstdlib>

#include "../unit/grammar/walk.h"
#include "base/error.h"
#include "grammar/schema.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace onebit;
  using namespace onebit::grammar;
  try {
    Builder builder;
    // Leave a small budget, so that runs are short.
    builder.steps().spend(StepBudget::kLimit - 300'000);
    const NodeId rule =
        add_schema(builder, {reinterpret_cast<const char*>(data), size}, {.strict = false}).rule;
    const Walk result = walk(builder.finish(), rule, size, 24);
    if (!result.masks_agree || (result.ended && !parse_json(result.text))) std::abort();
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with("the model has no token")) std::abort();
  }
  return 0;
}
