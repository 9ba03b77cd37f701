// The tree-walking interpreter that renders a resolved template.

#include <algorithm>

#include "base/log.h"
#include "jinja/builtins.h"
#include "jinja/lexer.h"
#include "jinja/loop.h"
#include "jinja/print.h"
#include "jinja/syntax.h"

namespace onebit::jinja {
namespace {

// The variables of one scope (a kScope node). Frames live on the stack, so a macro refers to the
// frame that defined it through a handle, which is cleared when that frame ends.
class Frame {
 public:
  Frame(const Node& scope, Frame* outer, const Items& globals)
      : scope_(scope),
        outer_(outer),
        globals_(globals),
        charge_(scope.slots.size() * sizeof(Value)) {
    values_.resize(scope.slots.size());
    restart();
  }
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() {
    if (handle_) *handle_ = nullptr;
  }

  void restart() {
    spend(1 + values_.size() / 2);
    for (size_t i = 0; i < values_.size(); ++i) {
      const Slot& slot = scope_.slots[i];
      if (slot.start == Slot::Start::kUnset) {
        values_[i] = {};
      } else {
        values_[i] = slot.start == Slot::Start::kGlobal ? globals_[slot.from.index] : at(slot.from);
      }
    }
  }

  Value& at(SlotRef slot_ref) {
    Frame* frame = this;
    for (int i = 0; i < slot_ref.up; ++i) frame = frame->outer_;
    return frame->values_[slot_ref.index];
  }

  std::shared_ptr<Frame*> handle() {
    if (!handle_) handle_ = std::make_shared<Frame*>(this);
    return handle_;
  }

 private:
  const Node& scope_;
  Frame* outer_;
  const Items& globals_;
  MemoryCharge charge_;
  Items values_;
  std::shared_ptr<Frame*> handle_;
};

enum class Flow { kNext, kBreak, kContinue };

void add_named(Arguments& arguments, const Value& name, Value value) {
  if (!name.is_string()) wrong_type("a string as an argument's name", name);
  if (find_entry(arguments.named, name) != nullptr)
    reject("the argument '{}' is repeated", printable(name.bytes()));
  arguments.named.emplace_back(name, std::move(value));
}

// Removes and returns the keyword argument `name`, or kMissing if there is none.
Value take_named(Arguments& arguments, const Value& name) {
  const auto found = std::ranges::find_if(
      arguments.named, [&](const auto& entry) { return equal(entry.first, name); });
  if (found == arguments.named.end()) return {};
  Value value = std::move(found->second);
  arguments.named.erase(found);
  return value;
}

void bind_arguments(const Node& macro, Arguments& arguments, Frame& frame) {
  const std::vector<Node>& parts = macro.children[0].children;
  const std::vector<Node>& parameters = parts[0].children;
  const Node& caller = parts[2];
  const Node& varargs = parts[3];
  const Node& kwargs = parts[4];
  Items& positional = arguments.positional;
  for (size_t i = 0; i < parameters.size(); ++i) {
    frame.at(parameters[i].slot_ref) = i < positional.size()
                                           ? std::move(positional[i])
                                           : take_named(arguments, parameters[i].value);
  }
  positional.erase(positional.begin(),
                   positional.begin() + std::min(std::ssize(parameters), std::ssize(positional)));
  if (caller.present()) frame.at(caller.slot_ref) = take_named(arguments, caller.value);
  if (kwargs.present()) {
    frame.at(kwargs.slot_ref) = Value::dict(std::move(arguments.named));
  } else if (!arguments.named.empty()) {
    reject("the macro '{}' cannot take the argument '{}'", printable(macro.value.bytes()),
           printable(arguments.named[0].first.bytes()));
  }
  if (varargs.present()) {
    frame.at(varargs.slot_ref) = Value::sequence(std::move(positional), Kind::kTuple);
  } else if (!positional.empty()) {
    reject("the macro '{}' takes at most {} arguments", printable(macro.value.bytes()),
           parameters.size());
  }
}

// Methods are marked noinline to keep their locals out of run() and value_of(), which recurse the
// most, so that kMaxRunDepth levels fit in a small stack.
class Evaluator {
 public:
  explicit Evaluator(const Items& globals) : globals_(globals) {}

  int line() const { return line_; }

  Flow run(const Node& node, Frame& frame, Text& out) {
    const DepthGuard nesting;
    line_ = node.line;
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case NodeKind::kPrint: append_str(out, value_of(children[0], frame)); return Flow::kNext;
      case NodeKind::kSet:
        assign(children[1], value_of(children[0], frame), frame);
        return Flow::kNext;
      case NodeKind::kIf:
        for (size_t i = 0; i < children.size(); i += 2) {
          if (i + 1 == children.size()) return run(children[i], frame, out);
          if (is_true(value_of(children[i], frame))) return run(children[i + 1], frame, out);
        }
        return Flow::kNext;
      case NodeKind::kFor: return run_loop(node, frame, out);
      case NodeKind::kCapture: return run_capture(node, frame, out);
      case NodeKind::kWith: return run_with(node, frame, out);
      case NodeKind::kBreak: return Flow::kBreak;
      case NodeKind::kContinue: return Flow::kContinue;
      default:  // a kBody, or a kScope that holds only a body
        for (const Node& child : children) {
          if (const Flow flow = run(child, frame, out); flow != Flow::kNext) return flow;
        }
        return Flow::kNext;
    }
  }

