#pragma once

// What holds a reply to its request: forced and well-formed calls, an output format, and a
// reasoning budget.

#include <functional>
#include <memory>
#include <mutex>

#include "chat/markup.h"
#include "grammar/matcher.h"

namespace onebit {

// A model's TokenIndex, made when it is first needed. Thread-safe.
class LazyTokenIndex {
 public:
  explicit LazyTokenIndex(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  const Tokenizer& tokenizer() const { return tokenizer_; }
  std::shared_ptr<const grammar::TokenIndex> get() const;

 private:
  Tokenizer tokenizer_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const grammar::TokenIndex> index_;
};

struct ReplyDemands {
  std::span<const Tool>
      tools;  // those of the plan are called; with none in the plan, no call may begin
  bool must_call = false;
  OutputFormat output;
  std::optional<int> budget;
  bool bans_reasoning = false;  // though the prompt leaves room for it
  std::string_view prefill;     // the start of the answer, which is in the prompt
};

using ConstraintFactory = std::function<std::unique_ptr<Constraint>()>;

ConstraintFactory constrain_reply(const std::shared_ptr<const ReplyPlan>& plan,
                                  const ReplyDemands& demands, const LazyTokenIndex& index,
                                  std::vector<std::string>& warnings);

}  // namespace onebit
