// Writes the logits after every token of a text, as raw floats [tokens, vocabulary], and prints the ids as JSON.
//
//   dump_logits MODEL.gguf OUT (--text FILE | --ids "1 2 3") [--limit TOKENS] [--device D] [--isa NAME] [--batch ROWS]
//
// With --batch 1 every token takes the decoding path.

#include <iostream>
#include <map>
#include <sstream>

#include "base/error.h"
#include "engine/device.h"
#include "engine/engine.h"

namespace {

using namespace onebit;

void dump(const std::string& path, const std::string& out_path, std::map<std::string, std::string> flags) {
  const Model model = make_model(open_model_file(path));
  Request request{.max_tokens = 0};
  if (flags.contains("--text")) {
    request.prompt = model.tokenizer.encode(read_text_file(flags["--text"]), {.add_bos = true});
  }
  std::istringstream ids(flags["--ids"]);
  for (Token id = 0; ids >> id;) request.prompt.push_back(id);
  request.prompt.resize(std::min<size_t>(request.prompt.size(), std::stoul(flags["--limit"])));

  const auto backend = open_device({.device = flags["--device"], .isa = flags["--isa"]});
  const PlanOptions options{.context = static_cast<int>(request.prompt.size()),
                            .batch_rows = std::stoi(flags["--batch"])};
  Engine engine(model, *backend, make_plan(model.graph, *backend, options));
  AtomicFile out(out_path);
  request.on_prompt_logits = [&](int, std::span<const float> logits) { out.write(logits.data(), logits.size_bytes()); };
  engine.run(request);
  out.commit();
  for (size_t i = 0; i < request.prompt.size(); ++i) std::cout << (i == 0 ? "[" : ", ") << request.prompt[i];
  std::cout << "]\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 5 || argc % 2 == 0) throw Error(ErrorCode::kUsage, "see the top of dump_logits.cpp for its arguments");
  std::map<std::string, std::string> flags{{"--limit", "1000000"}, {"--device", "cpu"}, {"--batch", "0"}};
  for (int i = 3; i < argc; i += 2) flags[argv[i]] = argv[i + 1];
  dump(argv[1], argv[2], flags);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
