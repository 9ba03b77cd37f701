#include "jinja/expression_parser.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/log.h"
#include "jinja/read_real.h"

namespace onebit::jinja {
namespace {

struct Spelling {
  std::string_view text;
  Operator op;
  int precedence;
};

constexpr int kComparing = 0;
constexpr Spelling kOperators[] = {
    {"==", Operator::kEqual, kComparing},
    {"!=", Operator::kNotEqual, kComparing},
    {"<", Operator::kLess, kComparing},
    {"<=", Operator::kLessOrEqual, kComparing},
    {">", Operator::kGreater, kComparing},
    {">=", Operator::kGreaterOrEqual, kComparing},
    {"in", Operator::kIn, kComparing},
    {"not", Operator::kNotIn, kComparing},
    {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},
    {"~", Operator::kConcatenate, 2},
    {"*", Operator::kMultiply, 3},
    {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3},
    {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, 4},
};

const Spelling* find_operator(const Token& token) {
  if (token.kind != TokenKind::kOperator && token.kind != TokenKind::kName) return nullptr;
  const auto* found = std::ranges::find(kOperators, token.text, &Spelling::text);
  return found == std::end(kOperators) ? nullptr : found;
}

Node constant(int line, Value value) {
  return {.kind = NodeKind::kConstant, .line = line, .value = std::move(value)};
}

}  // namespace

void adopt(Node& parent, Node child) {
  if (child.height >= kMaxTreeHeight) {
    fail_at(parent.line,
            fmt::format("operators and blocks chain deeper than the limit of {}", kMaxTreeHeight));
  }
  parent.height = std::max(parent.height, child.height + 1);
  parent.children.push_back(std::move(child));
}

Node named_node(NodeKind kind, int line, std::string_view name) {
  return {.kind = kind, .line = line, .value = Value::string(name)};
}

ExpressionParser::Level::Level(ExpressionParser& parser) : nesting_(parser.nesting_) {
  if (nesting_ == kMaxSourceNesting) {
    fail_at(parser.line(),
            fmt::format("brackets and blocks nest deeper than the limit of {}", kMaxSourceNesting));
  }
  ++nesting_;
}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() { return tokens_[std::min(next_++, tokens_.size() - 1)]; }

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::kName || token.kind == TokenKind::kOperator) &&
         token.text == word;
}

bool ExpressionParser::skip(std::string_view word) {
  if (!sees(word)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!skip(word)) unexpected(fmt::format("'{}'", word));
}

const Token& ExpressionParser::expect(TokenKind kind, std::string_view what) {
  if (peek().kind != kind) unexpected(what);
  return take();
}

void ExpressionParser::unexpected(std::string_view wanted) const {
  fail_at(line(), fmt::format("expected {}, but got '{}'", wanted, printable(peek().text, 40)));
}

Node ExpressionParser::expression(bool conditional) {
  const Level level(*this);
  Node node = logical(NodeKind::kOr);
  while (conditional && skip("if")) {
    Node condition = logical(NodeKind::kOr);
    Node otherwise = skip("else") ? expression() : Node{};
    const int start = node.line;
    node = make_node(NodeKind::kConditional, start, std::move(condition), std::move(node),
                     std::move(otherwise));
  }
  return node;
}

Node ExpressionParser::tuple(bool conditional) {
  Node first = expression(conditional);
  if (!sees(",")) return first;
  Node node = make_node(NodeKind::kTuple, line(), std::move(first));
  while (skip(",") && !sees(")") && peek().kind != TokenKind::kCloseTag &&
         peek().kind != TokenKind::kClosePrint) {
    adopt(node, expression(conditional));
  }
  return node;
}

Node ExpressionParser::logical(NodeKind kind) {
  const auto operand = [&] { return kind == NodeKind::kOr ? logical(NodeKind::kAnd) : negation(); };
  Node node = operand();
  while (sees(kind == NodeKind::kOr ? "or" : "and")) {
    const int at = take().line;
    node = make_node(kind, at, std::move(node), operand());
  }
  return node;
}

Node ExpressionParser::negation() {
  if (!sees("not")) return comparison();
  const Level level(*this);
  const int at = take().line;
  return make_node(NodeKind::kNot, at, negation());
}

Node ExpressionParser::comparison() {
  Node node = make_node(NodeKind::kCompare, line());
  adopt(node, binary(kComparing + 1));
  for (const Spelling* sign = nullptr; (sign = find_operator(peek())) != nullptr;) {
    const int at = take().line;
    if (sign->op == Operator::kNotIn) expect("in");
    adopt(node, make_node(NodeKind::kOperand, at, binary(kComparing + 1)));
    node.children.back().op = sign->op;
  }
  return std::move(node.children.size() == 1 ? node.children[0] : node);
}

// Parses binary operators by precedence. As in Jinja2, all are left-associative, even **.
Node ExpressionParser::binary(int precedence) {
  Node node = unary(true);
  for (const Spelling* sign = nullptr;
       (sign = find_operator(peek())) != nullptr && sign->precedence >= precedence;) {
    const int at = take().line;
    node = make_node(NodeKind::kBinary, at, std::move(node), binary(sign->precedence + 1));
    node.op = sign->op;
  }
  return node;
}

Node ExpressionParser::unary(bool with_filters) {
  Node node;
  if (sees("-") || sees("+")) {
    const Level level(*this);
    const Token& sign = take();
    node = make_node(sign.text == "-" ? NodeKind::kNegative : NodeKind::kPositive, sign.line,
                     unary(false));
  } else {
    node = postfix(primary());
  }
  while (with_filters) {
    if (skip("|")) {
      node = filter(std::move(node));
    } else if (skip("is")) {
      node = test(std::move(node));
    } else if (sees("(")) {
      node = with_arguments(make_node(NodeKind::kCall, line(), std::move(node)));
    } else {
      break;
    }
  }
  return node;
}

