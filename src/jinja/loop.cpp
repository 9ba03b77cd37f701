#include "jinja/loop.h"

namespace onebit::jinja {

LoopState::LoopState(const Value& items, Filter filter)
    : source_(items.is_sequence() ? items : iterate(items)),
      filter_(std::move(filter)),
      position_(items.is(Kind::kGenerator) ? items.object<Sequence>().consumed : own_position_),
      variable_(Kind::kLoop, std::make_shared<Loop>()),
      charge_(source_.items().size() * sizeof(uint32_t)) {
  spend(4);
  variable_.object<Loop>().attribute = [this](const Value& name) { return attribute(name); };
}

LoopState::~LoopState() { variable_.object<Loop>().attribute = nullptr; }

bool LoopState::reaches(int64_t index) {
  while (static_cast<int64_t>(passed_.size()) <= index && position_ < source_.items().size()) {
    spend();
    const size_t position = position_++;
    if (!filter_ || filter_(source_.items()[position]))
      passed_.push_back(static_cast<uint32_t>(position));
  }
  return index < static_cast<int64_t>(passed_.size());
}

int64_t LoopState::length() {
  reaches(INT64_MAX);
  return static_cast<int64_t>(passed_.size());
}

Value LoopState::attribute(const Value& name) {
  const std::string_view word = name.bytes();
  if (word == "index0") return Value::integer(index_);
  if (word == "index") return Value::integer(index_ + 1);
  if (word == "first") return Value::boolean(index_ == 0);
  if (word == "last") return Value::boolean(!reaches(index_ + 1));
  if (word == "length") return Value::integer(length());
  if (word == "revindex") return Value::integer(length() - index_);
  if (word == "revindex0") return Value::integer(length() - index_ - 1);
  if (word == "previtem") return index_ > 0 ? item_at(index_ - 1) : Value();
  if (word == "nextitem") return reaches(index_ + 1) ? item_at(index_ + 1) : Value();
  if (word == "depth") return Value::integer(1);
  if (word == "depth0") return Value::integer(0);
  if (word != "cycle" && word != "changed") return {};
  return Value::function(
      [this, variable = variable_, cycles = word == "cycle"](Arguments& arguments) {
        if (!variable.object<Loop>().attribute)
          unsupported("using 'loop' after its loop has ended");
        return call(cycles, arguments);
      });
}

Value LoopState::call(bool cycles, Arguments& arguments) {
  if (!arguments.named.empty()) reject("loop.cycle and loop.changed take no named arguments");
  if (cycles) {
    if (arguments.positional.empty()) reject("loop.cycle needs something to cycle through");
    return arguments[index_ % arguments.positional.size()];
  }
  const Value values = Value::sequence(std::move(arguments.positional), Kind::kTuple);
  return Value::boolean(!equal(std::exchange(last_changed_, values), values));
}

}  // namespace onebit::jinja
