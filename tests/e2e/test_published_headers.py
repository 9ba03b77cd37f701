"""Runs a tiny model with the keys of each published GGUF header in ../shared/data/headers."""

import json
import subprocess
import sys

import pytest
from conftest import ROOT

SHARED = ROOT.parent / "shared"
HEADERS = sorted((SHARED / "data" / "headers").glob("*.json"))

NORMS = ["token_embd_norm", "blk.%d.attn_output_norm", "blk.%d.layer_output_norm"]
# What the tool needs, besides a header's own facts, to rebuild its file.
AMENDMENTS = {
    # The spare token is the last one that a key names. It is <image_soft_token>, and must not be the EOS.
    "ollama-gemma3-12b": {"keys": {"tokenizer.ggml.image_token_id": ["u32", 262144]}},
    # The tool gives an architecture that it does not know Llama's tensors.
    "nomic-embed-text-v1.5": {
        "keys": {"tokenizer.ggml.unknown_token_id": ["u32", 100]},  # the dump ends before this key
        "rename": {
            "output_norm.weight": "token_embd_norm.weight",
            "attn_norm.weight": "attn_output_norm.weight",
            "ffn_norm.weight": "layer_output_norm.weight",
        },
        "extra": [f"{name}.bias" for name in NORMS],
    },
}


@pytest.mark.parametrize("source", HEADERS or [None], ids=lambda path: path and path.stem)
def test_published_header(build, onebit, tmp_path, monkeypatch, source):
    tool = SHARED / "tools" / "try_header.py"
    if source is None or not tool.exists():
        pytest.skip("../shared/data/headers or ../shared/tools/try_header.py is absent")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    header, amendment = json.loads(source.read_text(encoding="utf-8")), AMENDMENTS.get(source.stem, {})
    amended = tmp_path / source.name
    amended.write_text(json.dumps(header | amendment | {"keys": header["keys"] | amendment.get("keys", {})}))
    command = [sys.executable, tool, "--onebit", build / "bin" / "onebit", "--keep", tmp_path, amended]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300, check=False)
    assert result.stdout, result.stderr
    path = amended.with_suffix(".gguf")
    if header["keys"]["general.architecture"][1] == "nomic-bert":
        # The tool asks every model but a `bert` for text, so this encoder gets a `bert`'s check here.
        assert "nomic-bert" in onebit("info", path).stdout
    else:
        assert result.stdout.split()[2] == header["expect"], result.stdout
    path.unlink()
