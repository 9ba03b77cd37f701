#pragma once

// "Did you mean ...?" for a mistyped model, command or flag.

#include <string>
#include <string_view>
#include <vector>

namespace onebit::hub {

// " Did you mean ...?" with the candidates that begin with `text`, or else the nearest ones. Empty
// if none is near. Case is ignored. Each is shown after `prefix`, such as the dashes of a flag.
std::string suggestion(std::string_view text, const std::vector<std::string>& candidates,
                       std::string_view prefix = {});

// As suggestion(), but it first looks for the same model under other punctuation, then for others
// of its family: "falcon3:3b" finds "falcon3-3b", and "gemma3:27b" finds "gemma-3-4b".
std::string model_suggestion(std::string_view text, const std::vector<std::string>& candidates);

}  // namespace onebit::hub
