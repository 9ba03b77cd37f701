#include "runtime/vision.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/fail.h"
#include "base/log.h"
#include "models/vision/tiles.h"

namespace onebit::runtime {
namespace {

namespace fs = std::filesystem;

std::string lower_name(const fs::path& path) {
  std::string name = path.filename().string();
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name;
}

// Whether a word of a file's name is a tensor type, such as q4_k_m or bf16, or a shard's number.
bool is_type_or_shard(std::string_view word) {
  const size_t digit = word.find_first_of("0123456789");
  if (digit == std::string_view::npos) return false;
  constexpr std::string_view kTypes[] = {"q", "iq", "tq", "pq", "ptq", "f", "bf", "fp", "mxfp"};
  return std::ranges::count(kTypes, word.substr(0, digit)) > 0 ||
         (word.size() == 5 && word.starts_with("00"));
}

// The words of a file's name that say which model it is of. "mmproj-model-f16.gguf" has none.
std::string model_words(const fs::path& path) {
  constexpr std::string_view kIdle[] = {"gguf", "mmproj", "model", "ggml", "of", "ud", "i1"};
  const std::string name = lower_name(path);
  std::string words;
  for (size_t at = 0; at < name.size();) {
    const std::string word = name.substr(at, name.find_first_of("-.", at) - at);
    at += word.size() + 1;
    if (std::ranges::count(kIdle, word) == 0 && !is_type_or_shard(word)) words += word + "-";
  }
  return words;
}

// F16 runs fastest. Other floats come before quantized types.
int preference(const fs::path& path) {
  const std::string name = lower_name(path);
  if (name.find("bf16") != std::string::npos) return 1;
  if (name.find("f16") != std::string::npos) return 0;
  return name.find("f32") != std::string::npos ? 2 : 3;
}

std::string find_in(const fs::path& folder, const std::string& words) {
  std::vector<fs::path> named;
  std::vector<fs::path> unnamed;
  bool has_other_models = false;
  std::error_code error;
  for (fs::directory_iterator each(folder, error), end; each != end; each.increment(error)) {
    const fs::path& path = each->path();
    const std::string name = lower_name(path);
    if (!name.ends_with(".gguf") || name.starts_with('.')) continue;
    const std::string own = model_words(path);
    if (name.find("mmproj") != std::string::npos) {
      if (own.empty() || own == words) (own.empty() ? unnamed : named).push_back(path);
    } else if (own != words && own.find("imatrix") == std::string::npos) {
      has_other_models = true;
    }
  }
  if (named.empty() && !has_other_models) named = std::move(unnamed);
  const auto best = std::ranges::min_element(
      named, {}, [](const fs::path& path) { return std::pair(preference(path), path); });
  return best == named.end() ? "" : best->string();
}

}  // namespace

std::string find_mmproj(const std::string& model_path) {
  std::error_code ignored;
  const fs::path folder = fs::absolute(model_path, ignored).parent_path();
  const std::string words = model_words(model_path);
  const std::string beside = find_in(folder, words);
  // A repository in the Hugging Face cache may keep each type's shards in a subfolder.
  const fs::path parent = folder.parent_path();
  const bool in_snapshot = parent.parent_path().filename() == "snapshots";
  return beside.empty() && in_snapshot ? find_in(parent, words) : beside;
}

void open_vision(const ModelFile& file, const VisionOptions& options, ProgramOptions& program) {
  if (!options.allowed) {
    program.why_no_images = "--no-mmproj was given";
    return;
  }
  const std::string path = options.mmproj.empty() ? find_mmproj(file.path) : options.mmproj;
  if (path.empty()) {
    program.why_no_images = "no vision tower was found with it; --mmproj names one";
    return;
  }
  try {
    program.vision =
        models::open_tower(path, file.metadata, {options.min_tokens, options.max_tokens});
  } catch (const Error& error) {
    program.why_no_images = fmt::format(
        "{} cannot be used: {}", printable(fs::path(path).filename().string()), error.what());
    log_warning("the model reads only text, since " + program.why_no_images);
  }
}

ImageMarkup image_markup(const Model& model) {
  const std::shared_ptr<const models::VisionTower> tower = model.graph.vision;
  if (!tower) return {.why_none = model.graph.why_no_images};
  return {.mark = std::string(models::template_mark(*tower)),
          .expand = [tower](const image::File& file) {
            return models::prompt_text(*tower, models::lay_out(*tower, file));
          }};
}

image::SharedFile read_image(const std::string& path) {
  auto file =
      std::make_shared<const image::File>(image::File{path, read_file(path, image::kMaxFileBytes)});
  image::read_size(*file);
  return file;
}

}  // namespace onebit::runtime
