#pragma once

// The Hub's API: listing a repository's files, and naming its commit.

#include <cstdint>
#include <string>
#include <vector>

#include "hub/remote/http.h"

namespace onebit::hub {

struct RemoteFile {
  std::string path;  // safe to append to a folder
  uint64_t size = 0;
  std::string hash;  // SHA-256, or git's SHA-1 for a small file; empty if the Hub gave no valid one
};

// False for a name that would leave the folder that it is appended to, or that a terminal would act
// on.
bool is_safe_path(std::string_view path);

// A list that the Hub serves in pages, each with a link to the next.
struct Listing {
  std::string path;
  std::string query;       // of the first page
  std::string subject;     // for messages: what is asked for, such as a repository
  std::string contents;    // for messages: what the pages hold
  size_t max_pages = 200;  // the Hub puts up to 1000 entries on a page
  size_t max_page_bytes = size_t{16} << 20;
};

// Hands each page's text to `read`, until that returns false.
void for_each_page(const Settings& settings, const Listing& listing,
                   const std::function<bool(const std::string&)>& read);

// The repository's files at `revision`, which is "main" or a commit.
std::vector<RemoteFile> list_files(const Settings& settings, const std::string& repo,
                                   const std::string& revision);

// The commit that the main branch is at, from the reply to a HEAD request for `file`. Throws if
// that file may not be downloaded.
std::string main_commit(const Settings& settings, const std::string& repo, const RemoteFile& file);

std::string file_url(const Settings& settings, const std::string& repo, const std::string& revision,
                     const std::string& path);

// Explains a failed request for `subject`: a repository, or a file of `size` bytes.
[[noreturn]] void fail_request(const Settings& settings, const Response& response,
                               const std::string& subject, uint64_t size = 0);

}  // namespace onebit::hub
