// The reader of Excel workbooks (ECMA-376, part 1, chapter 18). A cell gives its stored value, so
// formulas are not computed. Dates are written as in ISO 8601.

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/log.h"
#include "os/encoding.h"
#include "rag/readers/archive.h"
#include "rag/readers/table.h"

namespace onebit::rag {
namespace {

constexpr int kMaxColumns = 16'384;
constexpr int kMaxRows = 1 << 24;

// What a number format does to the meaning of a value.
struct Format {
  bool date = false;
  bool time = false;
  bool duration = false;  // hours may pass 24
  bool percent = false;
  int decimals = -1;  // or -1 for as many as it has
  int width = 0;      // for leading zeros, as in a postcode
  std::string currency;
};

// The codes of the built-in formats that matter here.
std::string_view built_in_code(int id) {
  if (id == 1 || id == 3 || id == 37 || id == 38) return "0";
  if (id == 2 || id == 4 || id == 39 || id == 40) return "0.00";
  if (id == 9) return "0%";
  if (id == 10) return "0.00%";
  if (id == 22) return "d h";
  if (id == 46) return "[h]";
  if ((id >= 18 && id <= 21) || id == 32 || id == 33 || id == 45 || id == 47) return "h";
  return (id >= 14 && id <= 17) || (id >= 27 && id <= 36) || (id >= 50 && id <= 58) ? "d" : "";
}

Format parse_format(std::string_view code) {
  Format format;
  code = take_line(code, ';');  // the section for positive numbers
  for (const std::string_view symbol : {"\u20AC", "\u00A3", "\u00A5", "\u20B9", "\u20A9"}) {
    if (code.find(symbol) != std::string_view::npos) format.currency = symbol;
  }
  std::string marks;  // the code without its literal text
  while (!code.empty()) {
    const char c = code.front();
    code.remove_prefix(1);
    std::string_view literal;
    if (c == '"') {
      literal = take_line(code, '"');
    } else if (c == '[') {
      std::string_view inner = take_line(code, ']');
      format.duration = format.duration || inner.starts_with('h') || inner.starts_with('H');
      if (inner.starts_with('$') && !inner.starts_with("$-"))
        format.currency = take_line(inner, '-').substr(1);
    } else if (c == '\\' || c == '_' || c == '*') {
      literal = code.substr(0, 1);
      code.remove_prefix(literal.size());
    } else {
      marks += c;
    }
    if (c == '$' || literal == "$") format.currency = "$";
  }
  marks = lower_ascii(marks);
  if (marks.find("general") != std::string::npos) return format;
  const auto has = [&](const char* any) { return marks.find_first_of(any) != std::string::npos; };
  format.time = format.duration || has("hs");
  format.date = has("dy") || (has("m") && !format.time);
  format.percent = has("%");
  if (marks.find_first_not_of('0') == std::string::npos)
    format.width = static_cast<int>(std::min<size_t>(marks.size(), 30));
  // With an exponent, a fraction, optional decimals or scaling, rounding would lose the value.
  const size_t point = std::min(marks.find('.'), marks.size());
  if (has("0") && !has("e/") && marks.find_first_of("#?", point) == std::string::npos &&
      !marks.ends_with(','))
    format.decimals = static_cast<int>(std::count(marks.begin() + point, marks.end(), '0') % 30);
  return format;
}

// `days` counts from the workbook's epoch.
std::string moment_text(double days, const Format& format, bool from_1904) {
  namespace chrono = std::chrono;
  constexpr int64_t kDay = 86'400;
  const int64_t seconds = std::llround(days * kDay);
  const int64_t clock = format.duration ? seconds : seconds % kDay;
  std::string time = fmt::format("{:02}:{:02}", clock / 3600, clock / 60 % 60);
  if (clock % 60 != 0) time += fmt::format(":{:02}", clock % 60);
  if (!format.date) return time;
  // Excel counts a 29 February 1900, as day 60.
  const chrono::sys_days epoch = from_1904   ? chrono::year(1904) / 1 / 1
                                 : days < 60 ? chrono::year(1899) / 12 / 31
                                             : chrono::year(1899) / 12 / 30;
  const chrono::year_month_day date(epoch + chrono::days(seconds / kDay));
  return fmt::format("{:04}-{:02}-{:02}{}", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                     format.time ? " " + time : "");
}

std::string number_text(double value, const Format& format, bool from_1904) {
  constexpr double kYear10000 = 2'958'466;
  if ((format.date || format.time) && value >= 0 && value < kYear10000)
    return moment_text(value, format, from_1904);
  if (format.percent) value *= 100;
  const std::string digits =
      format.decimals < 0
          ? fmt::format("{:.15g}", value)
          : fmt::format("{:0{}.{}f}", value, std::max(format.width, 1), format.decimals);
  return format.currency +
         (format.currency.size() > 1 && (format.currency[0] & 0x80) == 0 ? " " : "") + digits +
         (format.percent ? "%" : "");
}

// The text of a string item: its runs, without their phonetic hints. _xHHHH_ is an escape.
std::string string_of(XmlNode item) {
  std::string raw = item.child("t").text().get();
  for (const XmlNode run : item.children("r")) raw += run.child("t").text().get();
  std::string text;
  for (size_t at = 0; at < raw.size(); ++at) {
    uint16_t code = 0;
    const char* start = raw.data() + at;
    if (at + 7 <= raw.size() && start[0] == '_' && start[1] == 'x' && start[6] == '_' &&
        std::from_chars(start + 2, start + 6, code, 16).ptr == start + 6) {
      os::append_utf8(std::max<uint16_t>(code, ' '), text);
      at += 6;
    } else {
      text += raw[at];
    }
  }
  return text;
}

struct CellName {
  int row = 0;
  int column = 0;  // from 0
};

CellName parse_cell_name(std::string_view name) {
  CellName cell;
  size_t at = 0;
  for (; at < name.size() && at < 4 && name[at] >= 'A' && name[at] <= 'Z'; ++at)
    cell.column = cell.column * 26 + (name[at] - 'A' + 1);
  std::from_chars(name.data() + at, name.data() + name.size(), cell.row);
  --cell.column;
  if (cell.column < 0 || cell.column >= kMaxColumns || cell.row < 0 || cell.row > kMaxRows)
    fail(ErrorCode::kBadInput, "it is damaged: it has a cell named '{}'", printable(name));
  return cell;
}

class Workbook {
 public:
  Workbook(Archive& archive, const Relationships& links, bool from_1904) : from_1904_(from_1904) {
    const Xml strings = archive.optional_xml(links.first_of_type("sharedStrings"));
    for (const XmlNode item : strings.document_element().children("si"))
      strings_.push_back(string_of(item));
    const Xml styles = archive.optional_xml(links.first_of_type("styles"));
    std::map<int, Format> custom;
    for (const XmlNode each : styles.document_element().child("numFmts").children("numFmt"))
      custom[attribute(each, "numFmtId").as_int()] =
          parse_format(attribute(each, "formatCode").value());
    for (const XmlNode style : styles.document_element().child("cellXfs").children("xf")) {
      const int id = attribute(style, "numFmtId").as_int();
      formats_.push_back(custom.contains(id) ? custom[id] : parse_format(built_in_code(id)));
    }
  }

