// chat_driver [VOCABULARY.gguf] answers each line of JSON on standard input with one on standard
// output, or with {error}. Without a file, the vocabulary is the 256 bytes, some longer pieces, and
// the request's `specials`. A request's members:
//   template, turns, tools, ...  a Conversation; without `template`, only its output format is used
//   replies                      model outputs, each reported as {allowed, reasoning, content, ...}
//   samples, seed                how many more replies to draw at random under the constraint
//   closing_tags                 texts that long samples try whole, since chance never spells them
//   stop, max_tokens             the reply's stop strings, and the prompt's limit

#include <fmt/core.h>

#include <bit>
#include <chrono>
#include <climits>
#include <iostream>
#include <random>

#include "base/error.h"
#include "chat/chat_format.h"
#include "formats/gguf/gguf.h"
#include "grammar/json.h"
#include "sampling/constraint.h"
#include "tokenizer/keys.h"
#include "tokenizer/text_stream.h"
#include "tokenizer/vocabulary.h"

namespace {

using namespace onebit;
using grammar::Json;
using Clock = std::chrono::steady_clock;

constexpr size_t kLongestSample = 4000;

const Json& field(const Json& json, std::string_view key) {
  static const Json none;
  const Json* found = json.find(key);
  return found != nullptr ? *found : none;
}

std::optional<bool> flag(const Json& json, std::string_view key) {
  return field(json, key).type == Json::kBool ? std::optional(field(json, key).truth)
                                              : std::nullopt;
}

int number(const Json& json, std::string_view key, int otherwise = 0) {
  return field(json, key).type == Json::kNumber ? std::stoi(field(json, key).text) : otherwise;
}

std::string quote(std::string_view text) {
  return '"' + grammar::escape_json(valid_utf8(text)) + '"';
}

void append(std::string& list, const std::string& item) {
  list += (list.empty() ? "" : ",") + item;
}

Tokenizer small_vocabulary(const Json& specials) {
  MetaValue::Strings tokens;
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(spell_byte(static_cast<uint8_t>(byte)));
  for (const std::string_view piece :
       {"qq", "word", "\":", "\",", "\"}", "{\"", "}\n", "</", ">\n", "12", "\xC3\xA9x", "a\xE2"}) {
    std::string& spelled = tokens.emplace_back();
    for (const char byte : piece) spelled += spell_byte(static_cast<uint8_t>(byte));
  }
  MetaValue::Integers types(tokens.size(), 1);
  for (const Json& special : specials.items) tokens.push_back(special.text);
  tokens.emplace_back("<|endoftext|>");
  types.resize(tokens.size(), 3);
  Metadata metadata;
  metadata.set(tokenizer_key::kModel, MetaValue::string("gpt2"));
  metadata.set(tokenizer_key::kPre, MetaValue::string("qwen2"));
  metadata.set(tokenizer_key::kEos, MetaValue::u32(tokens.size() - 1));
  metadata.set(tokenizer_key::kBos, MetaValue::u32(tokens.size() - 1));
  metadata.set(tokenizer_key::kTokens, MetaValue::string_array(tokens));
  metadata.set(tokenizer_key::kTypes, MetaValue::i32_array(types));
  metadata.set(tokenizer_key::kMerges, MetaValue::string_array({"q q"}));
  return Tokenizer::from_metadata(metadata);
}

Conversation read_conversation(const Json& request) {
  Conversation result{.tool_choice = static_cast<ToolChoice>(number(request, "tool_choice")),
                      .chosen_tool = field(request, "chosen_tool").text,
                      .parallel_calls = flag(request, "parallel_calls").value_or(true),
                      .thinking = {flag(request, "thinking"), field(request, "effort").text},
                      .prefill = field(request, "prefill").truth,
                      .split_reasoning = flag(request, "split_reasoning"),
                      .template_kwargs = field(request, "kwargs").text,
                      .documents = field(request, "documents").text};
  if (request.find("budget") != nullptr) result.thinking.budget = number(request, "budget");
  for (const Json& each : field(request, "turns").items) {
    Turn& turn = result.turns.emplace_back(Turn{static_cast<Role>(number(each, "role")),
                                                field(each, "content").text,
                                                field(each, "reasoning").text,
                                                {},
                                                field(each, "call_id").text,
                                                field(each, "name").text});
    for (const Json& call : field(each, "calls").items) {
      turn.calls.push_back(
          {field(call, "id").text, field(call, "name").text, field(call, "arguments").text});
    }
  }
  for (const Json& tool : field(request, "tools").items) {
    result.tools.push_back({field(tool, "name").text, field(tool, "description").text,
                            grammar::dump(field(tool, "parameters")), field(tool, "strict").truth});
  }
  if (const Json* schema = request.find("schema")) {
    result.output = {OutputFormat::Kind::kJsonSchema, schema->text,
                     flag(request, "strict").value_or(true)};
  }
  if (const Json* gbnf = request.find("grammar"))
    result.output = {OutputFormat::Kind::kGrammar, gbnf->text};
  return result;
}

// Generates one reply as the engine would: under the constraint, and through the parser.
class Run {
 public:
  Run(const Json& request, const PreparedChat& prepared, const Tokenizer& tokenizer)
      : prepared_(prepared), tokenizer_(tokenizer), constraint_(prepared.make_constraint()) {
    for (const Json& stop : field(request, "stop").items) stops_.push_back(stop.text);
    for (const Json& tag : field(request, "closing_tags").items)
      closing_tags_.push_back(tokenizer.encode(tag.text, {.parse_special = true}));
    ask();
  }

