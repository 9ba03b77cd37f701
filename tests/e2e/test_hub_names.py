"""Which file of a mock Hub a name means, and which model `make run` picks."""

import json

import pytest
from conftest import ROOT, SMOL
from hub_user import DATA, FILE, REPO, tiny_llama, write_folder

# Choosing files


def test_split_set_across_pages(store, hub):
    shards = {f"Q6_K/big fern#-Q6_K-0000{i}-of-00003.gguf": bytes([i]) * 100 for i in (3, 1, 2)}
    hub.repos[REPO] = {"mmproj-Q6_K.gguf": b"eyes", FILE: DATA, **shards}
    hub.page_size = 2
    path = store.pull(REPO + ":q6_k")
    assert path.name == "big fern#-Q6_K-00001-of-00003.gguf"
    assert {f"Q6_K/{shard.name}": shard.read_bytes() for shard in path.parent.iterdir()} == shards
    assert len(store.blobs()) == 4  # with the mmproj
    assert store.names() == [(REPO + ":Q6_K", "gguf")]


def test_a_set_is_not_whole_until_its_last_shard(store, hub):
    hub.repos[REPO] = {f"fern-Q4_0-0000{i}-of-00002.gguf": bytes([i]) * 100 for i in (1, 2)}
    hub.faults["fern-Q4_0-00002-of-00002.gguf"] = [{"status": 404}]
    store("pull", REPO, status=1)
    store.assert_nothing_whole()
    assert store.names() == [(REPO, "partial")]
    store("rm", REPO)
    assert store.blobs() == []


def test_an_absent_type_lists_those_on_offer(store, hub):
    hub.repos[REPO] |= {"fern-Q8_0.gguf": b"8", "mmproj-F16.gguf": b"eyes"}
    assert store("pull", REPO + ":F16", status=1).endswith("name one of: Q4_K_M, Q8_0\n")
    assert hub.downloads() == []


def test_pull_brings_the_vision_tower_which_goes_with_the_last_model(store, hub):
    hub.repos[REPO] |= {"fern-Q8_0.gguf": b"8", "mmproj-BF16.gguf": b"coarse", "mmproj-F16.gguf": b"eyes"}
    folder = store.pull(REPO).parent
    assert [each.read_bytes() for each in folder.glob("mmproj*")] == [b"eyes"]
    store.pull(REPO + ":Q8_0")
    store("rm", REPO + ":Q4_K_M")
    assert (folder / "mmproj-F16.gguf").exists()
    store("rm", REPO + ":Q8_0")
    assert store.blobs() == []


def test_catalogue(store, hub):
    hub.repos["prism-ml/Bonsai-1.7B-gguf"] = {"Bonsai-1.7B.gguf": b"wide", "Bonsai-1.7B-Q1_0.gguf": DATA}
    assert store("pull", "--dry-run", "bonsai-1.7b") == "293 KiB to download"
    assert store.blobs() == []
    assert store.pull("Bonsai-1.7B").read_bytes() == DATA
    assert store.names() == [("bonsai-1.7b", "gguf")]
    assert "prism-ml/Bonsai-8B-gguf" in store("list", "--catalogue")


def test_every_architecture_of_the_catalogue_runs(store):
    listed = {line.split()[3] for line in store("list", "--catalogue").split("\n\n")[0].splitlines()[1:]}
    assert {"qwen3", "llama"} <= listed <= {each["name"] for each in json.loads(store("archs", "--json"))}


def test_an_architecture_that_does_not_run_is_refused_before_its_download(store, hub):
    hub.repos["maker/t5"] = tiny_llama() | {"config.json": b'{"architectures": ["T5Model"], "model_type": "t5"}'}
    said = store("run", "maker/t5", "-p", "Hello", status=1)
    assert "maker/t5/config.json" in said and "T5Model" in said
    assert [seen.target.rsplit("/")[-1] for seen in hub.downloads()] == ["config.json"]


@pytest.mark.parametrize(
    ("model", "status", "words"),
    [
        ("bonsia-8b", 1, "Did you mean bonsai-8b?"),
        ("models/fren.gguf", 1, "Did you mean models/fern.gguf?"),
        ("models", 1, "name the file: models/fern.gguf"),
        ("models/fern.gguf:Q4_0", 2, "onebit convert"),
        ("maker/../other", 1, "no file or folder"),
    ],
)
def test_a_mistyped_name_gets_help_and_no_request(store, hub, model, status, words):
    write_folder(store.folder / "models", {"fern.gguf": b""})
    assert words in store("info", model, status=status)
    assert hub.seen == []


def test_a_mistyped_folder_that_reads_as_a_repository(store):
    (store.folder / "models").mkdir()
    write_folder(store.folder / "models" / "fern", {"config.json": b"{}"})
    said = store("info", "models/fren", status=1)
    assert "Did you mean models/fern?" in said and "404" in said


# make run


@pytest.fixture
def make_run(store, tmp_path):
    """Runs the script behind `make run`, with real downloads, and returns the command that it ends in."""
    front = tmp_path / "onebit"
    front.write_text(f'#!/bin/sh\n[ "$1" = pull ] && exec "{store.binary}" "$@"\nprintf "%s\\n" "$@"\n')
    front.chmod(0o755)
    return lambda **env: store(front, program=ROOT / "scripts" / "run.sh", **env).splitlines()


def test_make_run_falls_back_in_one_line(store, hub, make_run):
    hub.refuse = 403
    assert make_run(PROMPT="It's $5") == ["run", SMOL, "-p", "It's $5"]
    assert store.said.count("\n") == 1 and "bonsai-1.7b" in store.said and "403" in store.said
    assert make_run(MODEL="bonsai-1.7b")[:2] == ["run", "bonsai-1.7b"]


def test_make_run_uses_the_default(store, hub, make_run):
    hub.repos["prism-ml/Bonsai-1.7B-gguf"] = {"Bonsai-1.7B-Q1_0.gguf": DATA}
    assert make_run()[:2] == ["run", "bonsai-1.7b"]
    store.pull("bonsai-1.7b")
    hub.seen.clear()
    assert make_run()[:2] == ["run", "bonsai-1.7b"] and hub.seen == []
