// Parses Jinja statements, on top of ExpressionParser.

#include <algorithm>
#include <initializer_list>

#include "base/log.h"
#include "jinja/expression_parser.h"

namespace onebit::jinja {
namespace {

// The hidden variable that holds the rendered body of a `{% set %}` or `{% filter %}` block. The
// space in its name keeps templates from using it.
constexpr std::string_view kCaptured = " captured";

const Node* first_mention(const Node& node, std::string_view name) {
  const bool is_variable = node.kind == NodeKind::kLoad || node.kind == NodeKind::kStore ||
                           node.kind == NodeKind::kParameter;
  if (is_variable && node.line > 0 && node.value.bytes() == name) return &node;
  for (const Node& child : node.children) {
    if (const Node* found = first_mention(child, name)) return found;
  }
  return nullptr;
}

// A parameter that Jinja supplies, such as `caller`. Its line is 0, which distinguishes it from one
// written in the template.
Node implicit_parameter(std::string_view name) { return named_node(NodeKind::kParameter, 0, name); }

class Parser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  Node run() { return make_node(NodeKind::kScope, 1, statements({}, 1)); }

 private:
  using Names = std::initializer_list<std::string_view>;

  void close_tag() { expect(TokenKind::kCloseTag, "'%}'"); }

  // Parses statements up to a tag named in `ends`, or to the end of the template if `ends` is
  // empty.
  Node statements(Names ends, int opening_line) {
    Node body = make_node(NodeKind::kBody, opening_line);
    while (peek().kind != TokenKind::kEnd) {
      const Token& token = take();
      if (token.kind == TokenKind::kText) {
        adopt(body, make_node(NodeKind::kPrint, token.line,
                              named_node(NodeKind::kConstant, token.line, token.text)));
      } else if (token.kind == TokenKind::kOpenPrint) {
        adopt(body, make_node(NodeKind::kPrint, token.line, tuple()));
        expect(TokenKind::kClosePrint, "'}}'");
      } else if (std::ranges::any_of(ends, [&](std::string_view end) { return sees(end); })) {
        return body;
      } else {
        adopt(body, statement());
        close_tag();
      }
    }
    if (ends.size() != 0)
      fail_at(body.line, fmt::format("the block has no '{}'", *std::rbegin(ends)));
    return body;
  }

  Node block(Names ends) {
    const Level level(*this);
    skip(":");
    const int at = line();
    close_tag();
    return statements(ends, at);
  }

  Node block_to(std::string_view end) {
    Node body = block({end});
    take();
    return body;
  }

  // Parses the body of a macro, in which `break` cannot leave an enclosing loop.
  Node function_block_to(std::string_view end) {
    const int loops = std::exchange(open_loops_, 0);
    Node body = block_to(end);
    open_loops_ = loops;
    return body;
  }

  Node statement() {
    const Token& tag = expect(TokenKind::kName, "the name of a tag");
    const std::string& name = tag.text;
    if (name == "if") return if_statement(tag.line);
    if (name == "for") return for_statement(tag.line);
    if (name == "set") return set_statement(tag.line);
    if (name == "macro") return macro_statement(tag.line);
    if (name == "call") return call_statement(tag.line);
    if (name == "with") return with_statement(tag.line);
    if (name == "filter") return capture(tag.line, true, "endfilter", {});
    if (name == "print") return make_node(NodeKind::kPrint, tag.line, expression());
    if (name == "generation") {
      return scoped(make_node(NodeKind::kTuple, tag.line), make_node(NodeKind::kTuple, tag.line),
                    function_block_to("endgeneration"));
    }
    if (name == "break" || name == "continue") {
      if (open_loops_ == 0) fail_at(tag.line, fmt::format("'{}' is outside a loop", name));
      return make_node(name == "break" ? NodeKind::kBreak : NodeKind::kContinue, tag.line);
    }
    for (const std::string_view other :
         {"include", "import", "from", "extends", "block", "autoescape"}) {
      if (name == other)
        fail_at(tag.line, fmt::format("the tag '{}' is not supported", name),
                ErrorCode::kUnsupported);
    }
    fail_at(tag.line, fmt::format("unexpected tag '{}'", printable(name, 40)));
  }

  Node variable(NodeKind kind) {
    for (const std::string_view constant : {"true", "false", "none", "True", "False", "None"}) {
      if (sees(constant)) unexpected("a variable's name");
    }
    const Token& name = expect(TokenKind::kName, "a variable's name");
    return named_node(kind, name.line, name.text);
  }

  Node one_target(NodeKind kind) {
    if (skip("(")) {
      const Level level(*this);
      Node node = targets(kind);
      expect(")");
      return node;
    }
    if (kind == NodeKind::kStore && sees(".", 1)) {
      Node space = variable(NodeKind::kLoad);
      take();
      Node field = named_node(NodeKind::kField, space.line,
                              expect(TokenKind::kName, "a name after the dot").text);
      adopt(field, std::move(space));
      return field;
    }
    if (sees("loop") && loop_variables_ > 0)
      fail_at(line(), "'loop' cannot be assigned to in a loop");
    return variable(kind);
  }

  Node targets(NodeKind kind) {
    Node first = one_target(kind);
    if (!sees(",")) return first;
    Node node = make_node(NodeKind::kTuple, line(), std::move(first));
    while (skip(",") && !sees(")")) adopt(node, one_target(kind));
    return node;
  }

