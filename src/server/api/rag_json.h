#pragma once

// Retrieval's results, as both the routes and `onebit rag --json` give them.

#include "rag/indexer.h"
#include "rag/search.h"
#include "server/http/json.h"

namespace onebit::server {

Json hits_json(std::span<const rag::Hit> hits);
Json report_json(const rag::IndexReport& report);
Json stats_json(const rag::Stats& stats);

}  // namespace onebit::server
