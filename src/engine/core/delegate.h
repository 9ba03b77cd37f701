#pragma once

#include "engine/core/request.h"

namespace onebit {

// Runs requests in place of an executor, for a device whose runtime takes whole models. Its
// functions are as Engine's.
class Delegate {
 public:
  virtual ~Delegate() = default;

  virtual void submit(uint64_t id, Request request) = 0;
  virtual void cancel(uint64_t id) = 0;
  virtual bool busy() const = 0;
  virtual void step() = 0;
  virtual void check_device() = 0;
};

}  // namespace onebit
