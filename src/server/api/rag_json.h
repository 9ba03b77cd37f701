#pragma once

// The JSON of passages, indexing reports and statistics, for /rag/* and for `onebit rag --json`.

#include <span>

#include "rag/index/indexer.h"
#include "rag/search.h"
#include "server/http/json.h"

namespace onebit::server {

Json hits_json(std::span<const rag::Hit> hits);
Json report_json(const rag::IndexReport& report);
Json stats_json(const rag::Stats& stats);

}  // namespace onebit::server
