#include "eval/questions.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <functional>

#include "base/fail.h"
#include "base/log.h"
#include "eval/csv.h"
#include "formats/json.h"
#include "tokenizer/utf8.h"

namespace onebit::eval {
namespace {

using Strings = std::vector<std::string>;

constexpr size_t kMaxChoices = 26;

std::string stripped(std::string_view text) { return std::string(trim_end(trim_start(text))); }

std::string lower_ascii(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c + 32) : c;
  return text;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string out;
  for (size_t at = 0; (at = text.find(from)) != std::string_view::npos;
       text.remove_prefix(at + from.size())) {
    out.append(text.substr(0, at)).append(to);
  }
  return out.append(text);
}

std::string letter(size_t index) { return {static_cast<char>('A' + index)}; }

// Parses `text` as JSON. If it is not JSON, returns a null field and does not throw.
JsonField parse_or_absent(std::string_view text) {
  try {
    return JsonField::parse(text, "the record");
  } catch (const Error&) {
    return JsonField::parse("null", "the record");
  }
}

// Builds a record: one question as a JSON object with lower-case keys. `values` are JSON texts. Of
// two equal keys, the last counts.
JsonField make_record(const Strings& keys, const Strings& values) {
  std::string members;
  for (size_t i = 0; i < values.size(); ++i)
    members += (i > 0 ? "," : "") + quote_json(lower_ascii(keys[i])) + ":" + values[i];
  return JsonField::parse("{" + members + "}", "the record");
}

// A string, or a number as it is written. `name` is for the error.
std::string text_of(const JsonField& value, std::string_view name) {
  if (value.is_number()) return value.dump();
  if (!value.is_string())
    fail(ErrorCode::kBadInput, "'{}' is {}", name, value ? "not text" : "missing");
  return value.text();
}

std::string field(const JsonField& record, std::string_view name) {
  return text_of(record[name], name);
}

// A member that is a list or an object. In CSV it is JSON inside a cell.
JsonField structured(const JsonField& record, const char* name) {
  const JsonField value = record[name];
  JsonField result = value.is_string() ? parse_or_absent(value.text()) : value;
  if (!result.is_array() && !result.is_object())
    fail(ErrorCode::kBadInput, "'{}' is {}", name, value ? "not a JSON list" : "missing");
  return result;
}

Strings texts_of(const JsonField& list, std::string_view name) {
  Strings texts;
  if (list.is_object()) {
    for (const auto& member : list.members()) texts.push_back(text_of(member.second, name));
  } else {
    for (const JsonField item : list) texts.push_back(text_of(item, name));
  }
  return texts;
}

// A question's choices: the list in the member `name`, or else the members column(0), column(1) and
// so on. Trailing empty columns are dropped, for a table whose questions have different numbers of
// choices.
Strings listed(const JsonField& record, const char* name,
               const std::function<std::string(size_t)>& column) {
  if (record[name].exists()) return texts_of(structured(record, name), name);
  Strings texts;
  while (texts.size() < kMaxChoices && record[column(texts.size())].exists())
    texts.push_back(field(record, column(texts.size())));
  while (!texts.empty() && stripped(texts.back()).empty()) texts.pop_back();
  return texts;
}

// The index of the right choice, which the member `name` gives as a letter or a number from 0.
int answer_index(const JsonField& record, const char* name, size_t choices) {
  const std::string answer = lower_ascii(stripped(field(record, name)));
  size_t index = choices;
  if (answer.size() == 1 && answer[0] >= 'a') index = answer[0] - 'a';
  const char* end = std::from_chars(answer.data(), answer.data() + answer.size(), index).ptr;
  const std::string_view rest(end, answer.data() + answer.size());
  if (index >= choices || (end != answer.data() && !rest.empty() && rest != ".0")) {
    fail(ErrorCode::kBadInput,
         "'{}' is '{}', which is none of the {} choices: give a letter, or a number from 0", name,
         printable(answer), choices);
  }
  return static_cast<int>(index);
}

Question mmlu(const JsonField& record) {
  const Strings options =
      listed(record, "choices", [](size_t i) { return lower_ascii(letter(i)); });
  Question question{.layout = "mmlu", .answer = answer_index(record, "answer", options.size())};
  if (const std::string subject = stripped(record["subject"].string().value_or(""));
      !subject.empty()) {
    question.context =
        fmt::format("The following are multiple choice questions (with answers) about {}.\n\n",
                    replaced(subject, "_", " "));
  }
  question.context += stripped(field(record, "question"));
  for (size_t i = 0; i < options.size(); ++i) {
    question.choices.push_back(letter(i));
    question.context += fmt::format("\n{}. {}", letter(i), options[i]);
  }
  question.context += "\nAnswer:";
  return question;
}

// Splits the choices off an ARC question in AI2's CSV, which has them inline: "Which is hotter?
// (A) ice (B) steam", or with (1) and (2).
void take_inline_choices(std::string& stem, Strings& labels, Strings& choices) {
  const char first = stem.find("(A) ") != std::string::npos ? 'A' : '1';
  const auto mark = [&](size_t index) {
    return fmt::format("({}) ", static_cast<char>(first + index));
  };
  const size_t begin = stem.find(mark(0));
  for (size_t at = begin; at != std::string::npos && labels.size() <= kMaxChoices;) {
    labels.push_back(stem.substr(at + 1, 1));
    const size_t next = stem.find(mark(labels.size()), at);
    choices.push_back(stripped(stem.substr(at + 4, next - at - 4)));
    at = next;
  }
  stem = stripped(stem.substr(0, begin));
}

Question arc(const JsonField& record) {
  const bool nested = record["question"].is_object();
  const JsonField owner = nested ? record["question"] : record;
  std::string stem = field(owner, nested ? "stem" : "question");
  Question question{.layout = "arc"};
  Strings labels;
  if (!owner["choices"].exists()) {
    take_inline_choices(stem, labels, question.choices);
  } else if (const JsonField choices = structured(owner, "choices"); choices.is_object()) {
    labels = texts_of(choices["label"], "label");
    question.choices = texts_of(choices["text"], "text");
  } else {
    for (const JsonField choice : choices) {
      labels.push_back(choice.is_object() ? field(choice, "label") : letter(labels.size()));
      question.choices.push_back(choice.is_object() ? field(choice, "text")
                                                    : text_of(choice, "choices"));
    }
  }
  const std::string key = stripped(field(record, "answerkey"));
  question.answer =
      static_cast<int>(std::ranges::find(labels, lower_ascii(key), lower_ascii) - labels.begin());
  if (question.answer >= std::ssize(labels) || labels.size() != question.choices.size()) {
    fail(ErrorCode::kBadInput, "'answerKey' is '{}', which labels none of the {} choices",
         printable(key), question.choices.size());
  }
  question.context = fmt::format("Question: {}\nAnswer:", stem);
  return question;
}

// A HellaSwag text without WikiHow's tags, such as [step], as lm-evaluation-harness cleans it.
std::string cleaned(std::string_view given) {
  const std::string text = replaced(stripped(given), " [title]", ". ");
  std::string out;
  size_t tag = std::string::npos;  // where in `out` an open [ stands
  for (const char c : text) {
    if (c == '[' && tag == std::string::npos) tag = out.size();
    out += c;
    if (c == ']' && tag != std::string::npos) out.resize(tag);
    if (c == ']' || c == '\n') tag = std::string::npos;
  }
  return replaced(out, "  ", " ");
}

Question hellaswag(const JsonField& record) {
  std::string context;
  if (record["ctx_a"].exists()) {
    std::string second = lower_ascii(record["ctx_b"].string().value_or(""));
    if (!second.empty() && second[0] >= 'a' && second[0] <= 'z') second[0] -= 32;
    context = field(record, "ctx_a") + " " + second;
  } else {
    context = field(record, "ctx");
  }
  if (record["activity_label"].exists()) context = field(record, "activity_label") + ": " + context;
  Question question{.layout = "hellaswag", .context = cleaned(context)};
  question.choices = listed(record, "endings", [](size_t i) { return fmt::format("ending{}", i); });
  for (std::string& choice : question.choices) choice = cleaned(choice);
  question.answer = answer_index(record, "label", question.choices.size());
  return question;
}

// Builds and checks a question. The members of `record` tell whether it is laid out as MMLU, ARC or
// HellaSwag.
Question question_of(const JsonField& record, int line) {
  const bool story = record["ctx"].exists() || record["ctx_a"].exists();
  if (!story && !record["question"].exists())
    fail(ErrorCode::kBadInput, "it has neither 'question' (MMLU, ARC) nor 'ctx' (HellaSwag)");
  Question question = story                          ? hellaswag(record)
                      : record["answerkey"].exists() ? arc(record)
                                                     : mmlu(record);
  if (question.choices.size() < 2 || question.choices.size() > kMaxChoices) {
    fail(ErrorCode::kBadInput, "it has {} choices, not 2 to {}", question.choices.size(),
         kMaxChoices);
  }
  const bool blank = record["question"].is_string() && stripped(field(record, "question")).empty();
  if (blank || stripped(question.context).empty() ||
      std::ranges::count(question.choices, "", stripped) > 0) {
    fail(ErrorCode::kBadInput, "the question or one of its choices is empty");
  }
  question.line = line;
  return question;
}

// Runs `action`, and adds the line number to any error.
template <class Action>
void on_line(int line, Action action) {
  try {
    action();
  } catch (const Error& error) {
    fail(error.code(), "line {}: {}", line, error.what());
  }
}

std::vector<Question> from_json_lines(std::string_view text) {
  std::vector<Question> questions;
  int line = 0;
  for (size_t at = 0, end = 0; at < text.size(); at = end + 1) {
    end = std::min(text.find('\n', at), text.size());
    ++line;
    const std::string source = stripped(text.substr(at, end - at));
    if (source.empty()) continue;
    on_line(line, [&] {
      const JsonField given = parse_or_absent(source);
      if (!given.is_object())
        fail(ErrorCode::kBadInput, "it is not one JSON object, as each line of JSON Lines must be");
      Strings values;
      for (const auto& member : given.members()) values.push_back(member.second.dump());
      questions.push_back(question_of(make_record(given.keys(), values), line));
    });
  }
  return questions;
}

std::string column_name(const std::string& cell) { return lower_ascii(stripped(cell)); }

// Whether a row has a cell that spells one of these column names.
bool names_any(const CsvRow& row, const Strings& names) {
  return std::ranges::find_first_of(row.cells, names, {}, column_name) != row.cells.end();
}

// The columns of a CSV. The default is MMLU's, whose own files have no header.
struct Columns {
  Strings names{"question", "a", "b", "c", "d", "answer"};
  std::string_view origin = "MMLU's layout without a header";
  std::string subject;  // used if there is no subject column

