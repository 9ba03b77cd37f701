"""Models that the first release (commit 4315cdb) wrote still open, and give the log-probabilities that it gave.

tests/data/released/models.tar.xz holds tiny random models, as its `onebit convert` wrote them, and expected.json: for
each, the `logprobs` that its `onebit run MODEL` printed with FLAGS. The archive must never be made again.
"""

import json
import tarfile

import pytest
from conftest import ROOT

FLAGS = ["--raw", "-p", "Small random models that transformers builds", "-n", 4, "--temp", 0, "--ignore-eos"]
FLAGS += ["--json", "--logprobs", 5, "--isa", "reference", "--device", "cpu", "-t", 1]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ROOT / "tests/data/released/models.tar.xz") as archive:
        archive.extractall(folder)
    return folder


@pytest.mark.parametrize("name", ["llama.gguf", "llama.1bp", "llama-q4nx", "qwen3moe-q4nx", "zamba2.gguf"])
def test_same_log_probabilities(onebit, released, name):
    expected = json.loads((released / "expected.json").read_text())[name]
    found = json.loads(onebit("run", released / name, *FLAGS).stdout)["logprobs"]
    assert len(found) == 4
    for ours, theirs in zip(found, expected, strict=True):
        assert [each["id"] for each in ours] == [each["id"] for each in theirs]
        assert [each["logprob"] for each in ours] == pytest.approx([each["logprob"] for each in theirs], abs=1e-4)
