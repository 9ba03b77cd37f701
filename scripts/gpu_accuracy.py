#!/usr/bin/env python3
"""Judge the GPU's low-bit kernels on real activations. Needs a GPU, numpy and a build with the tests.

Widens a small Llama-family model to each low-bit type (see widened_model.py), and prints the mean KL divergence of
the GPU's logits from those of the float reference on the F32 twin, at batch sizes that reach each kind of kernel.
Exits with 1 if any is over the limit.

    gpu_accuracy.py build SAFETENSORS_FOLDER [--gpu-backend API]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from numpy.typing import NDArray

LIMIT = 0.015
TYPES = ["Q1_0", "Q2_0", "TQ2_0"]
BATCHES = [1, 4, 16, 512]
TOKENS = 512


def log_probabilities(build: Path, model: Path, text: Path, *flags: str) -> NDArray[np.float64]:
    out = model.with_suffix(".logits")
    command = [str(build / "tests" / "dump_logits"), str(model), str(out), "--text", str(text), "--limit", str(TOKENS)]
    tokens = json.loads(subprocess.run([*command, *flags], check=True, stdout=subprocess.PIPE).stdout)
    logits = np.fromfile(out, np.float32).astype(np.float64).reshape(len(tokens), -1)
    logits -= logits.max(-1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(-1, keepdims=True))
    return logits


def divergences(build: Path, source: Path, text: Path, kind: str, api: str) -> list[float]:
    wide, twin = text.with_name(f"{kind}.gguf"), text.with_name(f"{kind}-twin.gguf")
    widen = Path(__file__).with_name("widened_model.py")
    subprocess.run([sys.executable, str(widen), str(source), kind, str(wide), "--twin", str(twin)], check=True)
    wanted = log_probabilities(build, twin, text, "--device", "cpu", "--isa", "reference")
    on_gpu = ["--device", "gpu", "--gpu-backend", api]
    runs = (log_probabilities(build, wide, text, *on_gpu, "--batch", str(rows)) for rows in BATCHES)
    return [float((np.exp(wanted) * (wanted - got)).sum(-1).mean()) for got in runs]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path)
    parser.add_argument("source", type=Path, help="SmolLM2's config.json, tokenizer files and model.safetensors")
    parser.add_argument("--gpu-backend", default="auto", choices=["auto", "cuda", "hip", "vulkan"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        text = Path(folder) / "prose.txt"
        text.write_text(" ".join(topics["objects"].split()), encoding="utf-8")
        results = list(pool.map(lambda kind: divergences(args.build, args.source, text, kind, args.gpu_backend), TYPES))
    print("rows ", *(f"{rows:8}" for rows in BATCHES))
    for kind, values in zip(TYPES, results, strict=True):
        print(f"{kind:5}", *(f"{value:8.1e}" for value in values))
    return 0 if all(value <= LIMIT for values in results for value in values) else 1


if __name__ == "__main__":
    sys.exit(main())
