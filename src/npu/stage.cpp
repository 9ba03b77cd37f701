#include "npu/stage.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/fail.h"
#include "base/log.h"
#include "base/process.h"
#include "formats/q4nx/layout.h"
#include "formats/q4nx/q4nx.h"
#include "hub/disk.h"
#include "hub/names/model_name.h"
#include "hub/remote/http.h"
#include "models/family.h"
#include "models/import/q4nx_config.h"
#include "os/file.h"
#include "os/system.h"
#include "quant/decode.h"

namespace onebit::npu {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using models::NpuSupport;

constexpr size_t kMaxJsonBytes = 4 << 20;

// The hyperparameters that FastFlowLM's kernels are compiled for.
constexpr const char* kFixedKeys[] = {"embedding_length",
                                      "block_count",
                                      "attention.head_count",
                                      "attention.head_count_kv",
                                      "attention.key_length",
                                      "feed_forward_length",
                                      "expert_count",
                                      "expert_used_count",
                                      "expert_feed_forward_length",
                                      "ssm.inner_size",
                                      "ssm.group_count",
                                      "ssm.time_step_rank",
                                      "vocab_size",
                                      "rope.freq_base",
                                      "rope.scaling.factor",
                                      "attention.sliding_window",
                                      "attention.layer_norm_rms_epsilon"};

// Says how a model in FastFlowLM's list (`theirs`) differs from ours; empty if its kernels suit
// ours.
std::string difference(const ModelFile& model, const q4nx::Config& ours,
                       const q4nx::Config& theirs) {
  const std::string architecture = *ours.metadata.string("general.architecture");
  for (const std::string_view key : kFixedKeys) {
    const auto read = [&](const q4nx::Config& config) {
      const double value =
          config.metadata.real(fmt::format("{}.{}", architecture, key)).value_or(0);
      if (key != "feed_forward_length") return value;
      // The kernels take the padded width, and a mixture of experts has no dense block.
      if (config.metadata.integer(architecture + ".expert_count") > 0) return 0.0;
      const auto multiple = static_cast<double>(q4nx::ffn_multiple(architecture));
      return std::ceil(value / multiple) * multiple;
    };
    if (read(ours) != read(theirs))
      return fmt::format("its {} is {:.9g}, not {:.9g}", key, read(theirs), read(ours));
  }
  const Tensor* tensor = model.find("rope_freqs.weight");
  const std::vector<float> divisors =
      tensor != nullptr ? decode_matrix(tensor->matrix) : std::vector<float>();
  const auto listed = theirs.vectors.find("rope_freqs.weight");
  const auto near = [](float a, float b) { return std::abs(a - b) <= 0.01F * a; };
  const bool same = listed == theirs.vectors.end()
                        ? divisors.empty()
                        : std::ranges::equal(divisors, listed->second, near);
  return same && !ours.vectors.contains("rope_factors_long.weight")
             ? ""
             : "its RoPE is scaled differently";
}

using Version = std::array<int, 3>;

// Parses the version "1.2.3" in object[name]. Returns zeros if there is none.
Version version_of(const Json& object, const char* name) {
  Version parts{};
  char dot = 0;
  std::istringstream(object.value(name, "")) >> parts[0] >> dot >> parts[1] >> dot >> parts[2];
  return parts;
}

// Runs `flm version --json`, and returns the version, or zeros if the program does not give one.
Version ask_version(const Runtime& runtime) {
  const os::Stream output = os::temporary_file();
  std::string text(4096, '\0');
  if (!output || !try_program({runtime.program.string(), "version", "--json"},
                              {.output = output.get(), .max_bytes = text.size(), .max_seconds = 30})
                      .is_good())
    return {};
  if (std::fseek(output.get(), 0, SEEK_SET) != 0) return {};
  text.resize(std::fread(text.data(), 1, text.size(), output.get()));
  const Json json =
      Json::parse(text.substr(std::min(text.rfind('{'), text.size())), nullptr, false);
  return json.is_object() ? version_of(json, "version") : Version{};
}

// Throws if the NPU's runtime expects weight tiles in a layout that onebit does not write.
// FastFlowLM 1.0.2 changed the layout for Qwen3.5 and 3.6 (its pull requests 674 and 688) and does
// not check a file's, so onebit's would give noise. A model whose list entry needs 1.0.2 or later
// has an unknown layout, whatever its family.
void require_known_tiles(const Runtime& runtime, const ListedModel& listed_model,
                         const NpuSupport& support) {
  constexpr Version kNewTiles{1, 0, 2};
  Version version = version_of(Json::parse(listed_model.entry), "flm_min_version");
  if (support.tiles_changed && !runtime.open) {
    const Version own = ask_version(runtime);
    if (own == Version{}) {
      fail(ErrorCode::kDevice,
           "`{} version --json` gave no version, on which the tiles of {} depend",
           runtime.program.string(), printable(listed_model.tag));
    }
    version = std::max(version, own);
  }
  if (version < kNewTiles) return;
  fail(ErrorCode::kUnsupported,
       "{} {}.{}.{} reads {} in tiles that onebit does not write; use FastFlowLM 1.0.1 or earlier, "
       "or another device",
       runtime.name(), version[0], version[1], version[2], printable(listed_model.tag));
}

// Whether a model's config.json is recent enough for its entry in FastFlowLM's model list. An older
// one has the addresses of older kernels.
bool is_current(const std::string& config, const Json& entry) {
  const Json json = Json::parse(config, nullptr, false);
  return json.is_object() &&
         version_of(json, "flm_version") >= version_of(entry, "flm_min_version");
}

// Downloads the config.json of an entry in FastFlowLM's model list, or returns an empty string. The
// entry's url is https://HOST/OWNER/REPO, perhaps with /resolve/REVISION.
std::string download_config(const Json& entry, const hub::Settings& settings) {
  const std::string url = entry.value("url", "");
  std::string path = url.substr(url.find('/', std::string_view("https://").size()) + 1);
  if (settings.offline || !hub::is_repo_name(path.substr(0, path.find("/resolve/")))) return {};
  if (path.find("/resolve/") == std::string::npos) path += "/resolve/main";
  std::string text;
  const auto receive = [&](const net::Response&, std::string_view piece) {
    text += piece;
    if (text.size() > kMaxJsonBytes)
      fail(ErrorCode::kBadInput, "the Hub's config.json is too long");
  };
  const std::string address =
      fmt::format("{}/{}/config.json", settings.endpoint, hub::escape_path(path));
  return hub::send(settings, {.url = address, .receive = receive}).ok() ? text : "";
}

// The config.json of a model in FastFlowLM's list: from the Hub if `download` is set, and otherwise
// from a copy on this machine. Empty if there is no current one.
std::string published_config(const Runtime& runtime, const ListedModel& listed_model,
                             const Json& entry, const ModelFile& model, bool download) {
  const hub::Settings settings = hub::settings_from_environment();
  const fs::path kept = settings.onebit_cache / "npu-v1" / "configs" / listed_model.name;
  if (download) {
    std::string text = download_config(entry, settings);
    if (!is_current(text, entry)) return {};
    hub::write_small_file(kept / "config.json", text);
    return text;
  }
  const fs::path home = os::variable("HOME");
  const fs::path store = os::variable(runtime.variable("MODEL_PATH"));
  std::vector<fs::path> folders{kept};
  if (const fs::path own = fs::path(model.path) / "";
      own.parent_path().filename() == listed_model.name)
    folders.push_back(own);
  for (const fs::path& root : {store, home / ".config/flm", home / ".config/oflm", home / ".flm"}) {
    if (root.is_absolute()) folders.insert(folders.begin(), root / "models" / listed_model.name);
  }
  for (const fs::path& folder : folders) {
    std::string text = hub::is_file(folder / "config.json")
                           ? read_text_file((folder / "config.json").string(), kMaxJsonBytes)
                           : "";
    if (is_current(text, entry)) return text;
  }
  return {};
}

std::vector<ListedModel> list_entries(const Runtime& runtime, const NpuSupport& support) {
  std::vector<ListedModel> entries;
  const Json list = Json::parse(read_text_file(runtime.model_list.string(), kMaxJsonBytes));
  for (const auto& [kind, sizes] : list.at("models").items()) {
    for (const auto& [size, entry] : sizes.items()) {
      const std::string listed = entry.value("details", Json::object()).value("family", "?");
      const std::string name = entry.value("name", "");
      if (std::ranges::count(support.listed_as, listed) == 0 ||
          !hub::is_repo_name("folder/" + name))
        continue;
      entries.push_back({fmt::format("{}:{}", kind, size),
                         name,
                         std::string(support.handler),
                         entry.dump(),
                         {},
                         entry.value("default_context_length", 4096)});
    }
  }
  return entries;
}

ListedModel search(const Runtime& runtime, const ModelFile& model, const NpuSupport& support) {
  const q4nx::Config ours = q4nx::read_config(q4nx::write_config(model));
  std::vector<ListedModel> entries = list_entries(runtime, support);
  std::string reasons;
  for (const bool download : {false, true}) {
    for (ListedModel& listed_model : entries) {
      if (!listed_model.config.empty()) continue;
      listed_model.config =
          published_config(runtime, listed_model, Json::parse(listed_model.entry), model, download);
      if (listed_model.config.empty() && !download) continue;
      std::string reason = fmt::format("its config.json could not be fetched; `{} pull` it",
                                       runtime.program.filename().string());
      try {
        if (!listed_model.config.empty())
          reason = difference(model, ours, q4nx::read_config(listed_model.config));
      } catch (const Error& error) {
        reason = error.what();
      }
      if (reason.empty()) return listed_model;
      reasons += fmt::format("\n  {}: {}", printable(listed_model.tag), reason);
    }
  }
  fail(ErrorCode::kUnsupported,
       "{} has kernels only for the shapes of the models that it lists, and none has this one's{}",
       runtime.name(), reasons);
}

}  // namespace

