#include "formats/sniff.h"

#include <algorithm>
#include <cctype>
#include <string>

namespace onebit {

std::string_view describe_wrong_file(std::span<const uint8_t> bytes) {
  using namespace std::string_view_literals;
  if (bytes.empty()) return "is empty";
  const std::string_view head(reinterpret_cast<const char*>(bytes.data()),
                              std::min<size_t>(bytes.size(), 1024));
  if (head.starts_with("GGUF")) return "is a GGUF file";
  if (head.size() > 8 && head.substr(4, 5) == "\0\0\0\0{"sv) {
    return "is a safetensors file; give the folder that holds it and its config.json";
  }
  if (head.starts_with("version https://git-lfs")) {
    return "is a Git LFS pointer, not the model itself; run `git lfs pull` or download the file";
  }
  if (head.starts_with("PK\3\4")) return "is a zip archive or a PyTorch checkpoint";
  for (const std::string_view magic : {"lmgg", "fmgg", "tjgg"}) {
    if (head.starts_with(magic)) return "is in GGML, the format that GGUF replaced";
  }
  if (head.find_first_not_of('\0') == std::string_view::npos)
    return "starts with zeros, as an unfinished download may";

  std::string lower(head);
  std::ranges::transform(lower, lower.begin(),
                         [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  for (const std::string_view tag : {"<!doctype html", "<html", "<head", "<body"}) {
    if (lower.find(tag) != std::string::npos) {
      return "is a saved web page (HTML), not a model; download from the file's own link, not from "
             "the page about it";
    }
  }
  if (std::ranges::all_of(head, [](unsigned char c) { return c >= ' ' || std::isspace(c) != 0; })) {
    return "is text, not a model";
  }
  return {};
}

}  // namespace onebit
