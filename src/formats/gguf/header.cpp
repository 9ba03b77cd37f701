#include "formats/gguf/header.h"

#include <bit>

#include "base/fail.h"
#include "base/half.h"
#include "base/log.h"
#include "base/memory.h"
#include "formats/gguf/gguf.h"
#include "formats/sniff.h"

namespace onebit {
namespace {

// The limit on a parsed header's memory: ten times what the largest vocabularies take.
constexpr uint64_t kMaxHeaderMemory = uint64_t{256} << 20;
constexpr uint64_t kMaxWeights = uint64_t{1} << 44;
constexpr uint64_t kMaxOffset = uint64_t{1} << 48;
constexpr int64_t kMaxAlignment = int64_t{1} << 24;
constexpr uint32_t kMaxDimensions = 4;
// The most memory that a key or a tensor's entry takes, apart from its text and items.
constexpr size_t kRecordMemory = 256;

// Types that other engines write and onebit does not read.
constexpr std::pair<uint32_t, std::string_view> kOtherTypes[] = {
    {9, "Q8_1"},  {15, "Q8_K"}, {24, "I8"},       {25, "I16"},      {26, "I32"},
    {27, "I64"},  {28, "F64"},  {31, "Q4_0_4_4"}, {32, "Q4_0_4_8"}, {33, "Q4_0_8_8"},
    {37, "I8_S"}, {38, "TL1"},  {40, "NVFP4"},    {134, "IQ1_BN"},  {135, "IQ2_BN"},
};

std::string other_type_name(uint32_t id) {
  for (const auto& [other, name] : kOtherTypes) {
    if (other == id) return fmt::format("type {} (id {})", name, id);
  }
  return fmt::format("an unknown type (id {})", id);
}

// Reads a header sequentially, and throws if it passes the file's end or kMaxHeaderMemory.
class Cursor {
 public:
  Cursor(std::span<const uint8_t> bytes, const std::string& name, size_t position = 0)
      : bytes_(bytes), name_(name), position_(position) {}

  const std::string& name() const { return name_; }
  size_t position() const { return position_; }

  template <class T>
  T read() {
    expect(1, sizeof(T), 0);
    position_ += sizeof(T);
    return load_unaligned<T>(&bytes_[position_ - sizeof(T)]);
  }

  std::string string() {
    const auto length = read<uint64_t>();
    expect(length, 1, 1);
    position_ += length;
    return {reinterpret_cast<const char*>(bytes_.data()) + position_ - length,
            static_cast<size_t>(length)};
  }

  // Checks that there is room for `count` items, each of at least `stored` bytes in the file and
  // `held` bytes in memory. It must precede any allocation whose size comes from the file.
  void expect(uint64_t count, size_t stored, size_t held) {
    if (count > (bytes_.size() - position_) / stored) {
      fail(ErrorCode::kBadInput,
           "{} is truncated or damaged: at byte {} its header runs past its actual size, {} bytes",
           name_, position_, bytes_.size());
    }
    memory_ += count * held;
    if (memory_ > kMaxHeaderMemory) {
      fail(ErrorCode::kBadInput, "{} is damaged: at byte {} its header passes the limit of {}",
           name_, position_, format_bytes(kMaxHeaderMemory));
    }
  }

