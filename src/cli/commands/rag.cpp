// The commands `rag index`, `search`, `ask` and `stats`.

#include <chrono>

#include "base/fail.h"
#include "base/memory.h"
#include "cli/commands/commands.h"
#include "cli/flags/flags.h"
#include "cli/session.h"
#include "cli/task_progress.h"
#include "engine/core/encoder.h"
#include "hub/settings.h"
#include "server/api/rag_json.h"
#include "tokenizer/text_stream.h"

namespace onebit::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kUsualEncoder = "sentence-transformers/all-MiniLM-L6-v2";
constexpr int kUsualContext = 8192;

struct RagOptions {
  std::string subject;  // the folder, query or question
  std::string store;
  std::string encoder;
  std::string reranker;
  std::string mode = "fused";
  int hits = 5;
  bool json = false;
  std::vector<std::string> excluded;
  ModelOptions model{.model = "bonsai-1.7b"};  // its device is the encoders' too
  GenerationOptions generation{.sampling = {.numbers = {{"temperature", 0.2}}}};
  PromptOptions attached;  // text that goes before the question, and is not searched for
};

// An embedding model or a reranker, loaded.
class LocalEncoder {
 public:
  LocalEncoder(const std::string& name, bool ranks, const ModelOptions& options)
      : name_(rag::lasting_name(name)),
        backend_(open_device(options.device)),
        model_(make_model(fetch_and_open({name}), {.hidden_states = true})),
        inputs_(model_, {}, kUsualContext) {
    try {
      ranks ? inputs_.require_ranking() : inputs_.require_embeddings();
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", name, error.what());
    }
    engine_ = start_engine(model_, *backend_, encoder_plan(inputs_, options.plan));
  }

  rag::Encoder encoder() {
    return {name_,
            model_.tokenizer,
            inputs_.window(),
            inputs_.query_prefix(),
            inputs_.document_prefix(),
            [this](std::span<const std::string> texts) {
              std::vector<Request> requests;
              for (const std::string& text : texts) requests.push_back(inputs_.embedding(text));
              std::vector<rag::Vector> vectors = encode_all(*engine_, std::move(requests));
              for (rag::Vector& vector : vectors) normalise(vector);
              return vectors;
            }};
  }

  std::vector<float> scores(const std::string& query, std::span<const std::string> passages) {
    std::vector<Request> requests;
    for (const std::string& passage : passages)
      requests.push_back(inputs_.pair(query, passage, Overflow::kCut));
    std::vector<float> result;
    for (const rag::Vector& score : encode_all(*engine_, std::move(requests)))
      result.push_back(score.front());
    return result;
  }

 private:
  const std::string name_;
  const std::unique_ptr<Backend> backend_;
  const Model model_;
  const EncoderInputs inputs_;
  std::unique_ptr<Engine> engine_;
};

std::string store_path(const RagOptions& options) {
  return options.store.empty()
             ? (hub::settings_from_environment().onebit_cache / "index.sqlite").string()
             : options.store;
}

