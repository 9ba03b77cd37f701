#pragma once

// The short model names of catalogue.txt, such as bonsai-8b.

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
};

std::string_view catalogue_text();  // catalogue.txt, as the build embedded it
const std::vector<CatalogueEntry>& catalogue();

// Null if there is none. Both ignore case.
const CatalogueEntry* find_by_name(std::string_view name);
const CatalogueEntry* find_by_repo(std::string_view repo);

}  // namespace onebit::hub
