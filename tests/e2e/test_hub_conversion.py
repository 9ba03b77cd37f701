"""Safetensors that are converted on first use, from a mock Hub or a folder."""

import json
import os
import shutil

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from hub_mock import blob_name
from hub_user import DATA, matrix_of, tiny_llama, write_folder


def test_a_repository_is_converted_once_and_then_needs_no_network(store, hub):
    hub.repos["maker/tiny"] = tiny_llama() | {"pytorch_model.bin": b"pickle", "onnx/config.json": b"{}"}
    del hub.repos["maker/tiny"]["tokenizer_config.json"]
    store("info", "maker/tiny")
    assert "to Q8_0" in store.said and len(store.blobs()) == 3
    (first,) = store.conversions()
    assert matrix_of(first).tensor_type.name == "Q8_0"
    hub.seen.clear()
    store("info", "maker/tiny")
    assert "Converting" not in store.said
    store("info", "maker/tiny:f16")
    assert hub.seen == []
    assert store.names() == [
        ("maker/tiny", "safetensors"),
        ("maker/tiny:F16", "converted"),
        ("maker/tiny:Q8_0", "converted"),
    ]

    before = np.array(matrix_of(first).data)
    hub.repos["maker/tiny"] = tiny_llama(seed=1)
    second = store.pull("maker/tiny:Q8_0")
    assert store.conversions() == [second] and not np.array_equal(matrix_of(second).data, before)


def fetch_some(store, hub, repo, names):
    """Leaves the cache as a program does that fetches only what it needs."""
    for name in names:
        huggingface_hub.hf_hub_download(repo, name, cache_dir=store.cache, endpoint=hub.url)
    hub.seen.clear()


@pytest.mark.parametrize("left_out", ["chat_template.jinja", "generation_config.json", "tokenizer_config.json"])
def test_a_partial_snapshot_is_completed_or_named(store, hub, left_out):
    repo = "maker/fern"
    files = tiny_llama() | {"chat_template.jinja": b"{{ messages[0].content }}", "generation_config.json": b"{}"}
    hub.repos[repo] = files
    fetch_some(store, hub, repo, files.keys() - {left_out})
    run = ["run", repo, "-p", "hi", "-n", 1, "-t", 1, "--device", "cpu"]
    said = store(*run, status=1, HF_HUB_OFFLINE="1")
    assert "partial" in said and left_out in said
    hub.refuse = 503
    assert "partial" in store(*run, status=1)
    assert len(hub.seen) == 1

    hub.refuse = None
    store(*run)
    assert [seen.target.rpartition("/")[2] for seen in hub.downloads()] == [left_out]
    hub.seen.clear()
    store(*run)
    assert hub.seen == []


def test_an_encoder_as_automodel_leaves_it_is_named_partial(store, hub):
    repo = "maker/encoder"
    hub.repos[repo] = tiny_llama() | {"config.json": b'{"architectures": ["BertModel"], "model_type": "bert"}'}
    fetch_some(store, hub, repo, hub.repos[repo])
    assert "partial: it lacks modules.json" in store("info", repo, status=1, HF_HUB_OFFLINE="1")


def test_a_stored_listing_tells_what_a_snapshot_lacks(store, hub):
    repo = "maker/fern"
    hub.repos[repo] = tiny_llama() | {".gitattributes": b""}
    fetch_some(store, hub, repo, hub.repos[repo])
    trees = next(store.cache.glob("models--*")) / "trees"
    files = {name: {} for name in [*hub.repos[repo], "chat_template.jinja"]}
    write_folder(trees, {f"{hub.commit_of(repo)}.json": json.dumps({"format_version": 1, "files": files}).encode()})
    assert "is partial: it lacks chat_template.jinja" in store("info", repo, status=1, HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("by", ["onebit", "a whole download"])
def test_a_whole_snapshot_with_no_record_of_absent_files_works_offline(store, hub, by):
    repo = "maker/fern"
    hub.repos[repo] = tiny_llama() | {".gitattributes": b""}
    if by == "onebit":
        store.pull(repo)
        shutil.rmtree(next(store.cache.glob("*/.no_exist")))
    else:
        fetch_some(store, hub, repo, hub.repos[repo])
    store("info", repo, HF_HUB_OFFLINE="1")


def test_a_ternary_model_stays_ternary_by_default(store):
    files = tiny_llama()
    quantization = {"quant_method": "bitnet", "linear_class": "autobitlinear", "quantization_mode": "online"}
    files["config.json"] = json.dumps(json.loads(files["config.json"]) | {"quantization_config": quantization}).encode()
    write_folder(store.folder / "tiny", files)
    store("info", "tiny")
    assert "to TQ2_0" in store.said


def test_sharded_safetensors(store, hub):
    files = hub.repos["maker/tiny"] = tiny_llama()
    weights = safetensors.numpy.load(files.pop("model.safetensors"))
    places = {name: f"model-0000{1 + ('mlp' in name)}-of-00002.safetensors" for name in weights}
    for shard in set(places.values()):
        files[shard] = safetensors.numpy.save({name: weights[name] for name in weights if places[name] == shard})
    files["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()
    files["consolidated.safetensors"] = DATA
    converted = matrix_of(store.pull("maker/tiny:F32")).data
    assert np.array_equal(converted, weights["model.layers.0.mlp.up_proj.weight"])
    assert blob_name(".safetensors", DATA) not in store.blobs()


def test_a_changed_folder_is_converted_again(store):
    folder = write_folder(store.folder / "tiny", tiny_llama())
    store("info", "tiny:F32")
    store("info", f"{folder}/:F32")
    assert "Converting" not in store.said
    weights = folder / "model.safetensors"
    old = weights.stat()
    weights.write_bytes(tiny_llama(seed=1)["model.safetensors"])
    os.utime(weights, ns=(old.st_atime_ns, old.st_mtime_ns))
    store("info", "tiny:F32")
    (converted,) = store.conversions()
    expected = safetensors.numpy.load_file(weights)["model.layers.0.mlp.up_proj.weight"]
    assert np.array_equal(matrix_of(converted).data, expected)


def test_a_conversion_killed_midway_is_not_served(store):
    write_folder(store.folder / "tiny", tiny_llama())
    with store.start("-c", 'ulimit -c 0 -f 20; exec "$0" info tiny', store.binary, program="bash") as process:
        assert "Converting" in process.communicate()[1] and process.returncode != 0
    assert store.conversions() == []
    store("info", "tiny")
    assert len(store.conversions()) == 1


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["maker/tiny"], "F32"),
        (["maker/tiny:Q4_0"], "Q4_0"),
        (["-m", "maker/tiny", "--type", "q8_0"], "Q8_0"),
        (["--type", "F16", "-hf", "maker/tiny"], "F16"),
    ],
)
def test_convert_takes_any_model(store, hub, arguments, expected):
    hub.repos["maker/tiny"] = tiny_llama()
    assert store("convert", *arguments, "-o", "out.gguf") == ""
    assert matrix_of(store.folder / "out.gguf").tensor_type.name == expected
    assert store.conversions() == []


def test_bad_arguments_are_refused_before_a_download(store, hub):
    hub.repos["maker/tiny"] = tiny_llama()
    assert "Q8_0" in store("convert", "maker/tiny", "-o", "out.gguf", "--type", "Q9", status=2)
    assert "Q8_0" in store("info", "maker/tiny:Q9", status=2)
    assert "no folder nowhere" in store("convert", "maker/tiny", "-o", "nowhere/out.gguf", status=1)
    assert hub.downloads() == []
