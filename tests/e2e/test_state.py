"""Cached and saved KV state: who may reuse it, for which model, and what happens when a model's file changes."""

import json
import os
import shutil
import time
from pathlib import Path

import gguf
import pytest
from hashed_models import hashed_model
from servers import serving, wait_for

RELEASED = Path(__file__).resolve().parents[1] / "data" / "released"
PROMPT = list(range(10, 180))  # five whole pages of 32 tokens, and ten tokens more
FLAGS = ["-c", 1024, "-t", 1, "--temp", 0]
KEYS = ["--api-key", "alice,bob"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return hashed_model(tmp_path_factory.mktemp("hashed") / "model.gguf")


def complete(server, key="none", status=200, **fields):
    body = {"prompt": PROMPT, "n_predict": 2, "n_probs": 2, "ignore_eos": True, **fields}
    return server.call("/completion", body, status=status, Authorization=key)


def cached(server, key, **fields):
    return complete(server, key, **fields)["timings"]["cache_n"]


def probabilities(server, **fields):
    return complete(server, **fields)["completion_probabilities"]


def act(server, action, key="none", status=200, slot=0, filename="slot.bin"):
    return server.call(f"/slots/{slot}?action={action}", {"filename": filename}, status=status, Authorization=key)


def saved_prompts(folder):
    return sorted(folder.glob("*.onebit-state"))


def test_the_disk_keeps_scopes_apart_and_an_erase_reaches_it(build, model, tmp_path):
    folder = tmp_path / "new" / "prompts"
    scopes = [("alice", {}), ("alice", {"cache_salt": "pepper"}), ("bob", {})]
    with serving(build, model, *FLAGS, *KEYS, "--cache-dir", folder) as server:
        for count, (key, salt) in enumerate(scopes, 1):
            assert [cached(server, key, **salt), cached(server, key, **salt)] == [0, 160]
            wait_for(lambda count=count: len(saved_prompts(folder)) == count)
    assert [path.stat().st_mode & 0o777 for path in [folder.parent, folder]] == [0o700, 0o700]
    for path in saved_prompts(folder):
        assert path.stat().st_mode & 0o777 == 0o600
        assert not any(secret in path.read_bytes() for secret in [b"alice", b"bob", b"pepper"])

    with serving(build, model, *FLAGS, *KEYS, "--cache-dir", folder) as server:
        assert [cached(server, key, **salt) for key, salt in scopes] == [160, 160, 160]
        assert act(server, "erase", "alice")["n_erased"] == 320
        assert len(saved_prompts(folder)) == 1
        assert [cached(server, key, **salt) for key, salt in scopes] == [0, 0, 160]


def test_an_erase_reaches_the_disk_of_a_model_that_is_not_loaded(build, model, tmp_path):
    folder, config = tmp_path / "prompts", tmp_path / "config.json"
    config.write_text(json.dumps({"version": 1, "models": [{"name": "late", "model": str(model)}]}))
    with serving(build, model, *FLAGS, "--cache-dir", folder, "--config", config) as server:
        complete(server, model="model.gguf")
        wait_for(lambda: saved_prompts(folder))
        assert server.metrics("late")["model_loaded"] == 0
        server.call("/slots/0?action=erase&model=late", {})
        assert not saved_prompts(folder)


def test_a_provided_prefill_stays_in_its_scope(build, model):
    provider = f"'{build / 'bin' / 'onebit'}' prefill '{model}' --device cpu -t 1"
    with serving(build, model, *FLAGS, *KEYS, "--prefill-provider", provider) as server:
        assert [cached(server, key) for key in ["alice", "bob", "alice", "bob"]] == [0, 0, 160, 160]
        assert server.log().count("device: cpu") == 3  # the server, and the provider once for each key
        assert "failed" not in server.log()


def test_each_key_has_its_own_slots_and_files(build, model, tmp_path):
    with serving(build, model, *FLAGS, *KEYS, "--slot-save-path", tmp_path) as server:
        complete(server, "alice", cache_salt="pepper")
        assert "nothing to save" in act(server, "save", "bob", status=400)["message"]
        assert act(server, "save", "alice")["n_saved"] == len(PROMPT) + 1
        data = (tmp_path / "slot.bin").read_bytes()
        assert (tmp_path / "slot.bin").stat().st_mode & 0o777 == 0o600

        complete(server, "bob", prompt=[5, 6])
        for action in "restore", "save":
            assert "another API key" in act(server, action, "bob", status=403)["message"]
        assert (tmp_path / "slot.bin").read_bytes() == data

        act(server, "erase", "alice")
        act(server, "save", "alice", status=400)
        act(server, "restore", "alice")
        assert [cached(server, "bob", cache_salt="pepper"), cached(server, "alice")] == [0, 0]
        assert cached(server, "alice", cache_salt="pepper") == len(PROMPT) - 1

    with serving(build, model, *FLAGS, "--api-key", "rotated", "--slot-save-path", tmp_path) as server:
        act(server, "restore", "rotated")
        assert cached(server, "rotated", cache_salt="pepper") == len(PROMPT) - 1


@pytest.fixture(scope="module")
def slot_server(build, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slots")
    shutil.copy(RELEASED / "state-v1.bin", folder)
    with serving(build, model, *FLAGS, "--no-slots", "--slot-save-path", folder) as server:
        yield server


def test_a_short_slot_is_saved_under_no_slots(slot_server):
    slot_server.call("/slots", status=501)
    cold = probabilities(slot_server, prompt=PROMPT[:9], id_slot=1)
    assert act(slot_server, "save", slot=1)["n_saved"] == 10  # the last sampled token has no state yet
    act(slot_server, "erase")
    assert act(slot_server, "restore", slot=2)["n_restored"] == 10
    assert act(slot_server, "save", slot=2, filename="copy.bin")["n_saved"] == 10
    warm = complete(slot_server, prompt=PROMPT[:9])
    assert (warm["timings"]["cache_n"], warm["completion_probabilities"]) == (8, cold)


def test_a_prompt_that_diverges_leaves_a_restored_slot_whole(slot_server):
    act(slot_server, "erase")
    answer = complete(slot_server, return_tokens=True)["tokens"]
    saved = act(slot_server, "save")["n_saved"]
    live = cached(slot_server, "none", prompt=[*PROMPT[:-4], 5, 6, 7])
    act(slot_server, "erase")
    act(slot_server, "restore")
    assert cached(slot_server, "none", prompt=[*PROMPT[:-4], 5, 6, 7]) == live == 160
    assert cached(slot_server, "none", prompt=[*PROMPT, *answer, 5]) == saved == len(PROMPT) + 1
    act(slot_server, "erase")


def test_a_version_1_slot_file_restores(slot_server):
    cold = probabilities(slot_server)
    act(slot_server, "erase")
    assert act(slot_server, "restore", filename="state-v1.bin")["n_restored"] == 96
    warm = complete(slot_server)
    assert warm["timings"]["cache_n"] == 96
    # The file may come from another instruction set, whose last bits differ.
    for got, wanted in zip(warm["completion_probabilities"], cold, strict=True):
        assert (got["id"], got["logprob"]) == (wanted["id"], pytest.approx(wanted["logprob"], abs=0.01))


def test_a_stop_string_may_spell_a_control_token(slot_server):
    forced = {"n_predict": 5, "logit_bias": [[1, 100]]}
    assert complete(slot_server, **forced)["tokens_predicted"] == 5
    stopped = complete(slot_server, **forced, stop=["<s>"])
    assert (stopped["tokens_predicted"], stopped["stopping_word"], stopped["content"]) == (1, "<s>", "")


def test_saved_prompts_are_not_used_after_any_edit_of_the_model(onebit, tmp_path):
    path = hashed_model(tmp_path / "model.gguf", padding=33000)  # large enough that its hash is remembered
    time.sleep(3.1)  # a hash is not remembered while the file's timestamps could still be reused

    def run(*flags):
        arguments = ["-p", "ab" * 80, "--raw", "-n", 1, "--logprobs", 2, "--json", "--device", "cpu", *FLAGS, *flags]
        result = json.loads(onebit("run", path, *arguments, env={"XDG_CACHE_HOME": str(tmp_path)}).stdout)
        return result["timings"]["cache_n"], result["logprobs"]

    cache = ["--cache-dir", tmp_path / "prompts"]
    _, before = run(*cache)
    assert len(list((tmp_path / "onebit" / "hashes-v1").iterdir())) == 1
    assert run(*cache) == (160, before)

    status = path.stat()
    embedding = gguf.GGUFReader(path, "r+").tensors[0].data
    a, b = 3 + ord("a"), 3 + ord("b")
    embedding[[a, b]] = embedding[[b, a]]
    embedding.flush()
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = run()
    assert after[1] != before
    assert run(*cache) == after


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("damage", ["copy", "truncate"])
def test_a_changed_file_leaves_a_loaded_model_right_or_fails_it_by_name(build, tmp_path, tied, damage):
    """A tied embedding is copied at load, and an untied one is still read from the file."""
    path = hashed_model(tmp_path / "model.gguf", tied=tied)
    with serving(build, path, *FLAGS) as server:
        before = probabilities(server, cache_prompt=False)
        path.write_bytes(path.read_bytes())
        assert probabilities(server, cache_prompt=False) == before
        if damage == "copy":
            shutil.copyfile(hashed_model(tmp_path / "other.gguf", seed="b", tied=tied), path)
        else:
            os.truncate(path, 0)
        for _ in range(2):
            if tied:
                assert probabilities(server, cache_prompt=False) == before
            else:
                assert f"{path} was overwritten" in complete(server, status=500)["message"]
        assert server.process.poll() is None


def test_a_model_that_is_not_loaded_yet_is_opened_afresh(build, model, tmp_path):
    names = ["copied", "truncated", "restored"]
    entries = [{"name": name, "model": str(hashed_model(tmp_path / f"{name}.gguf", seed="b"))} for name in names]
    (tmp_path / "config.json").write_text(json.dumps({"version": 1, "models": entries}))
    with serving(build, model, *FLAGS, "--config", tmp_path / "config.json", "--slot-save-path", RELEASED) as server:
        shutil.copyfile(model, tmp_path / "copied.gguf")
        assert probabilities(server, model="copied") == probabilities(server, model="model.gguf")
        os.truncate(tmp_path / "truncated.gguf", 20000)
        assert "truncated.gguf" in complete(server, model="truncated", status=500)["message"]
        shutil.copyfile(model, tmp_path / "restored.gguf")
        server.call("/slots/0?action=restore&model=restored", {"filename": "state-v1.bin"})