  Table table_of(XmlNode sheet) const {
    Table table;
    int number = 0;
    for (const XmlNode row : sheet.child("sheetData").children("row")) {
      number = std::clamp(row.attribute("r").as_int(number + 1), 1, kMaxRows);
      int column = -1;
      for (const XmlNode cell : row.children("c")) {
        const pugi::xml_attribute name = cell.attribute("r");
        column = name.empty() ? column + 1 : parse_cell_name(name.value()).column;
        table.set(number, column, text_of(cell));
      }
    }
    for (const XmlNode merge : sheet.child("mergeCells").children("mergeCell")) {
      std::string_view range = merge.attribute("ref").value();
      const CellName first = parse_cell_name(take_line(range, ':'));
      if (!range.empty()) table.merge_down(first.row, first.column, parse_cell_name(range).row);
    }
    return table;
  }

 private:
  std::string text_of(XmlNode cell) const {
    const std::string_view type = cell.attribute("t").value();
    const pugi::xml_text value = cell.child("v").text();
    if (type == "inlineStr") return string_of(cell.child("is"));
    // Libraries that write workbooks store no value for a formula.
    if (const pugi::xml_text formula = cell.child("f").text(); value.empty())
      return formula.empty() || type == "str" ? "" : fmt::format("={}", formula.get());
    if (type == "b") return value.as_bool() ? "TRUE" : "FALSE";
    if (type == "s") {
      if (value.as_uint() >= strings_.size())
        fail(ErrorCode::kBadInput, "it is damaged: a cell names a string that it lacks");
      return strings_[value.as_uint()];
    }
    double number = 0;
    const std::string_view digits = trimmed(value.get());
    if ((!type.empty() && type != "n") ||
        std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc())
      return value.get();
    const size_t style = cell.attribute("s").as_uint();
    return number_text(number, style < formats_.size() ? formats_[style] : Format{}, from_1904_);
  }

  bool from_1904_;
  std::vector<std::string> strings_;
  std::vector<Format> formats_;  // by a cell's style
};

}  // namespace

void read_xlsx(Archive& archive, const std::string& part, Document& document) {
  const Relationships links(archive, part);
  const Xml index = archive.xml(part);
  const XmlNode root = index.document_element();
  const Workbook workbook(archive, links,
                          attribute(root.child("workbookPr"), "date1904").as_bool());
  for (const XmlNode sheet : root.child("sheets").children("sheet")) {
    const std::string target = links.target_of(sheet);
    if (target.empty()) continue;  // a module of macros
    Table table = workbook.table_of(archive.xml(target).document_element());
    table.write_sheet(document, attribute(sheet, "name").value());
  }
}

}  // namespace onebit::rag
