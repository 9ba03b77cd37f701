#include <fmt/core.h>

#include "base/half.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/writer.h"
#include "formats/safetensors/safetensors.h"
#include "formats/scratch.h"

namespace onebit {
namespace {

std::span<const uint8_t> as_bytes(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

Tensor matrix(std::string name, Type type, int64_t rows, int64_t columns) {
  return {std::move(name), {columns, rows}, {type, rows, columns}};
}

class Gguf : public testing::Test {
 protected:
  // Every byte of a tensor is the first letter of its name.
  std::string write(const std::string& name, const std::vector<Tensor>& tensors,
                    const Metadata& metadata = {}) {
    GgufWriter writer(folder.path(name), metadata, tensors);
    for (const Tensor& tensor : tensors)
      writer.write(as_bytes(std::string(tensor.matrix.bytes(), tensor.name[0])));
    writer.finish();
    return folder.path(name);
  }

  std::string bytes_of(const std::vector<Tensor>& tensors, const Metadata& metadata = {}) {
    return read_file(write("model.gguf", tensors, metadata));
  }

  std::string write_shard(int index, const Tensor& tensor, int total = 3) {
    Metadata metadata;
    metadata.set("split.no", {MetaType::kU16, false, MetaValue::Integers{index}});
    metadata.set("split.count", {MetaType::kU16, false, MetaValue::Integers{3}});
    metadata.set("split.tensors.count", {MetaType::kI32, false, MetaValue::Integers{total}});
    return write(fmt::format("fern-{:05}-of-00003.gguf", index + 1), {tensor}, metadata);
  }

  static testing::AssertionResult refused(const std::string& bytes, const std::string& words) {
    return refuses([&] { parse_gguf(as_bytes(bytes), "file"); }, words);
  }

  template <class T>
  static std::string patched(std::string bytes, size_t at, T value) {
    store_unaligned(&bytes[at], value);
    return bytes;
  }

  ScratchFolder folder;
};

TEST_F(Gguf, MetadataOfEveryKindComesBack) {
  Metadata metadata;
  metadata.set("i8", {MetaType::kI8, false, MetaValue::Integers{-7}});
  metadata.set("u16", {MetaType::kU16, true, MetaValue::Integers{65535, 0}});
  metadata.set("i64", {MetaType::kI64, false, MetaValue::Integers{-(int64_t{1} << 40)}});
  metadata.set("f64", {MetaType::kF64, false, MetaValue::Reals{0.1}});
  metadata.set("floats", MetaValue::f32_array({0.5, -2}));
  metadata.set("flag", MetaValue::boolean(true));
  metadata.set("none", MetaValue::string_array({}));
  metadata.set("words", MetaValue::string_array({"", std::string("a\0b", 3), "模型"}));

  const ModelFile model = open_gguf(write("vocabulary.gguf", {}, metadata));
  EXPECT_TRUE(model.tensors.empty());
  ASSERT_EQ(model.metadata.entries().size(), metadata.entries().size());
  for (const auto& [key, value] : metadata.entries()) {
    const MetaValue& read = *model.metadata.find(key);
    EXPECT_TRUE(read.type == value.type && read.is_array == value.is_array &&
                read.items == value.items)
        << key;
  }
}

TEST_F(Gguf, TensorsOfEveryTypeComeBackAtAnyAlignment) {
  for (const TypeInfo& info : all_types()) {
    for (const uint32_t alignment : {8, 32, 64}) {
      Metadata metadata;
      metadata.set("general.alignment", MetaValue::u32(alignment));
      const ModelFile model = open_gguf(
          write("model.gguf", {matrix("a", info.type, 19, 256), matrix("b", info.type, 3, 512)},
                metadata));
      for (const Tensor& tensor : model.tensors) {
        EXPECT_EQ(tensor.matrix.type, info.type) << info.name;
        EXPECT_EQ(std::count(tensor.matrix.data, tensor.matrix.data + tensor.matrix.bytes(),
                             tensor.name[0]),
                  tensor.matrix.bytes());
      }
      EXPECT_EQ(model.find("b")->shape, (std::vector<int64_t>{512, 3}));
    }
  }
}

TEST_F(Gguf, TheEndOfTheFileDecidesType42ForALastTensor) {
  for (const Type type : {Type::kQ2_0, Type::kQ2_0_128}) {
    EXPECT_EQ(open_gguf(write("model.gguf", {matrix("a", type, 32, 256)})).tensors[0].matrix.type,
              type);
  }
}

TEST_F(Gguf, Type42IsRefusedUnlessExactlyOneLayoutFits) {
  const Tensor last = matrix("z", Type::kF32, 1, 4);
  EXPECT_TRUE(refused(bytes_of({matrix("a", Type::kQ2_0, 1, 128), last}), "both layouts"));
  EXPECT_TRUE(refused(
      bytes_of({matrix("a", Type::kQ2_0, 32, 256), matrix("b", Type::kQ2_0_128, 32, 256), last}),
      "TL2"));
  for (const char* key : {"oxibonsai.quant_format", "general.quantization_version"}) {
    Metadata metadata;
    metadata.set(key, MetaValue::string("TQ2_0_G128"));
    EXPECT_TRUE(
        refused(bytes_of({matrix("a", Type::kQ2_0_128, 32, 256), last}, metadata), "oxibonsai"));
  }
}

TEST_F(Gguf, ACutFileIsReportedWhereverItIsCut) {
  Metadata metadata;
  metadata.set("words", MetaValue::string_array({"fern", "moss"}));
  const std::string whole = bytes_of(
      {matrix("a", Type::kQ2_0_128, 16, 256), matrix("b", Type::kQ2_0_128, 8, 256)}, metadata);
  for (size_t size = 4; size < whole.size(); ++size)
    ASSERT_TRUE(refused(whole.substr(0, size), "truncated")) << size;
  EXPECT_TRUE(refused(whole.substr(0, 900),
                      fmt::format("expected {} bytes, but its actual size is 900", whole.size())));
}

TEST_F(Gguf, DamagedHeadersAreRefused) {
  const std::string good =
      bytes_of({matrix("a", Type::kQ8_0, 2, 32), matrix("b", Type::kF32, 1, 8)});
  constexpr size_t kEntry =
      24;  // then 8 + 1 bytes of name, 4 of rank, 16 of shape, 4 of type and 8 of offset
  constexpr size_t kSecond = kEntry + 41;
  EXPECT_EQ(parse_gguf(as_bytes(patched<uint32_t>(good, 4, 2)), "version 2").tensors.size(), 2U);
  EXPECT_TRUE(refused(patched<uint32_t>(good, 4, 1), "version 1"));
  EXPECT_TRUE(refused(patched<uint32_t>(good, 4, 3U << 24), "big-endian"));
  for (const size_t count : {size_t{8}, size_t{16}, kEntry}) {
    EXPECT_TRUE(refused(patched(good, count, ~uint64_t{0}), "runs past"));
  }
  EXPECT_TRUE(refused(patched<uint32_t>(good, kEntry + 9, 5), "5 dimensions"));
  EXPECT_TRUE(refused(patched<uint64_t>(good, kEntry + 13, 0), "a dimension of 0"));
  EXPECT_TRUE(refused(patched<uint64_t>(good, kEntry + 13, 33), "rows of 33"));
  EXPECT_TRUE(refused(patched(good, kEntry + 21, uint64_t{1} << 59), "a dimension of"));
  EXPECT_TRUE(refused(patched<uint32_t>(good, kEntry + 29, 15), "tensor a has type Q8_K"));
  EXPECT_TRUE(refused(patched<uint32_t>(good, kEntry + 29, 999), "unknown type (id 999)"));
  EXPECT_TRUE(refused(patched(good, kEntry + 33, ~uint64_t{31}), "an offset of"));
  EXPECT_TRUE(refused(patched<uint64_t>(good, kSecond + 33, 64), "tensor a runs into b"));
  EXPECT_TRUE(refused(patched<uint64_t>(good, kSecond + 33, 70), "not a multiple of 32"));
  EXPECT_TRUE(refused(patched(good, kSecond + 8, 'a'), "tensor a appears twice"));
}

TEST_F(Gguf, ADamagedCountInALargeFileAllocatesNothing) {
  Metadata metadata;
  metadata.set("k", {MetaType::kU8, true, MetaValue::Integers{1}});
  const std::string path =
      folder.write("big.gguf", patched(bytes_of({}, metadata), 24 + 9 + 8, uint64_t{1} << 30));
  std::filesystem::resize_file(path, uint64_t{2} << 30);  // sparse
  EXPECT_TRUE(refuses([&] { open_gguf(path); }, "passes the limit"));
}

TEST_F(Gguf, ASetOpensFromAnyShard) {
  const std::string paths[] = {write_shard(0, matrix("a", Type::kQ2_0_128, 1, 128)),
                               write_shard(1, matrix("b", Type::kQ2_0_128, 32, 128)),
                               write_shard(2, matrix("c", Type::kF16, 2, 8))};
  for (const std::string& path : paths) {
    const ModelFile model = open_gguf(path);
    EXPECT_EQ(model.path, paths[0]);
    ASSERT_EQ(model.tensors.size(), 3U);
    EXPECT_EQ(model.tensors[0].matrix.type,
              Type::kQ2_0_128);  // this tensor alone fits both layouts
    for (int i = 0; i < 3; ++i) EXPECT_EQ(*model.tensors[i].matrix.data, 'a' + i);
  }

  const auto open_first = [&] { open_gguf(paths[0]); };
  std::filesystem::rename(paths[2], folder.path("renamed.gguf"));
  EXPECT_TRUE(refuses(open_first, "missing: " + paths[2]));
  EXPECT_TRUE(
      refuses([&] { open_gguf(folder.path("renamed.gguf")); }, "must end in -00003-of-00003.gguf"));
  std::filesystem::copy_file(paths[1], paths[2]);
  EXPECT_TRUE(refuses(open_first, "is not shard 3 of 3"));
  write_shard(2, matrix("c", Type::kF16, 2, 8));
  write_shard(0, matrix("a", Type::kF16, 2, 8), 4);
  EXPECT_TRUE(refuses(open_first, "hold 3 tensors, not the 4"));
}

TEST_F(Gguf, AnUnfinishedFileNeverAppears) {
  {
    const Tensor tensors[] = {matrix("a", Type::kF32, 2, 8)};
    GgufWriter writer(folder.path("model.gguf"), {}, tensors);
    writer.write(as_bytes("half"));
    EXPECT_THROW(writer.finish(), std::logic_error);
  }
  EXPECT_EQ(folder.file_count(), 0);
}

std::string safetensors(const std::string& header, const std::string& data) {
  std::string length(8, '\0');
  store_unaligned<uint64_t>(length.data(), header.size());
  return length + header + data;
}

std::string one_tensor(const std::string& name) {
  return safetensors(R"({"__metadata__":{"format":"pt"},")" + name +
                         R"(":{"dtype":"F16","shape":[1,2],"data_offsets":[0,4]}} )",
                     name + "...");
}

