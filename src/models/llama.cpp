#include "models/dense.h"
#include "models/families.h"

namespace onebit::models {

// Converters reorder the rows of the query and key matrices so that RoPE turns adjacent pairs.
Body llama(Reader& model, Builder& graph) {
  Dense dense(model, graph, RopeTable::Pairing::kAdjacent);
  return dense.stack([&](ValueId x) { return dense.attend(dense.project(x)); },
                     [&](ValueId x) { return dense.gate(x, Activation::kSilu); });
}

}  // namespace onebit::models
