// The commands `rag index`, `search`, `ask`, `rm` and `stats`.

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>

#include "base/clock.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/answer.h"
#include "cli/commands/commands.h"
#include "cli/flags/flags.h"
#include "cli/model_defaults.h"
#include "cli/output.h"
#include "cli/platform.h"
#include "cli/progress.h"
#include "engine/core/encoder.h"
#include "hub/settings.h"
#include "rag/index/vectors.h"
#include "rag/index/watcher.h"
#include "server/api/rag_json.h"
#include "tokenizer/text_stream.h"

namespace onebit::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kDefaultEncoder = "sentence-transformers/all-MiniLM-L6-v2";
constexpr int kDefaultContext = 8192;

struct RagOptions {
  std::vector<std::string> paths;
  std::string subject;               // the query or question
  std::vector<std::string> earlier;  // the questions that it follows up on
  std::string store;
  std::string encoder;
  std::string reranker;
  std::string mode = "fused";
  int hits = 5;
  bool json = false;
  std::vector<std::string> excludes;
  bool clear_excludes = false;
  bool watch = false;
  ModelOptions model{.model = "bonsai-1.7b"};  // the encoders use its device too
  GenerationOptions generation{.sampling = {.numbers = {{"temperature", 0.2}}}};
  PromptOptions attached;  // text that goes before the question, and is not searched for
};

// An embedding model, or a reranker if `ranks` is set, with the engine that runs it.
class LocalEncoder {
 public:
  LocalEncoder(const std::string& name, bool ranks, const ModelOptions& options)
      : name_(rag::absolute_model_name(name)),
        runtime_({.model = name, .device = options.device, .hidden_states = true}, platform()),
        inputs_(runtime_.model(), {}, kDefaultContext) {
    try {
      ranks ? inputs_.require_ranking() : inputs_.require_embeddings();
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", name, error.what());
    }
    runtime_.plan_options = encoder_plan(inputs_, options.plan);
    engine_ = runtime_.load();
  }

  rag::Encoder encoder() {
    return rag::make_encoder(
        name_, runtime_.model(), inputs_, [this](std::span<const std::string> texts) {
          std::vector<Request> requests;
          for (const std::string& text : texts) requests.push_back(inputs_.embedding(text));
          std::vector<rag::Vector> vectors = encode_all(*engine_, std::move(requests));
          for (rag::Vector& vector : vectors) normalise(vector);
          return vectors;
        });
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
  Runtime runtime_;
  const EncoderInputs inputs_;
  std::unique_ptr<Engine> engine_;
};

std::string store_path(const RagOptions& options) {
  return options.store.empty()
             ? (hub::settings_from_environment().onebit_cache / "index.sqlite").string()
             : options.store;
}

// Loads the embedding model that --encoder names, or else the index's own, or else the default.
std::unique_ptr<LocalEncoder> load_encoder(const rag::Store& store, const RagOptions& options) {
  const std::string stored = store.encoder_name();
  if (!options.encoder.empty() || stored.empty()) {
    const std::string name = options.encoder.empty() ? kDefaultEncoder : options.encoder;
    return std::make_unique<LocalEncoder>(name, false, options.model);
  }
  try {
    return std::make_unique<LocalEncoder>(stored, false, options.model);
  } catch (const Error& error) {
    fail(error.code(), "cannot load the index's encoder (if it has moved, give --encoder): {}",
         error.what());
  }
}

// Prints what indexing has done. Under --watch it repeats nothing that it said of the last run.
class Reporter {
 public:
  explicit Reporter(const RagOptions& options) : options_(options) {}

  void warn(std::string_view line) {
    if (is_new(line)) log_warning(line);
  }

  void report(const rag::IndexReport& report, double seconds) {
    for (const auto& [file, reason] : report.skipped) {
      const std::string line = fmt::format("skipped {}: {}", printable(file, 300), reason);
      if (is_new(line)) log_info(line);
    }
    for (const auto& [file, note] : report.notes)
      log_warning(fmt::format("{}: {}", printable(file, 300), note));
    said_before_ = std::exchange(said_, {});
    if (options_.json)
      return print(server::report_json(report).add("seconds", seconds).text() + "\n");
    print(
        fmt::format("files: {} added, {} changed, {} removed, {} unchanged, {} skipped; {} chunks "
                    "embedded in {:.1f} s; index: {}\n",
                    report.added, report.changed, report.removed, report.unchanged,
                    report.skipped.size(), report.chunks, seconds, store_path(options_)));
  }