TEST(Safetensors, DamagedFilesAreRefused) {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"a":)", "not valid JSON"},
      {R"({"a":7})", "tensor a lacks"},
      {R"({"a":{"dtype":"F32","shape":[-1],"data_offsets":[0,4]}})", "tensor a lacks"},
      {R"({"a":{"dtype":"F4","shape":[8],"data_offsets":[0,4]}})", "dtype F4"},
      {R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})", "do not match"},
      {R"({"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}})",
       "do not match"},
      {R"({"a":{"dtype":"F32","shape":[3],"data_offsets":[0,12]}})",
       "truncated: expected 75 bytes"},
      {R"({"a":{"dtype":"F32","shape":[],"data_offsets":[0,4]},"b":{"dtype":"F32","shape":[],"data_offsets":[2,6]}})",
       "overlap"},
      {R"({"a":)" + std::string(100000, '[') + std::string(100000, ']') + "}", "nested deeper"},
  };
  for (const auto& each : cases) {
    const std::string bytes = safetensors(each.first, "12345678");
    EXPECT_TRUE(refuses([&] { parse_safetensors(as_bytes(bytes), "file"); }, each.second));
  }
  EXPECT_TRUE(
      refuses([] { parse_safetensors(as_bytes("version https://git-lfs.example/v1"), "file"); },
              "Git LFS"));
  EXPECT_TRUE(refuses([] { parse_safetensors(as_bytes(one_tensor("a").substr(0, 30)), "file"); },
                      "truncated"));
}

TEST(Safetensors, ShardsAreFoundThroughTheIndex) {
  const ScratchFolder folder;
  const auto open = [&] { return open_safetensors(folder.path()); };
  const auto write_index = [&](const std::string& map) {
    folder.write("model.safetensors.index.json", R"({"weight_map":)" + map + "}");
  };
  EXPECT_TRUE(refuses(open, "neither model.safetensors nor"));
  write_index(R"({"a":"1.safetensors","b":"2.safetensors"})");
  folder.write("1.safetensors", one_tensor("a"));
  EXPECT_TRUE(refuses(open, "missing: " + folder.path("2.safetensors")));
  folder.write("2.safetensors", one_tensor("b"));

  const Safetensors set = open();
  ASSERT_EQ(set.tensors.size(), 2U);
  EXPECT_EQ(set.tensors.at("b").bytes[0], 'b');
  EXPECT_EQ(set.tensors.at("b").shape, (std::vector<int64_t>{1, 2}));

  write_index(R"({"c":"1.safetensors"})");
  EXPECT_TRUE(refuses(open, "lists tensor c"));
  write_index(R"({"a":"../1.safetensors"})");
  EXPECT_TRUE(refuses(open, "a file of this folder"));
}

}  // namespace
}  // namespace onebit
