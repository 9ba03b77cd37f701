#pragma once

// The --config file, which lists a server's models, its router (which picks a model for "auto") and
// its project manager (a model that delegates to others). docs/reference/routing.md describes the
// format.

#include "server/options.h"

namespace onebit::server {

struct ModelEntry {
  std::string name;
  std::string model;               // a path, repository or catalogue name, as on the command line
  std::vector<std::string> flags;  // per-model flags of `serve`
  std::vector<std::string> aliases;
  bool preload = false;
};

struct Config {
  std::string folder;  // the file's folder, which its relative paths start from
  std::vector<ModelEntry> models;
  // The budget for all loaded models, in bytes.
  std::optional<size_t> memory;
  std::optional<RouterOptions> router;
  std::optional<ManagerOptions> manager;
};

// Reads and validates the file. Throws kUsage, naming the file and the setting. A model that the
// router's policy puts on another device gets a second entry, named NAME@DEVICE.
Config read_config(const std::string& path);

// Parses the text of a key file: one API key on each line, trimmed of white space. A line that
// starts with # is a comment. Throws kUsage, naming `path`, if there is no key.
std::vector<std::string> parse_key_file(std::string text, const std::string& path);

}  // namespace onebit::server
