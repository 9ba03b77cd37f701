#!/usr/bin/env python3
"""Sets `onebit eval choice` against lm-evaluation-harness, which asks a running server's /v1/completions.

    pip install 'lm-eval[api]' transformers
    onebit serve model.gguf &
    lm_eval_check.py model.gguf FOLDER_WITH_ITS_TOKENIZER

Each file of tests/data/choice takes the place of the data set in the harness's own task of that name.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import lm_eval  # type: ignore[import-not-found,unused-ignore]
from datasets import load_dataset  # type: ignore[import-not-found,unused-ignore]
from lm_eval.api.task import ConfigurableTask  # type: ignore[import-not-found,unused-ignore]

ROOT = Path(__file__).resolve().parents[1]


def harness_scores(path: Path, url: str, tokenizer: str) -> list[list[float]]:
    def use_local_file(task: Any, *_: Any, **__: Any) -> None:
        splits = dict.fromkeys(["train", "dev", "validation", "test"], str(path))
        task.dataset = load_dataset("json", data_files=splits)

    ConfigurableTask.download = use_local_file
    arguments = {"base_url": f"{url}/v1/completions", "model": "onebit", "tokenizer": tokenizer}
    result = lm_eval.simple_evaluate(
        "local-completions", arguments, tasks=[path.stem], num_fewshot=0, bootstrap_iters=0
    )
    print(
        path.stem,
        {key: value for key, value in result["results"][path.stem].items() if key in ("acc,none", "acc_norm,none")},
    )
    samples = sorted(result["samples"][path.stem], key=lambda sample: sample["doc_id"])
    return [[score for score, _ in sample["filtered_resps"]] for sample in samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("tokenizer")
    parser.add_argument("--url", default="http://127.0.0.1:8080")
    parser.add_argument("--onebit", default=ROOT / "build/bin/onebit")
    options = parser.parse_args()
    differing = 0
    for path in sorted((ROOT / "tests/data/choice").glob("*.jsonl")):
        theirs = harness_scores(path, options.url, options.tokenizer)
        command = [options.onebit, "eval", "choice", options.model, "-f", path, "--no-bos", "--json"]
        ours = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        pairs = list(zip(ours["answers"], theirs, strict=True))
        same = sum(answer["chosen"] == scores.index(max(scores)) for answer, scores in pairs)
        gap = max(
            abs(a - b) for answer, scores in pairs for a, b in zip(answer["log_likelihoods"], scores, strict=True)
        )
        print(f"  onebit: acc {ours['accuracy']}, acc_norm {ours['accuracy_normalised']}")
        print(f"  {same} of {len(pairs)} answers are alike, and log-likelihoods are within {gap:.1g}")
        differing += len(pairs) - same
    sys.exit(differing > 0)


if __name__ == "__main__":
    main()
