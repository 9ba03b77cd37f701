#include "server/hosting/models.h"

#include "base/fail.h"
#include "base/log.h"
#include "server/hosting/model_pool.h"

namespace onebit::server {
namespace {

bool matches(std::string_view alias, std::string_view name) {
  return alias.ends_with('*') ? name.starts_with(alias.substr(0, alias.size() - 1)) : alias == name;
}

const char* output_name(Purpose purpose) {
  return purpose == Purpose::kText        ? "text"
         : purpose == Purpose::kEmbedding ? "embeddings"
                                          : "rankings";
}

ApiError not_served(Purpose purpose) {
  const char* advice = purpose == Purpose::kText ? "it was started for embeddings or reranking"
                       : purpose == Purpose::kEmbedding
                           ? "start one with --embeddings or --encoder"
                           : "start one with --reranking or --reranker";
  return {501, fmt::format("this server does not serve {}; {}", output_name(purpose), advice)};
}

}  // namespace

HostedModel::HostedModel(MemoryBudget& budget, OpenedModel opened, ModelReopener reopen)
    : owners_{std::move(opened.owner)},
      runner(budget, std::move(opened.claim), std::move(opened.load),
             opened.service.options.sleep_seconds),
      reopen_(std::move(reopen)) {
  current_ = &services_.emplace_back(std::move(opened.service));
}

void HostedModel::refresh() {
  if (!reopen_ || runner.statistics().loaded) return;
  const std::lock_guard lock(reopening_);
  const Service& old = service();
  if (!old.model.file.changed()) return;
  log_info(fmt::format("the file of {} has changed; opening it again", old.options.name));
  try {
    OpenedModel opened = reopen_();
    if (opened.service.options.purpose != old.options.purpose) {
      fail(ErrorCode::kBadInput, "it no longer gives {}", output_name(old.options.purpose));
    }
    owners_.push_back(std::move(opened.owner));
    const Service& fresh = services_.emplace_back(std::move(opened.service));
    runner.replace_model(fresh.model, std::move(opened.claim), std::move(opened.load));
    current_ = &fresh;
  } catch (const Error& error) {
    throw ApiError(500, fmt::format("cannot load {}, whose file has changed: {}", old.options.name,
                                    error.what()));
  }
}

std::string_view without_latest(std::string_view name) {
  constexpr std::string_view kTag = ":latest";
  return name.ends_with(kTag) ? name.substr(0, name.size() - kTag.size()) : name;
}

Models::Models(size_t budget_bytes, int max_loaded) : budget_(budget_bytes, max_loaded) {}

Models::~Models() = default;

HostedModel& Models::add(OpenedModel opened, ModelReopener reopen) {
  const std::string& name = opened.service.options.name;
  for (const HostedModel& other : hosted_) {
    if (other.service().options.name == name)
      fail(ErrorCode::kUsage, "two models are named '{}'", printable(name));
  }
  return hosted_.emplace_back(budget_, std::move(opened), std::move(reopen));
}

void Models::serve_on_demand(PoolOptions options) {
  pool_ = std::make_unique<ModelPool>(budget_, std::move(options));
}

ModelLease Models::lease(std::optional<Purpose> purpose, const std::string& name, int context) {
  if (!pool_) return lease_of(choose(purpose, name));
  ModelLease model = pool_->open(name, context);
  if (!purpose) return model;
  if (const Purpose own = model->service().options.purpose; own != purpose) {
    throw ApiError(400,
                   fmt::format("the model '{}' gives {}, not {}", printable(name), output_name(own),
                               output_name(*purpose)),
                   "model");
  }
  if (const Statistics now = model->runner.statistics();
      !pool_->autoloads() && !now.loaded && !now.loading) {
    throw ApiError(400,
                   fmt::format("the model '{}' is not loaded, and this server was started with "
                               "--no-models-autoload; POST /models/load first",
                               printable(name)),
                   "model");
  }
  return model;
}

ModelLease Models::lease_if_open(const std::string& name) {
  return pool_ ? pool_->find_open(name) : lease_of(choose(std::nullopt, name));
}

std::vector<ModelLease> Models::open_models() {
  if (pool_) return pool_->open_models();
  std::vector<ModelLease> models;
  models.reserve(hosted_.size());
  for (HostedModel& hosted : hosted_) models.push_back(lease_of(hosted));
  return models;
}

HostedModel* Models::find(std::string_view name) {
  for (HostedModel& hosted : hosted_) {
    if (hosted.service().options.name == name) return &hosted;
  }
  for (HostedModel& hosted : hosted_) {
    for (const std::string& alias : hosted.service().options.aliases) {
      if (matches(alias, name)) return &hosted;
    }
  }
  const std::string_view untagged = name.substr(0, name.find(':'));
  return untagged != name && untagged == without_latest(name) ? find(untagged) : nullptr;
}

HostedModel& Models::require(Purpose purpose, std::string_view name, std::string_view setting) {
  for (HostedModel& hosted : hosted_) {
    const ServiceOptions& options = hosted.service().options;
    if (options.purpose == purpose && (name.empty() || options.name == name)) return hosted;
  }
  fail(ErrorCode::kUsage, "'{}' needs a model{} that gives {}, and there is none", setting,
       name.empty() ? "" : fmt::format(" named '{}'", printable(name)), output_name(purpose));
}

HostedModel& Models::choose(std::optional<Purpose> purpose, std::string_view name) {
  std::vector<HostedModel*> candidates;
  std::string names;
  for (HostedModel& hosted : hosted_) {
    if (purpose && hosted.service().options.purpose != purpose) continue;
    candidates.push_back(&hosted);
    names += (names.empty() ? "" : ", ") + hosted.service().options.name;
  }
  if (candidates.empty()) throw not_served(*purpose);
  HostedModel* named = name.empty() ? candidates.front() : find(name);
  if (named != nullptr && purpose && named->service().options.purpose != purpose) {
    throw ApiError(
        400,
        fmt::format("the model '{}' gives {}; for {} there is {}", printable(name),
                    output_name(named->service().options.purpose), output_name(*purpose), names),
        "model");
  }
  if (named == nullptr && candidates.size() == 1) named = candidates.front();
  if (named != nullptr) {
    if (purpose) named->refresh();
    return *named;
  }
  throw ApiError(404,
                 fmt::format("there is no model '{}'; the choices are {}", printable(name), names),
                 "model", "model_not_found");
}

}  // namespace onebit::server
