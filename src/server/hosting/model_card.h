#pragma once

// What the listing routes say of a model, all of which its file's header tells.

#include <cstdint>
#include <string>

#include "formats/model_file.h"
#include "server/hosting/service.h"

namespace onebit::server {

struct ModelCard {
  std::string name;
  std::string source;      // the store that holds it, such as "ollama"; empty if unknown
  std::string digest;      // 64 hexadecimal digits that change when the model does
  uint64_t bytes = 0;      // on the disk
  int64_t modified = 0;    // seconds since 1970
  bool removable = false;  // onebit fetched it

  Purpose purpose = Purpose::kText;
  std::string format = "gguf";
  std::string architecture;
  std::string quantization;  // such as "Q4_K_M"; empty for safetensors
  int64_t parameters = 0;    // 0 for safetensors
  int64_t trained_context = 0;
  int64_t width = 0;  // of the hidden state
};

// What a model's header says that it is for. A decoder that names a pooling gives embeddings.
Purpose stated_purpose(const ModelFile& file);

// Fills `purpose` and the members after it.
void read_header(const ModelFile& file, ModelCard& card);

// The card of a model that is open.
ModelCard card_of(const Service& service);

// A ModelCard::digest for a file that has no published hash, from its path, size and time.
std::string file_digest(const std::string& path, uint64_t bytes, int64_t modified);

}  // namespace onebit::server