 private:
  std::span<const uint8_t> bytes_;
  const std::string& name_;
  size_t position_;
  uint64_t memory_ = 0;
};

template <class Stored, class Held = int64_t>
std::vector<Held> read_items(Cursor& cursor, uint64_t count) {
  constexpr bool kText = std::is_same_v<Held, std::string>;
  cursor.expect(count, sizeof(Stored), sizeof(Held));
  std::vector<Held> items;
  items.reserve(count);
  while (items.size() < count) {
    if constexpr (kText) {
      items.push_back(cursor.string());
    } else {
      items.push_back(static_cast<Held>(cursor.read<Stored>()));
    }
  }
  return items;
}

MetaValue read_value(Cursor& cursor, std::string_view key) {
  auto type = cursor.read<MetaType>();
  const bool array = type == MetaType::kArray;
  if (array) type = cursor.read<MetaType>();
  const uint64_t count = array ? cursor.read<uint64_t>() : 1;
  switch (type) {
    case MetaType::kBool:
    case MetaType::kU8: return {type, array, read_items<uint8_t>(cursor, count)};
    case MetaType::kI8: return {type, array, read_items<int8_t>(cursor, count)};
    case MetaType::kU16: return {type, array, read_items<uint16_t>(cursor, count)};
    case MetaType::kI16: return {type, array, read_items<int16_t>(cursor, count)};
    case MetaType::kU32: return {type, array, read_items<uint32_t>(cursor, count)};
    case MetaType::kI32: return {type, array, read_items<int32_t>(cursor, count)};
    case MetaType::kU64:
    case MetaType::kI64: return {type, array, read_items<int64_t>(cursor, count)};
    case MetaType::kF32: return {type, array, read_items<float, double>(cursor, count)};
    case MetaType::kF64: return {type, array, read_items<double, double>(cursor, count)};
    case MetaType::kString: return {type, array, read_items<uint64_t, std::string>(cursor, count)};
    case MetaType::kArray:
      fail(ErrorCode::kUnsupported, "{}: metadata {} is an array of arrays, which is not supported",
           cursor.name(), printable(key));
  }
  fail(ErrorCode::kBadInput, "{} is damaged: metadata {} has the unknown value type {}",
       cursor.name(), printable(key), static_cast<uint32_t>(type));
}

Metadata read_keys(Cursor& cursor, uint64_t keys) {
  constexpr size_t kMinKeyBytes = 13;
  Metadata metadata;
  cursor.expect(keys, kMinKeyBytes, kRecordMemory);
  for (uint64_t i = 0; i < keys; ++i) {
    std::string key = cursor.string();
    if (metadata.find(key) != nullptr) {
      fail(ErrorCode::kBadInput, "{} is damaged: metadata {} appears twice", cursor.name(),
           printable(key));
    }
    MetaValue value = read_value(cursor, key);
    metadata.set(std::move(key), std::move(value));
  }
  return metadata;
}

GgufEntry read_entry(Cursor& cursor) {
  GgufEntry entry;
  Tensor& tensor = entry.tensor;
  tensor.name = cursor.string();
  const auto damaged = [&](const std::string& how) {
    fail(ErrorCode::kBadInput, "{} is damaged: tensor {} {}", cursor.name(), printable(tensor.name),
         how);
  };

  const auto dimensions = cursor.read<uint32_t>();
  if (dimensions > kMaxDimensions) damaged(fmt::format("has {} dimensions", dimensions));
  uint64_t weights = 1;
  for (uint32_t i = 0; i < dimensions; ++i) {
    const auto extent = cursor.read<uint64_t>();
    if (extent == 0 || extent > kMaxWeights / weights)
      damaged(fmt::format("has a dimension of {}", extent));
    weights *= extent;
    tensor.shape.push_back(static_cast<int64_t>(extent));
  }
  if (tensor.shape.empty()) tensor.shape = {1};

  const auto id = cursor.read<uint32_t>();
  const std::optional<Type> type = type_from_gguf_id(id);
  if (!type) {
    fail(ErrorCode::kUnsupported, "{}: tensor {} has {}, which is not supported", cursor.name(),
         printable(tensor.name), other_type_name(id));
  }
  const int64_t columns = tensor.shape[0];
  const TypeInfo& info = type_info(*type);
  if (columns % info.block_weights != 0) {
    fail(ErrorCode::kBadInput,
         "{}: tensor {} has rows of {}, which do not divide into {}'s blocks of {}", cursor.name(),
         printable(tensor.name), columns, info.name, info.block_weights);
  }
  tensor.matrix = {*type, static_cast<int64_t>(weights) / columns, columns};

  entry.offset = cursor.read<uint64_t>();
  if (entry.offset > kMaxOffset) damaged(fmt::format("has an offset of {}", entry.offset));
  return entry;
}

void read_magic_and_version(Cursor& cursor, std::span<const uint8_t> bytes) {
  if (bytes.size() < 4 || cursor.read<uint32_t>() != load_unaligned<uint32_t>("GGUF")) {
    const std::string_view what = describe_wrong_file(bytes);
    fail(ErrorCode::kBadInput, "{} is not a GGUF file: it {}", cursor.name(),
         what.empty() ? "does not start with the letters GGUF" : what);
  }
  const auto version = cursor.read<uint32_t>();
  if (version != 0 && version % (1U << 24) == 0) {
    fail(ErrorCode::kUnsupported, "{} is a big-endian GGUF; only little-endian files are supported",
         cursor.name());
  }
  if (version != 2 && version != 3) {
    fail(ErrorCode::kUnsupported, "{} is GGUF version {}; only versions 2 and 3 are supported",
         cursor.name(), version);
  }
}

}  // namespace

size_t meta_item_bytes(MetaType type) {
  constexpr size_t kBytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 8, 8, 8, 8};
  return kBytes[static_cast<size_t>(type)];
}

Metadata read_gguf_metadata(std::span<const uint8_t> bytes, size_t& position,
                            const std::string& name) {
  Cursor cursor(bytes, name, position);
  Metadata metadata = read_keys(cursor, cursor.read<uint64_t>());
  position = cursor.position();
  return metadata;
}

GgufHeader read_gguf_header(std::span<const uint8_t> bytes, const std::string& name) {
  constexpr size_t kMinEntryBytes = 24;

  Cursor cursor(bytes, name);
  read_magic_and_version(cursor, bytes);
  const auto tensors = cursor.read<uint64_t>();
  const auto keys = cursor.read<uint64_t>();

  GgufHeader header;
  header.metadata = read_keys(cursor, keys);
  cursor.expect(tensors, kMinEntryBytes, kRecordMemory);
  for (uint64_t i = 0; i < tensors; ++i) header.entries.push_back(read_entry(cursor));

  const int64_t alignment =
      header.metadata.integer("general.alignment").value_or(kGgufDefaultAlignment);
  if (alignment > kMaxAlignment || alignment < 1 ||
      !std::has_single_bit(static_cast<uint64_t>(alignment))) {
    fail(ErrorCode::kBadInput, "{} is damaged: general.alignment is {}, not a small power of two",
         name, alignment);
  }
  header.alignment = alignment;
  header.data_start = round_up<uint64_t>(cursor.position(), alignment);
  return header;
}

}  // namespace onebit
