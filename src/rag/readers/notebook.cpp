// The reader of Jupyter notebooks: each cell's source, and the text of its outputs.

#include <string>

#include "base/fail.h"
#include "formats/json.h"
#include "rag/readers/readers.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

constexpr size_t kMaxOutputBytes = 4096;  // for each cell; a longer output is mostly a log

// A string, or a list of its lines.
std::string text_of(const JsonField& field) {
  if (!field.is_array()) return field.string().value_or("");
  std::string text;
  for (const JsonField line : field) text += line.text();
  return text;
}

std::string outputs_of(const JsonField& cell) {
  std::string all;
  for (const JsonField output : cell["outputs"]) {
    const JsonField data = output["data"];
    std::string text = text_of(data["text/markdown"] ? data["text/markdown"] : data["text/plain"]);
    if (text.starts_with('<') && text.ends_with('>')) text.clear();  // such as <Figure size ...>
    text += text_of(output["text"]);
    if (output["ename"]) text += text_of(output["ename"]) + ": " + text_of(output["evalue"]);
    all += text + (text.ends_with('\n') ? "" : "\n");
  }
  return std::string(truncate_utf8(cleaned(all), kMaxOutputBytes));
}

}  // namespace

void read_notebook(std::string_view json, Document& document) {
  const JsonField cells = JsonField::parse(json, "the notebook", {.infinity = true})["cells"];
  if (!cells) fail(ErrorCode::kUnsupported, "it is not a notebook of version 4");
  document.begin_section("", "cell");
  int number = 0;
  for (const JsonField cell : cells) {
    document.position = ++number;
    const std::string source = cleaned(text_of(cell["source"]));
    document.separate(Break::kParagraph);
    if (cell["cell_type"].is("markdown")) {
      read_markdown(source, document);
    } else {
      document.add_paragraph(source, number);
    }
    document.add_paragraph(outputs_of(cell), number);
  }
}

}  // namespace onebit::rag
