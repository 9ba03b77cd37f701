#pragma once

// llama-server's own completion routes, /completion and /infill.

#include "server/api/dialect.h"

namespace onebit::server {

// Choice `index` of the writer's task as /completion reports it. OpenAI's routes return it as
// `__verbose`.
Json describe_native_choice(const ResponseWriter& writer, int index, const Choice& choice);

}  // namespace onebit::server
