#include <gtest/gtest.h>

#include "base/error.h"
#include "grammar/gbnf.h"
#include "grammar/schema.h"
#include "grammar/walk.h"

namespace onebit::grammar {
namespace {

Matcher matcher_for(std::string_view gbnf, const Tokenizer& tokenizer) {
  Builder builder;
  const NodeId root = add_gbnf(builder, gbnf, &tokenizer);
  return {builder.finish(), std::make_shared<TokenIndex>(tokenizer), root};
}

std::vector<Token> allowed(Matcher& matcher, const Tokenizer& tokenizer) {
  std::vector<Token> tokens;
  const std::span<const uint64_t> mask = matcher.allowed();
  for (Token token = 0; token < 64 * std::ssize(mask); ++token) {
    if (has_bit(mask, token)) tokens.push_back(token);
  }
  EXPECT_LT(tokens.back(), tokenizer.size());
  return tokens;
}

TEST(Matcher, MasksAreThoseOfTryingEachToken) {
  for (const char* schema :
       {"{}", R"({"type": "string", "maxLength": 34})", R"({"type": "string", "minLength": 40})",
        R"({"items": {"type": "string", "maxLength": 3}, "type": "array"})",
        R"({"type": "string", "pattern": "^[^b]{2,40}€$"})"}) {
    Builder builder;
    const NodeId rule = add_schema(builder, schema).rule;
    const auto grammar = builder.finish();
    for (uint32_t seed = 0; seed < 10; ++seed) {
      const Walk result = walk(grammar, rule, seed, 60);
      EXPECT_TRUE(result.masks_agree) << schema << result.text;
      EXPECT_TRUE(!result.ended || parse_json(result.text)) << result.text;
    }
  }
}

TEST(Matcher, ATokenMayEndInsideACharacter) {
  const Tokenizer tokenizer = small_vocabulary({"ab", "a\xE2", "\x82\xAC", "\x82\xAD"});
  Matcher matcher = matcher_for(R"(root ::= "a" [€₤])", tokenizer);
  EXPECT_EQ(allowed(matcher, tokenizer), (std::vector<Token>{'a', 257}));
  matcher.accept(257);
  EXPECT_EQ(allowed(matcher, tokenizer), (std::vector<Token>{0x82, 258}));
  EXPECT_THROW(matcher.accept(259), Error);
  matcher.accept(258);
  EXPECT_EQ(allowed(matcher, tokenizer), std::vector<Token>{tokenizer.size() - 1});
}

TEST(Matcher, ATokenThatIsNamedMatchesOnlyAsItself) {
  const Tokenizer tokenizer = small_vocabulary({"ab"});
  enum : Token { kThink = 257, kMark, kEndOfText };
  Matcher free = matcher_for("root ::= .*", tokenizer);
  EXPECT_TRUE(has_bit(free.allowed(), kThink));
  EXPECT_FALSE(has_bit(free.allowed(), kMark));

  Matcher named = matcher_for("root ::= <think> !<[258]>* <|mark|> .*", tokenizer);
  EXPECT_EQ(allowed(named, tokenizer), std::vector<Token>{kThink});
  named.accept(kThink);
  EXPECT_EQ(std::ssize(allowed(named, tokenizer)), kEndOfText);
  named.accept(kMark);
  EXPECT_FALSE(has_bit(named.allowed(), kThink));
  EXPECT_TRUE(has_bit(named.allowed(), kEndOfText));
}

TEST(Matcher, KeepsItsPlaceWhenItForgetsOldStates) {
  const Tokenizer tokenizer = small_vocabulary({"ab"});
  Matcher matcher = matcher_for(R"(root ::= "[" root "]" | "x"{20000})", tokenizer);
  for (const char byte :
       std::string(10000, '[') + std::string(20000, 'x') + std::string(10000, ']')) {
    ASSERT_TRUE(has_bit(matcher.allowed(), byte));
    ASSERT_FALSE(has_bit(matcher.allowed(), tokenizer.size() - 1));
    matcher.accept(byte);
  }
  EXPECT_EQ(allowed(matcher, tokenizer), std::vector<Token>{tokenizer.size() - 1});
}

}  // namespace
}  // namespace onebit::grammar
