#include "hub/remote/census.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/log.h"
#include "hub/remote/api.h"

namespace onebit::hub {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kPageModels = 500;  // models per page; few, as each may carry its chat template
constexpr uint64_t kMaxDownloads = uint64_t{1} << 36;

// Null if there is no such member. Anybody may upload a config, so no field has a sure type.
const Json& member(const Json& object, const char* key) {
  static const Json kNull;
  return object.is_object() && object.contains(key) ? object.at(key) : kNull;
}

// The model's transformers class or "gguf:ARCHITECTURE"; empty if it states neither. A repository
// that states both runs from its GGUF, so a known GGUF architecture wins.
std::string architecture_of(const Json& model, const std::set<std::string>& known) {
  const Json& classes = member(member(model, "config"), "architectures");
  const Json& stored = member(member(model, "gguf"), "architecture");
  std::string gguf = stored.is_string() ? "gguf:" + printable(stored.get<std::string>()) : "";
  if (known.contains(gguf) || !classes.is_array() || classes.empty() || !classes[0].is_string())
    return gguf;
  return printable(classes[0].get<std::string>());
}

void count(const Json& model, const std::set<std::string>& known, Census& census) {
  const Json& stated = member(model, "downloads");
  const uint64_t downloads =
      stated.is_number_unsigned() ? std::min(stated.get<uint64_t>(), kMaxDownloads) : 0;
  const auto add = [&](Tally& tally) { tally = {tally.models + 1, tally.downloads + downloads}; };
  const std::string name = architecture_of(model, known);
  if (name.empty() || known.contains(name)) {
    add(name.empty() ? census.unstated : census.mapped);
  } else {
    add(census.unmapped);
    add(census.lacking[name]);
  }
}

}  // namespace

Census take_census(const Settings& settings, const std::set<std::string>& known, uint64_t limit) {
  if (settings.offline)
    fail(ErrorCode::kIo, "a census needs the Hub, which --offline or HF_HUB_OFFLINE forbids");
  const std::string query = fmt::format(
      "?pipeline_tag=text-generation&sort=downloads&limit={}&expand=config&expand=gguf&expand="
      "downloads",
      limit == 0 ? kPageModels : std::min(limit, kPageModels));
  const Listing listing{"/api/models", query, "the list of models",
                        "models",      20000, size_t{64} << 20};
  Census census;
  std::set<std::string> seen;  // the order can change between pages
  for_each_page(settings, listing, [&](const std::string& text) {
    const Json page = Json::parse(text, nullptr, false);
    if (!page.is_array())
      fail(ErrorCode::kIo, "the Hub's reply is not a list of models; it begins '{}'",
           printable(text, 60));
    const size_t before = seen.size();
    for (const Json& model : page) {
      const Json& id = member(model, "id");
      if (!id.is_string()) fail(ErrorCode::kIo, "the Hub's list of models has one with no id");
      if (seen.insert(id.get<std::string>()).second) count(model, known, census);
      if (seen.size() == limit) return false;
    }
    if (seen.size() == before && !page.empty())
      fail(ErrorCode::kIo, "the Hub's list of models repeats a page");
    return !page.empty();
  });
  return census;
}

}  // namespace onebit::hub
