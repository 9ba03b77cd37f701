#include "os/system.h"

#include <gtest/gtest.h>

#include <future>
#include <thread>

#include "os/digest.h"
#include "os/encoding.h"
#include "os/event.h"
#include "os/memory.h"
#include "os/network.h"

namespace onebit::os {
namespace {

using namespace std::string_literals;

TEST(Machine, HasCoresMemoryAndAUser) {
  EXPECT_GE(usable_cores(), 1);
  EXPECT_LE(usable_cores(), static_cast<int>(std::thread::hardware_concurrency()));
  EXPECT_GT(available_memory(), size_t{1} << 20);
  EXPECT_EQ(allocate_pages(size_t{1} << 62), nullptr);
  EXPECT_NE(home_folder(), "");
  EXPECT_NE(variable("PATH"), "");
  EXPECT_EQ(variable("ONEBIT_NO_SUCH_VARIABLE"), "");
}

// The expected texts are those of GNU date.
TEST(Time, ConversionsAreThoseOfTheGnuLibrary) {
  std::tm sunday{.tm_sec = 9,
                 .tm_min = 5,
                 .tm_hour = 15,
                 .tm_mday = 3,
                 .tm_mon = 0,
                 .tm_year = 127,
                 .tm_isdst = -1};
  const std::time_t time = std::mktime(&sunday);
  std::string all;
  for (const char letter : std::string_view("aAbBcCdDeFgGhHIjklmMpPRSTuUVwWxXyY%"))
    all += format_local_time(time, {'%', letter}) + "|";
  EXPECT_EQ(all,
            "Sun|Sunday|Jan|January|Sun Jan  3 15:05:09 2027|20|03|01/03/27| "
            "3|2027-01-03|26|2026|Jan|15|03|003|15| "
            "3|01|05|PM|pm|15:05|09|15:05:09|7|01|53|0|00|01/03/27|15:05:09|27|2027|%|");
  EXPECT_EQ(format_local_time(time, "%-d") + format_local_time(time, "%-m") +
                format_local_time(time, "%-l"),
            "313");
}

TEST(Event, RemembersANotificationAndWaitsForTheNext) {
  const Event event;
  event.notify();
  event.wait();
  const std::future<void> waiter = std::async(std::launch::async, [&] { event.wait(); });
  EXPECT_EQ(waiter.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  event.notify();
  waiter.wait();
}

// The example "abc" of FIPS 180.
TEST(Digest, GivesTheStandardsExamples) {
  const auto hash = [](Digest::Kind kind) {
    Digest digest(kind);
    digest.add("a");
    digest.add("bc");
    std::string text;
    for (const unsigned char byte : digest.finish())
      text += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
    return text;
  };
  EXPECT_EQ(hash(Digest::Kind::kSha1), "a9993e364706816aba3e25717850c26c9cd0d89d");
  EXPECT_EQ(hash(Digest::Kind::kSha256),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Encodings, BecomeUtf8OrNameTheFault) {
  const auto decode = [](const std::string& bytes, const char* encoding) {
    const Decoded result = to_utf8(bytes, encoding).value_or(Decoded{"unknown"});
    return result.fault_at ? "fault at " + std::to_string(*result.fault_at) : result.text;
  };
  EXPECT_EQ(decode("\x80\xE9", "windows-1252"), "€é");
  EXPECT_EQ(decode("\xB1", "ISO-8859-2"), "ą");
  EXPECT_EQ(decode("\xD1", "KOI8-R"), "я");
  EXPECT_EQ(decode("\x96\xCD\x8C\x5E", "Shift_JIS"), "模型");
  EXPECT_EQ(decode("a\x96\xCD\x8C", "Shift_JIS"), "fault at 3");
  EXPECT_EQ(decode("\xFF\xFE\x21\x6A\x3D\xD8\x00\xDE"s, "UTF-16"), "模😀");
  EXPECT_EQ(decode("\xFE\xFF\x00\xE9\xDC\x00"s, "UTF-16"), "fault at 4");
  EXPECT_EQ(decode("\x00\x00\xFE\xFF\x00\x01\xF6\x00"s, "UTF-32"), "😀");
  EXPECT_EQ(decode("a", "no-such-encoding"), "unknown");
  EXPECT_EQ(utf16_to_utf8("\xFF\xFE\x41\x00\x42"s).fault_at, 4U);
  EXPECT_EQ(utf32_to_utf8("\xFF\xFE\x00\x00\x00\x00\x11\x00"s).fault_at, 4U);
}

TEST(Network, OnlyFourNumbersAreAnAddress) {
  EXPECT_EQ(parse_ipv4("127.0.0.2"), 0x7F000002U);
  for (const char* text : {"127.1", "127.0.0.1.example.com", "127.0.0.256", ""})
    EXPECT_FALSE(parse_ipv4(text)) << text;
}

}  // namespace
}  // namespace onebit::os
