"""Downloads and the model store, against a mock Hub on loopback, with huggingface_hub as the judge of the cache."""

import json
import os
import pty
import random
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import tokenizers
from conftest import ROOT, SMOL
from hub_mock import MockHub, blob_name

REPO = "maker/fern-GGUF"
FILE = "fern-Q4_K_M.gguf"
DATA = random.Random(1).randbytes(300_000)
TOKEN = "hf_madeUpForThisTest"


class Store:
    """A user with empty caches, whose Hub is the mock."""

    def __init__(self, binary, folder, hub):
        self.binary, self.folder, self.hub = binary, folder, hub
        self.cache = folder / "cache" / "huggingface" / "hub"
        self.derived = folder / "cache" / "onebit"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "XDG_CACHE_HOME": str(folder / "cache")}
        self.env["HF_ENDPOINT"] = hub.url

    def start(self, *arguments, program=None, stderr=subprocess.PIPE, **env):
        return subprocess.Popen(
            [program or self.binary, *map(str, arguments)],
            cwd=self.folder,
            env={**self.env, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            encoding="utf-8",
        )

    def __call__(self, *arguments, status=0, **options):
        """Standard output on success, else standard error; `said` keeps the latter."""
        process = self.start(*arguments, **options)
        out, self.said = process.communicate(timeout=120)
        assert process.returncode == status, self.said
        assert status == 0 or out == ""
        return self.said if status else out.strip()

    def pull(self, model=REPO, **env):
        return Path(self("pull", model, **env))

    def names(self):
        return [(line.split()[0], line.split()[3]) for line in self("list").splitlines()[1:]]

    def blobs(self):
        return sorted(path.name for path in self.cache.glob("*/blobs/*"))

    def conversions(self):
        return sorted(self.derived.rglob("*.gguf"))

    def wait_for_partial(self, size):
        deadline = time.monotonic() + 60
        while [path.stat().st_size for path in self.cache.glob("*/blobs/*.incomplete")] != [size]:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def assert_nothing_whole(self, model=REPO):
        assert list(self.cache.glob("*/snapshots/*/*")) == []
        assert "not stored" in self("pull", model, status=1, HF_HUB_OFFLINE="1")


@pytest.fixture
def hub():
    with MockHub() as server:
        server.repos[REPO] = {"README.md": b"ferns", FILE: DATA}
        yield server


@pytest.fixture
def store(build, tmp_path, hub):
    (tmp_path / "home").mkdir()
    return Store(build.resolve() / "bin" / "onebit", tmp_path / "home", hub)


def tiny_llama(seed=0):
    """The files of a random one-layer model in safetensors."""
    rng = np.random.default_rng(seed)
    shapes = {"embed_tokens": (257, 64), "norm": (64,)}
    shapes |= {f"layers.0.{name}_layernorm": (64,) for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": (64, 64) for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": (64, 64) for name in ("gate", "up", "down")}
    weights = {f"model.{name}.weight": rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "tie_word_embeddings": True}
    config |= {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1, "num_hidden_layers": 1}
    config |= {"vocab_size": 257, "bos_token_id": 256, "eos_token_id": 256}
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>"])
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": tokenizer.to_str().encode(),
        "tokenizer_config.json": json.dumps({"eos_token": "<|end|>"}).encode(),
        "model.safetensors": safetensors.numpy.save(weights),
    }


def write_folder(folder, files):
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


def matrix_of(path):
    return next(tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == "blk.0.ffn_up.weight")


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


# Choosing files


def test_split_set_across_pages(store, hub):
    shards = {f"Q6_K/big fern#-Q6_K-0000{i}-of-00003.gguf": bytes([i]) * 100 for i in (3, 1, 2)}
    hub.repos[REPO] = {"mmproj-Q6_K.gguf": b"eyes", FILE: DATA, **shards}
    hub.page_size = 2
    path = store.pull(REPO + ":q6_k")
    assert path.name == "big fern#-Q6_K-00001-of-00003.gguf"
    assert {f"Q6_K/{shard.name}": shard.read_bytes() for shard in path.parent.iterdir()} == shards
    assert len(store.blobs()) == 3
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


def test_catalogue(store, hub):
    hub.repos["prism-ml/Bonsai-1.7B-gguf"] = {"Bonsai-1.7B.gguf": b"wide", "Bonsai-1.7B-Q1_0.gguf": DATA}
    assert store("pull", "--dry-run", "bonsai-1.7b") == "293 KiB to download"
    assert store.blobs() == []
    assert store.pull("Bonsai-1.7B").read_bytes() == DATA
    assert store.names() == [("bonsai-1.7b", "gguf")]
    assert "prism-ml/Bonsai-8B-gguf" in store("list", "--catalogue")


def test_every_architecture_of_the_catalogue_runs(store):
    listed = {line.split()[3] for line in store("list", "--catalogue").splitlines()[1:]}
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


