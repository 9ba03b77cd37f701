#pragma once

// The recursive-descent parser for Jinja expressions. parser.cpp extends it with statements.

#include <utility>

#include "jinja/lexer.h"
#include "jinja/syntax.h"

namespace onebit::jinja {

// Appends `child` to `parent`. Throws if the tree's height would exceed kMaxTreeHeight.
void adopt(Node& parent, Node child);

template <class... Children>
Node make_node(NodeKind kind, int line, Children&&... children) {
  Node node{.kind = kind, .line = line};
  node.children.reserve(sizeof...(children));
  (adopt(node, std::forward<Children>(children)), ...);
  return node;
}

Node named_node(NodeKind kind, int line, std::string_view name);

class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

 protected:
  // Counts one level of recursion until it is destroyed, and throws past kMaxSourceNesting.
  class Level {
   public:
    explicit Level(ExpressionParser& parser);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --nesting_; }

   private:
    int& nesting_;
  };

  const Token& peek(size_t ahead = 0) const;
  int line() const { return peek().line; }
  const Token& take();
  bool sees(std::string_view word, size_t ahead = 0) const;  // is that token this name or operator?
  bool skip(std::string_view word);
  void expect(std::string_view word);
  const Token& expect(TokenKind kind, std::string_view what);
  [[noreturn]] void unexpected(std::string_view wanted) const;

  Node expression(bool conditional = true);
  Node tuple(bool conditional = true);  // returns a lone expression if no comma follows
  Node filter(Node input);              // call it once the '|' is consumed

 private:
  Node logical(NodeKind kind);
  Node negation();
  Node comparison();
  Node binary(int precedence);
  Node unary(bool with_filters);
  Node primary();
  Node number();
  Node collection(NodeKind kind, std::string_view closing);
  Node postfix(Node node);
  Node subscript(Node object);
  Node test(Node input);
  Node dotted_name(NodeKind kind, Node input);
  Node with_arguments(Node call);

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int nesting_ = 0;
};

}  // namespace onebit::jinja
