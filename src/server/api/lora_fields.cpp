#include "server/api/lora_fields.h"

#include <cmath>

#include "base/fail.h"

namespace onebit::server {

std::vector<float> read_lora_scales(const Field& list, const Model& model) {
  const size_t count = model.adapters.size();
  if (!list.is_array()) list.must_be(R"(an array such as [{"id": 0, "scale": 1}])");
  if (count == 0 && list.size() > 0) list.must_be("empty: this model was loaded without --lora");
  std::vector<float> scales(count);
  std::vector<bool> listed(count);
  for (const Field entry : list) {
    const Field id = entry["id"];
    const std::optional<int64_t> index = id.integer(0, static_cast<int64_t>(count) - 1);
    if (!index || listed[*index]) id.must_be("the id of an adapter, given once");
    listed[*index] = true;
    const std::optional<float> scale = entry["scale"].number();
    if (!scale || std::abs(*scale) > kMaxLoraScale)
      entry["scale"].must_be(fmt::format("a number from -{0} to {0}", kMaxLoraScale));
    scales[*index] = *scale;
  }
  return scales;
}

std::vector<float> read_lora(const Field& body, const Model& model) {
  const Field list = body["lora"];
  return list.size() == 0 ? std::vector<float>() : read_lora_scales(list, model);
}

Json describe_adapters(const Model& model, const std::vector<float>& scales) {
  Json list = Json::array();
  for (size_t id = 0; id < model.adapters.size(); ++id) {
    const float scale = scales.empty() ? model.adapters[id].scale : scales[id];
    list.push(Json::object({{"id", id},
                            {"path", model.adapters[id].path},
                            {"scale", Json::raw(fmt::format("{}", scale))},
                            {"task_name", ""},
                            {"prompt_prefix", ""}}));
  }
  return list;
}

}  // namespace onebit::server