  bool allows(Token token) const {
    return mask_.empty() || (mask_[token / 64] >> token % 64 & 1) != 0;
  }

  // Appends a token. After one that the mask forbids, the constraint is no longer advanced.
  void say(Token token) {
    tokens_.push_back(token);
    allowed_ = allowed_ && allows(token);
    ended_ = tokenizer_.is_end(token);
    if (!allowed_ || ended_ || !constraint_) return;
    constraint_->accept(token);
    ask();
  }

  // Appends a random allowed token. It favours those that close something, so most replies end.
  void say_anything(std::mt19937& random) {
    const bool is_late = tokens_.size() > kLongestSample / 8;
    if (is_late && !closing_tags_.empty() && random() % 4 == 0) {
      for (const Token token : closing_tags_[random() % closing_tags_.size()]) {
        if (!allows(token)) break;
        say(token);
      }
    }
    if (random() % 8 < (is_late ? 7U : 2U)) {
      std::vector<Token> closers = prepared_.shown_tokens;
      closers.push_back(tokenizer_.end_tokens()[0]);
      for (const char* text : {"\"", "}", "]", ",", "'", ")", "@", ".", ":"})
        closers.push_back(tokenizer_.encode(text)[0]);
      std::erase_if(closers, [&](Token token) { return !allows(token); });
      if (!closers.empty()) return say(closers[random() % closers.size()]);
    }
    if (mask_.empty()) return say(static_cast<Token>(random() % 256));
    size_t count = 0;
    for (const uint64_t word : mask_) count += word != 0 ? std::popcount(word) : 0;
    size_t skip = random() % count;
    size_t at = 0;
    for (; skip >= static_cast<size_t>(std::popcount(mask_[at])); ++at)
      skip -= std::popcount(mask_[at]);
    uint64_t word = mask_[at];
    for (; skip > 0; --skip) word &= word - 1;
    say(static_cast<Token>(64 * at + std::countr_zero(word)));
  }

  bool goes_on() const { return !ended_ && tokens_.size() < kLongestSample; }

  // `stable` is whether the parser gives the same result when the text is delayed and split at
  // random, as it is when the engine holds back the start of a stop string.
  std::string report() const {
    const std::string parsed = parse(nullptr);
    bool stable = true;
    std::mt19937 random(1);
    for (int i = 0; i < 6 && prepared_.make_parser; ++i)
      stable = stable && parse(&random) == parsed;
    return fmt::format(R"({{"allowed":{},"ended":{},"stable":{},"tokens":{},"mask_ns":[{}],{}}})",
                       allowed_, ended_, stable, tokens_.size(), times_, parsed);
  }

 private:
  void ask() {
    if (!constraint_) return;
    const auto start = Clock::now();
    mask_ = constraint_->allowed();
    append(times_, std::to_string(std::chrono::nanoseconds(Clock::now() - start).count()));
  }

