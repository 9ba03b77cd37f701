"""The Hugging Face cache, against a mock Hub, with huggingface_hub as the judge of its layout."""

import shutil
from pathlib import Path

import huggingface_hub
import pytest
from conftest import SMOL
from hub_mock import blob_name
from hub_user import DATA, FILE, REPO, tiny_llama, write_folder

# The cache


def test_huggingface_hub_reads_what_onebit_fetched(store, hub):
    path = store.pull()
    assert path.read_bytes() == DATA
    assert "\r" not in store.said and "\x1b" not in store.said
    assert huggingface_hub.hf_hub_download(REPO, FILE, cache_dir=store.cache, local_files_only=True) == str(path)
    scan = huggingface_hub.scan_cache_dir(store.cache)
    assert scan.warnings == [] and scan.size_on_disk == len(DATA)
    assert [repo.refs["main"].commit_hash for repo in scan.repos] == [hub.commit_of(REPO)]


def test_onebit_reads_what_huggingface_hub_fetched(store, hub):
    hub.repos["maker/tiny"] = tiny_llama()
    options = {"cache_dir": store.cache, "endpoint": hub.url, "token": False}
    theirs = huggingface_hub.hf_hub_download(REPO, FILE, **options)
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        huggingface_hub.hf_hub_download("maker/tiny", name, **options)
    hub.seen.clear()
    assert store.pull(HF_HUB_OFFLINE="1") == Path(theirs) == store.pull()
    assert hub.downloads() == []
    store("info", "maker/tiny")
    assert [seen.target.rsplit("/")[-1] for seen in hub.downloads()] == ["tokenizer_config.json"]


@pytest.mark.parametrize(("variable", "below"), [("HF_HOME", "hub"), ("HF_HUB_CACHE", "")])
def test_cache_variables(store, variable, below):
    path = store.pull(**{variable: "~/modèles 模型"})
    assert path.is_relative_to(store.folder / "modèles 模型" / below / "models--maker--fern-GGUF")


def test_pull_refreshes_and_keeps_unchanged_files(store, hub):
    hub.repos[REPO]["fern-Q8_0.gguf"] = b"eight"
    store.pull(REPO + ":Q8_0")
    old = store.pull(REPO + ":Q4_K_M")
    hub.repos[REPO][FILE] = b"newer"
    hub.faults[FILE] = [{"status": 403}]
    store("pull", REPO, status=1)
    assert store.pull(HF_HUB_OFFLINE="1") == old
    assert store.pull().read_bytes() == b"newer"
    assert store.pull(REPO + ":Q8_0", HF_HUB_OFFLINE="1").read_bytes() == b"eight"


def test_pull_repairs_a_damaged_file(store):
    store.pull().write_bytes(DATA[::-1])
    assert store.pull().read_bytes() == DATA
    assert "damaged" in store.said


def test_offline_sends_nothing(store, hub):
    assert "HF_HUB_OFFLINE" in store("pull", REPO, status=1, HF_HUB_OFFLINE="yes")
    assert hub.seen == []


# Removal


def test_rm_takes_one_model_and_leaves_the_rest(store, hub):
    hub.repos[REPO] |= {"fern-Q8_0.gguf": b"eight", "fern-Q6_K.gguf": DATA}
    paths = {quant: store.pull(f"{REPO}:{quant}") for quant in ("Q4_K_M", "Q6_K", "Q8_0")}
    readme = huggingface_hub.hf_hub_download(REPO, "README.md", cache_dir=store.cache, endpoint=hub.url, token=False)
    assert "--all" in store("rm", REPO, status=2)
    store("rm", REPO + ":Q4_K_M", REPO + ":Q8_0")
    assert store.names() == [(REPO + ":Q6_K", "gguf")]
    assert paths["Q6_K"].read_bytes() == DATA and len(store.blobs()) == 2
    assert "not stored" in store("rm", REPO + ":Q8_0", status=1)
    store("rm", "--all", REPO)
    assert store.blobs() == [blob_name("README.md", b"ferns")] and Path(readme).read_bytes() == b"ferns"
    assert huggingface_hub.scan_cache_dir(store.cache).warnings == []


def test_rm_takes_old_revisions_and_conversions(store, hub):
    for seed in (0, 1):
        hub.repos["maker/tiny"] = tiny_llama(seed)
        store.pull("maker/tiny:F16")
    store.pull("maker/tiny:Q8_0")
    store("rm", "maker/tiny:F16")
    assert store.names() == [("maker/tiny", "safetensors"), ("maker/tiny:Q8_0", "converted")]
    store("rm", "maker/tiny")
    assert list(store.cache.glob("models--*")) == [] and store.conversions() == []


def test_rm_never_touches_the_users_own_files(store):
    files = tiny_llama() | {"mine.gguf": DATA}
    folder = write_folder(store.folder / "tiny", files)
    store("info", "tiny")
    store("rm", "tiny")
    assert store.conversions() == []
    for path in ("tiny", "tiny/mine.gguf", "."):
        assert "removes only" in store("rm", path, status=1)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == files

    store("info", "tiny")
    shutil.rmtree(folder)
    store("rm", store.names()[0][0])
    assert store.conversions() == []


# The real Hub


def test_the_real_model(onebit, smol_folder, tmp_path):
    env = {"HF_HUB_CACHE": str(tmp_path)}
    folder = Path(onebit("pull", "smollm2-135m", env=env).stdout.strip())
    found = huggingface_hub.hf_hub_download(SMOL, "model.safetensors", cache_dir=tmp_path, local_files_only=True)
    assert Path(found).parent == folder
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        assert (folder / name).read_bytes() == (smol_folder / name).read_bytes()
    onebit("rm", SMOL, env=env)
    assert list(tmp_path.glob("models--*")) == []
