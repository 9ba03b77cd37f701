"""How the chat page shows an answer: Markdown, maths and code."""

# ruff: noqa: F811 (imported fixtures)

import pytest
from chat_page import MARKDOWN, PHONE, browser, contents, finished, reply, say, supply, visit  # noqa: F401
from playwright.sync_api import expect
from servers import serving


@pytest.fixture(scope="module")
def server(build, tiny_gguf):
    with serving(build, tiny_gguf, "-t", 1) as started:
        yield started


def test_markdown(visit):
    page = visit(permissions=["clipboard-read", "clipboard-write"])
    supply(page, "<think>Hmm.</think>\n" + MARKDOWN)
    say(page, "Show me")
    answer = finished(page)
    for selector, texts in {
        ".thought div": ["Hmm."],
        "h4": ["Plan"],
        "strong": ["bold"],
        "em": ["slanted"],
        "p > code": ["a < b"],
        "a[href='https://example.org/a_(b)']": ["link"],
        "ol[start='3'] > li > p": ["Third", "Fourth"],
        "ol > li > ul > li": ["inner one", "inner two"],
        "th": ["Type", "Bits"],
        "td": ["Q1_0", "1.125", "a | b", "2"],
        "td.align-right": ["1.125", "2"],
        "blockquote": ["Quoted"],
    }.items():
        assert answer.locator(selector).all_text_contents() == texts, selector
    expect(answer).to_contain_text("snake_case_name, 2 * 3 * 4")
    answer.locator("li .code button").click()
    code = "\n".join(line[3:] for line in MARKDOWN.split("```")[1].splitlines()[1:3])
    assert page.evaluate("navigator.clipboard.readText()") == code == answer.locator("pre").text_content()

    # The next turn carries the answer as it was written, without its reasoning.
    text = "> " * 3000 + "deep\n\n" + "**a [b `c _d " * 3000 + "\n\n```\nnever closed"
    bodies = supply(page, text)
    say(page, "More")
    expect(finished(page).locator("pre")).to_have_text("never closed")
    assert contents(bodies[0]) == ["Show me", MARKDOWN, "More"]


def test_markdown_loses_nothing_that_the_model_wrote(visit):
    literal = ["42.", r"2**3**4, a*b*c and \(x", "~5 to ~10", "[1]: notes", "|a|b|\n|-|-|\n|1|2|3|", "<div>\nx"]
    page = visit()
    supply(page, "\n\n".join([*literal, "```make\nall:\n\tcc a.c\n```", "`a &amp; <b>`"]))
    say(page, "Show me")
    assert finished(page).locator(".text > p").all_text_contents() == [*literal, "a &amp; <b>"]
    assert page.locator("pre").text_content() == "all:\n\tcc a.c"


def test_text_stays_text(visit, server):
    lines = [
        "<script>document.title = 'ran'</script>",
        "<img src=missing onerror=\"document.title = 'ran'\"> <b>&amp;</b>",
        "[click](javascript:document.title='ran') [data](data:text/html,hello)",
    ]
    page = visit()
    supply(page, "\n\n".join([*lines, "![picture](http://127.0.0.1/picture.png)"]))
    say(page, lines[1] + " **mine**")
    assert finished(page).locator(".text > p").all_text_contents() == [*lines, "picture"]
    assert page.locator(".user .text").text_content() == lines[1] + " **mine**"
    assert page.locator(":is(#messages, #chats) :is(script, img, b, strong)").count() == 0
    assert page.locator("#messages a").all_text_contents() == ["picture"]
    assert page.title() == "onebit"
    inside = lines[1].replace("&", "")
    maths = rf"$\text{{{inside}}}$ $\href{{https://example.org}}{{x}} \htmlStyle{{color:red}}{{y}}$"
    answer = reply(page, f"```html\n{lines[0]}\n```\n\n{maths}")
    assert answer.locator("pre").text_content() == lines[0]
    expect(answer.locator(".katex-html").first).to_contain_text("<b>")
    assert answer.locator("script, img, b, a, [href]").count() == 0
    assert page.title() == "onebit"
    policy = server.fetch("/").headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'; script-src 'sha256-") and "unsafe" not in policy


