#!/usr/bin/env python3
"""Measures what speculation by lookup, and the prompt cache on disk, save. Runs take turns, and medians are printed.

reuse_bench.py lookup MODEL    copying a source file of 60 lines, and free prose, with and without lookup
reuse_bench.py resume MODEL    the first token after 4,000, cold and after a restart
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


def onebit(options: argparse.Namespace, verb: str, *arguments: object) -> Any:
    command = [options.onebit, verb, options.model, *map(str, arguments)]
    return json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def answer(options: argparse.Namespace, prompt: str, *flags: object) -> Any:
    return onebit(options, "run", "-p", prompt, "--json", "--temp", 0, "--device", "cpu", "-c", 4608, *flags)


def lookup(options: argparse.Namespace) -> None:
    source = "".join((ROOT / "src/cache/page_pool.cpp").read_text().splitlines(keepends=True)[:60])
    tasks = {
        "copying": (f"The file:\n{source}\nThe same file again:\n{source[:60]}", "--raw"),
        "prose": ("Tell a story about a lighthouse keeper.",),
    }
    for name, task in tasks.items():
        ratios = []
        for _ in range(options.rounds):
            plain, guessed = (answer(options, *task, "-n", options.n, "--spec-type", t) for t in ("none", "lookup"))
            if plain["tokens"] != guessed["tokens"]:
                raise SystemExit(f"{name}: lookup changed the text")
            timings = guessed["timings"]
            ratios.append(timings["predicted_per_second"] / plain["timings"]["predicted_per_second"])
        right = f"{timings.get('draft_n_accepted', 0)} of {timings.get('draft_n', 0)} guesses right"
        each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"{name}: {statistics.median(ratios):.2f} times the plain rate ({each}); {right}", flush=True)


def resume(options: argparse.Namespace) -> None:
    text = " ".join(topics["types"].split())
    for _ in range(3):
        text = text[: len(text) * 4000 // len(onebit(options, "tokenize", "-p", text))]
    with tempfile.TemporaryDirectory() as folder:
        cold, resumed = (answer(options, text, "-n", 8, "--cache-dir", folder) for _ in range(2))
    if cold["tokens"] != resumed["tokens"]:
        raise SystemExit("the resumed answer differs")
    first, second = (run["timings"]["prompt_ms"] for run in (cold, resumed))
    cached = f"{resumed['timings']['cache_n']} of {len(cold['prompt_tokens'])} tokens from the disk"
    print(f"{first:.0f} ms cold, {second:.0f} ms resumed: {first / second:.0f} times sooner; {cached}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("test", choices=["lookup", "resume"])
    parser.add_argument("model")
    parser.add_argument("--onebit", default=str(ROOT / "build/bin/onebit"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("-n", type=int, default=300, help="tokens to generate")
    options = parser.parse_args()
    {"lookup": lookup, "resume": resume}[options.test](options)


if __name__ == "__main__":
    main()
