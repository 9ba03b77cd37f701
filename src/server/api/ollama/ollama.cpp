#include "server/api/ollama/ollama.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "base/clock.h"
#include "base/fail.h"
#include "server/api/replies.h"

namespace onebit::server::ollama {
namespace {

// Parses a duration as Go's time.ParseDuration does: an optional sign, and then "0" or a series of
// decimal numbers with units. Returns seconds.
std::optional<double> parse_duration(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, double>, 8> kUnits{{{"ns", 1e-9},
                                                                       {"us", 1e-6},
                                                                       {"\u00b5s", 1e-6},
                                                                       {"\u03bcs", 1e-6},
                                                                       {"ms", 1e-3},
                                                                       {"s", 1},
                                                                       {"m", 60},
                                                                       {"h", 3600}}};
  constexpr std::string_view kDigits = "0123456789.";
  const bool is_negative = text.starts_with('-');
  if (is_negative || text.starts_with('+')) text.remove_prefix(1);
  if (text == "0") return 0;
  if (text.empty()) return std::nullopt;
  double seconds = 0;
  while (!text.empty()) {
    const std::string digits(text.substr(0, text.find_first_not_of(kDigits)));
    text.remove_prefix(digits.size());
    const std::string_view unit = text.substr(0, text.find_first_of(kDigits));
    text.remove_prefix(unit.size());
    char* end = nullptr;
    const double count = std::strtod(digits.c_str(), &end);
    const auto known = std::ranges::find(kUnits, unit, [](const auto& each) { return each.first; });
    if (digits.empty() || *end != '\0' || known == kUnits.end()) return std::nullopt;
    seconds += count * known->second;
  }
  return is_negative ? -seconds : seconds;
}

}  // namespace

std::optional<double> read_keep_alive(const Field& body) {
  const Field given = body["keep_alive"];
  if (!given) return std::nullopt;
  std::optional<double> seconds;
  if (given.is_number()) seconds = given.real();
  if (given.is_string()) seconds = parse_duration(given.text());
  if (!seconds) given.must_be(R"(a number of seconds, or a duration such as "5m" or "1h30m")");
  constexpr double kLongest = 1e9;  // 31 years
  return *seconds > kLongest ? -1 : *seconds;
}

HttpResponse as_error(HttpResponse response) {
  if (response.status < 400) return response;
  response.body =
      Json::object({{"error", parse_json_object(response.body)["error"]["message"]}}).text();
  return response;
}

std::string timestamp(std::chrono::system_clock::time_point time) {
  using namespace std::chrono;
  const auto whole = floor<seconds>(time);
  std::string text = timestamp(whole.time_since_epoch().count());
  return text.insert(text.size() - 1,
                     fmt::format(".{:06}", duration_cast<microseconds>(time - whole).count()));
}

std::string timestamp(int64_t seconds_since_1970) {
  using namespace std::chrono;
  const sys_seconds time{seconds(seconds_since_1970)};
  const sys_days midnight = floor<days>(time);
  const year_month_day date(midnight);
  const hh_mm_ss<seconds> of_day(time - midnight);
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}Z", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                     of_day.hours().count(), of_day.minutes().count(), of_day.seconds().count());
}

int64_t nanoseconds(double seconds) { return std::llround(seconds * 1e9); }

Writer::Writer(const Field& body, const Service& chosen)
    : ResponseWriter(chosen), model_(body["model"].string().value_or(chosen.options.name)) {
  task.keep_alive = read_keep_alive(body);
}

Json Writer::totals(std::span<const Choice> choices) const {
  double computing = 0;
  for (const Choice& choice : choices) {
    computing =
        std::max(computing, choice.outcome.prompt_seconds + choice.outcome.generation_seconds);
  }
  const double total = seconds_since(received);
  return Json::object({{"total_duration", nanoseconds(total)},
                       {"load_duration", nanoseconds(std::max(total - computing, 0.0))},
                       {"prompt_eval_count", Totals(choices).prompt}});
}

}  // namespace onebit::server::ollama
