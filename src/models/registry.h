#pragma once

// Turns a model file into a program of ops, through the graph of its architecture.

#include <memory>
#include <string>
#include <vector>

#include "graph/program.h"

namespace onebit {

namespace models {
class ImageInput;
struct LoraAdapter;
struct VisionTower;
}  // namespace models

struct ProgramOptions {
  // The program ends at the final norm, or at a reranker's score, instead of the logits.
  bool hidden_states = false;
  // The context that the program will run with, which chooses LongRoPE's factors. 0: the model's.
  int context = 0;
  // Adds the multi-token prediction block as a drafting head. A file without one is refused.
  bool drafting_head = false;
  // LoRA adapters, whose matrices the program copies. See models/lora/apply.h.
  std::vector<const models::LoraAdapter*> adapters;
  // The tower whose embeddings the program takes, or else the reason to give for refusing an image.
  std::shared_ptr<const models::VisionTower> vision;
  std::string why_no_images = "it was loaded without a vision tower";
};

struct ModelProgram {
  Program program;
  std::string architecture;
  int trained_context = 0;
  int vocabulary = 0;
  int output_width = 0;  // the width of each output row
  // As in ProgramOptions. With a tower, `image_input` makes the data of the program's first input.
  std::shared_ptr<const models::VisionTower> vision = {};
  std::string why_no_images = {};
  std::shared_ptr<const models::ImageInput> image_input = {};
};

// Builds the model's program. Throws an error that names an unknown architecture, or any tensor or
// architecture key that the program would ignore. It reads no large matrix's data, except attn_kv_b
// in older deepseek2 files.
ModelProgram build_program(const ModelFile& file, const ProgramOptions& options = {});

// Whether the model has a block for multi-token prediction that ProgramOptions can add.
bool has_drafting_head(const Metadata& metadata);

// False for a decoder that was saved without its LM head, and so needs
// ProgramOptions::hidden_states.
bool has_lm_head(const Metadata& metadata);

}  // namespace onebit