  Node if_statement(int at) {
    Node node = make_node(NodeKind::kIf, at);
    do {
      adopt(node, tuple(false));
      adopt(node, block({"elif", "else", "endif"}));
    } while (skip("elif"));
    if (take().text == "else") adopt(node, block_to("endif"));
    return node;
  }

  Node for_statement(int at) {
    ++loop_variables_;
    Node target = targets(NodeKind::kParameter);
    expect("in");
    Node items = tuple(false);
    Node condition = skip("if") ? make_node(NodeKind::kScope, at, target, expression()) : Node{};
    if (sees("recursive"))
      fail_at(line(), "a recursive loop is not supported", ErrorCode::kUnsupported);
    ++open_loops_;
    Node body = block({"else", "endfor"});
    --open_loops_;
    Node otherwise =
        take().text == "else" ? make_node(NodeKind::kScope, at, block_to("endfor")) : Node{};
    --loop_variables_;
    Node scope = make_node(NodeKind::kScope, at, std::move(target), implicit_parameter("loop"),
                           std::move(body));
    return make_node(NodeKind::kFor, at, std::move(items), std::move(scope), std::move(condition),
                     std::move(otherwise));
  }

  Node set_statement(int at) {
    Node target = targets(NodeKind::kStore);
    if (skip("=")) return make_node(NodeKind::kSet, at, tuple(), std::move(target));
    return capture(at, false, "endset", std::move(target));
  }

  Node capture(int at, bool starts_with_filter, std::string_view end, Node target) {
    Node result = named_node(NodeKind::kLoad, at, kCaptured);
    while (std::exchange(starts_with_filter, false) || skip("|"))
      result = filter(std::move(result));
    Node scope = make_node(NodeKind::kScope, at, implicit_parameter(kCaptured), block_to(end),
                           std::move(result));
    return make_node(NodeKind::kCapture, at, std::move(scope), std::move(target));
  }

  static Node scoped(Node values, Node names, Node body) {
    const int at = values.line;
    return make_node(NodeKind::kWith, at, std::move(values),
                     make_node(NodeKind::kScope, at, std::move(names), std::move(body)));
  }

  Node with_statement(int at) {
    Node names = make_node(NodeKind::kTuple, at);
    Node values = make_node(NodeKind::kTuple, at);
    while (peek().kind != TokenKind::kCloseTag) {
      if (!names.children.empty()) expect(",");
      adopt(names, targets(NodeKind::kParameter));
      expect("=");
      adopt(values, expression());
    }
    return scoped(std::move(values), std::move(names), block_to("endwith"));
  }

  // Parses a macro's parameter list into a kScope that holds the parameters and their defaults.
  Node signature(int at) {
    Node names = make_node(NodeKind::kTuple, at);
    Node defaults = make_node(NodeKind::kTuple, at);
    if (skip("(")) {
      while (!skip(")")) {
        if (!names.children.empty()) expect(",");
        if (names.children.size() == kMaxArguments)
          fail_at(line(), "a macro has too many parameters");
        if (first_mention(names, peek().text) != nullptr)
          fail_at(line(), "a macro's parameter is repeated");
        adopt(names, variable(NodeKind::kParameter));
        if (!defaults.children.empty() && defaults.children.back().present() && !sees("="))
          unexpected("a default");
        adopt(defaults, skip("=") ? expression() : Node{});
      }
    }
    return make_node(NodeKind::kScope, at, std::move(names), std::move(defaults));
  }

  // Parses the rest of a macro. As in Jinja2, it accepts `caller`, `varargs` and `kwargs` only if
  // its body mentions them.
  Node macro(std::string_view name, Node scope, std::string_view end) {
    Node body = function_block_to(end);
    for (const std::string_view special : {"caller", "varargs", "kwargs"}) {
      const Node* use = first_mention(body, special);
      const bool used = use != nullptr && use->kind == NodeKind::kLoad;
      adopt(scope, used && first_mention(scope.children[0], special) == nullptr
                       ? implicit_parameter(special)
                       : Node{});
    }
    adopt(scope, std::move(body));
    Node node = named_node(NodeKind::kMacro, scope.line, name);
    adopt(node, std::move(scope));
    return node;
  }

  Node macro_statement(int at) {
    Node target = variable(NodeKind::kStore);
    if (!sees("(")) unexpected("'('");
    Node function = macro(target.value.bytes(), signature(at), "endmacro");
    return make_node(NodeKind::kSet, at, std::move(function), std::move(target));
  }

  Node call_statement(int at) {
    Node scope = signature(at);
    Node call = expression();
    if (call.kind != NodeKind::kCall) fail_at(at, "'call' needs a macro with its arguments");
    Node caller = named_node(NodeKind::kNamed, at, "caller");
    adopt(caller, macro("caller", std::move(scope), "endcall"));
    adopt(call, std::move(caller));
    return make_node(NodeKind::kPrint, at, std::move(call));
  }

  int open_loops_ = 0;      // the loops that a `break` here could leave
  int loop_variables_ = 0;  // all enclosing `for` statements, even those around this macro
};

}  // namespace

Node parse(std::string_view source) { return Parser(tokenize(source)).run(); }

}  // namespace onebit::jinja
