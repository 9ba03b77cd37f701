#include "os/file.h"

#include <cerrno>
#include <chrono>
#include <future>

#include "base/memory.h"
#include "os/scratch.h"

namespace onebit::os {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Files = Scratch;
using Kind = FileStatus::Kind;

std::string text_of(const MappedFile& file) { return {file.bytes().begin(), file.bytes().end()}; }

TEST_F(Files, BytesAndNamesComeBackUnchanged) {
  const std::string bytes = "a\r\nb\n\x1A\0c"s;
  EXPECT_EQ(read_file(write("é 型", bytes)), bytes);
  std::vector<std::u8string> names;
  for (const fs::path& path : fs::directory_iterator(folder))
    names.push_back(path.filename().u8string());
  EXPECT_TRUE(names == std::vector{u8"é 型"s});
}

TEST_F(Files, StatusTellsKindSizeAndTime) {
  const FileStatus file = status(write("a", "12345")).value_or(FileStatus());
  EXPECT_EQ(file.kind, Kind::kRegular);
  EXPECT_EQ(file.bytes, 5U);
  EXPECT_NEAR(static_cast<double>(file.modified.seconds), static_cast<double>(std::time(nullptr)),
              3600);
  EXPECT_EQ(status(folder + "/").value_or(FileStatus()).kind, Kind::kFolder);
  EXPECT_FALSE(status(folder + "/none/none"));
  EXPECT_EQ(errno, ENOENT);
  EXPECT_LT(create_new(folder + "/a", Readers::kUsual), 0);
  EXPECT_EQ(errno, EEXIST);
  EXPECT_FALSE(remove_empty_folder(folder));
}

TEST_F(Files, AMappedFileIsReplacedAndRemovedAndItsReaderKeepsTheOldBytes) {
  const std::string path = write("a", "old");
  {
    const MappedFile first(path);
    write("a", "newer");
    const MappedFile second(path);
    EXPECT_TRUE(remove_file(path));
    first.release(first.bytes());
    EXPECT_EQ(text_of(first), "old");
    EXPECT_EQ(text_of(second), "newer");
  }
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(Files, AnUnfinishedFileLeavesNothing) {
  AtomicFile(folder + "/a").write("x");
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(Files, OffsetsPassFourGibibytes) {
  constexpr uint64_t kFar = uint64_t{5} << 30;
  const std::string path = folder + "/sparse";
  const Descriptor writer = open_to_write(path);
  ASSERT_EQ(write_at(writer, "end", 3, kFar), 3);
  EXPECT_EQ(MappedFile(path).bytes()[kFar + 2], 'd');
  for (const auto open : {open_to_read, open_uncached}) {
    const Descriptor reader = open(path);
    if (reader < 0 && open == open_uncached) continue;  // not every file system has direct I/O
    const HostBuffer block(4096);
    EXPECT_EQ(read_at(reader, block.data(), 4096, kFar), 3);
    EXPECT_STREQ(block.data<char>(), "end");
    EXPECT_EQ(read_at(reader, block.data(), 4096, kFar + 4096), 0);
    close_file(reader);
  }
  EXPECT_TRUE(make_empty(writer));
  EXPECT_EQ(status(writer).value_or(FileStatus{.bytes = 1}).bytes, 0U);
  close_file(writer);
}

TEST_F(Files, PathsPassTheOldLimitOfWindows) {
  const std::string path = folder + "/" + std::string(230, 'n');
  ASSERT_GT(fs::path(path).u16string().size(), 245U);
  AtomicFile file(path);
  file.write("x");
  file.commit();
  EXPECT_EQ(read_file(path), "x");
  EXPECT_TRUE(remove_file(path));
}

TEST_F(Files, LocksAreSharedOrExclusiveUntilClosed) {
  const Descriptor first = open_to_lock(folder + "/lock");
  const Descriptor second = open_to_lock(folder + "/lock");
  const Descriptor third = open_to_lock(folder + "/lock");
  EXPECT_TRUE(try_lock(first, Lock::kShared));
  EXPECT_TRUE(try_lock(second, Lock::kShared));
  EXPECT_FALSE(try_lock(third, Lock::kExclusive));
  EXPECT_EQ(errno, EAGAIN);
  std::future<bool> waiter = std::async(std::launch::async, wait_for_lock, third, Lock::kExclusive);
  close_file(first);
  EXPECT_EQ(waiter.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  close_file(second);
  EXPECT_TRUE(waiter.get());
  close_file(third);
}

TEST_F(Files, ALinkNamesItsTarget) {
  write("blobs/other", "bytes");
  const std::string target = write("blobs/hash", "bytes");
  const std::string link = folder + "/link";
  ASSERT_TRUE(make_link(target, "blobs/hash", link));
  EXPECT_EQ(read_file(link), "bytes");
  EXPECT_EQ(link_target_name(link, folder + "/blobs"), "hash");
  EXPECT_EQ(link_target_name(write("plain", "bytes"), folder + "/blobs"), "");
  EXPECT_TRUE(remove_file(link));
  EXPECT_EQ(read_file(target), "bytes");
}

TEST(NamelessFiles, StayMappedOnceClosed) {
  for (const auto create : {temporary_file, memory_file}) {
    Stream file = create();
    ASSERT_TRUE(file);
    std::fputs("a\nb", file.get());
    std::fflush(file.get());
    const MappedFile mapped(path_of(file.get()));
    file.reset();
    EXPECT_EQ(text_of(mapped), "a\nb");
  }
}

TEST(Names, PlainOnesStayInTheirFolder) {
  for (const char* name : {"a.gguf", ".hidden", "modèle 模型", "console", "com10"})
    EXPECT_TRUE(is_plain_name(name)) << name;
  for (const char* name : {"", ".", "..", "a/b"}) EXPECT_FALSE(is_plain_name(name)) << name;
  const bool is_windows = fs::path::preferred_separator == '\\';
  for (const char* name : {"..\\a", "C:a", "a:stream", "NUL", "con.txt", "COM1", ".. "})
    EXPECT_EQ(is_plain_name(name), !is_windows) << name;
}

TEST(Names, PatternsAreTheShells) {
  using Case = std::pair<const char*, const char*>;
  for (const auto& [pattern, name] : {Case{"*.md", "a/b.md"},
                                      {"a?c", "abc"},
                                      {"*", ""},
                                      {"*a*b", "aabab"},
                                      {"[a-c]x", "bx"},
                                      {"[!a-c]", "d"},
                                      {"[]]", "]"},
                                      {"[a-]", "-"},
                                      {"模*", "模型"}}) {
    EXPECT_TRUE(matches_pattern(pattern, name)) << pattern;
  }
  for (const auto& [pattern, name] : {Case{"*.md", "a.mdx"},
                                      {"a?c", "ac"},
                                      {"", "a"},
                                      {"[a-c]", "d"},
                                      {"[!a-c]", "b"},
                                      {"A", "a"}})
    EXPECT_FALSE(matches_pattern(pattern, name)) << pattern;
}

}  // namespace
}  // namespace onebit::os
