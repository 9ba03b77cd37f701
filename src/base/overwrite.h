#pragma once

// The check that keeps a command from writing over its own input.

#include <string>
#include <vector>

namespace onebit {

// Throws kUsage if writing `output`, a file or a folder, could destroy one of `inputs`. Files are
// compared by identity, so other spellings, symbolic links and hard links are caught.
// - An input that is a folder stands for the files in it, except for .gguf and .1bp files, which
//   are earlier conversions.
// - An output that is a folder stands for the files in it.
// - "-" is standard input. Empty and absent inputs are skipped.
// For a model, pass every shard: the path() of each of ModelFile::files.
void require_not_input(const std::string& output, const std::vector<std::string>& inputs);

}  // namespace onebit
