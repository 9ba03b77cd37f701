"""Speculation, streamed experts and saved state, through the command line. None of them may change a token."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import pytest

SHAPED = Path(__file__).resolve().parents[2] / "scripts" / "shaped_model.py"
COPY = "Repeat this exactly:\n\n" + "\n".join(f"def scale_{n}(value):\n    return value * {n} + offset" for n in "abc")
PROSE = " ".join(topics["objects"].split())


def answer(onebit, model, prompt, *flags):
    result = onebit("run", model, "-p", prompt, "--json", "--device", "cpu", "-c", 2048, "--seed", 3, *flags)
    return {**json.loads(result.stdout), "log": result.stderr}


def shaped(folder, shape, kind, *flags):
    path = folder / f"{shape}.gguf"
    subprocess.run([sys.executable, SHAPED, shape, kind, path, *map(str, flags)], check=True)
    return path


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_lookup_is_the_default_and_changes_no_token(onebit, smol_gguf, temperature):
    flags = ["--raw", "-n", 48, "--temp", temperature]
    plain = answer(onebit, smol_gguf, COPY, *flags, "--spec-type", "none")
    drafted = answer(onebit, smol_gguf, COPY, *flags)
    assert drafted["tokens"] == plain["tokens"]
    assert not plain["timings"].get("draft_n")
    assert drafted["timings"]["draft_n"] >= drafted["timings"]["draft_n_accepted"] > 0


def test_draft_tokens_obey_a_grammar(onebit, smol_gguf):
    flags = ["-n", 40, "--temp", 0, "--grammar", 'root ::= ("def scale_" [a-c] "(value): " [0-9] "\\n"){4}']
    drafted = answer(onebit, smol_gguf, COPY, *flags, "--no-draft-adapt")
    assert drafted["tokens"] == answer(onebit, smol_gguf, COPY, *flags, "--spec-type", "none")["tokens"]
    assert drafted["timings"]["draft_n"] > drafted["timings"]["draft_n_accepted"] > 0


def test_a_draft_model_changes_no_token(onebit, smol_gguf, tiny_gguf, tmp_path):
    draft = tmp_path / "draft.gguf"
    onebit("convert", smol_gguf, "-o", draft, "--type", "Q4_0")
    question = "Why is the sky blue?"
    flags = ["-n", 40, "--temp", 0]
    drafted = answer(onebit, smol_gguf, question, *flags, "-md", draft, "--draft-max", 4, "--no-draft-adapt")
    assert drafted["tokens"] == answer(onebit, smol_gguf, question, *flags, "--spec-type", "none")["tokens"]
    assert drafted["timings"]["draft_n"] > drafted["timings"]["draft_n_accepted"] > 10
    assert "vocabulary" in onebit("run", smol_gguf, "-p", "Hi", "-md", tiny_gguf, status=1).stderr
    assert "multi-token" in onebit("run", smol_gguf, "-p", "Hi", "--spec-type", "draft-mtp", status=1).stderr
    assert "--model-draft" in onebit("run", smol_gguf, "-p", "Hi", "--spec-type", "draft", status=2).stderr


def test_a_hybrid_that_drafts_for_itself_is_always_right(onebit, tmp_path):
    model = shaped(tmp_path, "bonsai-27b", "Q1_0", "--layers", 1)
    flags = ["--raw", "-n", 14, "--temp", 0, "--ignore-eos", "--logprobs", 2]
    drafted = answer(onebit, model, "Hello", *flags, "-md", model, "--draft-max", 3, "--no-draft-adapt")
    assert drafted["logprobs"] == answer(onebit, model, "Hello", *flags, "--spec-type", "none")["logprobs"]
    assert drafted["timings"]["draft_n"] == drafted["timings"]["draft_n_accepted"] >= 9
    model.unlink()


def test_streamed_experts_give_the_same_tokens_within_the_budget(onebit, build, tiny_gguf, tmp_path):
    model = shaped(tmp_path, "coder-30b-a3b", "Q1_0", "--layers", 5)
    flags = ["--raw", "-n", 6, "--temp", 0, "--ignore-eos", "--logprobs", 3, "-c", 64, "--spec-type", "none"]
    resident = answer(onebit, model, "Hello, world", *flags)
    assert "from the disk" not in resident["log"]

    budget = 400 << 20
    assert model.stat().st_size > budget
    command = [build / "bin" / "onebit", "run", model, "-p", "Hello, world", "--json", "--device", "cpu", *flags]
    with subprocess.Popen(
        [*map(str, command), "--memory-budget", "400M"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        peak = 0
        while process.poll() is None:
            with contextlib.suppress(OSError, IndexError):
                peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10
            time.sleep(0.005)
        output, log = process.communicate()
    assert "do not fit in memory, so they are read from the disk" in log
    assert json.loads(output)["logprobs"] == resident["logprobs"]
    assert 0 < peak < budget

    onebit("run", model, "-p", "Hi", "--device", "cpu", "--memory-budget", "400M", "--no-ssd-streaming", status=3)
    assert "mixture of experts" in onebit("run", tiny_gguf, "-p", "Hi", "--ssd-streaming", status=1).stderr
    model.unlink()


def test_streamed_experts_give_the_same_bits_on_a_gpu(onebit, tiny_gguf, tmp_path):
    if onebit("run", tiny_gguf, "-p", "Hi", "-n", 1, "--device", "gpu", status=None).returncode != 0:
        pytest.skip("there is no GPU")
    model = shaped(tmp_path, "coder-30b-a3b", "Q1_0", "--layers", 5)
    flags = ["--raw", "-n", 32, "--ignore-eos", "--logprobs", 3, "-c", 64, "--spec-type", "none", "--device", "gpu"]
    streamed = answer(onebit, model, "Hello, world", *flags, "--memory-budget", "400M")
    assert "from the disk" in streamed["log"]
    assert streamed["logprobs"] == answer(onebit, model, "Hello, world", *flags)["logprobs"]
    model.unlink()


def is_writing_into(process, folder):
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            if os.readlink(link).startswith(f"{folder}/") and link.stat().st_size > 0:
                return not os.readlink(link).endswith(".onebit-state")
    return False


def test_a_kill_during_a_save_loses_no_earlier_file(onebit, build, smol_gguf, tmp_path):
    folder = tmp_path / "states"
    flags = ["--raw", "-n", 4, "--cache-dir", folder]
    first = answer(onebit, smol_gguf, PROSE[:900], *flags)
    assert folder.stat().st_mode & 0o777 == 0o700
    earlier = {path: path.read_bytes() for path in folder.iterdir()}
    assert len(earlier) == 1

    command = [build / "bin" / "onebit", "run", smol_gguf, "-p", PROSE[:3000], "--device", "cpu", *flags]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not is_writing_into(process, folder):
            assert process.poll() is None, "it ended before it was seen to save"
        process.kill()
    assert all(path.read_bytes() == content for path, content in earlier.items())
    again = answer(onebit, smol_gguf, PROSE[:900], *flags)
    assert again["tokens"] == first["tokens"]
    assert again["timings"]["cache_n"] > len(first["prompt_tokens"]) - 33
    assert "not used" not in again["log"]


def test_onebit_prefill_is_a_provider(onebit, build, smol_gguf, tiny_gguf):
    flags = ["--raw", "-n", 8]
    alone = answer(onebit, smol_gguf, PROSE[:600], *flags)

    def through(model):
        provider = f"'{build / 'bin' / 'onebit'}' prefill '{model}' --device cpu"
        return answer(onebit, smol_gguf, PROSE[:600], *flags, "--prefill-provider", provider)

    provided = through(smol_gguf)
    assert provided["tokens"] == alone["tokens"]
    assert provided["log"].count("device: cpu") == 2
    assert "failed" not in provided["log"]
    mistaken = through(tiny_gguf)
    assert mistaken["tokens"] == alone["tokens"]
    assert "provider failed, so it is computed here" in mistaken["log"]

    hybrid = answer(onebit, smol_gguf, PROSE[:600], *flags, "--device", "hybrid", "--prefill-device", "cpu")
    assert hybrid["tokens"] == alone["tokens"]
    assert "prompts: cpu" in hybrid["log"]
    assert "JSON array" in onebit("prefill", smol_gguf, stdin="[1, two]", status=1).stderr