 private:
  [[gnu::noinline]] Flow run_loop(const Node& node, Frame& frame, Text& out) {
    const Node& scope = node.children[1];
    const Node& condition = node.children[2];
    const Node& otherwise = node.children[3];
    const auto passes = [&](const Value& item) {
      Frame inner(condition, &frame, globals_);
      assign(condition.children[0], item, inner);
      return is_true(value_of(condition.children[1], inner));
    };
    LoopState loop(value_of(node.children[0], frame),
                   condition.present() ? LoopState::Filter(passes) : nullptr);
    Frame inner(scope, &frame, globals_);
    bool finished_a_pass = false;  // as in Jinja2, `else` runs unless some iteration ran to its end
    while (loop.advance()) {
      line_ = node.line;
      inner.restart();
      assign(scope.children[0], loop.item(), inner);
      inner.at(scope.children[1].slot_ref) = loop.variable();
      const Flow flow = run(scope.children[2], inner, out);
      if (flow == Flow::kBreak) break;
      finished_a_pass = finished_a_pass || flow == Flow::kNext;
    }
    if (finished_a_pass || !otherwise.present()) return Flow::kNext;
    Frame last(otherwise, &frame, globals_);
    return run(otherwise, last, out);
  }

  [[gnu::noinline]] Flow run_capture(const Node& node, Frame& frame, Text& out) {
    const Node& scope = node.children[0];
    Frame inner(scope, &frame, globals_);
    Text text;
    if (const Flow flow = run(scope.children[1], inner, text); flow != Flow::kNext) return flow;
    inner.at(scope.children[0].slot_ref) = Value::string(std::move(text));
    const Value result = value_of(scope.children[2], inner);
    if (node.children[1].present()) {
      assign(node.children[1], result, frame);
    } else {
      out.append(result.text());
    }
    return Flow::kNext;
  }

  [[gnu::noinline]] Flow run_with(const Node& node, Frame& frame, Text& out) {
    const Node& scope = node.children[1];
    Frame inner(scope, &frame, globals_);
    assign(scope.children[0], value_of(node.children[0], frame), inner);
    return run(scope.children[1], inner, out);
  }

  [[gnu::noinline]] void assign(const Node& target, const Value& value, Frame& frame) {
    if (target.kind == NodeKind::kField) {
      set_field(value_of(target.children[0], frame), target.value, value);
    } else if (target.kind == NodeKind::kTuple) {
      const DepthGuard nesting;
      const Value parts = iterate(value);
      const size_t count = target.children.size();
      if (parts.items().size() != count)
        reject("cannot unpack {} values into {}", parts.items().size(), count);
      spend(count);
      for (size_t i = 0; i < count; ++i) assign(target.children[i], parts.items()[i], frame);
    } else {
      frame.at(target.slot_ref) = value;
    }
  }

  Value value_of(const Node& node, Frame& frame) {
    const DepthGuard nesting;
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case NodeKind::kAbsent:
      case NodeKind::kConstant: return node.value;
      case NodeKind::kLoad: {
        const Value& value = frame.at(node.slot_ref);
        return value.is(Kind::kMissing) ? Value::undefined(node.value) : value;
      }
      case NodeKind::kAnd:
      case NodeKind::kOr: {
        Value left = value_of(children[0], frame);
        if (is_true(left) == (node.kind == NodeKind::kOr)) return left;
        return value_of(children[1], frame);
      }
      case NodeKind::kConditional: {
        const Node& chosen = children[is_true(value_of(children[0], frame)) ? 1 : 2];
        return chosen.present() ? value_of(chosen, frame) : Value::undefined();
      }
      case NodeKind::kList:
      case NodeKind::kTuple:
      case NodeKind::kDict: return collection(node, frame);
      case NodeKind::kSlice: return slice(node, frame);
      case NodeKind::kCompare: return comparison(node, frame);
      case NodeKind::kCall:
      case NodeKind::kFilter:
      case NodeKind::kTest: return call(node, frame);
      case NodeKind::kMacro: return macro(node, frame);
      default: return operation(node, frame);
    }
  }

