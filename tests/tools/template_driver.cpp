// Answers each line of JSON on standard input with one on standard output: {text, ...} or
// {error, unsupported}.
//
// With no argument, {source or file, variables, now} renders a template, and the reply adds
// `untrusted`. With a Hugging Face folder, {messages, tools?, kwargs?, source?,
// add_generation_prompt} makes a prompt with that folder's tokenizer, and the reply adds `tokens`.

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "chat/chat_template.h"
#include "jinja/template.h"
#include "tokenizer/tokenizer_json.h"

namespace {

using namespace onebit;
using Json = nlohmann::ordered_json;

Json render(const Json& request) {
  const jinja::Template parsed(request.contains("file") ? read_text_file(request["file"])
                                                        : request["source"].get<std::string>());
  std::vector<jinja::Variable> variables;
  for (const auto& [name, value] : request["variables"].get_ref<const Json::object_t&>()) {
    variables.push_back({name, &value, name.ends_with("_token")});
  }
  const jinja::Rendered rendered =
      parsed.render(variables, {.now = request["now"].get<std::time_t>()});
  Json ranges = Json::array();
  for (const jinja::Range& range : rendered.untrusted) ranges.push_back({range.begin, range.end});
  return {{"text", rendered.text}, {"untrusted", ranges}};
}

Json prompt(const Json& request, const Metadata& metadata, const Tokenizer& tokenizer) {
  const ChatTemplate chat =
      request.contains("source")
          ? ChatTemplate::from_source(request["source"].get<std::string>(), tokenizer)
          : ChatTemplate::from_metadata(metadata, tokenizer);
  const ChatOptions options{.add_generation_prompt = request["add_generation_prompt"]};
  const Prompt result = chat.encode(chat.render(request["messages"], request.value("tools", Json()),
                                                request.value("kwargs", Json()), options));
  return {{"text", result.text}, {"tokens", result.tokens}};
}

void serve(const char* folder) {
  Metadata metadata;
  std::optional<Tokenizer> tokenizer;
  if (folder != nullptr) {
    import_tokenizer(folder, 0, metadata);
    tokenizer = Tokenizer::from_metadata(metadata);
  }
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    Json reply;
    try {
      reply = tokenizer ? prompt(request, metadata, *tokenizer) : render(request);
    } catch (const Error& error) {
      reply = {{"error", error.what()}, {"unsupported", error.code() == ErrorCode::kUnsupported}};
    }
    std::cout << reply.dump() << '\n' << std::flush;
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