std::string why_not_run(const std::string& architecture) {
  std::string supported;
  for (const models::Architecture& each : models::architectures()) {
    if (each.npu.handler.empty()) continue;
    if (each.name == architecture) return {};
    supported += fmt::format("{}{}", supported.empty() ? "" : ", ", each.name);
  }
  return fmt::format("the architecture {} does not run on the NPU; those that do: {}",
                     printable(architecture), supported);
}

ListedModel find_listed_model(const Runtime& runtime, const ModelFile& model) {
  const std::string architecture = model.metadata.string("general.architecture").value_or("");
  if (const std::string refusal = why_not_run(architecture); !refusal.empty())
    throw Error(ErrorCode::kUnsupported, refusal);
  const NpuSupport& support = models::find_architecture(architecture)->npu;
  try {
    ListedModel listed_model = search(runtime, model, support);
    require_known_tiles(runtime, listed_model, support);
    return listed_model;
  } catch (const Json::exception& error) {
    fail(ErrorCode::kBadInput, "{} is not a list of models: {}", runtime.model_list.string(),
         printable(error.what(), 200));
  }
}

Stage::Stage(fs::path folder, const ListedModel& listed_model, const std::string& tag,
             const fs::path& weights, const TextFiles& files)
    : folder_(std::move(folder)) {
  fs::remove_all(folder_);  // a killed process may have left the folder
  const fs::path model = folder_ / "models" / listed_model.name;
  Json config = Json::parse(listed_model.config);
  for (const char* key : {"vision_model_weight", "audio_model_weight"}) config.erase(key);
  hub::write_small_file(model / "config.json", config.dump(2));
  for (const auto& [name, text] : files) hub::write_small_file(model / name, text);
  fs::create_symlink(weights / kQ4nxWeights, model / kQ4nxWeights);

  // With no URL and no minimum version, the runtime never downloads or deletes anything.
  Json entry = Json::parse(listed_model.entry);
  entry.update({{"url", ""}, {"file_url", ""}, {"flm_min_version", "0.0.0"}, {"vlm", false}});
  entry["files"] = {"config.json", kQ4nxWeights, "tokenizer.json", "tokenizer_config.json"};
  entry["details"]["family"] = listed_model.family;
  Json list{{"model_path", "models"}};
  list["models"][tag.substr(0, tag.find(':'))][tag.substr(tag.find(':') + 1)] = entry;
  hub::write_small_file(folder_ / "model_list.json", list.dump(2));
}

Stage::~Stage() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::map<std::string, std::string> Stage::variables(const Runtime& runtime) const {
  std::map<std::string, std::string> result{
      {runtime.variable("CONFIG_PATH"), (folder_ / "model_list.json").string()},
      {runtime.variable("MODEL_PATH"), folder_.string()},
      {runtime.variable("DISABLE_UPDATE_CHECK"), "1"}};
  // OpenFlowLM looks for kernels beside the list that it is given.
  const fs::path beside = runtime.model_list.parent_path();
  if (os::variable(runtime.variable("XCLBIN_PATH")).empty() && hub::is_folder(beside / "xclbins")) {
    result[runtime.variable("XCLBIN_PATH")] = fs::absolute(beside).string();
  }
  return result;
}

}  // namespace onebit::npu
