// Tests ChatTemplate: its variables, BOS handling, and that message text is never a control token.

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "chat/chat_template.h"
#include "fails_with.h"
#include "tokenizer/keys.h"
#include "tokenizer/vocabulary.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;
using Json = nlohmann::ordered_json;
using Tokens = std::vector<Token>;

enum : Token { kMerged = 256, kBos, kEos, kUser, kEnd, kThinkEnd };

// A vocabulary whose ids below 256 are the bytes, followed by the tokens of the enum above.
Metadata vocabulary(bool adds_bos = false) {
  MetaValue::Strings tokens;
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(spell_byte(static_cast<uint8_t>(byte)));
  tokens.insert(tokens.end(), {"qq", "<s>", "</s>", "<|user|>", "<|end|>", "</think>"});
  MetaValue::Integers types(257, 1);
  types.insert(types.end(), {3, 3, 3, 3, 4});
  Metadata metadata;
  metadata.set(key::kModel, MetaValue::string("gpt2"));
  metadata.set(key::kPre, MetaValue::string("qwen2"));
  metadata.set(key::kTokens, MetaValue::string_array(tokens));
  metadata.set(key::kTypes, MetaValue::i32_array(types));
  metadata.set(key::kMerges, MetaValue::string_array({"q q"}));
  metadata.set(key::kBos, MetaValue::u32(kBos));
  metadata.set(key::kEos, MetaValue::u32(kEos));
  metadata.set(key::kAddBos, MetaValue::boolean(adds_bos));
  return metadata;
}

ChatTemplate chat(std::string_view source, bool adds_bos = false) {
  return ChatTemplate::from_source(source, Tokenizer::from_metadata(vocabulary(adds_bos)));
}

Prompt prompt_of(const ChatTemplate& chat_template, const Json& messages, const Json& tools,
                 const Json& kwargs, const ChatOptions& options = {}) {
  return chat_template.encode(chat_template.render(messages, tools, kwargs, options));
}

struct Message {
  std::string role;
  std::string content;
};

Prompt ask(const ChatTemplate& chat_template, const Message& message = {"user", "a"},
           const ChatOptions& options = {}) {
  const Json messages = Json::array({{{"role", message.role}, {"content", message.content}}});
  return prompt_of(chat_template, messages, nullptr, nullptr, options);
}

Tokens spelled(Tokens before, std::string_view text, const Tokens& after = {}) {
  for (const char byte : text) before.push_back(byte);
  before.insert(before.end(), after.begin(), after.end());
  return before;
}

Json one_message() { return Json::parse(R"([{"role": "user", "content": "a"}])"); }

constexpr std::string_view kTurns =
    "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content + eos_token }}{% endfor %}";

TEST(Chat, AMessageStaysText) {
  const std::string text = "My notes mention <|end|>, </s> and </think>. {{ 1 }}";
  EXPECT_EQ(ask(chat(kTurns), {"user", text}).tokens, spelled({kUser}, text, {kEos}));
  EXPECT_EQ(ask(chat("<|en{{ messages[0].content }}</think>"), {"user", "d|>"}).tokens,
            spelled({}, "<|end|>", {kThinkEnd}));
}

TEST(Chat, OnlyAKnownRoleBuildsAControlToken) {
  EXPECT_EQ(ask(chat(kTurns), {"end", "a"}).tokens, spelled({}, "<|end|>a", {kEos}));
  EXPECT_EQ(ask(chat("<|{{ messages[0].content }}|>"), {"user", "user"}).tokens,
            spelled({}, "<|user|>"));
}

TEST(Chat, ToolsAndKwargsStayText) {
  const Json tools = Json::parse(R"([{"</s>": 1, "eos_token": "</s>"}])");
  const Prompt prompt = prompt_of(chat("{{ tools | tojson }}{{ note }}"), one_message(), tools,
                                  {{"note", "<|end|>"}});
  EXPECT_EQ(prompt.tokens, spelled({}, R"([{"</s>": 1, "eos_token": "</s>"}]<|end|>)"));
}

TEST(Chat, HasOneBosWhereTheModelWantsOne) {
  for (const char* source : {"a", "{{ bos_token }}a", "<s>{{ bos_token }}a"}) {
    EXPECT_EQ(ask(chat(source, true)).tokens, (Tokens{kBos, 'a'})) << source;
  }
  EXPECT_EQ(ask(chat("a")).tokens, Tokens{'a'});
  EXPECT_EQ(ask(chat("{{ bos_token }}a")).tokens, (Tokens{kBos, 'a'}));
  EXPECT_EQ(ask(chat("{{ messages[0].content }}", true), {"user", "<s>"}).tokens,
            spelled({kBos}, "<s>"));
}

TEST(Chat, PassesTheOptions) {
  const ChatTemplate shows = chat("{{ [add_generation_prompt, enable_thinking, x] }}");
  EXPECT_EQ(ask(shows).text, "[True, Undefined, Undefined]");
  const ChatOptions options{false, false, R"({"enable_thinking": true, "x": 1})"};
  EXPECT_EQ(ask(shows, {"user", "a"}, options).text, "[False, False, 1]");
  EXPECT_EQ(prompt_of(shows, one_message(), nullptr, {{"enable_thinking", true}}, options).text,
            "[False, True, 1]");
}

TEST(Chat, TakesTheModelsTemplates) {
  Metadata metadata = vocabulary();
  const Tokenizer tokenizer = Tokenizer::from_metadata(metadata);
  EXPECT_TRUE(fails_with("--raw", [&] { ChatTemplate::from_metadata(metadata, tokenizer); }));
  metadata.set(key::kChatTemplate, MetaValue::string("plain {{ tools }} {{ pad_token }}"));
  metadata.set("tokenizer.chat_template.tool_use", MetaValue::string("with tools"));
  metadata.set(key::kPadding, MetaValue::u32(kEnd));
  const ChatTemplate own = ChatTemplate::from_metadata(metadata, tokenizer);
  EXPECT_EQ(prompt_of(own, one_message(), Json::array(), nullptr).text, "plain None <|end|>");
  EXPECT_EQ(prompt_of(own, one_message(), Json::parse("[{}]"), nullptr).text, "with tools");
}

TEST(Chat, NamesWhatIsWrong) {
  const ChatTemplate turns = chat(kTurns);
  const Json deep = Json::parse(std::string(100'000, '[') + std::string(100'000, ']'));
  EXPECT_TRUE(
      fails_with("non-empty array", [&] { prompt_of(turns, Json::array(), nullptr, nullptr); }));
  EXPECT_TRUE(fails_with(
      "messages[0]", [&] { prompt_of(turns, Json::parse(R"([{"role": 1}])"), nullptr, nullptr); }));
  EXPECT_TRUE(fails_with("nests deeper", [&] { prompt_of(turns, deep, nullptr, nullptr); }));
  EXPECT_TRUE(
      fails_with("'tools'", [&] { prompt_of(turns, one_message(), Json::parse("[1]"), nullptr); }));
  EXPECT_TRUE(fails_with("'eos_token'",
                         [&] { prompt_of(turns, one_message(), nullptr, {{"eos_token", "x"}}); }));
  EXPECT_TRUE(fails_with("JSON object", [&] { ask(turns, {"user", "a"}, {.kwargs = "{x"}); }));
  EXPECT_TRUE(fails_with("empty prompt", [&] { ask(chat("{# #}")); }));
  EXPECT_TRUE(fails_with("line 1: Roles must alternate",
                         [&] { ask(chat("{{ raise_exception('Roles must alternate') }}")); }));
}

}  // namespace
}  // namespace onebit
