"""What scripts/figures.py writes is current, and `bench --vs` compares two configurations."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).resolve().parents[2]


def figures(root, *options):
    command = [sys.executable, ROOT / "scripts/figures.py", "--root", root, *options]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


def copy_with(folder, **fields):
    """The documents, with one more figure for the H100. A field of ... is left out."""
    shutil.copytree(ROOT / "docs", folder / "docs")
    shutil.copy(ROOT / "README.md", folder)
    source = json.loads((folder / "docs/internals/figures.json").read_text())
    entry = {"hardware": "h100", "model": "bonsai-8b Q1_0", "test": "A <new> test", "value": 50, "command": "true"}
    entry |= {"peer": {"name": "rival", "value": 200}, "status": "measured", "share": 0.5, "limit": "a plain read"}
    source["figures"].append({key: value for key, value in (entry | fields).items() if value is not ...})
    (folder / "docs/internals/figures.json").write_text(json.dumps(source))
    return folder


def test_the_documents_are_current():
    result = figures(ROOT, "--check")
    assert result.returncode == 0, result.stderr


def test_a_new_figure_makes_them_stale_and_a_loss_is_shown(tmp_path):
    stale = figures(copy_with(tmp_path), "--check")
    assert (
        stale.returncode == 1 and "README.md, docs/internals/performance.md, docs/internals/speed.svg" in stale.stderr
    )
    assert figures(tmp_path).returncode == figures(tmp_path, "--check").returncode == 0
    losses = (
        (tmp_path / "docs/internals/performance.md").read_text().split("### Where a peer is ahead")[1].split("###")[0]
    )
    assert "| A <new> test | **0.25 × rival** |" in losses
    assert "0.25 × rival" in list(ElementTree.parse(tmp_path / "docs/internals/speed.svg").getroot().itertext())


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"status": "guessed"}, "its status"),
        ({"status": "emulated"}, "no other has"),
        ({"command": ...}, "command"),
        ({"peer": ...}, "'peer'"),
        ({"share": ..., "limit": ...}, "share of the hardware's limit"),
        ({"hardware": "h200", "test": "Decode"}, "twice"),
    ],
)
def test_an_incomplete_figure_is_refused(tmp_path, fields, words):
    result = figures(copy_with(tmp_path, **fields))
    assert result.returncode == 1 and words in result.stderr.split("{")[0]


def test_bench_runs_a_second_configuration_in_turn(onebit, tiny_gguf):
    options = ["bench", tiny_gguf, "--device", "cpu", "-t", 1, "-p", 16, "-n", 4, "-r", 3]
    result = onebit(*options, "-o", "json", "--vs", "--isa reference")
    first, second = (line for line in result.stderr.splitlines() if "device: " in line)
    assert "reference" in second and "reference" not in first
    rows = json.loads(result.stdout)
    assert [len(row["ratios"]) for row in rows] == [3, 3]
    for row in rows:
        assert row["ratio"] == pytest.approx(row["avg_ts"] / row["peer_avg_ts"])
        assert min(row["ratios"]) <= row["ratio"] <= max(row["ratios"])
    assert "vs tokens/s" in onebit(*options, "--vs", f"-m '{tiny_gguf}' -t 2").stdout
    assert "--vs takes" in onebit(*options, "--vs", "-p 3", status=2).stderr
