#pragma once

// From a task's events to each dialect's reply.

#include "server/requests.h"
#include "server/workers.h"

namespace onebit::server {

// A stream's headers go out at once. A reply that is not streamed is put together by the workers. `place` is let go
// when the task has ended.
std::shared_ptr<Listener> open_reply(const Call& call, const Service& service, Workers& workers,
                                     std::shared_ptr<Responder> responder, std::shared_ptr<void> place);

// What open requests are told when the server stops.
ApiError stopping_error();

}  // namespace onebit::server