  Question question(Strings cells, int line) const {
    while (cells.size() > names.size() && stripped(cells.back()).empty()) cells.pop_back();
    if (cells.size() > names.size() ||
        (cells.size() < names.size() && !names[cells.size()].empty())) {
      fail(ErrorCode::kBadInput, "it has {} cells, but {} has {}", cells.size(), origin,
           names.size());
    }
    Strings keys{"subject"};
    keys.insert(keys.end(), names.begin(), names.end());
    Strings values{quote_json(subject)};
    for (const std::string& cell : cells) values.push_back(quote_json(stripped(cell)));
    return question_of(make_record(keys, values), line);
  }

  bool is_question(const Strings& cells) const {
    try {
      question(cells, 0);
      return true;
    } catch (const Error&) {
      return false;
    }
  }
};

Columns columns_of(const CsvRow& header) {
  Columns columns{.names = {}, .origin = "the header"};
  std::ranges::transform(header.cells, std::back_inserter(columns.names), column_name);
  for (const std::string& name : columns.names) {
    if (!name.empty() && std::ranges::count(columns.names, name) > 1) {
      fail(ErrorCode::kBadInput, "line {}: two columns are named '{}'", header.line,
           printable(name));
    }
  }
  return columns;
}

// MMLU's files are named for their subject, as in college_physics_test.csv.
std::string subject_of(const std::string& path) {
  const std::string stem = std::filesystem::path(path).stem().string();
  const bool has_split =
      stem.ends_with("_test") || stem.ends_with("_val") || stem.ends_with("_dev");
  return has_split ? stem.substr(0, stem.rfind('_')) : "";
}

std::vector<Question> from_csv(std::string_view text, const std::string& path) {
  const std::vector<CsvRow> rows = parse_csv(text);
  Columns columns{.subject = subject_of(path)};
  // A header names a question column and an answer column. One such as "answer,question,a,b,c,d"
  // also parses as a headerless MMLU question, and is told from one by having cells "a" and "b".
  const auto is_header = [&](const CsvRow& each) {
    return names_any(each, {"question", "ctx", "ctx_a"}) &&
           names_any(each, {"answer", "answerkey", "label"}) &&
           (!columns.is_question(each.cells) || (names_any(each, {"a"}) && names_any(each, {"b"})));
  };
  // Rows above the header, such as a title, are skipped. If a valid question comes first, the file
  // has no header.
  auto row = std::ranges::find_if(
      rows, [&](const CsvRow& each) { return is_header(each) || columns.is_question(each.cells); });
  if (row != rows.end() && is_header(*row)) {
    if (row != rows.begin()) {
      log_info(fmt::format("{}: the header is on line {}; what is above it is left out", path,
                           row->line));
    }
    columns = columns_of(*row++);
  } else {
    row = rows.begin();
  }
  std::vector<Question> questions;
  for (; row != rows.end(); ++row) {
    on_line(row->line, [&] {
      if (!row->first_line_cells.empty() && columns.is_question(row->first_line_cells)) {
        fail(ErrorCode::kBadInput,
             "a quote joins this question to the lines after it; enclose its cell in quotes, and "
             "double the quotes inside");
      }
      questions.push_back(columns.question(row->cells, row->line));
    });
  }
  return questions;
}

}  // namespace

std::vector<Question> parse_questions(std::string_view text, const std::string& path) {
  try {
    const std::string start = stripped(text.substr(0, 4096));
    const bool json = start.starts_with('{') || path.ends_with(".json") || path.ends_with(".jsonl");
    std::vector<Question> questions = json ? from_json_lines(text) : from_csv(text, path);
    if (questions.empty()) fail(ErrorCode::kBadInput, "it holds no questions");
    return questions;
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", path, error.what());
  }
}

}  // namespace onebit::eval
