#include "server/api/slots.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "engine/state/state_file.h"
#include "os/file.h"
#include "server/hosting/cache_scope.h"

namespace onebit::server {
namespace {

constexpr size_t kMaxNameBytes = 200;

int read_id(std::string_view text, int slots) {
  int id = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), id);
  if (error == std::errc() && end == text.data() + text.size() && id >= 0 && id < slots) return id;
  throw ApiError(
      400, fmt::format("there is no slot '{}': ids run from 0 to {}", printable(text), slots - 1));
}

const std::string& read_file_name(const Field& field) {
  const std::string& name = field.text();
  const auto is_banned = [](unsigned char byte) {
    return byte < ' ' || byte == '/' || byte == '\\';
  };
  if (!os::is_plain_name(name) || name.size() > kMaxNameBytes || name[0] == '.' ||
      std::ranges::any_of(name, is_banned)) {
    field.must_be(fmt::format(
        "a plain name of up to {} bytes, with no folder and no dot at its start", kMaxNameBytes));
  }
  return name;
}

// A request to save or restore a slot. Its functions run on the model's thread.
struct SlotTransfer {
  Runner::SlotKey slot;
  std::string name;
  std::string path;
  std::vector<CacheScope::Digest> other_owners;  // digests of the server's other API keys

  // Throws a 403 if the file was saved with another of the server's API keys. One that was saved
  // with no key, or with a key that has since been retired, is anyone's.
  void require_access(const StateHeader& header) const {
    if (std::ranges::count(other_owners, header.scope.owner) == 0) return;
    throw ApiError(403, fmt::format("'{}' was saved with another API key", printable(name)),
                   "filename");
  }

  HttpResponse save(Engine& engine, Runner::Slots& slots) const {
    const auto start = std::chrono::steady_clock::now();
    if (const std::optional<StateHeader> replaced = try_read_state_header(path))
      require_access(*replaced);
    StatePort& state = engine.state();
    AtomicFile file(path, AtomicFile::Access::kPrivate);
    size_t written = 0;
    const int saved = state.save_all(slots[slot], [&](std::span<const uint8_t> bytes) {
      file.write(bytes.data(), bytes.size());
      written += bytes.size();
      return true;
    });
    if (saved == 0) {
      throw ApiError(400,
                     "there is nothing to save: this slot has had no request, or its last one is "
                     "no longer in the KV cache");
    }
    file.commit();
    return json_response(
        Json::object({{"id_slot", slot.id},
                      {"filename", name},
                      {"n_saved", saved},
                      {"n_written", written},
                      {"timings", Json::object({{"save_ms", 1000 * seconds_since(start)}})}}));
  }

  HttpResponse restore(Engine& engine, Runner::Slots& slots) const {
    const auto start = std::chrono::steady_clock::now();
    const MappedFile file(path);
    StateHeader header = read_state_header(file.bytes());
    require_access(header);
    header.scope.owner = slot.owner;
    engine.state().restore(file.bytes(), header.scope);
    slots[slot] = {header.scope, header.tokens, header.computed};
    return json_response(
        Json::object({{"id_slot", slot.id},
                      {"filename", name},
                      {"n_restored", header.tokens.size()},
                      {"n_read", file.bytes().size()},
                      {"timings", Json::object({{"restore_ms", 1000 * seconds_since(start)}})}}));
  }
};

// All slots share one prefix cache, so erasing one slot erases every slot and cached prefix of the
// same API key.
HttpResponse erase(const Runner::SlotKey& slot, Engine* engine, Runner::Slots& slots) {
  std::erase_if(slots, [&](const auto& entry) { return entry.first.owner == slot.owner; });
  const int erased = engine != nullptr ? engine->erase_cache(slot.owner) : 0;
  return json_response(Json::object({{"id_slot", slot.id}, {"n_erased", erased}}));
}

}  // namespace

void act_on_slot(const ModelLease& model, const ServerOptions& options, const SlotRequest& request,
                 std::shared_ptr<Responder> responder) {
  const Runner::SlotKey slot{.owner = make_cache_scope(request.api_key).owner,
                             .id = read_id(request.id, model->service().limits.sequences)};
  if (request.action == "erase") {
    // Erasing from the on-disk prompt cache needs the model loaded: its files there are named by
    // the model's identity, which only the engine knows.
    if (options.has_prompt_cache) model->refresh();
    return model->runner.post(
        {[slot, model](Engine* engine, Runner::Slots& slots) { return erase(slot, engine, slots); },
         std::move(responder), /*needs_engine=*/options.has_prompt_cache});
  }
  if (request.action != "save" && request.action != "restore")
    throw ApiError(400, "a slot takes ?action=erase, save or restore", "action");
  if (options.slot_folder.empty())
    throw ApiError(501, "this server saves no slots; start it with --slot-save-path");

  SlotTransfer transfer{.slot = slot, .name = read_file_name(request.body["filename"])};
  transfer.path = (std::filesystem::path(options.slot_folder) / transfer.name).string();
  for (const std::string& key : options.access.api_keys) {
    if (const CacheScope::Digest owner = make_cache_scope(key).owner; owner != slot.owner)
      transfer.other_owners.push_back(owner);
  }
  const auto work = [transfer, model, saves = request.action == "save"](Engine* engine,
                                                                        Runner::Slots& slots) {
    return saves ? transfer.save(*engine, slots) : transfer.restore(*engine, slots);
  };
  model->refresh();
  model->runner.post({work, std::move(responder), /*needs_engine=*/true});
}

}  // namespace onebit::server
