#!/usr/bin/env python3
"""Measures the schema compiler on a sample of real schemas, such as JSONSchemaBench's folder `data`.

Each schema is compiled strictly. Outputs are drawn at random from the tokens that its masks allow, and checked with
jsonschema, formats included. With --examples, the masks are also timed along each schema's valid examples, and its
invalid ones must be refused. The exit status is 1 if anything invalid gets through.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker  # type: ignore[import-untyped]
from jsonschema.validators import validator_for  # type: ignore[import-untyped]

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)
    times: dict[str, list[float]] = field(default_factory=dict)

    def time(self, what: str, values: list[float]) -> None:
        self.times.setdefault(what, []).extend(values)


def fault(schema: Any, text: str, unknown_formats: set[str]) -> str | None:
    """Why jsonschema refuses `text`, if it does."""
    checker = FormatChecker([])
    known = Draft202012Validator.FORMAT_CHECKER.checkers  # the default checker has draft 3's `time`, without a zone
    checker.checkers = {name: check for name, check in known.items() if name not in unknown_formats}
    validator = validator_for(schema, default=Draft202012Validator)(schema, format_checker=checker)
    try:
        error = next(validator.iter_errors(json.loads(text)), None)
    except ValueError as broken:
        return str(broken)
    return None if error is None else f"{error.json_path}: {error.message[-200:]}"


def read_examples(folder: Path | None, path: Path) -> list[dict[str, Any]]:
    """MaskBench names the file of data/SET/NAME.json SET---NAME.json."""
    file = folder and folder / f"{path.parent.name}---{path.name}"
    return list(json.loads(file.read_bytes()).get("tests", [])) if file and file.exists() else []


def judge(path: Path, schema: Any, examples: list[dict[str, Any]], result: dict[str, Any], tally: Tally) -> None:
    tally.counts["compiled"] += 1
    tally.counts["compiled with a warning of an unknown format"] += bool(result["warnings"])
    tally.time("compiling a schema, ms", [result["seconds"] * 1e3])
    unknown = set(re.findall(r"the format '([^']*)' is not known", " ".join(result["warnings"])))
    outputs = [sample["text"] for sample in result["samples"] if sample["ended"]]
    tally.counts["random outputs"] += len(result["samples"])
    tally.counts["random outputs that ended"] += len(outputs)
    for sample in result["samples"]:
        tally.time("a mask along random outputs, us", [ns / 1e3 for ns in sample["mask_ns"]])
    for example, reply in zip(examples, result["replies"], strict=True):
        kind = "valid" if example["valid"] else "invalid"
        tally.counts[f"{kind} examples"] += 1
        tally.counts[f"{kind} examples allowed"] += reply["allowed"]
        if reply["allowed"]:
            outputs.append(reply["text"])
        if example["valid"]:
            tally.time("a mask along valid examples, us", [ns / 1e3 for ns in reply["mask_ns"]])
    for text in outputs:
        if why := fault(schema, text, unknown):
            tally.counts["invalid outputs"] += 1
            print(f"INVALID {path}: {why}")


def measure(arguments: argparse.Namespace) -> Tally:
    paths = sorted(arguments.folder.rglob("*.json"))
    tally = Tally(Counter({"schemas": 0, "compiled": 0, "invalid outputs": 0}))
    command = [arguments.build / "tests/chat_driver", arguments.vocabulary]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        assert driver.stdin and driver.stdout
        for path in random.Random(arguments.seed).sample(paths, min(arguments.count, len(paths))):
            text = path.read_text(encoding="utf-8")
            examples = read_examples(arguments.examples, path)
            replies = [json.dumps(example["data"], ensure_ascii=False) for example in examples]
            request = {"schema": text, "replies": replies, "samples": arguments.outputs, "seed": arguments.seed}
            driver.stdin.write(json.dumps(request).encode() + b"\n")
            driver.stdin.flush()
            result = json.loads(driver.stdout.readline())
            tally.counts["schemas"] += 1
            if "error" in result:
                tally.refusals[re.sub(r" at #\S*?(?=:? )", "", result["error"])[:120]] += 1
                if arguments.verbose:
                    print(f"refused {path}: {result['error']}")
            else:
                judge(path, json.loads(text), examples, result, tally)
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="schemas, as *.json at any depth")
    parser.add_argument("vocabulary", type=Path, help="any GGUF file with a tokenizer")
    parser.add_argument("--examples", type=Path, help="JSONSchemaBench's folder maskbench/data")
    parser.add_argument("--count", type=int, default=500, help="schemas in the sample")
    parser.add_argument("--outputs", type=int, default=3, help="random outputs for each schema")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--verbose", action="store_true", help="name each schema that is refused")
    tally = measure(parser.parse_args())
    for what, count in tally.counts.items():
        print(f"{count:7} {what}")
    for why, count in tally.refusals.most_common():
        print(f"{count:7} refused: {why}")
    for what, values in tally.times.items():
        if len(values) > 1:
            cuts = statistics.quantiles(values, n=100)
            print(f"{what}: median {cuts[49]:.1f}, mean {statistics.fmean(values):.1f}, 90% {cuts[89]:.1f}, ", end="")
            print(f"99% {cuts[98]:.1f}, most {max(values):.1f}, of {len(values)}")
    return 1 if tally.counts["invalid outputs"] else 0


if __name__ == "__main__":
    sys.exit(main())
