#include "rag/readers/archive.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <new>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/percent_encoding.h"
#include "rag/readers/readers.h"

namespace onebit::rag {

// The archive's bytes, as the file that minizip reads.
struct Archive::Source {
  std::string_view bytes;
  size_t at = 0;
};

namespace {

constexpr size_t kMaxExpandedBytes = size_t{256} << 20;  // for all the parts that are read
constexpr int kMaxXmlDepth = 256;                        // the readers recurse

zlib_filefunc64_def memory_functions(Archive::Source& source) {
  zlib_filefunc64_def functions{};
  functions.opaque = &source;
  functions.zopen64_file = [](void* opaque, const void* /*name*/, int /*mode*/) { return opaque; };
  functions.zread_file = [](void* /*opaque*/, void* stream, void* to, uLong size) -> uLong {
    Archive::Source& file = *static_cast<Archive::Source*>(stream);
    const size_t count = file.bytes.copy(static_cast<char*>(to), size, file.at);
    file.at += count;
    return count;
  };
  functions.ztell64_file = [](void* /*opaque*/, void* stream) -> ZPOS64_T {
    return static_cast<Archive::Source*>(stream)->at;
  };
  functions.zseek64_file = [](void* /*opaque*/, void* stream, ZPOS64_T offset, int from) -> long {
    Archive::Source& file = *static_cast<Archive::Source*>(stream);
    if (from == ZLIB_FILEFUNC_SEEK_CUR) offset += file.at;
    if (from == ZLIB_FILEFUNC_SEEK_END) offset += file.bytes.size();
    if (offset > file.bytes.size()) return -1;
    file.at = offset;
    return 0;
  };
  functions.zclose_file = [](void* /*opaque*/, void* /*stream*/) { return 0; };
  functions.zerror_file = functions.zclose_file;
  return functions;
}

std::string_view without_prefix(std::string_view name) { return name.substr(name.find(':') + 1); }

// Strips the prefixes of elements' names, and stops at one that is nested too deeply.
struct PrefixStripper : pugi::xml_tree_walker {
  bool for_each(pugi::xml_node& node) override {
    if (const char* colon = std::strchr(node.name(), ':'))
      node.set_name(std::string(colon + 1).c_str());
    return depth() < kMaxXmlDepth;
  }
};

[[noreturn]] void refuse_damaged(std::string_view part, std::string_view fault) {
  fail(ErrorCode::kBadInput, "it is damaged: its part {} {}", printable(part), fault);
}

}  // namespace

Archive::Archive(std::string_view bytes)
    : source_(std::make_unique<Source>(Source{bytes})), zip_(nullptr, unzClose) {
  zlib_filefunc64_def functions = memory_functions(*source_);
  zip_.reset(unzOpen2_64("", &functions));
  if (!zip_) fail(ErrorCode::kBadInput, "it is damaged: it is not a whole ZIP archive");
  for (int status = unzGoToFirstFile(zip_.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(zip_.get())) {
    if (status != UNZ_OK) fail(ErrorCode::kBadInput, "it is damaged, in its list of parts");
    std::array<char, 1024> name{};
    unz64_file_pos position{};
    unzGetCurrentFileInfo64(zip_.get(), nullptr, name.data(), name.size() - 1, nullptr, 0, nullptr,
                            0);
    unzGetFilePos64(zip_.get(), &position);
    std::ranges::replace(name, '\\', '/');
    entries_[lower_ascii(name.data())] = {position.pos_in_zip_directory, position.num_of_file};
  }
}

Archive::~Archive() = default;

bool Archive::has(std::string_view name) const { return entries_.contains(lower_ascii(name)); }

std::string Archive::read(std::string_view name) {
  const auto entry = entries_.find(lower_ascii(name));
  if (entry == entries_.end()) refuse_damaged(name, "is missing");
  const unz64_file_pos position{entry->second.offset, entry->second.index};
  unz_file_info64 info{};
  if (unzGoToFilePos64(zip_.get(), &position) != UNZ_OK ||
      unzGetCurrentFileInfo64(zip_.get(), &info, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK)
    refuse_damaged(name, "cannot be found");
  if ((info.flag & 1) != 0) fail(ErrorCode::kUnsupported, "it is locked with a password");
  // minizip never gives more than the stated size, and a false one then fails the checksum.
  if (info.uncompressed_size > kMaxExpandedBytes - expanded_)
    fail(ErrorCode::kUnsupported, "it expands to more than {}", format_bytes(kMaxExpandedBytes));
  std::string bytes(info.uncompressed_size, '\0');
  expanded_ += bytes.size();
  if (unzOpenCurrentFile(zip_.get()) != UNZ_OK ||
      unzReadCurrentFile(zip_.get(), bytes.data(), bytes.size()) != std::ssize(bytes) ||
      unzCloseCurrentFile(zip_.get()) != UNZ_OK)
    refuse_damaged(name, "cannot be unpacked");
  return bytes;
}

Xml Archive::xml(std::string_view name) {
  const std::string bytes = read(name);
  Xml part;
  const pugi::xml_parse_result result =
      part.load_buffer(bytes.data(), bytes.size(), pugi::parse_default | pugi::parse_ws_pcdata);
  if (result.status == pugi::status_out_of_memory) throw std::bad_alloc();
  if (!result) refuse_damaged(name, fmt::format("is not XML at byte {}", result.offset));
  if (PrefixStripper stripper; !part.traverse(stripper))
    fail(ErrorCode::kUnsupported, "its elements nest more than {} deep", kMaxXmlDepth);
  return part;
}

Xml Archive::optional_xml(std::string_view name) { return has(name) ? xml(name) : Xml(); }

std::string resolve_part(std::string_view from, std::string_view reference) {
  namespace fs = std::filesystem;
  const std::string target = decode_percent(reference.substr(0, reference.find('#')));
  return (fs::path(from).parent_path() / target)
      .lexically_normal()
      .relative_path()
      .generic_string();
}

pugi::xml_attribute attribute(XmlNode node, std::string_view name) {
  for (const pugi::xml_attribute each : node.attributes()) {
    if (without_prefix(each.name()) == name) return each;
  }
  return {};
}

XmlNode descendant(XmlNode node, std::string_view name) {
  return node.find_node([&](XmlNode each) { return is(each, name); });
}

Relationships::Relationships(Archive& archive, std::string_view part) {
  const size_t leaf = part.rfind('/') + 1;
  const Xml list =
      archive.optional_xml(fmt::format("{}_rels/{}.rels", part.substr(0, leaf), part.substr(leaf)));
  for (const XmlNode link : list.document_element().children("Relationship")) {
    if (attribute(link, "TargetMode").value() == std::string_view("External")) continue;
    const std::string target = resolve_part(part, attribute(link, "Target").value());
    const std::string_view type = attribute(link, "Type").value();
    by_id_[attribute(link, "Id").value()] = target;
    by_type_.emplace(type.substr(type.rfind('/') + 1), target);
  }
}

std::string Relationships::target_of(XmlNode node) const {
  for (const pugi::xml_attribute each : node.attributes()) {
    if (!std::string_view(each.name()).ends_with(":id")) continue;
    if (const auto found = by_id_.find(each.value()); found != by_id_.end()) return found->second;
  }
  return "";
}

std::vector<std::string> Relationships::of_type(std::string_view type) const {
  std::vector<std::string> parts;
  for (auto [each, end] = by_type_.equal_range(std::string(type)); each != end; ++each)
    parts.push_back(each->second);
  return parts;
}

std::string Relationships::first_of_type(std::string_view type) const {
  const std::vector<std::string> parts = of_type(type);
  return parts.empty() ? "" : parts.front();
}

void add_margins(const std::vector<std::string>& texts, Document& document) {
  document.close_headings(0);
  document.begin_section("header or footer", "");
  std::set<std::string_view> seen;
  for (const std::string& text : texts) {
    const bool only_page_number = text.find_first_not_of("0123456789 \t\n") == std::string::npos;
    if (!only_page_number && seen.insert(text).second) document.add_paragraph(text, 0);
  }
}

void read_package(std::string_view bytes, Document& document) {
  Archive archive(bytes);
  if (archive.has("META-INF/container.xml")) return read_epub(archive, document);
  if (archive.has("META-INF/manifest.xml")) return read_opendocument(archive, document);
  const std::string part = Relationships(archive, "").first_of_type("officeDocument");
  if (part.ends_with(".bin"))
    fail(ErrorCode::kUnsupported, "it is a binary workbook; save it as .xlsx");
  if (part.starts_with("word/")) return read_docx(archive, part, document);
  if (part.starts_with("xl/")) return read_xlsx(archive, part, document);
  if (part.starts_with("ppt/")) return read_pptx(archive, part, document);
  fail(ErrorCode::kUnsupported, "it is a ZIP archive, but no office document or e-book");
}

}  // namespace onebit::rag
