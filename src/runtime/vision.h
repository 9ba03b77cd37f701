#pragma once

// Finds a model's vision tower, and tells a chat template what to write for an image.

#include <memory>
#include <string>

#include "chat/chat_format.h"
#include "runtime/options.h"

namespace onebit::runtime {

// Returns the path of the mmproj that lies with a model's file and is meant for it, or an empty
// string. docs/reference/vision.md has the rule.
std::string find_mmproj(const std::string& model_path);

// Sets ProgramOptions::vision, or else why_no_images. A tower that cannot be used is only a
// warning, since the model still serves text.
void open_vision(const ModelFile& file, const VisionOptions& options, ProgramOptions& program);

// For ChatDefaults::images.
ImageMarkup image_markup(const Model& model);

// Reads an image from a file or a pipe, and checks its header.
image::SharedFile read_image(const std::string& path);

}  // namespace onebit::runtime
