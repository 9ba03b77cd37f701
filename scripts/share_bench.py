#!/usr/bin/env python3
"""How fast copies of onebit decode on the same cores, as a share of one copy's rate alone, in alternating rounds.

Each copy has a session of its own, as in separate terminals. Further arguments go to `onebit run`.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path


def rates(command: list[str], copies: int) -> list[float]:
    started = [
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)
        for _ in range(copies)
    ]
    try:
        outputs = [process.communicate() for process in started]
    finally:
        for process in started:
            process.kill()
    for process, (_, errors) in zip(started, outputs, strict=True):
        if process.returncode != 0:
            sys.exit(errors)
    return sorted(json.loads(output)["timings"]["predicted_per_second"] for output, _ in outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--onebit", default=str(Path(__file__).resolve().parents[1] / "build/bin/onebit"))
    parser.add_argument("--copies", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", default="256")
    options, further = parser.parse_known_args()
    command = [options.onebit, "run", options.model, "--device", "cpu", "--raw", "-p", "Once", "-n", options.tokens]
    command += ["--ignore-eos", "--spec-type", "none", "--json", *further]

    alone, shares = [], []
    for _ in range(options.rounds):
        alone += rates(command, 1)
        shares.append([rate / alone[-1] for rate in rates(command, options.copies)])
    slowest_first = [round(statistics.median(column), 2) for column in zip(*shares, strict=True)]
    print(json.dumps({"alone": round(statistics.median(alone), 1), "shares": slowest_first}))


if __name__ == "__main__":
    main()
