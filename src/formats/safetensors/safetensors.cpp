#include "formats/safetensors/safetensors.h"

#include <cmath>
#include <filesystem>
#include <set>

#include "base/fail.h"
#include "base/half.h"
#include "base/log.h"
#include "base/memory.h"
#include "formats/json.h"
#include "formats/sniff.h"
#include "os/file.h"

namespace onebit {
namespace {

constexpr uint64_t kMaxJsonBytes = uint64_t{16} << 20;  // room for 100,000 tensors
constexpr uint64_t kMaxCount = uint64_t{1} << 48;

// Returns the size of one element in bytes, or 0 for an unknown dtype.
uint64_t dtype_bytes(std::string_view dtype) {
  if (dtype == "BOOL" || dtype == "U8" || dtype == "I8" || dtype.starts_with("F8_")) return 1;
  if (dtype == "F16" || dtype == "BF16" || dtype == "U16" || dtype == "I16") return 2;
  if (dtype == "F32" || dtype == "U32" || dtype == "I32") return 4;
  if (dtype == "F64" || dtype == "U64" || dtype == "I64") return 8;
  return 0;
}

bool is_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

// Returns entry[key] if it is an array of non-negative integers, and otherwise nothing.
std::optional<std::vector<int64_t>> counts(const JsonField& entry, const char* key) {
  if (!entry.is_object() || !entry[key].is_array()) return std::nullopt;
  std::vector<int64_t> result;
  for (const JsonField& item : entry[key]) {
    const double count = item.is_number() ? *item.real() : -1;
    if (count < 0 || count > kMaxCount || count != std::floor(count)) return std::nullopt;
    result.push_back(static_cast<int64_t>(count));
  }
  return result;
}

struct Entry {
  Safetensor tensor;  // without its bytes
  uint64_t begin = 0;
  uint64_t end = 0;
};

Entry read_entry(const JsonField& json, std::string_view tensor, const std::string& file) {
  const auto shape = counts(json, "shape");
  const auto offsets = counts(json, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || !json["dtype"].is_string()) {
    fail(ErrorCode::kBadInput,
         "{} is damaged: tensor {} lacks a valid dtype, shape or data_offsets", file,
         printable(tensor));
  }
  Entry entry{{json["dtype"].text(), *shape},
              static_cast<uint64_t>(offsets->front()),
              static_cast<uint64_t>(offsets->back())};
  uint64_t bytes = dtype_bytes(entry.tensor.dtype);
  if (bytes == 0) {
    fail(ErrorCode::kUnsupported, "{}: tensor {} has dtype {}, which is not supported", file,
         printable(tensor), printable(entry.tensor.dtype));
  }
  for (const uint64_t extent : *shape)
    bytes = extent != 0 && bytes > kMaxCount / extent ? kMaxCount + 1 : bytes * extent;
  if (entry.end < entry.begin || entry.end - entry.begin != bytes) {
    fail(ErrorCode::kBadInput,
         "{} is damaged: the data_offsets of tensor {} do not match its shape", file,
         printable(tensor));
  }
  return entry;
}

// Returns the JSON header, which follows the eight bytes that give its length.
std::span<const uint8_t> header_of(std::span<const uint8_t> bytes, const std::string& name) {
  if (bytes.size() < 9 || bytes[8] != '{' || load_unaligned<uint32_t>(&bytes[4]) != 0) {
    const std::string_view what = describe_wrong_file(bytes);
    fail(ErrorCode::kBadInput, "{} is not a safetensors file: it {}", name,
         what.empty() ? "does not start with a JSON header" : what);
  }
  const auto length = load_unaligned<uint64_t>(bytes.data());
  if (length > kMaxJsonBytes) {
    fail(ErrorCode::kBadInput, "{} has a header of {} bytes, past the limit of {}", name, length,
         format_bytes(kMaxJsonBytes));
  }
  if (length > bytes.size() - 8) {
    fail(ErrorCode::kBadInput,
         "{} is truncated: its header alone takes {} bytes, but its actual size is {}", name,
         length + 8, bytes.size());
  }
  return bytes.subspan(8, length);
}

void add_file(Safetensors& set, const std::string& path) {
  const MappedFile& file = *set.files.emplace_back(std::make_unique<MappedFile>(path));
  for (auto& [name, tensor] : parse_safetensors(file.bytes(), path)) {
    tensor.file = &file;
    if (!set.tensors.emplace(name, std::move(tensor)).second) {
      fail(ErrorCode::kBadInput, "{}: tensor {} is in another shard too", path, printable(name));
    }
  }
}

Safetensors open_sharded(const std::string& folder, const std::string& index_path) {
  const JsonField index = JsonField::open(index_path, kMaxJsonBytes);
  if (!index.is_object() || !index["weight_map"].is_object()) {
    fail(ErrorCode::kBadInput, "{} is not a JSON object with a weight_map", index_path);
  }
  Safetensors set;
  std::set<std::string> opened;
  for (const auto& [tensor, value] : index["weight_map"].members()) {
    const std::string shard = value.is_string() ? value.text() : "";
    if (!os::is_plain_name(shard)) {
      fail(ErrorCode::kBadInput, "{}: tensor {} is not mapped to a file of this folder", index_path,
           printable(tensor));
    }
    if (opened.insert(shard).second) {
      const std::string path = fmt::format("{}/{}", folder, shard);
      if (!is_file(path))
        fail(ErrorCode::kNotFound, "a shard is missing: {}", printable(path, 1000));
      add_file(set, path);
    }
    if (!set.tensors.contains(std::string(tensor))) {
      fail(ErrorCode::kBadInput, "{} lists tensor {}, which {} does not hold", index_path,
           printable(tensor), printable(shard));
    }
  }
  return set;
}

// Returns the file name of the folder's weights or of their index. It is empty if the folder has
// none, or has several variants.
std::string find_weights(const std::string& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (is_file(fmt::format("{}/{}", folder, name))) return name;
  }
  std::vector<std::string> variants;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    const bool single = name.starts_with("model.") && name.ends_with(".safetensors") &&
                        name.find("-of-") == std::string::npos;
    if (single || (name.starts_with("model.safetensors.index.") && name.ends_with(".json")))
      variants.push_back(name);
  }
  return variants.size() == 1 ? variants.front() : "";
}

}  // namespace

