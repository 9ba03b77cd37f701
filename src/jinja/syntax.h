#pragma once

// Jinja's syntax tree, and the three passes over it: parse, resolve and evaluate.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "jinja/operators.h"

namespace onebit::jinja {

constexpr int kMaxSourceNesting = 100;  // the nesting limit for brackets and blocks
constexpr int kMaxTreeHeight = 300;     // each operator of a chain such as a + b + c adds one

// The kinds of syntax node. A kind's comment gives its Node::value after "=", and then its
// children. "?" marks a child that may be kAbsent.
enum class NodeKind : uint8_t {
  kAbsent,  // an optional child that is not there

  kConstant,     // = the constant
  kLoad,         // = the name
  kList,         // items...
  kTuple,        // items..., or targets...
  kDict,         // key, value, ...
  kAttribute,    // = the name; object
  kItem,         // object, key
  kSlice,        // object, start?, stop?, step?
  kCall,         // function, arguments...
  kFilter,       // = the name; input, arguments...
  kTest,         // = the name; input, arguments...
  kNot,          // operand
  kNegative,     // operand
  kPositive,     // operand
  kAnd,          // left, right
  kOr,           // left, right
  kBinary,       // left, right, with `op`
  kCompare,      // first, kOperand...
  kOperand,      // right, with `op`
  kConditional,  // test, then, otherwise?
  kMacro,        // = the name; kScope{kTuple of parameters, kTuple of defaults?, caller?, varargs?,
                 // kwargs?, body}

  kNamed,        // an argument: = the name; value
  kSpread,       // *argument
  kSpreadNamed,  // **argument

  kStore,      // a target: = the name
  kParameter,  // a target that is bound on entering its scope: = the name
  kField,      // a target: = the field's name; namespace

  kBody,     // statements...
  kPrint,    // expression
  kIf,       // test, body, ..., else's body?
  kFor,      // items, kScope{target, loop, body}, kScope{target, test}?, kScope{else's body}?
  kSet,      // expression, target
  kCapture,  // kScope{parameter for the body's text, body, expression}, target?; prints if there is
             // no target
  kWith,     // kTuple of expressions, kScope{kTuple of targets, body}
  kBreak,
  kContinue,

  kScope,  // its children run in a frame of their own
};

// The location of a variable: slot `index` of the frame `up` levels out from the current one.
struct SlotRef {
  int up = 0;
  int index = 0;
};

// How a variable is initialized when its frame is entered.
struct Slot {
  enum class Start : uint8_t { kUnset, kGlobal, kOuter };
  Start start = Start::kUnset;
  SlotRef from;  // for kGlobal, `index` is into Program::globals
};

struct Builtin;

struct Node {
  NodeKind kind = NodeKind::kAbsent;
  Operator op = Operator::kAdd;
  int line = 0;
  int height = 0;
  Value value;
  std::vector<Node> children;

  // Filled in by resolve().
  SlotRef slot_ref;                  // for kLoad, kStore and kParameter
  const Builtin* builtin = nullptr;  // for kFilter and kTest
  std::vector<Slot> slots;           // for kScope: its variables

  bool present() const { return kind != NodeKind::kAbsent; }
};

struct Program {
  Node root;                         // kScope{body}
  std::vector<std::string> globals;  // the variables and functions that the caller supplies
};

Node parse(std::string_view source);

// Binds each variable to a slot by Jinja2's scoping rules, and looks up filters and tests.
Program resolve(Node root);

// Renders the program. A Budget must exist. `globals` is parallel to Program::globals, with
// kMissing for a name that has no value.
Text evaluate(const Program& program, const Items& globals);

}  // namespace onebit::jinja
