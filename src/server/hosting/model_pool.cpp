#include "server/hosting/model_pool.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"

namespace onebit::server {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 250ms;
// A model that is not loaded stays open for this long, since a client that asks for its properties
// often sends a request next.
constexpr auto kLinger = 10s;
// For this long after a name has been looked up, requests for it do not scan the stores again.
constexpr auto kTrustLookup = 1s;

}  // namespace

bool ModelPool::Entry::is_named(std::string_view name) const {
  return !retired && (name == asked_as || name == model->service().options.name);
}

bool ModelPool::Entry::suits(int context) const {
  const Service& service = model->service();
  const int reachable = std::min(context, service.model.graph.trained_context);
  return service.encoder || reachable <= std::max(asked_context, service.limits.context);
}

ModelPool::ModelPool(MemoryBudget& budget, PoolOptions options)
    : budget_(budget), options_(std::move(options)), index_(options_.folder) {}

ModelPool::~ModelPool() {
  stop();
  join();
}

ModelPool::Entry* ModelPool::find_entry(const std::string& listed_name) {
  for (Entry& entry : entries_) {
    if (!entry.retired && entry.model->service().options.name == listed_name) return &entry;
  }
  return nullptr;
}

ModelLease ModelPool::open(const std::string& name, int context) {
  std::unique_lock lock(mutex_);
  for (Entry& entry : entries_) {
    if (!entry.is_named(name) || !entry.suits(context)) continue;
    entry.used = Clock::now();
    if (entry.used - entry.checked < kTrustLookup) return entry.model;
  }
  lock.unlock();
  const hub::StoredModel stored = index_.find(name);
  lock.lock();
  changed_.wait(lock, [&] { return !opening_.contains(stored.name); });
  Entry* entry = find_entry(stored.name);
  if (entry != nullptr) {
    const Service& service = entry->model->service();
    entry->retired = service.options.digest != stored.digest || service.model.file.changed();
    if (entry->retired) entry = nullptr;
  }
  if (entry == nullptr || !entry->suits(context)) {
    // This lease keeps `entry` from being closed while the lock is released.
    const ModelLease current = entry != nullptr ? entry->model : nullptr;
    if (Entry* fresh = open_entry(lock, stored, context, current)) {
      if (entry != nullptr) entry->retired = true;
      entry = fresh;
    }
  }
  // NOLINTBEGIN(clang-analyzer-core.NullDereference): open_entry() gives one if there was none
  entry->asked_as = name;
  entry->asked_context = std::max(entry->asked_context, context);
  entry->used = entry->checked = Clock::now();
  return entry->model;
  // NOLINTEND(clang-analyzer-core.NullDereference)
}

ModelPool::Entry* ModelPool::open_entry(std::unique_lock<std::mutex>& lock,
                                        const hub::StoredModel& stored, int context,
                                        const ModelLease& current) {
  opening_.insert(stored.name);
  lock.unlock();
  ModelLease model;
  bool fits = true;
  std::optional<ApiError> failure;
  try {
    OpenedModel opened = options_.open(stored, context);
    fits = opened.fits;
    if (!current || (fits && opened.service.limits.context > current->service().limits.context))
      model = std::make_shared<HostedModel>(budget_, std::move(opened), nullptr);
  } catch (const std::exception& error) {
    failure.emplace(current_error().status,
                    fmt::format("cannot load {}: {}", printable(stored.name), error.what()),
                    "model");
  }
  lock.lock();
  opening_.erase(stored.name);
  changed_.notify_all();
  if (failure) throw std::move(*failure);
  if (stopped_) throw stopping_error();
  if (!model) return nullptr;
  Entry& entry = start(std::move(model));
  entry.retired = !fits;  // the next request plans again, as memory may have been freed by then
  return &entry;
}

ModelPool::Entry& ModelPool::start(ModelLease model) {
  std::list<Entry> added(1);
  Entry& entry = added.back();
  entry.model = std::move(model);
  entry.thread = std::thread([this, &runner = entry.model->runner] {
    try {
      runner.run();
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!fault_) fault_ = std::current_exception();
      changed_.notify_all();
    }
  });
  entries_.splice(entries_.end(), added);
  return entry;
}

bool ModelPool::is_open(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(entries_, [&](const Entry& entry) { return entry.is_named(name); });
}

ModelLease ModelPool::find_open(const std::string& name) {
  std::unique_lock lock(mutex_);
  // An open model is found even if another program has removed its files.
  for (const Entry& entry : entries_) {
    if (entry.is_named(name) || entry.is_named(without_latest(name))) return entry.model;
  }
  lock.unlock();
  const hub::StoredModel stored = index_.find(name);
  lock.lock();
  const Entry* entry = find_entry(stored.name);
  return entry != nullptr ? entry->model : nullptr;
}

std::vector<ModelLease> ModelPool::open_models() const {
  const std::lock_guard lock(mutex_);
  std::vector<ModelLease> models;
  for (const Entry& entry : entries_) {
    if (!entry.retired) models.push_back(entry.model);
  }
  return models;
}

void ModelPool::note_store_change() {
  const std::lock_guard lock(mutex_);
  for (Entry& entry : entries_) {
    entry.retired = entry.retired || entry.model->service().model.file.changed();
    entry.checked = Clock::now() - kTrustLookup;
  }
}

// Every request holds a lease until its response is written, and new leases are made only under
// `mutex_`. So a model whose only lease is the pool's has no work, and can get none.
std::list<ModelPool::Entry> ModelPool::take_unused() {
  std::list<Entry> unused;
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (entry->model.use_count() > 1) continue;
    const Statistics now = entry->model->runner.statistics();
    const bool is_idle = !now.loaded && !now.loading && Clock::now() - entry->used > kLinger;
    if (entry->retired || is_idle) unused.splice(unused.end(), entries_, entry);
  }
  return unused;
}

void ModelPool::run() {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, kTick, [&] { return stopped_ || fault_; })) {
    std::list<Entry> unused = take_unused();
    if (unused.empty()) continue;
    lock.unlock();
    for (Entry& entry : unused) {
      entry.model->runner.stop();
      entry.thread.join();
    }
    unused.clear();
    release_freed_memory();
    lock.lock();
  }
  if (fault_) std::rethrow_exception(fault_);
}

void ModelPool::stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  for (const Entry& entry : entries_) entry.model->runner.stop();
  changed_.notify_all();
}

void ModelPool::join() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stopped_; });
  lock.unlock();  // entries_ no longer changes, and a failing thread takes the lock
  for (Entry& entry : entries_) {
    if (entry.thread.joinable()) entry.thread.join();
  }
}

}  // namespace onebit::server