 private:
  bool is_new(std::string_view line) {
    return said_.emplace(line).second && !said_before_.contains(std::string(line));
  }

  const RagOptions& options_;
  std::set<std::string> said_;
  std::set<std::string> said_before_;
};

bool is_folder(const std::string& path) {
  std::error_code error;
  return std::filesystem::is_directory(path, error);
}

void index(const RagOptions& options) {
  std::vector<std::string> named = options.paths;
  for (std::string& path : named) path = rag::indexable_path(path);
  if ((options.clear_excludes || !options.excludes.empty()) &&
      std::ranges::none_of(named, is_folder))
    fail(ErrorCode::kUsage, "exclusions belong to a folder, so name the folder to index");
  rag::Store store(store_path(options), !named.empty());
  if (named.empty() && store.folders().empty())
    fail(ErrorCode::kNotFound, "the index has no folder yet; add one with `onebit rag index DIR`");
  const std::unique_ptr<LocalEncoder> model = load_encoder(store, options);
  const Clock::time_point start = Clock::now();
  const rag::Encoder encoder = model->encoder();
  const std::string fingerprint = rag::adopt_encoder(store, encoder);
  for (const std::string& path : named) {
    store.name_folder(
        path, std::span(options.excludes).first(is_folder(path) ? options.excludes.size() : 0),
        options.clear_excludes);
  }
  if (named.empty()) store.follow_all_moves();
  Reporter reporter(options);
  const rag::IndexOptions settings{task_progress("Indexing"),
                                   [&](std::string_view line) { reporter.warn(line); }};
  if (options.watch) {
    log_info("watching for changes until Ctrl-C");
    rag::watch(
        store, named, encoder, fingerprint, settings,
        [&](const rag::IndexReport& report, double seconds) { reporter.report(report, seconds); });
  }
  const rag::IndexReport report = rag::index_paths(
      store, named.empty() ? rag::refreshable_roots(store) : named, encoder, fingerprint, settings);
  reporter.report(report, seconds_since(start));
}

std::vector<rag::Hit> find(const RagOptions& options) {
  rag::SearchOptions settings{options.hits, rag::parse_mode(options.mode), options.earlier};
  const rag::Store store(store_path(options), false);
  for (const std::string& folder : store.missing_folders())
    log_warning(rag::missing_folder_warning(folder));
  std::unique_ptr<LocalEncoder> model;
  std::optional<LocalEncoder> reranker;
  std::optional<rag::Encoder> encoder;
  if (!options.reranker.empty()) {
    reranker.emplace(options.reranker, true, options.model);
    settings.rerank = [&](const std::string& query, std::span<const std::string> passages) {
      return reranker->scores(query, passages);
    };
  }
  if (settings.mode != rag::Mode::kKeyword) {
    model = load_encoder(store, options);
    encoder = model->encoder();
  }
  const Clock::time_point start = Clock::now();
  std::vector<rag::Hit> hits =
      rag::search(store, options.subject, encoder ? &*encoder : nullptr, settings);
  log_info(
      fmt::format("search: {} passages in {:.1f} ms", hits.size(), 1000 * seconds_since(start)));
  return hits;
}

std::string citation(size_t index, const rag::Hit& hit) {
  return fmt::format("[{}] {}, {}", index + 1, printable(hit.file, 4096),
                     printable(hit.place.text(), 1000));
}

// Indents each line, and blanks control characters so that a document cannot command the terminal.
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
  std::string question = read_prompt(sources, PromptStyle::kMessage);
  for (const std::string& earlier : options.earlier)
    question += fmt::format("\n(Asked before: {})", earlier);
  std::vector<rag::Hit> hits = find(options);
  const size_t found = hits.size();
  ModelOptions model = options.model;
  GenerationOptions generation = options.generation;
  apply_model_defaults(model, generation);
  Runtime runtime(model, platform());
  const int context = runtime.fit({.context = kDefaultContext}).limits.context;
  runtime.require_prompt_fits(question);
  const std::string prompt =
      rag::grounded_question(valid_utf8(question), hits, runtime.model().tokenizer, context);
  if (hits.size() < found)
    log_warning(
        fmt::format("only {} of the {} passages fit the context; see -c", hits.size(), found));
  answer_prompt(runtime, prompt, generation);
  print("\nSources:\n");
  for (size_t i = 0; i < hits.size(); ++i) print(citation(i, hits[i]) + "\n");
}

