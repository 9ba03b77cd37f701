#pragma once

// The open models of a server with no MODEL. A model passes through three states:
//
//   stored   Only its files exist.
//   open     A request has named it. It has a tokenizer, a memory plan and a thread.
//   loaded   Its Runner has the weights and the KV cache on the device, within the memory budget.
//
// The pool closes a model that is not loaded and that no request has used for a while.

#include <chrono>
#include <condition_variable>
#include <exception>
#include <list>
#include <set>
#include <thread>

#include "server/hosting/model_index.h"
#include "server/hosting/models.h"

namespace onebit::server {

struct PoolOptions {
  std::string folder;    // --models-dir, or empty
  bool autoload = true;  // if false, only an explicit load request loads a model
  // Opens and plans a model. If `context` is not 0, it is the least context that the request wants,
  // to be met as far as the model and the memory allow. Several threads may call it at once.
  std::function<OpenedModel(const hub::StoredModel&, int context)> open;
};

// It is thread-safe.
class ModelPool {
 public:
  ModelPool(MemoryBudget& budget, PoolOptions options);
  ~ModelPool();

  ModelIndex& index() { return index_; }
  bool autoloads() const { return options_.autoload; }

  // Returns the named model. It is opened if it is not open, if its files have changed, or if it
  // could have a context nearer to `context`. That may take minutes, for safetensors that must be
  // converted. Requests that hold an older opening finish on it. Throws a 404 for an unknown name.
  ModelLease open(const std::string& name, int context);
  // Whether open() is likely to be quick. It does not touch the disk.
  bool is_open(std::string_view name) const;
  // The named model if it is open, or else null. Throws a 404 for an unknown name.
  ModelLease find_open(const std::string& name);
  std::vector<ModelLease> open_models() const;

  // Call it after a pull or a delete. It closes the models whose files have changed or gone, once
  // their requests have finished.
  void note_store_change();

  // Closes unused models until stop(). If an engine fails, it throws that engine's error.
  void run();
  // Stops each model's Runner. Later calls of open() throw a 503.
  void stop();
  // Waits for stop(), and then for the models' threads to end.
  void join();

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    ModelLease model;
    std::thread thread;         // calls model->runner.run()
    std::string asked_as;       // the name in the latest request, which may not be the listed one
    int asked_context = 0;      // the largest that a request has wanted
    Clock::time_point used;     // when open() last returned it
    Clock::time_point checked;  // when its name was last looked up on the disk
    bool retired = false;       // it takes no new requests

    bool is_named(std::string_view name) const;
    bool suits(int context) const;
  };

  // These three need `mutex_` to be held.
  Entry* find_entry(const std::string& listed_name);
  Entry& start(ModelLease model);
  std::list<Entry> take_unused();
  // Opens the model with `lock` released. Returns null if the opening would be no better than
  // `current`.
  Entry* open_entry(std::unique_lock<std::mutex>& lock, const hub::StoredModel& stored, int context,
                    const ModelLease& current);

  MemoryBudget& budget_;
  const PoolOptions options_;
  ModelIndex index_;

  mutable std::mutex mutex_;  // guards the members below
  std::condition_variable changed_;
  std::list<Entry> entries_;
  std::set<std::string> opening_;  // the models that some thread is opening now
  std::exception_ptr fault_;
  bool stopped_ = false;
};

}  // namespace onebit::server
