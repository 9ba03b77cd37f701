#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <limits>

#include "base/error.h"
#include "base/file.h"
#include "base/half.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/size.h"

namespace onebit {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

template <class Action>
ErrorCode code_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.code();
  }
  ADD_FAILURE() << "nothing was thrown";
  return {};
}

class Files : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder.data()), nullptr); }
  void TearDown() override { fs::remove_all(folder); }

  std::string write(std::string_view text) const {
    std::string path = folder + "/modèle 模型";
    AtomicFile file(path);
    file.write(text);
    file.commit();
    return path;
  }

  std::string folder = testing::TempDir() + "onebit-XXXXXX";
};

TEST_F(Files, ReadingStopsAtTheLimit) {
  const std::string text(100'000, 'a');
  const std::string path = write(text);
  EXPECT_EQ(read_file(path, text.size()), text);
  EXPECT_EQ(code_of([&] { read_file(path, text.size() - 1); }), ErrorCode::kBadInput);
  EXPECT_EQ(code_of([&] { read_file(path + "?"); }), ErrorCode::kNotFound);
  EXPECT_EQ(code_of([&] { read_file(folder); }), ErrorCode::kIo);
}

TEST_F(Files, TextAsEditorsSaveIt) {
  EXPECT_EQ(read_text_file(write("\xEF\xBB\xBFé\r\n")), "é\r\n");
  EXPECT_EQ(read_text_file(write("\xFF\xFE\xE9\x00\x3D\xD8\x00\xDE"s)), "é😀");
  EXPECT_EQ(read_text_file(write("\xFE\xFF\x00\xE9"s)), "é");
  EXPECT_EQ(code_of([&] { read_text_file(write("\xFF\xFE\x3D\xD8")); }), ErrorCode::kBadInput);
}

TEST_F(Files, MappedBytesOutliveRelease) {
  const MappedFile file(write(std::string(20'000, 'x')));
  file.release(file.bytes().subspan(5000, 10'000));
  EXPECT_EQ(std::string(file.bytes().begin(), file.bytes().end()), std::string(20'000, 'x'));
  EXPECT_TRUE(MappedFile(write("")).bytes().empty());
}

TEST_F(Files, AMappingOfATruncatedFileReadsAsZerosAndIsNotIntact) {
  const std::string path = write(std::string(200'000, 'x'));
  const MappedFile file(path);
  fs::resize_file(path, 10);
  EXPECT_EQ(file.bytes()[150'000], 0);
  EXPECT_EQ(file.bytes()[100'000], 0);
  EXPECT_EQ(file.bytes()[0], 'x');
  EXPECT_TRUE(file.has_faulted());
  EXPECT_EQ(code_of([&] { file.require_intact(); }), ErrorCode::kIo);
  EXPECT_DEATH(std::raise(SIGBUS), "");
}

TEST_F(Files, AMappingIsIntactAfterItsFileIsReplacedButNotAfterItIsOverwritten) {
  const std::string path = write("old");
  const MappedFile replaced(path);
  EXPECT_FALSE(replaced.changed());
  write("new");
  EXPECT_TRUE(replaced.changed());
  EXPECT_NO_THROW(replaced.require_intact());

  fs::last_write_time(path, fs::last_write_time(path) - std::chrono::seconds(1));
  const MappedFile overwritten(path);
  std::fstream(path) << "two";
  EXPECT_TRUE(overwritten.changed());
  EXPECT_EQ(code_of([&] { overwritten.require_intact(); }), ErrorCode::kIo);
}

TEST_F(Files, EveryNewFolderOfAPrivatePathIsPrivate) {
  create_private_folder(folder + "/a/b/");
  for (const char* name : {"/a", "/a/b"})
    EXPECT_EQ(fs::status(folder + name).permissions(), fs::perms::owner_all);
  EXPECT_EQ(code_of([&] { create_private_folder(write("") + "/c"); }), ErrorCode::kIo);
}

TEST_F(Files, OnlyRegularFilesAreMappedOrReplaced) {
  const std::string pipe = folder + "/pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  for (const std::string& path : {pipe, folder}) {
    EXPECT_EQ(code_of([&] { const MappedFile file(path); }), ErrorCode::kBadInput);
    EXPECT_EQ(code_of([&] { const AtomicFile file(path); }), ErrorCode::kBadInput);
  }
}

TEST_F(Files, AnUnfinishedFileChangesNothing) {
  const std::string path = write("old");
  {
    AtomicFile file(path);
    file.write("new");
    EXPECT_EQ(read_file(path), "old");
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), fs::directory_iterator()), 1);
  const auto killed_while_writing = [&] {
    AtomicFile file(path);
    file.write("new");
    raise(SIGKILL);
  };
  EXPECT_EXIT(killed_while_writing(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(read_file(path), "old");
}

TEST(Half, EveryValueIsWhatTheStandardDefines) {
  for (int bits = 0; bits < 0x7C00; ++bits) {
    const int exponent = bits >> 10;
    const float value = std::ldexp(static_cast<float>((bits & 0x3FF) + (exponent > 0 ? 1024 : 0)),
                                   std::max(exponent, 1) - 25);
    ASSERT_EQ(half_to_float(bits), value);
    ASSERT_EQ(half_to_float(bits | 0x8000), -value);
    ASSERT_EQ(float_to_half(value), bits);
    ASSERT_EQ(float_to_half(-value), bits | 0x8000);
  }
}

TEST(Half, RoundsToNearestAndTiesToEven) {
  for (int bits = 0; bits < 0x7C00; ++bits) {
    const float middle =
        (half_to_float(bits) + (bits == 0x7BFF ? 65536.0F : half_to_float(bits + 1))) / 2;
    ASSERT_EQ(float_to_half(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(float_to_half(middle), bits + (bits & 1));
    ASSERT_EQ(float_to_half(std::nextafter(middle, 1e9F)), bits + 1);
  }
  EXPECT_EQ(float_to_bfloat(1 + 0x1p-8F), 0x3F80);
  EXPECT_EQ(float_to_bfloat(1 + 0x3p-8F), 0x3F82);
}

TEST(Half, InfinityAndNanSurvive) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  EXPECT_EQ(half_to_float(float_to_half(-1e9F)), -kInfinity);
  EXPECT_EQ(bfloat_to_float(float_to_bfloat(kInfinity)), kInfinity);
  // A NaN whose payload lies in the bits that FP16 and BF16 drop.
  const auto nan = std::bit_cast<float>(0x7F800001U);
  EXPECT_TRUE(std::isnan(half_to_float(float_to_half(nan))));
  EXPECT_TRUE(std::isnan(bfloat_to_float(float_to_bfloat(nan))));
}

TEST(Printable, EscapesAndCutsBetweenCharacters) {
  EXPECT_EQ(printable("a\n\x1b[0m"), "a\\x0a\\x1b[0m");
  EXPECT_EQ(printable("abcd", 4), "abcd");
  EXPECT_EQ(printable("模型模型", 4), "模型...");
  EXPECT_LT(printable(std::string(1000, '\x80'), 4).size(), 12U);
}

TEST(Memory, Sizes) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(1536), "1.5 KiB");
  EXPECT_EQ(format_bytes(uint64_t{640} << 20), "640 MiB");
  EXPECT_EQ(format_bytes(std::numeric_limits<uint64_t>::max()), "16.0 EiB");
  EXPECT_EQ(round_up(33, 32), 64);
  EXPECT_EQ(ceil_div(32, 32), 1);
}

TEST(Sizes, AreParsedAsPeopleWriteThem) {
  EXPECT_EQ(parse_size("4096"), 4096U);
  EXPECT_EQ(parse_size("6G"), uint64_t{6} << 30);
  EXPECT_EQ(parse_size("1.5 kib"), 1536U);
  EXPECT_EQ(parse_size("800 MB"), 800'000'000U);
  for (const char* text : {"", "G", "-1G", "1.2.3M", "6 GiG", "1e3", "nan", "99999999T"})
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
}

TEST(Memory, BuffersAreZeroedAndMove) {
  HostBuffer first(10'000);
  EXPECT_EQ(first.data()[9999], 0);
  first.data()[9999] = 7;
  const HostBuffer second(std::move(first));
  EXPECT_EQ(second.size(), 10'000U);
  EXPECT_EQ(second.data()[9999], 7);
  EXPECT_EQ(code_of([] { const HostBuffer huge(size_t{1} << 62); }), ErrorCode::kOutOfMemory);
}

TEST(Memory, AvailableRespectsTheProcessLimit) {
  const auto under_a_limit = [] {
    const rlimit limit{size_t{256} << 20, size_t{256} << 20};
    const bool good = setrlimit(RLIMIT_AS, &limit) == 0 && available_host_bytes() < limit.rlim_cur;
    _exit(good && available_host_bytes() > 0 ? 0 : 1);
  };
  EXPECT_EXIT(under_a_limit(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace onebit
