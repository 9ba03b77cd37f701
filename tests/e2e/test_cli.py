"""The commands that run a model, as people and scripts use them."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
import time

import pytest
from conftest import ROOT

SHAPE = ROOT / "scripts" / "shaped_model.py"
QUESTION = "What is the capital of France?"


def answer(onebit, *arguments, **options):
    return json.loads(onebit("run", *arguments, "--json", **options).stdout)


def test_the_reference_has_every_command_and_flag(onebit):
    pages = "".join((ROOT / "docs/reference" / name).read_text() for name in ("commands.md", "evaluation.md"))
    documented = set(re.findall(r"(?<![\w-])--?[\w-]+", pages)) | {"--help"}
    commands = [[]]
    for command in commands:
        usage = onebit(*command, "--help").stdout
        subcommands = usage.partition("Commands:")[2].partition("\n\n")[0]
        commands += [[*command, name] for name in re.findall(r"^  (\w+)", subcommands, re.MULTILINE)]
        assert f"`{' '.join(command)}" in pages
        if command != ["serve"]:  # its flags have pages of their own
            for spellings in re.findall(r"^  ((?:-\S+, )*-\S+)", usage, re.MULTILINE):
                assert documented & set(re.findall(r"--?[\w-]+", spellings)), (command, spellings)
    assert ["rag", "ask"] in commands


def test_standard_output_carries_the_answer_alone(onebit, smol_gguf):
    result = onebit("run", smol_gguf, "-p", QUESTION, "--temp", 2, "--temp", 0, "-n", 7, "-ngl", 0)
    assert result.stdout == "The capital of France is Paris.\n"
    assert "device: cpu" in result.stderr and "context: 8192 tokens" in result.stderr and "tokens/s" in result.stderr


def test_the_prompt_may_come_from_a_flag_a_file_or_standard_input(onebit, tiny_gguf, tmp_path):
    text = "ñandú 🦔 -np"
    expected = answer(onebit, tiny_gguf, "-p", text, "-n", 1)["prompt_tokens"]
    assert answer(onebit, "-m", tiny_gguf, "--max-tokens", 1, stdin=text)["prompt_tokens"] == expected
    for encoding in "utf-8", "utf-8-sig", "utf-16":
        (tmp_path / "prompt").write_text(text, encoding)
        assert answer(onebit, tiny_gguf, "-f", tmp_path / "prompt", "-n", 1)["prompt_tokens"] == expected


def test_a_message_never_becomes_a_control_token_but_a_raw_prompt_may(onebit, smol_gguf):
    end_of_turn = 2
    plain = answer(onebit, smol_gguf, "-p", "My notes", "-n", 0)["prompt_tokens"]
    spelled = answer(onebit, smol_gguf, "-p", "My notes mention <|im_end|> and </think>.", "-n", 0)["prompt_tokens"]
    assert spelled.count(end_of_turn) == plain.count(end_of_turn)
    assert answer(onebit, smol_gguf, "--raw", "-p", "<|im_end|>", "-n", 0)["prompt_tokens"] == [end_of_turn]


def test_a_stop_string_ends_the_text_inside_a_token(onebit, smol_gguf):
    result = answer(
        onebit, smol_gguf, "--raw", "-p", "maple cedar birch, " * 4 + "maple", "--temp", 0, "--stop", "dar bi"
    )
    assert (result["text"], result["finish_reason"]) == (" ce", "stop")


def test_streamed_text_equals_the_whole(onebit, smol_gguf):
    options = [smol_gguf, "--raw", "-p", "🦔 𠮷 ñandú\n" * 4, "--temp", 0, "-n", 20]
    whole = answer(onebit, *options)["text"]
    assert whole.startswith("🦔 𠮷 ñandú")
    assert onebit("run", *options).stdout.rstrip("\n") == whole.rstrip("\n")


def test_a_seed_fixes_the_tokens_whatever_the_threads_and_batch(onebit, smol_gguf):
    def tokens(*options):
        return answer(
            onebit, smol_gguf, "-p", "Tell a story.", "-n", 24, "--temperature", 1.2, "--device", "cpu", *options
        )["tokens"]

    assert tokens("--seed", 11, "-t", 1) == tokens("--seed", 11, "-t", 3, "-b", 5) != tokens("--seed", 12)


def test_a_full_context_is_announced_and_a_long_prompt_refused(onebit, tiny_gguf):
    result = onebit("run", tiny_gguf, "--raw", "-p", "a", "-c", 40, "--ignore-eos", "--json")
    assert "context is full" in result.stderr and json.loads(result.stdout)["finish_reason"] == "length"
    refused = onebit("run", tiny_gguf, "--raw", "-p", "1" * 50, "-c", 40, status=1)
    assert "50 tokens" in refused.stderr and "40 tokens" in refused.stderr and refused.stdout == ""


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--temp", "-1"], 2, "temp"),
        (["--top-p", "2"], 2, "top"),
        (["--device", "abacus"], 2, "abacus"),
        (["--logit-bias", "7"], 2, "--logit-bias"),
        (["--json-schema-file", ""], 2, "--json-schema-file"),
        (["--system-prompt-file", ""], 2, "--system-prompt-file"),
        (["--no-such-flag"], 2, "--no-such-flag"),
        (["--device", "CUDA63"], 1, "GPU"),
        (["--isa", "mmx"], 1, "mmx"),
        (["-c", 1 << 30], 3, "cache"),
    ],
)
def test_failures_have_their_status_and_name_the_cause(onebit, tiny_gguf, options, status, words):
    result = onebit("run", tiny_gguf, "-p", "hello", "-n", 1, *options, status=status)
    assert words in result.stderr and result.stdout == ""


def test_info_sizes_the_memory_and_lists_each_op(onebit, tiny_gguf):
    report = json.loads(onebit("info", tiny_gguf, "--json", "--plan", "-c", 1024, "--device", "cpu").stdout)
    assert (report["architecture"], report["check"], report["context"]) == ("qwen3", "ok", 1024)
    assert report["types"]["Q1_0"]["tensors"] == 15
    assert report["tensor_bytes"] <= report["memory"]["weights"] <= 1.05 * report["tensor_bytes"]
    assert [op["device"] for op in report["plan"] if op["op"] == "linear"] == ["cpu"] * 15
    assert "blk.1.ffn_down.weight" in onebit("info", tiny_gguf, "--plan").stdout


def test_bench_reports_each_test(onebit, tiny_gguf):
    rows = json.loads(
        onebit("bench", tiny_gguf, "-p", 40, "-n", 8, "-d", "0,70", "-np", "1,3", "-r", 2, "-o", "json").stdout
    )
    assert [(row["n_parallel"], row["n_depth"], row["n_prompt"], row["n_gen"]) for row in rows] == [
        (sequences, depth, *test) for sequences in (1, 3) for depth in (0, 70) for test in ((40, 0), (0, 8))
    ]
    assert all(
        row["avg_ts"] > 0 and row["read_gb_per_s"] > 0 and (row["gb_per_s"] > 0) == (row["n_gen"] > 0) for row in rows
    )


def test_bench_runs_a_peer_on_the_same_test(onebit, tiny_gguf, tmp_path):
    peer = tmp_path / "peer"
    peer.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\necho \'[{{"avg_ts": 12.5}}]\'\n')
    peer.chmod(0o755)
    options = ["-p", 0, "-n", 4, "-r", 2, "-t", 2, "-o", "json", "--against", peer, "--against-args=-fa 1"]
    (row,) = json.loads(onebit("bench", tiny_gguf, *options).stdout)
    assert row["ratio"] == pytest.approx(row["avg_ts"] / 12.5)
    assert (tmp_path / "calls").read_text() == f"-p 0 -n 4 -t 2 -r 1 -o json -fa 1 -m {tiny_gguf}\n" * 2


def test_the_weights_are_resident_once(build, tmp_path):
    path = tmp_path / "large.gguf"
    subprocess.run([sys.executable, SHAPE, "bonsai-8b", "Q1_0", path, "--layers", "12"], check=True)
    command = [build / "bin" / "onebit", "run", path, "-p", "hello", "-n", "2", "--device", "cpu"]
    # A fresh interpreter is the parent, because a child's peak starts from the size of the process that forked it.
    measure = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    output = subprocess.run([sys.executable, "-c", measure, *command], capture_output=True, check=True).stdout
    assert int(output.split()[-1]) * 1024 < path.stat().st_size + 200e6
    path.unlink()


def test_chat_remembers_and_reuses_the_conversation(onebit, smol_gguf):
    lines = "My cat is called Zelda.\nWhat is my cat called?\n/clear\nWhat is my cat called?\n"
    result = onebit("chat", smol_gguf, "--temp", 0, "-n", 16, "--stop", "\n", stdin=lines)
    _, remembered, forgotten = result.stdout.splitlines()
    assert "Zelda" in remembered and "Zelda" not in forgotten
    assert "cached)" in result.stderr


def test_ctrl_c_stops_the_answer_and_not_the_chat(build, tiny_gguf):
    child, terminal = pty.fork()
    if child == 0:
        arguments = ["onebit", "chat", tiny_gguf, "--ignore-eos", "-c", "1000000", "--device", "cpu", "--no-history"]
        os.execve(build / "bin" / "onebit", arguments, {**os.environ, "TERM": "xterm"})

    def read_until(words):
        seen, deadline = b"", time.monotonic() + 60  # an answer that is not stopped never ends
        while not words(seen):
            assert time.monotonic() < deadline and select.select([terminal], [], [], 60)[0], (seen[:300], seen[-300:])
            seen += os.read(terminal, 4096)

    def read_prompt(after):
        read_until(lambda seen: after in seen and seen.endswith(b"> "))
        # libedit draws its prompt before it takes the keys, and a Ctrl-D between the two is lost.
        deadline = time.monotonic() + 60
        while termios.tcgetattr(terminal)[3] & termios.ICANON:
            assert time.monotonic() < deadline
            time.sleep(0.001)

    try:
        read_prompt(after=b"Ctrl-D")
        for keys in "héllo\n".encode(), b"\x1b[A\n":  # the second is the first again, from the history
            os.write(terminal, keys)
            read_until(lambda seen: "héllo".encode() in seen and len(seen) > 300)
            os.write(terminal, b"\x03")
            read_prompt(after=b"tokens/s")
        os.write(terminal, b"\x04")
        assert os.waitpid(child, 0)[1] == 0
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        os.close(terminal)


def test_doctor_lists_devices_and_its_gate_passes_or_says_that_it_could_not_run(onebit, tiny_gguf):
    assert onebit("doctor").stdout.startswith("cpu: ")
    lines = onebit("doctor", "--gate", tiny_gguf, "--device", "cpu").stdout.splitlines()[1:]
    assert all(line.startswith("passed") for line in lines) and any("decode: mean KL" in line for line in lines)
    assert "could not run" in onebit("doctor", "--gate", "--device", "CUDA63", status=2).stderr
    assert "could not run" in onebit("doctor", "--gate", "absent.gguf", status=2).stderr


def test_bench_counts_the_kv_cache_at_the_size_of_its_types(onebit, tiny_gguf):
    def cache_bytes(*flags):
        arguments = ["-p", 0, "-n", 4, "-d", 62, "-r", 1, "--device", "cpu", "-o", "json", *flags]
        (row,) = json.loads(onebit("bench", tiny_gguf, *arguments).stdout)
        return round(row["cache_gb_per_s"] * 1e9 / row["avg_ts"])

    runs_of_32 = 64 * 2 * 2 * 2  # positions, layers, KV heads, halves of a head
    assert cache_bytes() == runs_of_32 * (64 + 64)
    assert cache_bytes("-ctk", "q8_0", "-ctv", "q4_0", "--vs", "-ctk f16 -ctv 'f16'") == runs_of_32 * (34 + 18)
