#include "hub/stores/partial_snapshot.h"

#include <algorithm>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "hub/strings.h"
#include "models/import/config.h"

namespace onebit::hub {
namespace {

constexpr size_t kMaxConfigBytes = size_t{64} << 20;

bool mentions(const fs::path& file, std::string_view text) {
  return is_file(file) && read_file(file.string(), kMaxConfigBytes).find(text) != std::string::npos;
}

// Whether the snapshot lacks a file that the repository has, or may have.
bool may_lack(const RepoCache& cache, std::string_view path) {
  return !is_file(cache.snapshot() / path) && cache.has_remote_file(path).value_or(true);
}

// The optional files that a model of this kind nearly always has.
Paths usual_files(const fs::path& snapshot, bool encoder) {
  if (!encoder) return {"tokenizer_config.json", "generation_config.json"};
  if (mentions(snapshot / "config.json", "ForSequenceClassification"))
    return {"tokenizer_config.json"};
  if (!is_file(snapshot / "modules.json")) return {"tokenizer_config.json", "modules.json"};
  return {"tokenizer_config.json", "sentence_bert_config.json", "1_Pooling/config.json"};
}

}  // namespace

bool is_known_complete(const RepoCache& cache) {
  return std::ranges::none_of(optional_files(),
                              [&](std::string_view path) { return may_lack(cache, path); });
}

void check_unverified_snapshot(const RepoCache& cache, const std::string& repo,
                               std::string_view reason) {
  const fs::path snapshot = cache.snapshot();
  const bool encoder = models::is_encoder_config((snapshot / "config.json").string());
  // onebit fetches all that conversion reads, and only a download of the whole repository brings
  // .gitattributes. After either, a missing file is one that the repository lacks.
  const bool fetched_whole = cache.fetched_by_onebit() || is_file(snapshot / ".gitattributes");
  const Paths usual = fetched_whole ? Paths() : usual_files(snapshot, encoder);
  Paths missing;
  for (const std::string_view path : optional_files()) {
    const bool expected = cache.has_remote_file(path).value_or(std::ranges::count(usual, path) > 0);
    if (expected && !is_file(snapshot / path)) missing.emplace_back(path);
  }
  if (!missing.empty()) {
    fail(ErrorCode::kNotFound,
         "the stored {} is partial: it lacks {}, and {}. Run `onebit pull {}` with the network. If "
         "the repository has no such file, name the folder instead: {}",
         repo, join(missing), reason, repo, snapshot.string());
  }
  // A missing chat template is only a warning: base models have none, and a chat without one is
  // refused, so no result can be wrong.
  const bool has_template = is_file(snapshot / "chat_template.json") ||
                            mentions(snapshot / "tokenizer_config.json", "\"chat_template\"");
  if (!encoder && !has_template && may_lack(cache, "chat_template.jinja")) {
    log_warning(fmt::format("the stored {} may be partial: it lacks chat_template.jinja, and {}",
                            repo, reason));
  }
}

}  // namespace onebit::hub
