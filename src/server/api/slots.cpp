#include "server/api/slots.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "engine/state/state_file.h"
#include "os/file.h"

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
  const auto is_odd = [](unsigned char byte) { return byte < ' ' || byte == '/' || byte == '\\'; };
  if (!os::is_plain_name(name) || name.size() > kMaxNameBytes || name[0] == '.' ||
      std::ranges::any_of(name, is_odd)) {
    field.must_be(fmt::format(
        "a plain name of up to {} bytes, with no folder and no dot at its start", kMaxNameBytes));
  }
  return name;
}

// Each gives the numbers of tokens and of bytes.
std::pair<int, size_t> save(Engine& engine, const std::vector<Token>& tokens,
                            const std::string& path) {
  AtomicFile file(path, AtomicFile::Access::kPrivate);
  size_t written = 0;
  const int saved = engine.state().save(tokens, [&](std::span<const uint8_t> bytes) {
    file.write(bytes.data(), bytes.size());
    written += bytes.size();
    return true;
  });
  if (saved == 0) {
    throw ApiError(400, fmt::format("there is nothing to save: no whole page of {} tokens of this "
                                    "slot's last request is in the cache",
                                    kPageTokens));
  }
  file.commit();
  return {saved, written};
}

std::pair<int, size_t> restore(Engine& engine, std::vector<Token>& tokens,
                               const std::string& path) {
  const MappedFile file(path);
  const int restored = engine.state().restore(file.bytes());
  tokens = read_state_header(file.bytes()).tokens;
  return {restored, file.bytes().size()};
}

}  // namespace

void act_on_slot(HostedModel& model, const ServerOptions& options, const SlotRequest& request,
                 std::shared_ptr<Responder> responder) {
  const std::string& action = request.action;
  const std::string& folder = options.slot_folder;
  const int slot = read_id(request.id, model.service().limits.sequences);
  if (action == "erase") {
    const auto erase = [slot](Engine* engine, Runner::Slots& /*slots*/) {
      return json_response(Json::object(
          {{"id_slot", slot}, {"n_erased", engine != nullptr ? engine->erase_cache() : 0}}));
    };
    return model.runner.order({erase, std::move(responder)});
  }
  if (action != "save" && action != "restore")
    throw ApiError(400, "a slot takes ?action=erase, save or restore", "action");
  if (folder.empty())
    throw ApiError(501, "this server saves no slots; start it with --slot-save-path");
  const std::string name = read_file_name(request.body["filename"]);
  const auto work = [slot, name, saves = action == "save",
                     path = (std::filesystem::path(folder) / name).string()](Engine* engine,
                                                                             Runner::Slots& slots) {
    const auto start = std::chrono::steady_clock::now();
    const auto [tokens, bytes] =
        saves ? save(*engine, slots[slot], path) : restore(*engine, slots[slot], path);
    const std::chrono::duration<double, std::milli> taken =
        std::chrono::steady_clock::now() - start;
    return json_response(Json::object(
        {{"id_slot", slot},
         {"filename", name},
         {saves ? "n_saved" : "n_restored", tokens},
         {saves ? "n_written" : "n_read", bytes},
         {"timings", Json::object({{saves ? "save_ms" : "restore_ms", taken.count()}})}}));
  };
  model.runner.order({work, std::move(responder), true});
}

}  // namespace onebit::server
