// Writes the logits after every token of a text, as raw floats [tokens, vocabulary], and prints the
// token ids as JSON.
//
//    dump_logits MODEL.gguf OUT (--text FILE | --ids "1 2 3") [--limit TOKENS] [--device D]
//                [--isa NAME] [--batch ROWS] [--mtp 0|1] [--lora "PATH SCALE PATH SCALE"]
//                [--gpu-backend API]
//
// With --batch 1 every token goes through the decode kernels. With --mtp 1 the logits are those of
// the multi-token prediction (MTP) head, from the second token on. With --mtp 0 the program
// includes that head, but the logits are the main model's.

#include <iostream>
#include <map>
#include <numeric>
#include <sstream>

#include "base/error.h"
#include "engine/core/device.h"
#include "engine/core/engine.h"

namespace {

using namespace onebit;

// Writes the MTP head's logits. Each token goes through the head, which stores its recurrent state
// in slot 1, and then through the main model, which uses slot 0.
void dump_drafts(const Program& program, Backend& backend, const std::vector<Token>& tokens,
                 AtomicFile& out) {
  const auto count = static_cast<int>(tokens.size());
  std::vector<int32_t> pages(count / kPageTokens + 1);
  std::iota(pages.begin(), pages.end(), 0);
  const auto executor = backend.load(program, {.rows = 1,
                                               .outputs = 1,
                                               .sequences = 1,
                                               .context = count,
                                               .pages = static_cast<int>(pages.size()),
                                               .slots = 2});
  for (int position = 0; position < count; ++position) {
    for (const int32_t slot : {1, 0}) {
      if (slot == 1 && position == 0) continue;
      const auto table = std::span(pages).first(position / kPageTokens + 1);
      const StepResult result = executor->run(
          {.tokens = {tokens[position]},
           .sequences = {{0, 1, position, table, {}, position == 0 ? -1 : 0, {&slot, 1}}},
           .output_rows = {0},
           .drafting = slot == 1});
      if (slot == 1) out.write(result.logits.data(), result.logits.size_bytes());
    }
  }
}

void dump(const std::string& path, const std::string& out_path,
          std::map<std::string, std::string> flags) {
  Model model = make_model(open_model_file(path));
  Request request{.max_tokens = 0};
  if (flags.contains("--text")) {
    request.prompt = model.tokenizer.encode(read_text_file(flags["--text"]), {.add_bos = true});
  }
  std::istringstream ids(flags["--ids"]);
  for (Token id = 0; ids >> id;) request.prompt.push_back(id);
  request.prompt.resize(std::min<size_t>(request.prompt.size(), std::stoul(flags["--limit"])));
  std::vector<LoraOption> adapters;
  std::istringstream words(flags["--lora"]);
  for (LoraOption adapter; words >> adapter.path >> adapter.scale;) adapters.push_back(adapter);
  model = make_model(std::move(model.file),
                     {.context = static_cast<int>(request.prompt.size()),
                      .drafting_head = flags.contains("--mtp")},
                     adapters);

  const auto backend = open_device(
      {.device = flags["--device"], .isa = flags["--isa"], .gpu_backend = flags["--gpu-backend"]});
  const PlanOptions options{.context = static_cast<int>(request.prompt.size()),
                            .batch_rows = std::stoi(flags["--batch"])};
  const Plan plan = make_plan(model.graph, *backend, options);
  AtomicFile out(out_path);
  request.on_prompt_logits = [&](int, std::span<const float> logits) {
    out.write(logits.data(), logits.size_bytes());
  };
  if (flags["--mtp"] == "1") {
    dump_drafts(model.graph.program, *backend, request.prompt, out);
  } else {
    make_engine(model, *backend, plan)->run(request);
  }
  out.commit();
  for (size_t i = 0; i < request.prompt.size(); ++i)
    std::cout << (i == 0 ? "[" : ", ") << request.prompt[i];
  std::cout << "]\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 5 || argc % 2 == 0)
    throw Error(ErrorCode::kUsage, "see the top of dump_logits.cpp for its arguments");
  std::map<std::string, std::string> flags{
      {"--gpu-backend", "auto"}, {"--limit", "1000000"}, {"--device", "cpu"}, {"--batch", "0"}};
  for (int i = 3; i < argc; i += 2) flags[argv[i]] = argv[i + 1];
  dump(argv[1], argv[2], flags);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
