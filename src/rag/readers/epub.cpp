// The reader of EPUB 2 and 3: the pages of the spine, in order. A chapter is cited by its name in
// the table of contents, since the spine's count includes the cover and the like.

#include <map>
#include <set>
#include <string>

#include "base/fail.h"
#include "rag/extract.h"
#include "rag/readers/archive.h"
#include "rag/readers/decode.h"
#include "rag/readers/readers.h"

namespace onebit::rag {
namespace {

using Names = std::map<std::string, std::string>;  // of chapters, by part

std::string all_text(XmlNode node) {
  std::string text = node.value();
  for (const XmlNode child : node.children()) text += all_text(child);
  return text;
}

// Collects the entries of an NCX file or a navigation page, which is the part `from`.
void collect_names(XmlNode node, const std::string& from, Names& names) {
  for (const XmlNode child : node.children()) {
    if (is(child, "navPoint")) {
      names.emplace(resolve_part(from, attribute(child.child("content"), "src").value()),
                    on_one_line(all_text(child.child("navLabel"))));
    } else if (is(child, "a")) {
      names.emplace(resolve_part(from, attribute(child, "href").value()),
                    on_one_line(all_text(child)));
    }
    const std::string_view type = attribute(child, "type").value();
    if (type != "page-list" && type != "landmarks") collect_names(child, from, names);
  }
}

// The first heading of a page, or empty.
std::string first_heading(const Document& page) {
  for (const Line& line : page.lines) {
    if (line.depth > 0) return line.text;
  }
  return "";
}

}  // namespace

void read_epub(Archive& archive, Document& document) {
  const Xml container = archive.xml("META-INF/container.xml");
  const std::string root = attribute(descendant(container, "rootfile"), "full-path").value();
  const Xml package = archive.xml(root);

  std::set<std::string> locked;  // fonts are often listed here too, in a book that has no DRM
  const Xml encryption = archive.optional_xml("META-INF/encryption.xml");
  for (const XmlNode entry : encryption.document_element().children())
    locked.insert(resolve_part("", attribute(descendant(entry, "CipherReference"), "URI").value()));
  const auto require_unlocked = [&](const std::string& part) {
    if (locked.contains(part)) fail(ErrorCode::kUnsupported, "it is locked with DRM");
  };

  std::map<std::string, std::string> pages;  // parts by id
  Names names;
  for (const XmlNode item : package.document_element().child("manifest").children("item")) {
    const std::string part = resolve_part(root, attribute(item, "href").value());
    const std::string_view type = attribute(item, "media-type").value();
    const std::string_view properties = attribute(item, "properties").value();
    if (type == "application/x-dtbncx+xml" || properties.find("nav") != std::string_view::npos) {
      require_unlocked(part);
      collect_names(archive.optional_xml(part), part, names);
    } else if (type.find("html") != std::string_view::npos) {
      pages[attribute(item, "id").value()] = part;
    }
  }

  int number = 0;
  for (const XmlNode entry : package.document_element().child("spine").children("itemref")) {
    const auto part = pages.find(attribute(entry, "idref").value());
    if (part == pages.end()) continue;
    require_unlocked(part->second);
    std::string bytes = archive.read(part->second);
    const std::string encoding = declared_encoding(bytes);
    Document page;
    read_html(cleaned(decode_text(std::move(bytes), encoding).text), page, HtmlTitle::kDrop);
    // A long chapter is split over several pages, of which the contents list the first.
    const auto listed = names.find(part->second);
    if (listed != names.end() || names.empty() || number == 0) {
      const std::string name = listed != names.end() ? listed->second : first_heading(page);
      ++number;
      document.begin_section(
          name.empty() ? fmt::format("chapter {}", number) : fmt::format("chapter \"{}\"", name),
          "");
      document.close_headings(1);
      if (first_heading(page).empty() && !page.lines.empty()) document.add_heading(name, 1, 0, 0);
    }
    document.append(page);
  }
}

}  // namespace onebit::rag
