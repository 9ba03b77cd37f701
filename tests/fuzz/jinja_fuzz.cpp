// Fuzzes Jinja templates. Any input must give an Error, or output with valid untrusted ranges.

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "jinja/template.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace onebit;
  static const auto messages = nlohmann::ordered_json::parse(R"([
    {"role": "user", "content": " a,b \u00df\u03a3 \ud83e\udd94\n<c> "},
    {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"x": 1.5, "y": [null, true, -3]}}]}])");
  const jinja::Variable variables[] = {{"messages", &messages}, {"s", &messages[0]["content"]}};
  try {
    const jinja::Template parsed({reinterpret_cast<const char*>(data), size});
    // Each value of the input adds to the steps, so a smaller base would hardly shorten a run.
    const jinja::Rendered rendered =
        parsed.render(variables, {.now = 0, .base_steps = 20'000, .base_bytes = 1 << 20});
    size_t from = 0;
    for (const jinja::Range& range : rendered.untrusted) {
      if (range.begin < from || range.end <= range.begin || range.end > rendered.text.size())
        std::abort();
      from = range.end + 1;
    }
  } catch (const Error& error) {
    if (*error.what() == '\0') std::abort();
  }
  return 0;
}
