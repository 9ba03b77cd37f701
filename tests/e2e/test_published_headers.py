"""Runs a tiny model with the keys of each published GGUF header in ../shared/data/headers."""

import json
import subprocess
import sys

import pytest
from conftest import ROOT

SHARED = ROOT.parent / "shared"
HEADERS = sorted((SHARED / "data" / "headers").glob("*.json"))

# Files that llama.cpp or Ollama runs and onebit does not yet, with the name that the refusal must give.
REFUSED = {"nomic-embed-text-v1.5": "nomic-bert"}


@pytest.mark.parametrize("header", HEADERS or [None], ids=lambda path: path and path.stem)
def test_published_header(build, tmp_path, monkeypatch, header):
    tool = SHARED / "tools" / "try_header.py"
    if header is None or not tool.exists():
        pytest.skip("../shared/data/headers or ../shared/tools/try_header.py is absent")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    command = [sys.executable, tool, "--onebit", build / "bin" / "onebit", header]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300, check=False)
    assert result.stdout, result.stderr
    expected = "refused" if header.stem in REFUSED else json.loads(header.read_text())["expect"]
    assert result.stdout.split()[2] == expected, result.stdout
    assert REFUSED.get(header.stem, "") in result.stdout