std::string shape_text(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + printable(text) + "]";
}

std::map<std::string, Safetensor> parse_safetensors(std::span<const uint8_t> bytes,
                                                    const std::string& name) {
  const std::span<const uint8_t> text = header_of(bytes, name);
  const auto* first = reinterpret_cast<const char*>(text.data());
  const JsonField header = JsonField::parse({first, text.size()}, name + " is damaged: its header");

  std::map<std::string, Entry> entries;
  std::multimap<uint64_t, uint64_t> extents;
  for (const auto& [key, value] : header.members()) {
    if (key == "__metadata__") continue;
    const Entry& entry = entries[std::string(key)] = read_entry(value, key, name);
    if (entry.end > entry.begin) extents.emplace(entry.begin, entry.end);
  }
  const std::span<const uint8_t> data = bytes.subspan(8 + text.size());
  uint64_t reached = 0;
  for (const auto& [begin, end] : extents) {
    if (begin < reached)
      fail(ErrorCode::kBadInput, "{} is damaged: two tensors overlap at offset {}", name, begin);
    reached = end;
  }
  if (reached > data.size()) {
    fail(ErrorCode::kBadInput,
         "{} is truncated: expected {} bytes, but its actual size is {}; download it again", name,
         8 + text.size() + reached, bytes.size());
  }

  std::map<std::string, Safetensor> tensors;
  for (auto& [key, entry] : entries) {
    if (entry.end > entry.begin)
      entry.tensor.bytes = data.subspan(entry.begin, entry.end - entry.begin);
    tensors.emplace(key, std::move(entry.tensor));
  }
  return tensors;
}

Safetensors open_safetensors(const std::string& folder, std::string name) {
  if (name.empty()) name = find_weights(folder);
  if (!name.empty()) {
    if (!os::is_plain_name(name))
      fail(ErrorCode::kBadInput, "{}: {} is not a file of this folder", folder, printable(name));
    const std::string path = fmt::format("{}/{}", folder, name);
    if (name.ends_with(".json")) return open_sharded(folder, path);
    Safetensors set;
    add_file(set, path);
    return set;
  }
  const bool pickled =
      is_file(folder + "/pytorch_model.bin") || is_file(folder + "/pytorch_model.bin.index.json");
  fail(ErrorCode::kNotFound, "{} has neither model.safetensors nor model.safetensors.index.json{}",
       folder, pickled ? "; PyTorch's pytorch_model.bin is not supported" : "");
}

}  // namespace onebit