Node ExpressionParser::primary() {
  const int at = line();
  if (skip("true") || skip("True")) return constant(at, Value::boolean(true));
  if (skip("false") || skip("False")) return constant(at, Value::boolean(false));
  if (skip("none") || skip("None")) return constant(at, Value::none());
  if (peek().kind == TokenKind::kName) return named_node(NodeKind::kLoad, at, take().text);
  if (peek().kind == TokenKind::kInteger || peek().kind == TokenKind::kFloat) return number();
  if (peek().kind == TokenKind::kString) {
    std::string text;
    while (peek().kind == TokenKind::kString) text += take().text;
    return named_node(NodeKind::kConstant, at, text);
  }
  if (skip("[")) return collection(NodeKind::kList, "]");
  if (skip("{")) return collection(NodeKind::kDict, "}");
  if (!skip("(")) unexpected("an expression");
  Node node = sees(")") ? make_node(NodeKind::kTuple, at) : tuple();
  expect(")");
  return node;
}

Node ExpressionParser::number() {
  const Token& token = take();
  const char* begin = token.text.data();
  const char* end = begin + token.text.size();
  const bool is_float = token.kind == TokenKind::kFloat;
  const int prefix = token.text.size() > 1 ? token.text[1] | 0x20 : 0;
  const int base = prefix == 'x' ? 16 : (prefix == 'o' ? 8 : (prefix == 'b' ? 2 : 10));
  double real = 0;
  uint64_t whole = 0;
  const auto read = is_float ? read_real(begin, end, real)
                             : std::from_chars(begin + (base == 10 ? 0 : 2), end, whole, base);
  if (read.ec != std::errc() || read.ptr != end) {
    fail_at(token.line,
            fmt::format("the number {} is malformed or out of range", printable(token.text, 40)));
  }
  return constant(token.line, is_float ? Value::real(real) : Value::unsigned_integer(whole));
}

Node ExpressionParser::collection(NodeKind kind, std::string_view closing) {
  Node node = make_node(kind, line());
  while (!sees(closing)) {
    adopt(node, expression());
    if (kind == NodeKind::kDict) {
      expect(":");
      adopt(node, expression());
    }
    if (!skip(",")) break;
  }
  expect(closing);
  return node;
}

Node ExpressionParser::postfix(Node node) {
  while (true) {
    const int at = line();
    if (sees("(")) {
      node = with_arguments(make_node(NodeKind::kCall, at, std::move(node)));
    } else if (skip("[")) {
      node = subscript(std::move(node));
    } else if (!skip(".")) {
      return node;
    } else if (peek().kind == TokenKind::kInteger) {
      node = make_node(NodeKind::kItem, at, std::move(node), number());
    } else {
      node = make_node(NodeKind::kAttribute, at, std::move(node));
      node.value = Value::string(expect(TokenKind::kName, "a name after the dot").text);
    }
  }
}

Node ExpressionParser::subscript(Node object) {
  Node node = make_node(NodeKind::kItem, line(), std::move(object));
  adopt(node, sees(":") ? Node{} : tuple());
  if (skip(":")) {
    node.kind = NodeKind::kSlice;
    adopt(node, sees(":") || sees("]") ? Node{} : expression());
    adopt(node, skip(":") && !sees("]") ? expression() : Node{});
  }
  expect("]");
  return node;
}

Node ExpressionParser::dotted_name(NodeKind kind, Node input) {
  Node node = make_node(kind, line(), std::move(input));
  std::string name = expect(TokenKind::kName, "the name of a filter or a test").text;
  while (skip(".")) name += "." + expect(TokenKind::kName, "a name after the dot").text;
  node.value = Value::string(name);
  return node;
}

Node ExpressionParser::filter(Node input) {
  Node node = dotted_name(NodeKind::kFilter, std::move(input));
  if (sees("(")) return with_arguments(std::move(node));
  return node;
}

Node ExpressionParser::test(Node input) {
  const bool negated = skip("not");
  Node node = dotted_name(NodeKind::kTest, std::move(input));
  const bool sees_operand = peek().kind >= TokenKind::kName && peek().kind <= TokenKind::kFloat;
  if (sees("(")) {
    node = with_arguments(std::move(node));
  } else if ((sees_operand || sees("[") || sees("{")) && !sees("else") && !sees("or") &&
             !sees("and")) {
    if (sees("is")) fail_at(line(), "tests cannot be chained with 'is'");
    adopt(node, postfix(primary()));
  }
  if (negated) return make_node(NodeKind::kNot, line(), std::move(node));
  return node;
}

Node ExpressionParser::with_arguments(Node call) {
  expect("(");
  std::set<std::string_view> seen;  // keyword names, "*" and "**"
  while (!sees(")")) {
    const Token& start = peek();
    const bool is_named = start.kind == TokenKind::kName && sees("=", 1);
    const bool is_plain = !is_named && !sees("*") && !sees("**");
    if (seen.contains("**") || (is_plain ? !seen.empty() : !seen.insert(start.text).second)) {
      fail_at(start.line, "an argument is repeated or out of order");
    }
    if (is_plain) {
      adopt(call, expression());
    } else {
      take();
      if (is_named) take();
      const NodeKind spread = start.text == "*" ? NodeKind::kSpread : NodeKind::kSpreadNamed;
      Node argument = named_node(is_named ? NodeKind::kNamed : spread, start.line, start.text);
      adopt(argument, expression());
      adopt(call, std::move(argument));
    }
    if (!skip(",")) break;
  }
  expect(")");
  return call;
}

}  // namespace onebit::jinja
