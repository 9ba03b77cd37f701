#pragma once

// llama-server's POST /slots/ID?action=save|restore|erase.
//
// All requests share one KV cache, so a slot is only a label: it names the last request that gave
// that `id_slot`. Each API key has slots of its own.

#include <memory>
#include <string>

#include "server/hosting/models.h"
#include "server/http/json.h"
#include "server/options.h"

namespace onebit::server {

struct SlotRequest {
  std::string id;
  std::string action;
  std::string api_key;  // the key that the request matched; empty on a server with no keys
  const Field& body;
};

// Throws for a bad request. Otherwise the model's thread sends the response.
void act_on_slot(const ModelLease& model, const ServerOptions& options, const SlotRequest& request,
                 std::shared_ptr<Responder> responder);

}  // namespace onebit::server
