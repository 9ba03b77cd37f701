#pragma once

// The server's worker threads.

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <list>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace onebit::server {

// A thread pool for work that would block the network thread or a model's thread: parsing JSON,
// rendering templates and tokenizing. The work must not throw.
class Workers {
 public:
  explicit Workers(int count) {
    threads_.reserve(count);
    for (int i = 0; i < count; ++i)
      threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
  }

  // Queues work for the pool. Urgent work goes to the front of the queue.
  void post(std::function<void()> work, bool urgent = false) {
    const std::lock_guard lock(mutex_);
    queue_.insert(urgent ? queue_.begin() : queue_.end(), std::move(work));
    posted_.notify_one();
  }

  // Runs work on a new thread. Use it for work that waits on a model or the network, which would
  // starve the pool.
  void spawn(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
    spawned_.remove_if([](const auto& done) {
      return done.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    spawned_.push_back(std::async(std::launch::async, [work = std::move(work)]() mutable {
      std::exchange(work, nullptr)();
    }));
  }

  // Waits for running work to finish, and discards queued work.
  void stop() {
    threads_.clear();
    std::unique_lock lock(mutex_);
    stopped_ = true;
    auto spawned = std::exchange(spawned_, {});
    lock.unlock();
    spawned.clear();
    lock.lock();
    queue_.clear();
  }

 private:
  void serve(const std::stop_token& stop) {
    for (;;) {
      std::unique_lock lock(mutex_);
      if (!posted_.wait(lock, stop, [&] { return !queue_.empty(); }) || stop.stop_requested())
        return;
      const std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      work();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::function<void()>> queue_;
  std::list<std::future<void>> spawned_;
  bool stopped_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace onebit::server