  [[gnu::noinline]] Value operation(const Node& node, Frame& frame) {
    const Value a = value_of(node.children[0], frame);
    const Value b = node.children.size() > 1 ? value_of(node.children[1], frame) : Value();
    line_ = node.line;
    switch (node.kind) {
      case NodeKind::kAttribute: return get_attribute(a, node.value);
      case NodeKind::kItem: return get_item(a, b);
      case NodeKind::kNot: return Value::boolean(!is_true(a));
      case NodeKind::kNegative: return negate(a);
      case NodeKind::kPositive:
        return a.is_integer() ? Value::integer(a.as_integer()) : Value::real(a.as_real());
      default: return compute(node.op, a, b);
    }
  }

  [[gnu::noinline]] Value collection(const Node& node, Frame& frame) {
    const MemoryCharge charge(node.children.size() * sizeof(Value));
    Items items;
    items.reserve(node.children.size());
    for (const Node& child : node.children) items.push_back(value_of(child, frame));
    line_ = node.line;
    if (node.kind != NodeKind::kDict) {
      return Value::sequence(std::move(items),
                             node.kind == NodeKind::kList ? Kind::kList : Kind::kTuple);
    }
    Entries entries;
    for (size_t i = 0; i < items.size(); i += 2)
      set_entry(entries, items[i], std::move(items[i + 1]));
    return Value::dict(std::move(entries));
  }

  [[gnu::noinline]] Value slice(const Node& node, Frame& frame) {
    const Value object = value_of(node.children[0], frame);
    const Value start = value_of(node.children[1], frame);
    const Value stop = value_of(node.children[2], frame);
    const Value step = value_of(node.children[3], frame);
    line_ = node.line;
    return get_slice(object, start, stop, step);
  }

  [[gnu::noinline]] Value comparison(const Node& node, Frame& frame) {
    Value left = value_of(node.children[0], frame);
    for (size_t i = 1; i < node.children.size(); ++i) {
      const Node& operand = node.children[i];
      Value right = value_of(operand.children[0], frame);
      line_ = operand.line;
      if (!compare(operand.op, left, right)) return Value::boolean(false);
      left = std::move(right);
    }
    return Value::boolean(true);
  }

  [[gnu::noinline]] void add_argument(const Node& node, Frame& frame, Arguments& arguments) {
    const bool is_plain = node.kind != NodeKind::kNamed && node.kind != NodeKind::kSpread &&
                          node.kind != NodeKind::kSpreadNamed;
    Value value = value_of(is_plain ? node : node.children[0], frame);
    if (is_plain) {
      arguments.positional.push_back(std::move(value));
    } else if (node.kind == NodeKind::kNamed) {
      add_named(arguments, node.value, std::move(value));
    } else if (node.kind == NodeKind::kSpread) {
      const Value all = iterate(value);
      spend(all.items().size());
      arguments.positional.insert(arguments.positional.end(), all.items().begin(),
                                  all.items().end());
    } else {
      if (!value.is(Kind::kDict)) wrong_type("a dict after **", value);
      for (const auto& [name, item] : value.entries()) add_named(arguments, name, item);
    }
    if (arguments.positional.size() + arguments.named.size() > kMaxArguments) {
      reject("a call has more than the limit of {} arguments", kMaxArguments);
    }
  }

  [[gnu::noinline]] Value call(const Node& node, Frame& frame) {
    const Value subject = value_of(node.children[0], frame);
    Arguments arguments;
    for (size_t i = 1; i < node.children.size(); ++i)
      add_argument(node.children[i], frame, arguments);
    line_ = node.line;
    if (node.kind != NodeKind::kCall) {
      if (node.builtin == nullptr)
        reject_unknown(node.kind == NodeKind::kFilter ? "filter" : "test", node.value.bytes());
      return call_builtin(*node.builtin, subject, arguments);
    }
    if (!subject.is(Kind::kFunction)) wrong_type("a function", subject);
    Value result = subject.object<Function>().call(arguments);
    line_ = node.line;
    return result;
  }

  [[gnu::noinline]] Value macro(const Node& node, Frame& frame) {
    return Value::function([this, &node, home = frame.handle()](Arguments& arguments) {
      if (*home == nullptr)
        unsupported("calling a macro after the block that defines it has ended");
      const Node& scope = node.children[0];
      Frame inner(scope, *home, globals_);
      bind_arguments(node, arguments, inner);
      const std::vector<Node>& parameters = scope.children[0].children;
      for (size_t i = 0; i < parameters.size(); ++i) {
        Value& value = inner.at(parameters[i].slot_ref);
        if (value.is(Kind::kMissing)) value = value_of(scope.children[1].children[i], inner);
      }
      Text text;
      run(scope.children[5], inner, text);
      return Value::string(std::move(text));
    });
  }

  const Items& globals_;
  int line_ = 1;  // the template line being evaluated, for error messages
};

}  // namespace

Text evaluate(const Program& program, const Items& globals) {
  Evaluator evaluator(globals);
  try {
    Frame frame(program.root, nullptr, globals);
    Text out;
    evaluator.run(program.root, frame, out);
    return out;
  } catch (const Error& error) {
    fail_at(evaluator.line(), error.what(), error.code());
  }
}

}  // namespace onebit::jinja
