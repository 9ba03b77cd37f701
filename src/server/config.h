#pragma once

// The file that names a server's models, its router and its project manager. docs/reference/routing.md
// describes it.

#include "server/options.h"

namespace onebit::server {

struct ModelEntry {
  std::string name;
  std::string model;               // as on the command line
  std::vector<std::string> flags;  // those of `serve` that concern one model
  std::vector<std::string> aliases;
  bool preload = false;
};

struct Config {
  std::string folder;  // of the file, where its relative paths begin
  std::vector<ModelEntry> models;
  std::optional<size_t> memory;
  std::optional<RouterOptions> router;
  std::optional<ManagerOptions> manager;
};

// Throws kUsage, naming the file and the setting. A model that the router's policy puts on another
// device is listed again, as NAME@DEVICE.
Config read_config(const std::string& path);

}  // namespace onebit::server
