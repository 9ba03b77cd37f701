// Who may ask, and the fairness that the server needs of the scheduler. tests/e2e/test_server*.py
// have the rest.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "cache/scheduler.h"
#include "server/http/access.h"

namespace onebit::server {
namespace {

// 0 if the request may go on.
int verdict(const AccessOptions& options, bool on_loopback, Headers headers,
            Audience audience = Audience::kClients) {
  Headers ignored;
  HttpRequest request{.method = "GET",
                      .headers = std::move(headers),
                      .binding = on_loopback ? Binding::kLoopback : Binding::kNetwork};
  const auto answer = check_access(options, audience, request, ignored);
  return answer ? answer->status : 0;
}

TEST(Access, OnLoopbackTheHostMustBeALoopbackName) {
  for (const char* host :
       {"localhost", "LocalHost:8080", "127.0.0.1:1", "127.9.9.9", "[::1]", "[::1]:8080"}) {
    EXPECT_EQ(verdict({}, true, {{"host", host}}), 0) << host;
  }
  for (const char* host :
       {"a.test", "localhost.a.test:8080", "127.0.0.1.a.test", "128.0.0.1", "[::2]:80", ""}) {
    EXPECT_EQ(verdict({}, true, {{"host", host}}), 403) << host;
    EXPECT_EQ(verdict({}, false, {{"host", host}}), 0) << host;
  }
  EXPECT_EQ(verdict({.hosts = {"a.test"}}, true, {{"host", "a.test:443"}}), 0);
  EXPECT_EQ(verdict({.hosts = {"a.test"}}, true, {{"host", "b.test"}}), 403);
}

TEST(Access, TheOriginMustBeOwnOrListed) {
  const auto from = [](const AccessOptions& options, const char* origin) {
    const Headers headers{{"host", "localhost:8080"}, {"origin", origin}};
    EXPECT_EQ(verdict(options, false, headers), verdict(options, true, headers)) << origin;
    return verdict(options, true, headers);
  };
  EXPECT_EQ(from({}, "http://localhost:8080"), 0);
  for (const char* origin :
       {"http://localhost:3000", "https://a.test", "null", "http://localhost:8080.a.test"}) {
    EXPECT_EQ(from({}, origin), 403) << origin;
    EXPECT_EQ(from({.cors_origins = {"https://b.test"}}, origin), 403) << origin;
    EXPECT_EQ(from({.cors_origins = {origin}}, origin), 0) << origin;
    EXPECT_EQ(from({.cors_origins = {"*"}}, origin), 0) << origin;
  }
}

TEST(Access, AKeyMustMatchWhole) {
  const AccessOptions options{.api_keys = {"abc", "second"}};
  EXPECT_EQ(verdict(options, true, {{"authorization", "bearer abc"}}), 0);
  EXPECT_EQ(verdict(options, true, {{"x-api-key", "second"}}), 0);
  for (const char* given :
       {"", "Bearer", "Bearer ", "Bearer ab", "Bearer abcabc", "Bearer ABC", "Basic abc"}) {
    EXPECT_EQ(verdict(options, true, {{"authorization", given}}), 401) << given;
  }
  EXPECT_EQ(verdict(options, true, {}, Audience::kPublic), 0);
}

class Fairness : public ::testing::Test {
 protected:
  Sequence& add(int length, int first_token) {
    Sequence& sequence = sequences_.emplace_back();
    sequence.tokens.resize(length);
    std::iota(sequence.tokens.begin(), sequence.tokens.end(), first_token);
    sequence.next_output = length - 1;
    scheduler_.add(sequence);
    return sequence;
  }

  // Gives its number of rows.
  size_t step() {
    const Scheduler::Step& planned = scheduler_.plan();
    scheduler_.commit();
    for (const Scheduler::Output& output : planned.outputs) output.sequence->tokens.push_back(0);
    return planned.batch.tokens.size();
  }

  std::deque<Sequence> sequences_;
  Scheduler scheduler_{{.rows = 256, .outputs = 8, .sequences = 4, .context = 4096, .pages = 256}};
};

TEST_F(Fairness, StepsAreShortOnlyWhileSomethingDecodes) {
  scheduler_.limit_mixed_steps(32);
  Sequence& talker = add(4, 9000);
  step();
  const Sequence& reader = add(2000, 1);
  for (int i = 1; i <= 5; ++i) {
    EXPECT_EQ(step(), 32);
    EXPECT_EQ(talker.computed, 4 + i);
    EXPECT_EQ(reader.computed, 31 * i);
  }
  scheduler_.remove(talker);
  EXPECT_EQ(step(), 256);
}

TEST_F(Fairness, AShortPromptPassesALongOneWithHalfOfEachStep) {
  const Sequence& first = add(3000, 1);
  step();
  const Sequence& second = add(2900, 10000);
  const Sequence& brief = add(200, 20000);
  step();
  EXPECT_EQ(brief.computed, 128);
  EXPECT_EQ(first.computed, 256 + 128);
  step();
  EXPECT_EQ(brief.computed, 200);
  EXPECT_EQ(second.computed, 0);
}

TEST_F(Fairness, ACopyOfAPromptWaitsForItsPages) {
  add(1000, 1);
  const Sequence& copy = add(1000, 1);
  while (copy.reused < 0) step();
  EXPECT_EQ(copy.reused,
            768);  // all that was computed before the step in which the first had rows to spare
}

TEST_F(Fairness, ForgettingSparesPagesInUse) {
  Sequence& finished = add(100, 1);
  add(100, 1000);
  step();
  scheduler_.remove(finished);
  EXPECT_EQ(scheduler_.pages_cached(), 3);
  scheduler_.erase_cache({});
  EXPECT_EQ(scheduler_.pages_cached(), 0);
  EXPECT_EQ(scheduler_.pages_in_use(), 4);
  const Sequence& forgotten = add(100, 1);
  const Sequence& held = add(100, 1000);
  step();
  EXPECT_EQ(forgotten.reused, 0);
  EXPECT_EQ(held.reused, 96);
}

}  // namespace
}  // namespace onebit::server
