#pragma once

// Builds the sampling constraint of a reply: well-formed or forced tool calls, an output format,
// and a reasoning budget.

#include <functional>
#include <memory>
#include <mutex>

#include "chat/markup.h"
#include "grammar/matcher.h"

namespace onebit {

// A model's TokenIndex (its vocabulary as tries, for token masks), built on first use. Thread-safe.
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

// What a request demands of its reply, beyond the markup and callable tools in its ReplyPlan.
struct ReplyRequirements {
  // All of the request's tools. Only those in the ReplyPlan may be called.
  std::span<const Tool> tools;
  bool must_call = false;
  OutputFormat output;
  std::optional<int> budget;    // the most reasoning tokens allowed
  bool bans_reasoning = false;  // the model may not open a reasoning block
  std::string_view prefill;     // the start of the answer, which is already in the prompt
};

using ConstraintFactory = std::function<std::unique_ptr<Constraint>()>;

// Compiles the reply's grammar, and returns a factory of sampling constraints, which gives null if
// the reply is unconstrained. A schema keyword that cannot be enforced is added to `warnings`, or
// throws if its tool or output format is strict.
ConstraintFactory constrain_reply(const std::shared_ptr<const ReplyPlan>& plan,
                                  const ReplyRequirements& requirements,
                                  const LazyTokenIndex& index, std::vector<std::string>& warnings);

}  // namespace onebit