# Bad networks


@pytest.mark.parametrize("ignore_range", [False, True])
def test_cut_connections_are_resumed(store, hub, ignore_range):
    hub.ignore_range = ignore_range
    cuts = [10_000, 20_000, 30_000, 40_000, 50_000]  # more than the retries allowed without progress
    hub.faults[FILE] = [{"cut": cut} for cut in cuts]
    assert store.pull().read_bytes() == DATA
    starts = cuts if ignore_range else np.cumsum(cuts)
    assert [seen.range for seen in hub.downloads()] == [None, *(f"bytes={start}-" for start in starts)]


def test_a_server_that_never_gets_further_is_given_up(store, hub):
    hub.ignore_range = True
    hub.faults[FILE] = [{"cut": 1000}] * 10
    assert "again to resume" in store("pull", REPO, status=1)
    assert len(hub.downloads()) == 4
    store.assert_nothing_whole()


@pytest.mark.parametrize("fault", [{"status": 503}, {"status": 429}, {"stall": 0}, {"data": DATA[:1000]}])
def test_passing_trouble_is_retried(store, hub, fault):
    hub.faults[FILE] = [fault]
    assert store.pull(HF_HUB_DOWNLOAD_TIMEOUT="1").read_bytes() == DATA
    assert len(hub.downloads()) == 2


@pytest.mark.parametrize("damage", [False, True])
def test_a_killed_download_leaves_nothing_whole_and_resumes(store, hub, damage):
    hub.faults[FILE] = [{"stall": 100_000}]
    with store.start("pull", REPO) as process:
        store.wait_for_partial(100_000)
        process.kill()
    store.assert_nothing_whole()
    assert store.names() == [(REPO, "partial")]
    if damage:
        next(store.cache.glob("*/blobs/*")).write_bytes(bytes(100_000))
    assert store.pull().read_bytes() == DATA
    assert [seen.range for seen in hub.downloads()] == [None, "bytes=100000-", *[None] * damage]
    assert store.blobs() == [blob_name(FILE, DATA)]


def test_two_processes_download_once(store, hub):
    hub.faults[FILE] = [{"stall": 100_000}]
    with store.start("pull", REPO) as first:
        store.wait_for_partial(100_000)
        with store.start("pull", REPO) as second:
            said = next((line for line in second.stderr if "Waiting" in line), "")
            hub.release.set()
            assert "Waiting for another process" in said
            assert [Path(each.communicate()[0].strip()).read_bytes() for each in (first, second)] == [DATA, DATA]
    assert len(hub.downloads()) == 1


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        ([{"data": DATA[::-1]}], "SHA-256"),
        ([{"data": DATA + b"more"}], "longer than"),
        ([{"cut": 1000}, {"start": 500}], "from byte 1000"),
    ],
    ids=["hash", "size", "range"],
)
def test_wrong_bytes_are_discarded(store, hub, faults, words):
    hub.faults[FILE] = list(faults)
    assert words in store("pull", REPO, status=1)
    assert store.blobs() == []
    store.assert_nothing_whole()


def test_small_files_are_checked_too(store, hub):
    files = hub.repos["maker/tiny"] = tiny_llama()
    hub.faults["config.json"] = [{"data": files["config.json"].upper()}]
    assert "git SHA-1" in store("pull", "maker/tiny", status=1)
    store.assert_nothing_whole("maker/tiny")


@pytest.mark.parametrize(("status", "words"), [(401, "HF_TOKEN"), (403, "gated"), (404, "has no " + REPO)])
def test_a_refusal_is_one_line_and_final(store, hub, status, words):
    hub.refuse = status
    said = store("pull", REPO, status=1)
    assert words in said and f"HTTP {status}" in said and said.count("\n") == 1
    assert len(hub.seen) == 1
    assert not store.cache.exists()


@pytest.mark.parametrize(
    "body", [b"<html>Log in to this network</html>", b"{}", b'[{"type": "file"}]', b"[" * 200_000], ids=len
)
def test_a_reply_that_is_no_listing(store, hub, body):
    hub.listing_body = body
    assert "not a list of files" in store("pull", REPO, status=1)


def test_disk_space_is_checked_first(store, hub):
    size = shutil.disk_usage(store.folder).free + (1 << 40)
    hub.edit_entry = lambda entry: entry | {"lfs": {"oid": "a" * 64, "size": size}}
    assert "not enough disk space" in store("pull", REPO, status=1)
    assert hub.downloads() == []


@pytest.mark.parametrize("what", ["path", "absolute path", "hash", "commit"])
def test_names_from_the_server_stay_in_the_cache(store, hub, what):
    escape = "../../../../../../escaped"
    if what == "hash":
        hub.edit_entry = lambda entry: entry | {"lfs": {"oid": escape.ljust(64, "a"), "size": len(DATA)}}
    elif what == "commit":
        hub.commit = escape.ljust(40, "a")
    else:
        hub.repos[REPO] = {f"{escape if what == 'path' else store.folder / 'escaped'}.gguf": DATA}
    assert ("ignoring" if "path" in what else f"no valid {what}") in store("pull", REPO, status=1)
    assert list(store.folder.parent.rglob("*")) == [store.folder]