def test_the_rest_of_githubs_markdown(visit):
    blocks = [
        "Title\n===",
        "    indented = code",
        "- [x] done\n- [ ] open\n\t- under a tab",
        "~~gone~~ \\$5 \\*plain\\* [the docs][d] [1] one  \ntwo",
        "1. Build:\n\t```make\n\tall:\n\t\tcc a.c\n\t```",
        "| a | b |\n|-|-|\n| x<br>y | `p | q` |\n| $|z|$ | $5 |",
        "[d]: https://example.org/docs\n[1]: https://example.org/1",
    ]
    answer = reply(visit(), "\n\n".join(blocks))
    for selector, texts in {
        "h3": ["Title"],
        "pre": ["indented = code", "all:\n\tcc a.c"],
        "li:has(> p > input:checked)": ["done"],
        "li > ul > li": ["under a tab"],
        "p:has(del)": ["gone $5 *plain* the docs [1] one\ntwo"],
        "p:has(del) a[href^='https://example.org/']": ["the docs", "[1]"],
        "td:not(:has(.maths))": ["x\ny", "p | q", "$5"],
        "td annotation": ["|z|"],
        ".text > p:last-child": ["[1]: https://example.org/1"],
    }.items():
        assert answer.locator(selector).all_text_contents() == texts, selector


def test_maths_is_typeset_and_prices_are_not(visit):
    wide = " + ".join(f"x_{{{n}}}" for n in range(40))
    formulas = {
        r"Inline $a_1 * b_2$, \(c^*\) and $ \pi $.": ["a_1 * b_2", "c^*", r"\pi"],
        r"*So $x^* = y$ holds*, for 50% or $p = 5% + q$.": ["x^* = y", r"p = 5\% + q"],
        "Then:\n$$\na\n- b\n=\n\\frac{1}{2}\n$$\nand so on.": ["a\n- b\n=\n\\frac{1}{2}"],
        "1. Step\n   \\[\n   \\vec{v} = \\sqrt{2}\n   \\]": [r"\vec{v} = \sqrt{2}"],
        r"\begin{align} a &= b \\ c &= d \end{align}": [r"\begin{align} a &= b \\ c &= d \end{align}"],
        "```math\ne^x\n```": ["e^x"],
        f"$${wide}$$": [wide],
    }
    literal = [
        "It costs $5, or $10 with tax; $5-$10, US$3 or CA$4, 5 $ = 4 € or 6 $.",
        "Set $HOME/$USER, ${A}${B} and $(pwd)/$(date).",
        r"Unknown $\nosuch{a_1}{b_2}$, a citation \[1\], and unfinished $$\frac{a",
    ]
    page = visit(**PHONE)
    supply(page, "\n\n".join([*formulas, "`$x$`", *literal]))
    page.fill("#prompt", "Show me")
    page.tap("#send")
    answer = finished(page)
    typeset = [text.strip() for text in answer.locator("annotation").all_text_contents()]
    assert typeset == [formula for each in formulas.values() for formula in each]
    assert answer.locator(".text > p").all_text_contents()[-4:] == ["$x$", *literal]
    expect(answer.locator("em .katex")).to_have_count(1)
    expect(answer.locator(".maths.display")).to_have_count(5)

    # The layout's styles and the embedded fonts get past the content policy, and a wide formula scrolls by itself.
    below, above = (answer.locator(".katex-html .mfrac").get_by_text(n, exact=True).bounding_box() for n in "21")
    assert below["y"] > above["y"] + 15
    fonts = "document.fonts.ready.then((all) => [...all].filter((f) => f.status === 'loaded').map((f) => f.family))"
    assert {"KaTeX_Main", "KaTeX_Math"} <= set(page.evaluate(fonts))
    assert answer.locator(".text").evaluate("(node) => node.scrollWidth - node.clientWidth") == 0
    assert page.evaluate("document.getElementById('scroller').scrollWidth") == 360


def test_code_is_coloured_in_both_themes(visit):
    code = '\n  def f(a):\n\treturn "<b>&amp;" + 1  # done'
    blocks = [("Python", code), ("tsx", "const a = 1;"), ("constructor", "if x"), ("", "if x"), ("js", "if " * 400)]
    page = visit()
    answer = reply(page, "\n".join(f"```{language}\n{text}\n```" for language, text in blocks))
    assert answer.locator("pre").all_text_contents() == [text for _, text in blocks]
    assert answer.locator(".hljs-keyword").all_text_contents() == ["def", "return", "const"]
    colours = set()
    for theme in "light", "dark":
        page.emulate_media(color_scheme=theme)
        for selector in "pre", ".hljs-keyword", ".hljs-string":
            colours.add(answer.locator(selector).first.evaluate("(node) => getComputedStyle(node).color"))
    assert len(colours) == 6
