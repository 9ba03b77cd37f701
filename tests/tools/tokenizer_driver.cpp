// tokenizer_driver MODEL [TOKENIZER_JSON]: answers each line of JSON on standard input with one on
// standard output. MODEL is a GGUF, a Hugging Face folder, or "-" for none. Text travels as
// hexadecimal, so that any bytes can.

#include <filesystem>
#include <iostream>
#include <limits>
#include <nlohmann/json.hpp>

#include "formats/gguf/gguf.h"
#include "sampling/parameters.h"
#include "sampling/sampler.h"
#include "tokenizer/corrections.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/tokenizer_json.h"

namespace onebit {
namespace {

using Json = nlohmann::json;
constexpr std::string_view kHex = "0123456789abcdef";

std::string to_hex(std::string_view bytes) {
  std::string hex;
  for (const char byte : bytes) hex.append({kHex[byte >> 4 & 15], kHex[byte & 15]});
  return hex;
}

std::string from_hex(const std::string& hex) {
  std::string bytes;
  for (size_t i = 0; i < hex.size(); i += 2)
    bytes += static_cast<char>(kHex.find(hex[i]) << 4 | kHex.find(hex[i + 1]));
  return bytes;
}

Json describe(const Metadata& metadata) {
  Json result;
  for (const auto& [name, value] : metadata.entries()) {
    const Json items = std::visit([](const auto& list) { return Json(list); }, value.items);
    result[name] = value.is_array ? items : items[0];
  }
  return result;
}

Json split(const Json& request) {
  const Splitter splitter(find_pre_tokenizer(request["pre"].get<std::string>())->steps);
  std::vector<size_t> sizes;
  splitter.split(from_hex(request["split"]),
                 [&](std::string_view word) { sizes.push_back(word.size()); });
  return sizes;
}

Json encode(const Tokenizer& tokenizer, const Json& request) {
  const std::string text = from_hex(request["encode"]);
  const bool add_bos = request.value("add_bos", false);
  const size_t max_tokens = request.value("max_tokens", kNoTokenLimit);
  std::vector<TextRange> ranges;
  for (const Json& range : request.value("ranges", Json::array()))
    ranges.push_back({range[0], range[1]});
  const std::vector<Token> tokens =
      request.contains("ranges")
          ? tokenizer.encode_prompt(text, ranges, add_bos, max_tokens)
          : tokenizer.encode(text, {add_bos, request.value("parse_special", true), max_tokens});
  return {{"ids", tokens}, {"decoded", to_hex(tokenizer.decode(tokens))}};
}

// The distribution after sampling, as [token, probability] pairs. Tokens not listed are banned.
Json sample(const Tokenizer& tokenizer, const Json& request) {
  const Json& given = request["options"];
  SamplingOverrides overrides;
  for (const SamplingParameter& parameter : sampling_parameters()) {
    overrides.set(parameter.name, given.at(parameter.name));
  }
  overrides.samplers = parse_sampler_letters(given["samplers"].get<std::string>()).samplers;
  overrides.dry_sequence_breakers = given["dry_sequence_breakers"].get<std::vector<std::string>>();
  Sampler sampler(overrides.over({}), tokenizer);
  sampler.accept(request["history"].get<std::vector<Token>>());
  std::vector<float> logits(tokenizer.size(), -std::numeric_limits<float>::infinity());
  for (size_t i = 0; i < request["tokens"].size(); ++i) {
    logits.at(request["tokens"][i]) = request["logits"][i];
  }
  sampler.sample(logits);
  Json pairs;
  for (const auto& [token, probability] : sampler.last_distribution()) {
    pairs.push_back({token, probability});
  }
  return pairs;
}

void serve(const std::vector<std::string>& arguments) {
  Metadata metadata;
  if (std::filesystem::is_directory(arguments.at(0))) {
    import_tokenizer(arguments[0], 0, metadata);
  } else if (arguments[0] != "-") {
    metadata = open_gguf(arguments[0]).metadata;
  }
  correct_known_faults(metadata);
  if (arguments.size() > 1) replace_tokenizer(arguments[1], metadata);
  std::optional<Tokenizer> tokenizer;
  if (!metadata.entries().empty()) tokenizer = Tokenizer::from_metadata(metadata);

  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    Json reply;
    if (request.contains("encode")) reply = encode(tokenizer.value(), request);
    if (request.contains("sample")) reply = sample(tokenizer.value(), request["sample"]);
    if (request.contains("split")) reply = split(request);
    if (request.contains("metadata")) reply = describe(metadata);
    if (request.contains("ends")) reply = tokenizer.value().end_tokens();
    if (request.contains("table")) {
      for (const PreTokenizer& row : pre_tokenizers()) reply.push_back(row.names);
    }
    std::cout << reply << '\n';
  }
}

}  // namespace
}  // namespace onebit

int main(int argc, char** argv) {
  try {
    onebit::serve({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
