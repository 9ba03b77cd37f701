// The command `ps`, which asks a running server for its loaded models.

#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdint>
#include <memory>
#include <sstream>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/commands/commands.h"
#include "cli/table.h"
#include "formats/json.h"
#include "net/http_client.h"

namespace onebit::cli {
namespace {

constexpr size_t kMaxReplyBytes = size_t{16} << 20;

struct Arguments {
  std::string host = "127.0.0.1";
  int port = 8080;
  std::string key;
  bool json = false;
};

// The server's variables may list several values.
std::string first_item(const std::string& list) { return list.substr(0, list.find(',')); }

std::string server_url(const Arguments& arguments) {
  std::string host = first_item(arguments.host);
  if (host.starts_with("http://") || host.starts_with("https://"))
    return host.substr(0, host.find_last_not_of('/') + 1);
  if (host.ends_with(".sock"))
    fail(ErrorCode::kUnsupported, "ps cannot ask a Unix socket; give an address with --host");
  if (host.empty() || host == "0.0.0.0") host = "127.0.0.1";
  if (host == "::") host = "::1";
  const auto colons = std::ranges::count(host, ':');
  if (colons == 1) return "http://" + host;
  if (colons > 1 && !host.starts_with('[')) host = "[" + host + "]";
  return fmt::format("http://{}:{}", host, arguments.port);
}

std::string ask(const std::string& url, const std::string& key) {
  net::require_client("ask a server");
  std::string body;
  const auto receive = [&](const net::Response&, std::string_view piece) {
    if (body.append(piece).size() > kMaxReplyBytes)
      fail(ErrorCode::kIo, "the reply of {} is over {}", url, format_bytes(kMaxReplyBytes));
  };
  const net::Response response = net::send({.url = url + "/api/ps",
                                            .receive = receive,
                                            .bearer_token = first_item(key),
                                            .use_proxy = false,
                                            .timeout_seconds = 10});
  if (!response.failure.empty()) {
    fail(ErrorCode::kIo,
         "no server answers at {} ({}); start one with `onebit serve`, or give --host and --port",
         printable(url), response.failure);
  }
  if (response.status == 401)
    fail(ErrorCode::kBadInput, "the server at {} needs its key; see --api-key", printable(url));
  if (!response.ok()) {
    fail(ErrorCode::kIo, "{}/api/ps gave HTTP {}: {}", printable(url), response.status,
         printable(body));
  }
  return body;
}

// Turns an RFC 3339 time into "in 4 minutes". A model that stays has a time years away.
std::string time_until(const std::string& text) {
  namespace chrono = std::chrono;
  std::istringstream fields(text);
  int year = 0, hour = 0, minute = 0, zone_hour = 0, zone_minute = 0;
  unsigned month = 0, day = 0;
  double second = 0;
  char mark = 0, zone = 0;
  fields >> year >> mark >> month >> mark >> day >> mark >> hour >> mark >> minute >> mark >>
      second >> zone;
  if (zone != 'Z') fields >> zone_hour >> mark >> zone_minute;
  if (!fields) return printable(text);
  const double offset = (zone == '-' ? -1 : 1) * (zone_hour * 3600.0 + zone_minute * 60.0);
  const chrono::sys_days date = chrono::year(year) / chrono::month(month) / chrono::day(day);
  const double now =
      chrono::duration<double>(chrono::system_clock::now().time_since_epoch()).count();
  const double left = date.time_since_epoch().count() * 86400.0 + hour * 3600.0 + minute * 60.0 +
                      second - offset - now;
  if (left > 365 * 86400.0) return "never";
  if (left < 1) return "now";
  if (left < 120) return fmt::format("in {:.0f} seconds", left);
  return left < 7200 ? fmt::format("in {:.0f} minutes", left / 60)
                     : fmt::format("in {:.0f} hours", left / 3600);
}

void show_loaded(const Arguments& arguments) {
  const std::string url = server_url(arguments);
  const JsonField models = JsonField::parse(ask(url, arguments.key), url + "/api/ps")["models"];
  if (!models.is_array()) models.must_be("an array");
  if (arguments.json) return print(models.dump() + "\n");
  std::vector<Row> rows{{"NAME", "SIZE", "DEVICE", "CONTEXT", "UNLOADS"}};
  for (const JsonField& model : models) {
    const auto count = [&](const char* name) {
      return model[name].integer(0, INT64_MAX).value_or(0);
    };
    rows.push_back(
        {printable(model["name"].text(), 400), format_bytes(count("size")),
         printable(model["device"].string().value_or(count("size_vram") > 0 ? "gpu" : "cpu")),
         std::to_string(count("context_length")),
         time_until(model["expires_at"].string().value_or("never"))});
  }
  print_table(rows);
}

}  // namespace

void add_ps_command(CLI::App& app) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command = *app.add_subcommand("ps", "Show the models that a running server has loaded");
  command.add_option("--host", arguments->host, "The server's address, or its URL")
      ->envname("LLAMA_ARG_HOST")
      ->capture_default_str();
  command.add_option("--port", arguments->port, "Its port")
      ->envname("LLAMA_ARG_PORT")
      ->check(CLI::Range(1, 65535))
      ->capture_default_str();
  command.add_option("--api-key", arguments->key, "Its key, if it has one")
      ->envname("LLAMA_API_KEY");
  command.add_flag("--json", arguments->json, "Print a JSON array");
  // Without this, CLI11 reads and checks those variables for every other command too.
  command.parse_complete_callback([] {});
  command.callback([arguments] { show_loaded(*arguments); });
}

}  // namespace onebit::cli
