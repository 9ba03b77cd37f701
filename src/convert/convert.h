#pragma once

// Conversion of a model to another container or to other tensor types.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/model_file.h"

namespace onebit {

// Changes whenever the same source and options would give other bytes. Caches of converted models
// put it in their key.
inline constexpr int kConverterVersion = 2;

struct ConvertOptions {
  // The type of the main matrices. Routers, convolutions and the like keep their own, and vectors
  // become F32. With no type, each matrix keeps the values that the source has.
  std::optional<Type> type;
  int threads = 0;        // 0: one for each core
  std::string name;       // for general.name, in place of the source's
  std::string tokenizer;  // a tokenizer.json, in place of the source's own
  // Called on the calling thread with the number of weights written so far, and their total. It may
  // throw to stop the conversion.
  std::function<void(uint64_t done, uint64_t total)> progress;
  bool onebp = false;   // write 1BP in place of GGUF
  bool mmproj = false;  // write the checkpoint's vision tower in place of its text model
};

struct ConvertResult {
  std::string architecture;
  uint64_t weights = 0;
  uint64_t bytes = 0;           // the output file's size
  std::map<Type, int> tensors;  // the number of tensors of each type

  std::string summary() const;  // a line for the user
};

// The types that ConvertOptions::type may be.
std::vector<Type> convertible_types();

// Writes `source` (a safetensors folder, GGUF, 1BP file or Q4NX folder) to the file `output`, which
// appears only once it is whole and is never one of the inputs. Tensors that cannot get the
// requested type, and warnings about rounding, are logged before the first `options.progress` call.
ConvertResult convert(const std::string& source, const std::string& output,
                      const ConvertOptions& options = {});

// Converts `source` for a writer that needs all its tensors mapped at once, as Q4NX's does, and
// passes it to `write`. A safetensors folder goes through a temporary GGUF beside `output`.
void convert_with(const std::string& source, const std::string& output,
                  const ConvertOptions& options,
                  const std::function<void(const ModelFile&)>& write);

}  // namespace onebit
