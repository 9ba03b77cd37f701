// Binds variables to frame slots before rendering, by Jinja2's scoping rules. A frame owns every
// name that it assigns, even under an `if`, and every name that it reads and no outer frame owns.
// Inner frames see all of those names, wherever in the frame they are assigned.

#include <map>
#include <optional>

#include "base/log.h"
#include "jinja/builtins.h"
#include "jinja/lexer.h"
#include "jinja/syntax.h"

namespace onebit::jinja {
namespace {

using Indices = std::map<std::string_view, int>;  // the keys point into the tree

bool branches(const Node& node) {
  return node.kind == NodeKind::kIf || node.kind == NodeKind::kConditional;
}

class Resolver {
 public:
  explicit Resolver(std::vector<std::string>& globals) : globals_(globals) {}

  void resolve_scope(Node& scope) {
    frames_.emplace_back();
    for (const Node& child : scope.children) declare(child, scope.slots, false);
    for (Node& child : scope.children) bind(child, false);
    frames_.pop_back();
  }

 private:
  std::optional<SlotRef> find(std::string_view name) const {
    for (int up = 0; up < static_cast<int>(frames_.size()); ++up) {
      const Indices& frame = frames_[frames_.size() - 1 - up];
      if (const auto found = frame.find(name); found != frame.end())
        return SlotRef{up, found->second};
    }
    return {};
  }

  Slot global(std::string_view name) {
    const auto [entry, is_new] =
        global_indices_.try_emplace(name, static_cast<int>(globals_.size()));
    if (is_new) globals_.emplace_back(name);
    return {Slot::Start::kGlobal, {0, entry->second}};
  }

  void declare(const Node& node, std::vector<Slot>& slots, bool in_branch) {
    if (node.kind == NodeKind::kScope) return;
    for (const Node& child : node.children) declare(child, slots, in_branch || branches(node));
    if (node.kind != NodeKind::kLoad && node.kind != NodeKind::kStore &&
        node.kind != NodeKind::kParameter)
      return;
    const std::string_view name = node.value.bytes();
    const std::optional<SlotRef> known = find(name);
    if (known && (known->up == 0 || node.kind == NodeKind::kLoad)) return;
    Slot slot;
    if (node.kind == NodeKind::kStore && known) {
      slot = {Slot::Start::kOuter, *known};
    } else if (node.kind == NodeKind::kLoad || (node.kind == NodeKind::kStore && in_branch)) {
      slot = global(name);
    }
    frames_.back()[name] = static_cast<int>(slots.size());
    slots.push_back(slot);
  }

  void bind(Node& node, bool in_branch) {
    if (node.kind == NodeKind::kScope) return resolve_scope(node);
    for (Node& child : node.children) bind(child, in_branch || branches(node));
    if (node.kind == NodeKind::kLoad || node.kind == NodeKind::kStore ||
        node.kind == NodeKind::kParameter) {
      node.slot_ref = *find(node.value.bytes());
    } else if (node.kind == NodeKind::kFilter || node.kind == NodeKind::kTest) {
      const bool is_filter = node.kind == NodeKind::kFilter;
      node.builtin = is_filter ? find_filter(node.value.bytes()) : find_test(node.value.bytes());
      // As in Jinja2, an unknown filter or test inside a conditional is an error only if it is
      // reached.
      if (node.builtin == nullptr && !in_branch) {
        fail_at(node.line, fmt::format("there is no {} '{}'", is_filter ? "filter" : "test",
                                       printable(node.value.bytes())));
      }
    }
  }

  std::vector<Indices> frames_;
  std::vector<std::string>& globals_;
  Indices global_indices_;
};

}  // namespace

Program resolve(Node root) {
  Program program{.root = std::move(root)};
  Resolver(program.globals).resolve_scope(program.root);
  return program;
}

}  // namespace onebit::jinja
