#pragma once

// The short model names of catalogue.txt, such as bonsai-8b, and which of them to recommend.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace onebit::hub {

struct CatalogueEntry {
  std::string name;
  std::string architecture;
  uint64_t bytes = 0;  // approximate
  std::string repo;
  std::string file;  // a GGUF's name, or a QUANT as in owner/repo:QUANT; empty for safetensors
  std::vector<std::string> ollama_names;

  // An estimate of the memory that it takes to run with a context of about 4,096 tokens.
  uint64_t memory() const;
};

std::string_view catalogue_text();  // catalogue.txt, as the build embedded it
const std::vector<CatalogueEntry>& catalogue();

// Null if there is none. All ignore case.
const CatalogueEntry* find_by_name(std::string_view name);
const CatalogueEntry* find_by_repo(std::string_view repo);
const CatalogueEntry* find_by_ollama_name(std::string_view name);  // ":latest" is optional

inline constexpr std::array<std::string_view, 3> kUses{"chat", "code", "embeddings"};

// The best model for one of kUses on a "cpu" or "gpu" with that much memory. Null if none fits.
const CatalogueEntry* recommend(std::string_view use, std::string_view device, uint64_t memory);

}  // namespace onebit::hub
