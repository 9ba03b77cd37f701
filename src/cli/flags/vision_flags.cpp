// The flags that concern images.

#include "cli/flags/flags.h"

namespace onebit::cli {
namespace {

constexpr const char* kGroup = "Images";
constexpr int kMaxImageTokens = 16384;

}  // namespace

void add_vision_flags(CLI::App& command, ModelOptions& options) {
  runtime::VisionOptions& vision = options.vision;
  command
      .add_option("--mmproj", vision.mmproj,
                  "The vision tower's GGUF (default: the one that lies with the model)")
      ->type_name("FILE")
      ->group(kGroup);
  command
      .add_flag("--mmproj-auto,!--no-mmproj", vision.allowed,
                "Load the model's vision tower, if it has one (the default)")
      ->group(kGroup);
  command
      .add_option("--image-min-tokens", vision.min_tokens,
                  "Enlarge smaller images to this many tokens (default: the model's)")
      ->check(CLI::Range(-1, kMaxImageTokens))
      ->group(kGroup);
  command
      .add_option("--image-max-tokens", vision.max_tokens,
                  "Shrink larger images to this many tokens (default: the model's, at most 2048)")
      ->check(CLI::Range(-1, kMaxImageTokens))
      ->group(kGroup);
}

void add_image_flag(CLI::App& command, GenerationOptions& options) {
  command
      .add_option("--image", options.images,
                  "A PNG, JPEG or WebP file for the first message; may be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->group(kGroup);
}

}  // namespace onebit::cli
