"""Models that Ollama, LM Studio and llama.cpp have stored: listed, run where they lie, and never changed."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from gguf_files import write_gguf
from hub_user import DATA, FILE, REPO, tiny_llama, write_folder
from model_stores import add_llama_cpp, add_lm_studio, add_ollama, ollama_blob, put, snapshot

TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>"


@pytest.fixture(scope="module")
def model(onebit, tmp_path_factory):
    """A random model with a token for each byte."""
    files = tiny_llama() | {"chat_template.jinja": TEMPLATE.encode()}
    folder = write_folder(tmp_path_factory.mktemp("stores") / "tiny", files)
    onebit("convert", folder, "-o", folder / "model.gguf")
    return folder / "model.gguf"


@pytest.fixture
def ollama(store):
    return Path(store.env["OLLAMA_MODELS"])


def listed(store, **env):
    return {each["name"]: each for each in json.loads(store("list", "--json", **env))}


def answer(store, name, *flags):
    return json.loads(store("run", name, "-p", "hi", "--json", "-t", 1, "--device", "cpu", *flags))


def test_every_store_is_listed_and_run_in_place(store, hub, model, ollama):
    cache = store.folder / "cache" / "llama.cpp"
    manifest = add_ollama(ollama, "qwen3:4b", model)
    for name in ("mine", "someone/fern:v1", "hf.co/maker/moss-GGUF:Q8_0"):
        add_ollama(ollama, name, model)
    blob = ollama_blob(ollama, model)
    studio = add_lm_studio(store.folder, "maker/Ivy 2-GGUF", "ivy-Q6_K.gguf", model)
    add_lm_studio(store.folder, "maker/Ivy 2-GGUF", "mmproj-F16.gguf", b"eyes")
    expected = {
        "qwen3:4b": ("ollama", blob),
        "mine:latest": ("ollama", blob),
        "someone/fern:v1": ("ollama", blob),
        "hf.co/maker/moss-GGUF:Q8_0": ("ollama", blob),
        "maker/Ivy 2-GGUF:Q6_K": ("lmstudio", studio),
        "my_org/oak_2:Q4_0": ("llama.cpp", add_llama_cpp(cache, "my_org/oak_2", "oak-Q4_0.gguf", model, "latest")),
        "maker/Qwen_elm-GGUF:Q5_0": ("llama.cpp", add_llama_cpp(cache, "maker/Qwen_elm-GGUF", "elm-Q5_0.gguf", model)),
        "from-a-url": ("llama.cpp", put(cache / "from-a-url.gguf", model)),
    }
    put(cache / "maker_ash-GGUF_ash-Q4_0.gguf.downloadInProgress", b"half")
    put(manifest.with_name(".DS_Store"), b"\0")
    folders = (ollama, store.folder / ".lmstudio", cache)
    before = snapshot(*folders)

    found = listed(store)
    assert {name: (each["store"], Path(each["path"])) for name, each in found.items()} == expected
    assert found["qwen3:4b"]["digest"] == hashlib.sha256(manifest.read_bytes()).hexdigest()
    assert re.search(r"^qwen3:4b +\S+ KiB +gguf +ollama +", store("ls"), re.M)
    others = {"mine": blob, "QWEN3:4B": blob, "registry.ollama.ai/library/qwen3:4b": blob, "maker/moss-GGUF:Q8_0": blob}
    others |= {"ivy 2": studio, "ivy 2@q6_k": studio, "maker/Ivy 2-GGUF": studio}
    for name, path in ({name: path for name, (_, path) in expected.items()} | others).items():
        assert json.loads(store("show", name, "--json"))["path"] == str(path)
        assert store.pull(name) == path
        assert "never changes" in store("rm", name, status=1)
    assert (
        answer(store, "qwen3:4b", "-n", 3, "--temp", 0)["tokens"]
        == answer(store, model, "-n", 3, "--temp", 0)["tokens"]
    )
    store("convert", "qwen3:4b", "-o", "out.gguf")
    assert snapshot(*folders) == before
    assert hub.seen == [] and store.blobs() == [] and store.conversions() == []


def test_each_copy_of_a_model_has_a_name_of_its_own(store, hub, ollama):
    name = f"{REPO}:Q4_K_M"
    studio = add_lm_studio(store.folder, REPO, FILE, b"LM Studio's")
    add_ollama(ollama, f"hf.co/{name}", b"Ollama's")
    assert store.pull(name) == studio and "huggingface:" in store.said
    assert store.pull(f"huggingface:{name}").read_bytes() == DATA
    assert {each: store.pull(each).read_bytes() for each in listed(store)} == {
        name: DATA,
        f"lmstudio:{name}": b"LM Studio's",
        f"ollama:hf.co/{name}": b"Ollama's",
    }
    store("rm", name)
    assert store.blobs() == [] and store.pull(name) == studio


def test_a_path_and_a_catalogue_name_keep_their_meaning(store, model, ollama):
    for name in ("bonsai-8b", "mine"):
        add_ollama(ollama, name, b"another model")
    shutil.copy(model, store.folder / "mine")
    assert json.loads(store("info", "mine", "--json"))["path"] == "mine"
    assert "prism-ml/Bonsai-8B-gguf" in store("info", "bonsai-8b", "--offline", status=1)
    assert store.pull("bonsai-8b:latest").read_bytes() == b"another model"


def test_a_split_set_that_lacks_a_shard_is_downloaded(store):
    add_lm_studio(store.folder, REPO, "fern-Q4_K_M-00001-of-00002.gguf", b"half")
    assert store.names() == [(f"{REPO}:Q4_K_M", "partial")]
    assert store.pull(f"{REPO}:Q4_K_M").read_bytes() == DATA


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_stores_that_were_moved(store, hub, tmp_path, encoding):
    put(store.folder / ".lmstudio-home-pointer", f"{tmp_path / 'moved é'}\r\n".encode(encoding))
    settings = json.dumps({"downloadsFolder": str(tmp_path / "big disk")}, indent=2).replace("\n", "\r\n")
    put(tmp_path / "moved é" / "settings.json", settings.encode(encoding))
    put(tmp_path / "big disk" / "maker/ivy" / "ivy-Q6_K.gguf", b"ivy")
    huggingface_hub.hf_hub_download(REPO, FILE, cache_dir=tmp_path / "llama", endpoint=hub.url, token=False)
    found = listed(store, LLAMA_CACHE=str(tmp_path / "llama"))
    assert {name: each["store"] for name, each in found.items()} == {
        "maker/ivy:Q6_K": "lmstudio",
        f"{REPO}:Q4_K_M": "llama.cpp",
    }


def test_ollamas_store_is_found_in_the_home_folder(store, ollama):
    add_ollama(ollama, "only-in-this-test", b"weights")
    assert "only-in-this-test:latest" in listed(store, OLLAMA_MODELS="")


def test_a_damaged_model_is_named_and_spares_the_others(store, model, ollama):
    add_ollama(ollama, "good", model)
    add_ollama(ollama, "cloud")
    add_ollama(ollama, "junk", model).write_text("{")
    add_ollama(ollama, "params", model, params={"stop": 7})
    add_ollama(ollama, "gone", b"gone")
    ollama_blob(ollama, b"gone").unlink()
    add_ollama(ollama, "short", b"whole")
    ollama_blob(ollama, b"whole").write_bytes(b"who")
    manifest = add_ollama(ollama, "outside", model)
    manifest.write_text(manifest.read_text().replace(ollama_blob(ollama, model).name[7:], "../../../mine.gguf"))
    put(store.folder / ".lmstudio" / "settings.json", "not JSON")
    causes = {"cloud": "no GGUF", "junk": "JSON", "params": "stop", "gone": "missing", "short": "3 bytes and not 5"}
    causes["outside"] = "SHA-256"
    assert dict(store.names()) == {"good:latest": "gguf"} | {f"{name}:latest": "unusable" for name in causes}
    assert "settings.json" in store.said
    for name, cause in causes.items():
        assert re.search(f"Ollama's {name}:latest cannot be used: .*{cause}", store("info", name, status=1))
    store("info", "good")


# Ollama's names


def test_ollamas_name_for_a_model_of_the_catalogue(store, hub, ollama):
    hub.repos["unsloth/Llama-3.2-3B-Instruct-GGUF"] = {"Llama-3.2-3B-Instruct-UD-Q4_K_XL.gguf": DATA}
    path = store.pull("llama3.2:3b")
    assert path.read_bytes() == DATA and "Ollama's name for llama-3.2-3b" in store.said
    assert store.pull("llama3.2:latest") == store.pull("llama-3.2-3b:latest") == path
    add_ollama(ollama, "llama3.2:3b", b"Ollama's own")
    assert store.pull("llama3.2:3b").read_bytes() == b"Ollama's own"
    store("rm", "llama3.2:3b", status=1)
    assert path.exists()


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("falcon3:3b", "falcon3-3b?"),
        ("gemma3:27b", "gemma-3-4b"),
        ("mine", "mine:7b?"),
        ("mien:7b", "mine:7b?"),
        ("lama3.2:3b", "llama-3.2-3b"),
    ],
)
def test_an_unknown_name_gets_a_suggestion(store, hub, ollama, name, meant):
    add_ollama(ollama, "mine:7b", b"weights")
    assert f"Did you mean {meant}" in store("run", name, "hello", status=1)
    assert hub.seen == []


# A manifest's defaults


def test_the_system_prompt_and_messages_of_a_manifest(store, model, ollama):
    messages = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Mario"}]
    add_ollama(ollama, "mario", model, system="Be {{ Mario }}.", messages=messages, template="{{ .Prompt }}")

    def tokens(system):
        return json.loads(
            store("tokenize", model, "-p", f"<system>{system}<user>Who?<assistant>Mario<user>hi<assistant>")
        )

    assert answer(store, "mario", "-n", 1)["prompt_tokens"] == tokens("Be {{ Mario }}.")
    assert answer(store, "mario", "-n", 1, "--system", "Be Luigi.")["prompt_tokens"] == tokens("Be Luigi.")
    assert len(answer(store, "mario", "-n", 1, "--raw")["prompt_tokens"]) == 2
    assert "Be {{ Mario }}." in store("show", "mario") and "Go template" in store.said


def test_the_parameters_of_a_manifest_yield_to_flags(store, model, ollama):
    parameters = {"temperature": 3, "top_k": 90, "min_p": 0, "seed": 7, "num_predict": 40, "num_ctx": 96, "num_gpu": 9}
    flags = ["--temp", 3, "--top-k", 90, "--min-p", 0, "--seed", 7, "-n", 40]
    add_ollama(ollama, "tuned", model, params=parameters | {"tfs_z": 0.5})
    got = answer(store, "tuned")
    assert "context: 96 tokens" in store.said and "tfs_z" in store.said and "num_gpu" not in store.said
    assert got["tokens"] == answer(store, model, *flags)["tokens"]
    changed = answer(store, "tuned", "--seed", 8, "-n", 50, "-c", 128)["tokens"]
    assert "context: 128 tokens" in store.said
    assert got["tokens"] != changed == answer(store, model, *flags, "--seed", 8, "-n", 50)["tokens"]

    stop = re.search("[a-zA-Z]", got["text"])[0]
    add_ollama(ollama, "stops", model, params=parameters | {"stop": [stop]})
    assert answer(store, "stops")["text"] == got["text"].partition(stop)[0]
    add_ollama(ollama, "wrong", model, params={"top_p": 7})
    assert "parameters that Ollama stores for wrong: top-p" in store("run", "wrong", "hi", status=1)
    answer(store, "wrong", "--top-p", 0.5, "-n", 1)


def test_the_adapter_of_a_manifest(store, model, ollama):
    keys = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 8.0, "general.version": "v0.2"}
    keys |= {"llama.attention.head_count": 1, "llama.attention.head_count_kv": 1}
    random = np.random.default_rng(0)
    shapes = {"blk.0.ffn_down.weight.lora_a": (4, 64), "blk.0.ffn_down.weight.lora_b": (64, 4)}
    tensors = {name: random.normal(size=shape).astype(np.float16) for name, shape in shapes.items()}
    adapter = write_gguf(store.folder / "adapter.gguf", keys, tensors)
    add_ollama(ollama, "adapted", model, adapter=adapter)
    flags = ["-n", 1, "--logprobs", 5]
    got = answer(store, "adapted", *flags)["logprobs"]
    assert (
        answer(store, model, *flags)["logprobs"] != got == answer(store, model, *flags, "--lora", adapter)["logprobs"]
    )
    (store.folder / "ids.json").write_text(json.dumps([1] * 32))
    store("prefill", "adapted", "-f", store.folder / "ids.json", "-o", store.folder / "state")
    assert (store.folder / "state").read_bytes()[8] == 3  # the version that records adapters


# The catalogue


@pytest.mark.parametrize(
    ("budget", "chat", "code"), [("1200M", "bonsai-1.7b", "none fits"), ("2600M", "bonsai-8b", "qwen3-1.7b")]
)
def test_the_catalogue_says_what_fits(store, budget, chat, code):
    flags = ["list", "--catalogue", "--device", "cpu", "--memory-budget", budget]
    entries = {each["name"]: each for each in json.loads(store(*flags, "--json"))}
    assert entries[chat]["fits"] == "cpu" and entries[chat]["recommended"] == ["chat"]
    assert entries["bonsai-27b"]["fits"] is None
    text = store(*flags)
    assert re.search(r"^bonsai-27b .* no +prism-ml", text, re.M)
    assert re.search(rf"chat +{chat}\n +code +{code}\n +embeddings +all-minilm-l6-v2", text)