  std::string parse(std::mt19937* random) const {
    const std::unique_ptr<ReplyParser> parser =
        prepared_.make_parser ? prepared_.make_parser() : nullptr;
    std::vector<std::string> stops = stops_;
    if (parser) parser->take_stops(stops);
    Reply reply;
    std::string raw;
    const auto push = [&](Token token, const std::string& text) {
      raw += text;
      for (const ReplyEvent& event : parser ? parser->push(token, text) : std::vector<ReplyEvent>())
        reply.add(event);
    };
    TextStream stream;
    std::string held;
    const std::vector<Token>& shown = prepared_.shown_tokens;
    const size_t lateness = random != nullptr ? 1 + (*random)() % 30 : 1;
    for (const Token token : tokens_) {
      const bool is_markup = std::find(shown.begin(), shown.end(), token) != shown.end();
      if (is_markup) push(0, std::exchange(held, {}));
      if (!tokenizer_.is_control(token) || is_markup) held += stream.push(tokenizer_.piece(token));
      size_t cut = random == nullptr             ? held.size()
                   : (*random)() % lateness == 0 ? (*random)() % (held.size() + 1)
                                                 : 0;
      while (cut < held.size() && (held[cut] & 0xC0) == 0x80) ++cut;
      push(token, held.substr(0, cut));
      held.erase(0, cut);
    }
    push(0, held + stream.finish());
    for (const ReplyEvent& event : parser ? parser->finish(ended_) : std::vector<ReplyEvent>())
      reply.add(event);
    std::string calls;
    for (const ToolCall& call : reply.calls)
      append(calls, fmt::format("[{},{}]", quote(call.name), quote(call.arguments)));
    return fmt::format(R"("text":{},"reasoning":{},"content":{},"calls":[{}],"open_call":{})",
                       quote(raw), quote(reply.reasoning), quote(reply.content), calls,
                       quote(reply.open_call.name));
  }

  const PreparedChat& prepared_;
  const Tokenizer& tokenizer_;
  std::unique_ptr<Constraint> constraint_;
  std::span<const uint64_t> mask_;
  std::vector<std::string> stops_;
  std::vector<std::vector<Token>> closing_tags_;
  std::vector<Token> tokens_;
  std::string times_;
  bool allowed_ = true;
  bool ended_ = false;
};

// Runs the scripted and the random replies. A scripted reply may be a list of strings, in which
// those at odd indices are tokenized without special tokens.
std::string run_replies(const Json& request, const PreparedChat& prepared,
                        const Tokenizer& tokenizer) {
  std::string replies;
  for (const Json& reply : field(request, "replies").items) {
    Run run(request, prepared, tokenizer);
    bool parse_special = prepared.make_parser != nullptr;
    for (const Json& part :
         reply.type == Json::kArray ? std::span(reply.items) : std::span(&reply, 1)) {
      for (const Token token : tokenizer.encode(part.text, {.parse_special = parse_special}))
        run.say(token);
      parse_special = !parse_special;
    }
    if (!field(request, "cut_short").truth) run.say(tokenizer.end_tokens()[0]);
    append(replies, run.report());
  }
  std::mt19937 random(number(request, "seed"));
  std::string samples;
  for (int i = 0; i < number(request, "samples"); ++i) {
    Run run(request, prepared, tokenizer);
    while (run.goes_on()) run.say_anything(random);
    append(samples, run.report());
  }
  return fmt::format(R"("replies":[{}],"samples":[{}])", replies, samples);
}

std::string answer(const Json& request, const Tokenizer& tokenizer, const OutputBinder& binder) {
  const Conversation conversation = read_conversation(request);
  std::optional<ChatFormat> format;
  Metadata metadata;
  if (const Json* source = request.find("tool_template")) {
    metadata.set("tokenizer.chat_template.tool_use", MetaValue::string(source->text));
  }
  if (const Json* source = request.find("template")) {
    metadata.set("tokenizer.chat_template", MetaValue::string(source->text));
    const bool is_models_own = request.find("tool_template") != nullptr;
    format.emplace(metadata, tokenizer, is_models_own ? "" : source->text);
  }
  const auto start = Clock::now();
  const PreparedChat prepared =
      format ? format->prepare(conversation, number(request, "max_tokens", INT_MAX))
             : binder.bind(conversation.output);
  const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
  std::string warnings;
  for (const std::string& warning : prepared.warnings) append(warnings, quote(warning));
  std::string specials;
  for (const Token token : prepared.prompt.tokens) {
    if (tokenizer.is_control(token)) append(specials, quote(tokenizer.piece(token)));
  }
  return fmt::format(
      R"({{"format":"{}","prompt":{},"specials":[{}],"warnings":[{}],"seconds":{},{}}})",
      format ? format->call_format() : "", quote(prepared.prompt.text), specials, warnings, seconds,
      run_replies(request, prepared, tokenizer));
}

void serve(const char* path) {
  Tokenizer tokenizer =
      path != nullptr ? Tokenizer::from_metadata(open_gguf(path).metadata) : small_vocabulary({});
  OutputBinder binder(tokenizer);
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = grammar::parse_json(line).value();
    if (path == nullptr) {
      tokenizer = small_vocabulary(field(request, "specials"));
      binder = OutputBinder(tokenizer);
    }
    try {
      std::cout << answer(request, tokenizer, binder) << '\n' << std::flush;
    } catch (const Error& error) {
      std::cout << R"({"error":)" << quote(error.what()) << "}\n" << std::flush;
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  try {
    serve(argc > 1 ? argv[1] : nullptr);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
