#pragma once

// Keeps an index current, by scanning its folders again and again. A scan only compares sizes and
// times, and unlike a system's notifications it works on network drives and has no limit on
// folders.

#include <functional>
#include <string>
#include <vector>

#include "rag/index/indexer.h"

namespace onebit::rag {

// Indexes `roots`, or all the index's folders if there are none, and again whenever a file in them
// changes. `on_report` gets each run's report. An error in the first run is thrown; later ones go
// to `options.warn`, and it carries on.
[[noreturn]] void watch(Store& store, const std::vector<std::string>& roots, const Encoder& encoder,
                        const std::string& fingerprint, IndexOptions options,
                        const std::function<void(const IndexReport&, double seconds)>& on_report);

}  // namespace onebit::rag