void remove_paths(const RagOptions& options) {
  if (std::ranges::count(options.paths, "") > 0) fail(ErrorCode::kUsage, "a path is empty");
  rag::Store store(store_path(options), false);
  const std::vector<rag::FolderRemoval> removals = store.remove_paths(options.paths);
  store.purge();
  for (const rag::FolderRemoval& removal : removals) {
    print(fmt::format("removed {} ({} {}) from the index {}\n", printable(removal.path, 4096),
                      removal.files, removal.files == 1 ? "file" : "files", store_path(options)));
    if (removal.excluded_from.empty()) continue;
    log_info(fmt::format("it stays out of {} until you index it by name",
                         printable(removal.excluded_from, 4096)));
  }
}

std::string describe(const rag::Folder& folder) {
  const bool is_file = !is_folder(folder.path) && !rag::is_missing(folder.path);
  std::string text = (is_file ? "file: " : "folder: ") + printable(folder.path, 4096);
  if (rag::is_missing(folder.path)) text += " (missing, so it is not searched)";
  if (folder.frozen) text += " (gains no files until `onebit rag index` names it)";
  for (const rag::Exclusion& exclusion : folder.exclusions)
    text += (exclusion.removed ? "\n  removed: " : "\n  exclude: ") +
            printable(exclusion.argument, 4096);
  return text + "\n";
}

void stats(const RagOptions& options) {
  const rag::Stats found = rag::Store(store_path(options), false).stats();
  if (options.json) return print(server::stats_json(found).text() + "\n");
  print(fmt::format(
      "index: {} ({})\nfiles: {} ({} more skipped)\nchunks: {}\nencoder: {} ({} dimensions)\n",
      store_path(options), format_bytes(found.bytes), found.files, found.skipped, found.chunks,
      printable(found.encoder, 300), found.dimensions));
  for (const rag::Folder& folder : found.folders) print(describe(folder));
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
  CLI::App* indexing = add("index", "Read new and changed files, and forget deleted ones", index);
  CLI::App* searching = add("search", "Show the best passages", search);
  CLI::App* asking = add("ask", "Answer from the best passages, and cite them", ask);
  add("rm", "Take folders or files out of the index; the documents stay", remove_paths)
      ->add_option("PATH", options.paths, "Folders or files, which need not exist any more")
      ->required();
  CLI::App* counting = add("stats", "Show what the index holds", stats);
  indexing->add_option("PATH", options.paths, "Folders or files (default: all that the index has)");
  indexing->add_flag("--watch", options.watch, "Keep running, and index each change");
  indexing
      ->add_option("--exclude", options.excludes,
                   "A path or a .gitignore pattern to leave out, from now on; may be repeated")
      ->allow_extra_args(false);
  indexing->add_flag("--clear-excludes", options.clear_excludes,
                     "Forget the folder's earlier exclusions");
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
    command
        ->add_option("--after", options.earlier,
                     "An earlier question that this one follows up on; may be repeated")
        ->allow_extra_args(false);
    command->add_option("--mode", options.mode, "fused, keyword or vector")->capture_default_str();
    command->add_option("--reranker", options.reranker,
                        "A cross-encoder MODEL that orders the best passages");
  }
  for (CLI::App* command : {indexing, searching, asking}) {
    command->add_option(
        "--encoder", options.encoder,
        fmt::format("The embedding MODEL (default: the index's, or {})", kDefaultEncoder));
    add_device_flags(*command, options.model);
    add_offline_flag(*command);
  }
  for (CLI::App* command : {indexing, searching, counting})
    command->add_flag("--json", options.json, "Print JSON");
}

}  // namespace onebit::cli