std::string encoder_for(const rag::Store& store, const RagOptions& options) {
  return !options.encoder.empty()        ? options.encoder
         : !store.encoder_name().empty() ? store.encoder_name()
                                         : kUsualEncoder;
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

void index(const RagOptions& options) {
  const std::string folder = rag::real_folder(options.subject);
  rag::Store store(store_path(options), true);
  LocalEncoder model(encoder_for(store, options), false, options.model);
  const Clock::time_point start = Clock::now();
  const rag::IndexReport report = rag::index_folder(store, folder, model.encoder(),
                                                    {options.excluded, task_progress("Indexing")});
  for (const auto& [file, reason] : report.skipped)
    log_info(fmt::format("skipped {}: {}", printable(file, 300), reason));
  for (const auto& [file, note] : report.notes)
    log_warning(fmt::format("{}: {}", printable(file, 300), note));
  const double seconds = seconds_since(start);
  if (options.json) return print(server::report_json(report).add("seconds", seconds).text() + "\n");
  print(
      fmt::format("files: {} added, {} changed, {} removed, {} unchanged, {} skipped; {} chunks "
                  "embedded in {:.1f} s; index: {}\n",
                  report.added, report.changed, report.removed, report.unchanged,
                  report.skipped.size(), report.chunks, seconds, store_path(options)));
}

std::vector<rag::Hit> find(const RagOptions& options) {
  rag::SearchOptions settings{options.hits, rag::parse_mode(options.mode)};
  const rag::Store store(store_path(options), false);
  std::optional<LocalEncoder> model;
  std::optional<LocalEncoder> reranker;
  std::optional<rag::Encoder> encoder;
  if (!options.reranker.empty()) {
    reranker.emplace(options.reranker, true, options.model);
    settings.rerank = [&](const std::string& query, std::span<const std::string> passages) {
      return reranker->scores(query, passages);
    };
  }
  if (settings.mode != rag::Mode::kKeyword)
    encoder = model.emplace(encoder_for(store, options), false, options.model).encoder();
  const Clock::time_point start = Clock::now();
  std::vector<rag::Hit> hits =
      rag::search(store, options.subject, encoder ? &*encoder : nullptr, settings);
  log_info(
      fmt::format("search: {} passages in {:.1f} ms", hits.size(), 1000 * seconds_since(start)));
  return hits;
}

std::string citation(size_t index, const rag::Hit& hit) {
  return fmt::format("[{}] {}, {}", index + 1, printable(hit.file, 4096), hit.place());
}

// A document's control characters are not for the terminal to obey.
std::string indented(std::string_view text) {
  std::string out = "    ";
  for (const char c : text) {
    const bool control = (static_cast<unsigned char>(c) < ' ' && c != '\t') || c == '\x7F';
    out += c == '\n' ? "\n    " : std::string(1, control ? ' ' : c);
  }
  return out;
}

void search(const RagOptions& options) {
  const std::vector<rag::Hit> hits = find(options);
  if (options.json) return print(server::hits_json(hits).text() + "\n");
  for (size_t i = 0; i < hits.size(); ++i) {
    const std::string title =
        hits[i].title == hits[i].name ? "" : ": " + printable(hits[i].title, 300);
    print(fmt::format("{}{}{}\n{}\n", i > 0 ? "\n" : "", citation(i, hits[i]), title,
                      indented(hits[i].text)));
  }
}

void ask(const RagOptions& options) {
  validate(options.generation.sampling);
  PromptOptions sources = options.attached;
  sources.text = options.subject;
  const std::string question = read_prompt(sources, PromptStyle::kMessage);
  std::vector<rag::Hit> hits = find(options);
  const size_t found = hits.size();
  ModelOptions answerer = options.model;
  RunOptions request{.prompt = {.no_stdin = true}};
  {
    const Model model = make_model(fetch_and_open(answerer));
    if (answerer.plan.context == 0)
      answerer.plan.context = std::min(model.graph.trained_context, kUsualContext);
    require_fit(model, answerer.plan.context, question);
    request.prompt.text =
        rag::grounded_question(valid_utf8(question), hits, model.tokenizer, answerer.plan.context);
  }
  if (hits.size() < found)
    log_warning(
        fmt::format("only {} of the {} passages fit the context; see -c", hits.size(), found));
  run(answerer, options.generation, request);
  print("\nSources:\n");
  for (size_t i = 0; i < hits.size(); ++i) print(citation(i, hits[i]) + "\n");
}

void stats(const RagOptions& options) {
  const rag::Stats found = rag::Store(store_path(options), false).stats();
  if (options.json) return print(server::stats_json(found).text() + "\n");
  print(fmt::format(
      "index: {} ({})\nfiles: {} ({} more skipped)\nchunks: {}\nencoder: {} ({} dimensions)\n",
      store_path(options), format_bytes(found.bytes), found.files, found.skipped, found.chunks,
      printable(found.encoder, 300), found.dimensions));
}

}  // namespace

void add_rag_commands(CLI::App& app) {
  static RagOptions options;
  CLI::App& group = *app.add_subcommand("rag", "Search a folder of documents, and ask about it")
                         ->require_subcommand(1);
  const auto add = [&](const char* name, const char* summary, void (*work)(const RagOptions&)) {
    CLI::App* command = group.add_subcommand(name, summary)->callback([work] { work(options); });
    command->add_option("--store", options.store,
                        "The index (default: index.sqlite in onebit's cache folder)");
    return command;
  };
  CLI::App* indexing =
      add("index", "Read a folder's new and changed files, and forget its deleted ones", index);
  CLI::App* searching = add("search", "Show the best passages", search);
  CLI::App* asking = add("ask", "Answer from the best passages, and cite them", ask);
  CLI::App* counting = add("stats", "Show what the index holds", stats);
  indexing->add_option("DIR", options.subject, "The folder")->required();
  indexing
      ->add_option("--exclude", options.excluded,
                   "A shell pattern for names or paths to leave out; may be repeated")
      ->allow_extra_args(false);
  searching->add_option("QUERY", options.subject, "Any text; after -- if it begins with a dash")
      ->required();
  asking->add_option("QUESTION", options.subject, "Any text; after -- if it begins with a dash")
      ->required();
  asking->add_option("-m,--model,--hf-repo", options.model.model, "The MODEL that answers")
      ->capture_default_str();
  add_prompt_source_flags(*asking, options.attached);
  add_generation_flags(*asking, options.generation);
  add_system_file_flag(*asking, options.generation);
  for (CLI::App* command : {searching, asking}) {
    command->add_option("-k,--passages", options.hits, "How many passages")
        ->check(CLI::Range(1, rag::SearchOptions::kMaxHits))
        ->capture_default_str();
    command->add_option("--mode", options.mode, "fused, keyword or vector")->capture_default_str();
    command->add_option("--reranker", options.reranker,
                        "A cross-encoder MODEL that orders the best passages");
  }
  for (CLI::App* command : {indexing, searching, asking}) {
    command->add_option(
        "--encoder", options.encoder,
        fmt::format("The embedding MODEL (default: the index's, or {})", kUsualEncoder));
    add_device_flags(*command, options.model);
    add_offline_flag(*command);
  }
  for (CLI::App* command : {indexing, searching, counting})
    command->add_flag("--json", options.json, "Print JSON");
}

}  // namespace onebit::cli
