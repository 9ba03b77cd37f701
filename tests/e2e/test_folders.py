"""The source tree keeps its shape: includes go one way, folders stay small, and headers say what they are for."""

import re
from collections import Counter

from conftest import ROOT

SOURCES = sorted(path for path in (ROOT / "src").rglob("*") if path.suffix in (".h", ".cpp", ".cu", ".cuh"))
MAX_FILES = 32

# Pairs that the order alone would allow: models never see a device, and back ends never see a model.
FORBIDDEN = {("backends", "models"), ("backends", "tokenizer"), ("cache", "models"), ("cache", "tokenizer")}


def folder_order():
    """The folders of src/, each of which may use only those before it."""
    text = (ROOT / "CMakeLists.txt").read_text()
    return " ".join(re.findall(r"(?:set\(|list\(APPEND )folders ([^)]*)\)", text)).split()


def folder_of(path, order):
    [folder] = [folder for folder in order if path.startswith(folder + "/")]
    return folder


def is_allowed(source, header, order):
    user, used = folder_of(source, order), folder_of(header, order)
    tops = user.split("/")[0], used.split("/")[0]
    return order.index(used) <= order.index(user) and tops not in FORBIDDEN


def test_a_wrong_include_is_seen():
    order = folder_order()
    assert is_allowed("server/http/json.h", "base/error.h", order)
    assert not is_allowed("base/error.h", "server/http/json.h", order)
    assert not is_allowed("backends/cpu/backend.h", "models/registry.h", order)
    assert not is_allowed("models/registry.h", "backends/cpu/backend.h", order)


def test_includes_go_one_way():
    order = folder_order()
    wrong = [
        f"{source} includes {header}"
        for path in SOURCES
        for source in [path.relative_to(ROOT / "src").as_posix()]
        for header in re.findall(r'^#include "([^"]+/[^"]+)"', path.read_text(), re.MULTILINE)
        if not is_allowed(source, header, order)
    ]
    assert SOURCES and wrong == []


def test_no_folder_is_crowded():
    counts = Counter(path.parent.relative_to(ROOT).as_posix() for path in SOURCES)
    assert {folder: count for folder, count in counts.items() if count > MAX_FILES} == {}


def test_each_header_opens_with_its_purpose():
    headers = [path for path in SOURCES if path.suffix in (".h", ".cuh")]
    silent = [
        path.relative_to(ROOT).as_posix()
        for path in headers
        if not re.match(r"(#pragma once\n\n)?// ", path.read_text())
    ]
    assert headers and silent == []


def test_the_browser_demo_imports_only_what_the_chat_page_defines():
    declared = re.findall(r"^export function (\w+)", (ROOT / "web/transcript.d.ts").read_text(), re.MULTILINE)
    scripts = "".join(path.read_text() for path in (ROOT / "src/server/page").glob("*.js"))
    assert declared and [name for name in declared if f"\nfunction {name}(" not in scripts] == []
