#include "base/process.h"

#include <gtest/gtest.h>

#include <cerrno>

#include "base/file.h"
#include "os/file.h"

namespace onebit::os {
namespace {

using namespace std::string_literals;
using enum ProgramEnd::Kind;

class Programs : public testing::Test {
 protected:
  std::string printed() const {
    const MappedFile file(path_of(output.get()));
    return {file.bytes().begin(), file.bytes().end()};
  }

  const Stream output = temporary_file();
};

TEST_F(Programs, ArgumentsArriveAsTheyWereGiven) {
  std::vector<std::string> arguments{ONEBIT_CHILD, "echo"};
  std::string expected;
  for (const char* word :
       {"", "a b", "\"", R"(c:\a b\)", R"(\\"x\)", "*", "%PATH% $HOME &", "modèles 模型 😀"}) {
    arguments.emplace_back(word);
    expected += "["s + word + "]";
  }
  run_program(arguments, {.output = output.get()}, {});
  EXPECT_EQ(printed(), expected);
}

TEST_F(Programs, TheStandardStreamsAreBinary) {
  const std::string bytes = "a\r\nb\n\x1A\0\xFF"s;
  const Stream input = temporary_file();
  std::fwrite(bytes.data(), 1, bytes.size(), input.get());
  ASSERT_EQ(std::fseek(input.get(), 0, SEEK_SET), 0);
  run_program({ONEBIT_CHILD, "copy"}, {.input = input.get(), .output = output.get()}, {});
  run_program({ONEBIT_CHILD, "copy"}, {.output = output.get()}, {});  // its input is empty
  EXPECT_EQ(printed(), bytes);
}

TEST_F(Programs, FailuresAreToldApart) {
  const ProgramEnd failed =
      try_program({ONEBIT_CHILD, "fail"}, {.output = output.get(), .errors = output.get()});
  EXPECT_EQ(std::pair(failed.kind, failed.number), std::pair(kExited, 7));
  EXPECT_EQ(printed(), "it failed");
  const ProgramEnd absent = try_program({"onebit-no-such-program"}, {.output = output.get()});
  EXPECT_EQ(std::pair(absent.kind, absent.number), std::pair(kNotStarted, ENOENT));
}

TEST_F(Programs, LimitsEndThem) {
  for (const bool apart : {false, true})
    EXPECT_EQ(try_program({ONEBIT_CHILD, "sleep"},
                          {.output = output.get(), .max_seconds = 0.05, .apart = apart})
                  .kind,
              kTooSlow);
  EXPECT_EQ(
      try_program({ONEBIT_CHILD, "flood"}, {.output = output.get(), .max_bytes = 10'000}).kind,
      kTooMuchOutput);
  std::stop_source
      stop;  // NOLINT(misc-const-correctness): not every library's request_stop() is const
  stop.request_stop();
  EXPECT_EQ(try_program({ONEBIT_CHILD, "sleep"}, {.output = output.get()}, stop.get_token()).kind,
            kStopped);
}

}  // namespace
}  // namespace onebit::os