# Tokens, proxies and certificates


def test_the_token_goes_to_the_endpoint_alone(store, hub):
    with MockHub() as other:
        other.repos, other.is_origin = hub.repos, False
        hub.redirect_to = hub.link_base = other.url
        hub.page_size = 1
        other.faults[FILE] = [{"cut": 1000}]
        assert store.pull(HF_TOKEN=TOKEN).read_bytes() == DATA
        assert {seen.authorization for seen in hub.seen} == {f"Bearer {TOKEN}"}
        assert {seen.authorization for seen in other.seen} == {None}
        assert [seen.range for seen in other.downloads()] == [None, "bytes=1000-"]
        assert TOKEN not in store.said


def test_the_saved_token_is_used(store, hub):
    store.cache.mkdir(parents=True)
    (store.cache.parent / "token").write_text(TOKEN + "\r\n")
    store.pull()
    assert {seen.authorization for seen in hub.seen} == {f"Bearer {TOKEN}"}


@pytest.mark.parametrize("source", ["file", "variable"])
def test_a_stale_token_does_not_block_a_public_model(store, hub, source):
    hub.stale_token = TOKEN
    store.cache.mkdir(parents=True)
    if source == "file":
        (store.cache.parent / "token").write_text(TOKEN)
    else:
        store.env["HF_TOKEN"] = TOKEN
    named = "the token saved in" if source == "file" else "HF_TOKEN"
    assert store.pull().read_bytes() == DATA
    assert store.said.count(named) == 1 and TOKEN not in store.said
    hub.refuse = 401
    assert named in store("pull", REPO, status=1)


def test_the_implicit_token_can_be_disabled(store, hub):
    store.pull(HF_TOKEN=TOKEN, HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    assert {seen.authorization for seen in hub.seen} == {None}


@pytest.mark.parametrize("headers", [{"Retry-After": 120}, {"RateLimit": '"resolvers";r=0;t=120'}], ids=str)
def test_a_long_rate_limit_is_waited_for(store, hub, headers):
    hub.faults[FILE] = [{"status": 429, "headers": headers}]
    process = store.start("pull", REPO)
    try:
        assert any("trying again in 120 s" in line for line in process.stderr)
    finally:
        process.kill()
        process.communicate()


def test_a_wait_past_the_window_is_named(store, hub):
    hub.faults[FILE] = [{"status": 429, "headers": {"Retry-After": 3600}}]
    assert "another 3600 s" in store("pull", REPO, status=1)


def test_a_file_that_only_xet_serves_is_named(store, hub):
    hub.edit_entry = lambda entry: entry | {"lfs": {"oid": "a" * 64, "size": 60 * 10**9}}
    hub.refuse_files = 400
    said = store("pull", REPO, status=1)
    assert "Xet" in said and "hf download" in said


def test_a_draft_head_is_not_pulled_as_the_model(store, hub):
    hub.repos[REPO] = {"MTP/mtp-x-Q4_0.gguf": b"head", "x-BF16.gguf": b"wide", "x-UD-Q4_K_XL.gguf": DATA}
    assert store.pull().read_bytes() == DATA


def test_proxy_variables(store, hub):
    with MockHub() as proxy:
        proxy.repos = hub.repos
        store.pull(http_proxy=proxy.url)
        assert hub.seen == [] and all(seen.target.startswith(hub.url) for seen in proxy.seen)
        proxy.seen.clear()
        store.pull(http_proxy=proxy.url, NO_PROXY="127.0.0.1")
        assert proxy.seen == [] and hub.seen != []


def test_certificates_are_checked(store, hub, tmp_path):
    key, certificate, both = (tmp_path / name for name in ("key", "certificate", "both"))
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    both.write_text(key.read_text() + certificate.read_text())
    with MockHub(both) as secure:
        secure.repos = hub.repos
        store.env["HF_ENDPOINT"] = secure.url
        assert "certificate" in store("pull", REPO, status=1)
        for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            assert store.pull(**{variable: str(certificate)}).read_bytes() == DATA
        secure.redirect_to = hub.url
        assert '"http"' in store("pull", REPO, status=1, SSL_CERT_FILE=str(certificate))
        assert hub.seen == []


def test_a_terminal_gets_a_bar(store):
    reader, terminal = pty.openpty()
    store("pull", REPO, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while piece := os.read(reader, 4096):
            shown += piece
    os.close(reader)
    assert b"% of 293 KiB" in shown and shown.endswith(b"\r\x1b[K")


# Conversion on first use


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
