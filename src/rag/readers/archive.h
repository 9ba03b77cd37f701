#pragma once

// A ZIP archive of XML parts, as office documents and e-books are, through minizip and pugixml.
// Nothing is written to the disk. pugixml expands only XML's five predefined entities and character
// references, and fetches nothing.

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <pugixml.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "rag/document.h"

namespace onebit::rag {

// A parsed part. Its elements' names have lost their namespace prefixes: <w:p> is "p".
using Xml = pugi::xml_document;
using XmlNode = pugi::xml_node;

// Every method throws kBadInput if the archive is damaged, and kUnsupported if it is encrypted or
// what has been read of it expands past the limit.
class Archive {
 public:
  struct Source;

  explicit Archive(std::string_view bytes);  // `bytes` must outlive it
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive();

  bool has(std::string_view name) const;  // names ignore case
  std::string read(std::string_view name);
  Xml xml(std::string_view name);
  Xml optional_xml(std::string_view name);  // empty if the part is absent

 private:
  struct Entry {
    uint64_t offset;  // in the central directory
    uint64_t index;
  };

  std::unique_ptr<Source> source_;
  std::unique_ptr<void, int (*)(void*)> zip_;
  std::map<std::string, Entry> entries_;
  size_t expanded_ = 0;
};

// The name of the part that `reference`, a relative URL in the part `from`, leads to.
std::string resolve_part(std::string_view from, std::string_view reference);

inline bool is(XmlNode node, std::string_view name) { return node.name() == name; }
// The attribute of this name, whatever its namespace prefix.
pugi::xml_attribute attribute(XmlNode node, std::string_view name);
// The first element of this name at any depth below `node`.
XmlNode descendant(XmlNode node, std::string_view name);

// The links from one part of an Office Open XML file to others in it.
class Relationships {
 public:
  Relationships(Archive& archive, std::string_view part);  // an empty `part` is the whole file

  // The part that the r:id attribute of `node` names, or empty.
  std::string target_of(XmlNode node) const;
  // The parts with a type such as "styles", in order.
  std::vector<std::string> of_type(std::string_view type) const;
  std::string first_of_type(std::string_view type) const;  // or empty

 private:
  std::map<std::string, std::string> by_id_;
  std::multimap<std::string, std::string> by_type_;
};

// Appends the texts of a document's page headers and footers, each once.
void add_margins(const std::vector<std::string>& texts, Document& document);

// The readers behind read_package(). `part` is the file's main part.
void read_docx(Archive& archive, const std::string& part, Document& document);
void read_xlsx(Archive& archive, const std::string& part, Document& document);
void read_pptx(Archive& archive, const std::string& part, Document& document);
void read_opendocument(Archive& archive, Document& document);
void read_epub(Archive& archive, Document& document);

}  // namespace onebit::rag
