// Tests taint marks and resource limits. tests/e2e/test_templates.py compares the language with
// Jinja2.

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "base/error.h"
#include "jinja/template.h"

namespace onebit::jinja {
namespace {

using Json = nlohmann::ordered_json;

// Renders a template, and puts guillemets around the bytes that came from the variable `m`.
std::string marked(const std::string& source, const Json& m = " a,B ") {
  const Json trusted = "T";
  const Variable variables[] = {{"m", &m}, {"t", &trusted, true}};
  Rendered rendered = Template(source).render(variables);
  for (auto range = rendered.untrusted.rbegin(); range != rendered.untrusted.rend(); ++range) {
    rendered.text.insert(range->end, "»").insert(range->begin, "«");
  }
  return rendered.text;
}

testing::AssertionResult fails_with(std::string_view part, const std::string& source,
                                    const Json& m = "") {
  try {
    marked(source, m);
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(part) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

std::string times(int count, const std::string& text) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

// A template that assigns the expression `next` to ns.x in a long loop.
std::string iterated(const std::string& first, const std::string& next, int count) {
  return "{% set ns = namespace(x=" + first + ") %}{% for i in range(" + std::to_string(count) +
         ") %}{% set ns.x = " + next + " %}{% endfor %}";
}

TEST(Marks, FollowTheBytes) {
  const std::pair<std::string, std::string> cases[] = {
      {"'<' + m + t ~ m ~ m", "<« a,B »T« a,B  a,B »"},
      {"('<' ~ m ~ '>')[::-1]", ">« B,a »<"},
      {"('<' ~ m ~ '>')[:3] ~ m[3]", "<« aB»"},
      {"('x' ~ m) | trim | upper", "X« A,B»"},
      {"m.split(',') | map('trim') | join('|')", "«a»|«B»"},
      {"'|'.join(m.partition(','))", "« a»|«,»|«B »"},
      {"m | replace(',', '<t>')", "« a»<t>«B »"},
      {"'<x>'.replace('x', m)", "<« a,B »>"},
      {"'<{}>'.format(m) ~ '<%6s>' % m", "<« a,B »>< « a,B »>"},
      {"[m, 'x']", "['« a,B »', 'x']"},
      {"(m ~ '\n' ~ m) | indent(1)", "« a,B »\n « a,B »"},
      {"'<' | safe + m | title", "<« A,b »"},
      {"strftime_now(m)", "« a,B »"},
  };
  for (const auto& [expression, expected] : cases)
    EXPECT_EQ(marked("{{ " + expression + " }}"), expected);
  EXPECT_EQ(marked("{{ m | tojson }}", {{"k", "\"é\n"}}), R"({"«k»": "«\"é\n»"})");
  EXPECT_EQ(
      marked("{% macro f(x) %}<{{ x }}>{% endmacro %}{% set s %}{{ f(m) }}{% endset %}{{ s }}"),
      "<« a,B »>");
}

TEST(Marks, DataIsNeverRunAsATemplate) {
  EXPECT_EQ(marked("{{ m }}", "{{ t }}{% if"), "«{{ t }}{% if»");
}

TEST(Text, DamagedUtf8PassesThrough) {
  const std::string damaged = "\x80x\xE3y\xFF";
  EXPECT_EQ(marked("{{ m | trim | lower | list | join }}", damaged), "«" + damaged + "»");
}

TEST(Errors, GiveTheLine) {
  EXPECT_TRUE(fails_with("line 3: 'name' is undefined", "a\r\n{{ 1 +\n m.name.first }}"));
  EXPECT_TRUE(fails_with(
      "line 2: no 1", "{% macro f() %}\n{{ raise_exception('no 1') }}{% endmacro %}\n{{ f() }}"));
  EXPECT_TRUE(fails_with("line 2: the block has no 'endfor'", "{# #}\n{% for x in m %}\n\n"));
}

TEST(Limits, Source) {
  EXPECT_TRUE(fails_with("more than the limit", std::string(kMaxSourceBytes + 1, 'a')));
  for (const char* opening : {"(", "[", "{1:", "not ", "-", "f(", "m[", "1 if 1 else ", "m|d("}) {
    const std::string source = "{{ " + times(20'000, opening) + times(20'000, ")") + " }}";
    EXPECT_TRUE(fails_with("nest deeper", source)) << opening;
  }
  for (const char* link : {"+1", ".a", "|trim", "()", " or 1", " if 1"}) {
    EXPECT_TRUE(fails_with("chain deeper", "{{ m" + times(20'000, link) + " }}")) << link;
  }
  EXPECT_TRUE(fails_with("nest deeper", times(20'000, "{% if 1 %}")));
}

TEST(Limits, Steps) {
  EXPECT_TRUE(fails_with("steps", "{% set r = range(99999) %}" + times(3, "{% for i in r %}") +
                                      times(3, "{% endfor %}")));
  EXPECT_TRUE(fails_with("steps", "{{ ('a' * 1000000 ~ 'b') in 'a' * 2000000 }}"));
  EXPECT_TRUE(fails_with("steps", iterated("()", "(ns.x, ns.x)", 90) + "{{ {ns.x: 1} }}"));
}

TEST(Limits, Depth) {
  EXPECT_TRUE(fails_with("nest deeper", "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"));
  EXPECT_TRUE(fails_with("nest deeper", iterated("1", "[ns.x]", 1000)));
  EXPECT_TRUE(fails_with("nest deeper", iterated("1", "{1: ns.x}.get", 1000)));
  EXPECT_TRUE(
      fails_with("'m' nests deeper", "{{ m }}", Json::parse(times(1000, "[") + times(1000, "]"))));
  EXPECT_EQ(marked(iterated("1", "namespace(before=ns.x, root=ns)", 99'999) + "done"), "done");
}

TEST(Limits, Size) {
  EXPECT_TRUE(fails_with("limit", "{{ 'ab' * 2 ** 62 }}"));
  EXPECT_TRUE(fails_with("limit", "{{ [1] * 2 ** 40 }}"));
  EXPECT_TRUE(fails_with("limit", "{{ 'a'.center(2 ** 62) }}"));
  EXPECT_TRUE(fails_with("limit", "{{ [1] | tojson(indent=2 ** 40) }}"));
  EXPECT_TRUE(fails_with("limit", "{{ dict(*range(1000)) }}"));
  EXPECT_TRUE(fails_with("limit", iterated("[1]", "ns.x + ns.x", 64)));
  EXPECT_TRUE(fails_with("memory", iterated("'a'", "ns.x ~ ns.x", 64)));
  EXPECT_TRUE(
      fails_with("memory", "{% set s = 'a' * 99999 %}" + iterated("[]", "ns.x + [s ~ i]", 9999)));
  EXPECT_TRUE(fails_with("memory", "{% set s = 'a' * 99999 %}{% for c in s %}{{ s }}{% endfor %}"));
}

// Copying the whole string on each iteration would take a hundred times the step limit.
TEST(Limits, AStringBuiltPieceByPieceTakesLinearWork) {
  EXPECT_EQ(marked(iterated("''", "ns.x + 'ten bytes.'", 99'999) + "{{ ns.x | length }}"),
            "999990");
}

TEST(Threads, ShareATemplate) {
  const Template shared("{% for i in range(2000) %}{{ 'a' + m }}{% endfor %}");
  const auto render = [&](const Json& m) {
    const Variable variable{"m", &m};
    EXPECT_EQ(shared.render({&variable, 1}).text, times(2000, "a" + m.get<std::string>()));
  };
  const std::jthread other(render, "x");
  render("y");
}

}  // namespace
}  // namespace onebit::jinja
