#include "hub/remote/api.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "hub/strings.h"
#include "os/file.h"

namespace onebit::hub {
namespace {

constexpr uint64_t kMaxFileBytes = uint64_t{1} << 46;
constexpr uint64_t kMaxHttpBytes = 50'000'000'000;  // the Hub's CDN may refuse a larger file

void parse_page(const std::string& text, const std::string& repo, std::vector<RemoteFile>& files) {
  try {
    const auto page = nlohmann::json::parse(text);
    for (const auto& entry : page.get_ref<const nlohmann::json::array_t&>()) {
      if (entry.at("type").get_ref<const std::string&>() != "file") continue;
      const bool large = entry.contains("lfs") && !entry.at("lfs").is_null();
      const auto& source = large ? entry.at("lfs") : entry;
      RemoteFile file{entry.at("path").get<std::string>(), source.at("size").get<uint64_t>(),
                      source.value("oid", "")};
      if (!is_hex(file.hash, large ? 64 : 40))
        file.hash.clear();  // a gated repository hides its hashes
      if (is_safe_path(file.path) && file.size <= kMaxFileBytes) {
        files.push_back(std::move(file));
      } else {
        log_warning(fmt::format("ignoring '{}' in {}: no file has such a name or size",
                                printable(file.path), repo));
      }
    }
  } catch (const nlohmann::json::exception&) {
    fail(ErrorCode::kIo, "the Hub's reply for {} is not a list of files; it begins '{}'", repo,
         printable(text, 60));
  }
}

// The query string of the rel="next" URL in a Link header. Its host and path are dropped, so that
// no reply can send the access token elsewhere, and because mirrors pass on links that name the Hub
// itself.
std::string next_query(const std::string& links) {
  const size_t relation = links.find("rel=\"next\"");
  if (relation == std::string::npos) return {};
  const size_t end = links.rfind('>', relation);
  const size_t start = links.find('?', links.rfind('<', relation));
  return start < end && end != std::string::npos ? links.substr(start, end - start) : std::string();
}

std::string token_advice(const Settings& settings) {
  if (settings.token_disabled)
    return "a private or gated model needs a token, which HF_HUB_DISABLE_IMPLICIT_TOKEN withholds";
  if (settings.token.empty()) return "a private or gated model needs HF_TOKEN";
  return settings.token_source + " may be wrong or expired";
}

}  // namespace

bool is_safe_path(std::string_view path) {
  const auto forbidden = [](unsigned char c) { return c < 0x20 || c == 0x7F || c == '\\'; };
  if (path.size() > 1024 || std::ranges::any_of(path, forbidden)) return false;
  for (size_t at = 0, end = 0; at <= path.size(); at = end + 1) {
    end = std::min(path.find('/', at), path.size());
    if (!os::is_plain_name(path.substr(at, end - at))) return false;
  }
  return true;
}

void for_each_page(const Settings& settings, const Listing& listing,
                   const std::function<bool(const std::string&)>& read) {
  std::string query = listing.query;
  for (size_t page = 0; !query.empty(); ++page) {
    if (page == listing.max_pages) {
      fail(ErrorCode::kUnsupported, "the list of {} has over {} pages", listing.contents,
           listing.max_pages);
    }
    std::string text;
    const auto receive = [&](const Response&, std::string_view piece) {
      text += piece;
      if (text.size() > listing.max_page_bytes) {
        fail(ErrorCode::kIo, "a page of {} is longer than {}", listing.contents,
             format_bytes(listing.max_page_bytes));
      }
    };
    const net::Request request{.url = settings.endpoint + listing.path + query, .receive = receive};
    Response response;
    for (Retries retries(settings); !(response = send(settings, request)).ok(); text.clear()) {
      if (!retries.wait(response)) fail_request(settings, response, listing.subject);
    }
    if (!read(text)) return;
    query = next_query(response.header("link"));
    if (!query.empty()) wait_for_quota(settings, response);
  }
}

std::vector<RemoteFile> list_files(const Settings& settings, const std::string& repo,
                                   const std::string& revision) {
  std::vector<RemoteFile> files;
  const Listing listing{fmt::format("/api/models/{}/tree/{}", repo, revision), "?recursive=true",
                        repo, repo + "'s files"};
  for_each_page(settings, listing, [&](const std::string& text) {
    parse_page(text, repo, files);
    return true;
  });
  return files;
}

std::string main_commit(const Settings& settings, const std::string& repo, const RemoteFile& file) {
  const net::Request request{.url = file_url(settings, repo, "main", file.path)};
  Response response;
  for (Retries retries(settings); !(response = send(settings, request)).ok();) {
    if (!retries.wait(response))
      fail_request(settings, response, fmt::format("{}/{}", repo, file.path), file.size);
  }
  std::string commit = response.header("x-repo-commit");
  if (!is_hex(commit, 40))
    fail(ErrorCode::kIo, "the Hub named no valid commit for {}: '{}'", repo, printable(commit));
  return commit;
}

std::string file_url(const Settings& settings, const std::string& repo, const std::string& revision,
                     const std::string& path) {
  return fmt::format("{}/{}/resolve/{}/{}", settings.endpoint, repo, revision, escape_path(path));
}

void fail_request(const Settings& settings, const Response& response, const std::string& subject,
                  uint64_t size) {
  if (!response.failure.empty())
    fail(ErrorCode::kIo, "cannot fetch {}: {}", subject, response.failure);
  const std::string said = response.header("x-error-message");
  const std::string status =
      fmt::format("HTTP {}{}{}", response.status, said.empty() ? "" : ": ", printable(said, 200));
  if (size > kMaxHttpBytes && response.status == 400) {
    fail(ErrorCode::kUnsupported,
         "{} is {}, and the Hub serves a file of over 50 GB only through Xet ({}); fetch it with "
         "`hf download`, whose cache onebit shares",
         subject, format_bytes(size), status);
  }
  if (const long seconds = requested_wait(response); response.transient && seconds > 0) {
    fail(ErrorCode::kIo, "the Hub will not serve {} for another {} s ({}); try again then", subject,
         seconds, status);
  }
  switch (response.status) {
    case 401:  // also the answer to an anonymous request for what does not exist
      fail(ErrorCode::kNotFound, "the Hub refused {} ({}): check the name; {}", subject, status,
           token_advice(settings));
    case 403:
      fail(ErrorCode::kIo, "the Hub refused {} ({}): it is gated, or blocked on this network",
           subject, status);
    case 404:
      fail(ErrorCode::kNotFound, "the Hub has no {} ({}), and nor is it a path here", subject,
           status);
    default: fail(ErrorCode::kIo, "the Hub failed to serve {} ({})", subject, status);
  }
}

}  // namespace onebit::hub
