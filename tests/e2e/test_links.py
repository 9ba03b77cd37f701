"""The manual's relative links and anchors resolve, and the source paths that it names exist."""

import functools
import re
from collections import Counter
from urllib.parse import unquote

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCE_FOLDERS = "|".join(path.name for path in (ROOT / "src").iterdir() if path.is_dir())


def without_code_blocks(text):
    return re.sub(r"^ *```.*?^ *```$", "", text, flags=re.M | re.S)


@functools.cache
def anchors(page):
    """The ids that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", without_code_blocks(page.read_text(encoding="utf-8")), re.M)
    slugs = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{repeat}" if repeat else slug for slug, count in slugs.items() for repeat in range(count)}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", without_code_blocks(page.read_text(encoding="utf-8")))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    return broken


def missing_paths(text):
    """Paths from the repository's root, and files in backticks from src/. Capitals such as NAME stand for any name."""
    paths = re.findall(r"(?<![\w/.-])(?:src|tests|scripts)/[\w/.*-]*[\w*]", text)
    paths += ["src/" + path for path in re.findall(rf"`((?:{SOURCE_FOLDERS})/[\w/]+\.(?:h|cpp|cu|cuh|\*))`", text)]
    return [path for path in paths if not any(ROOT.glob(re.sub(r"\b[A-Z]{4,}(?![A-Za-z])", "*", path)))]


def test_breaks_are_seen(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `--pm` flag\n[a](#the---pm-flag) [b](page.md#other) [c](gone.md) [d](https://example.org)")
    assert broken_links(page) == ["page.md#other", "gone.md"]
    assert missing_paths("src/os, src/gone.h, `os/gone.h`, src/models/families/NAME.") == [
        "src/gone.h",
        "src/os/gone.h",
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_paths(page):
    assert broken_links(page) + missing_paths(page.read_text(encoding="utf-8")) == []
