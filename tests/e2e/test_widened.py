"""The low-bit kernels on real activations: SmolLM2 widened to 2.6 billion 1-bit or ternary weights.

In exact arithmetic a widened model gives the logits of its F32 twin, so the divergence is the kernels' own.
"""

import json
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import llama_oracle
import pytest
from small_models import mean_kl, onebit_logits

WIDEN = Path(__file__).resolve().parents[2] / "scripts" / "widened_model.py"
TYPES = ["Q1_0", "TQ2_0", "Q2_0"]

# llama.cpp f5e6915 (AVX2) on the same files and text. It takes minutes, so only `pytest -m slow` measures it again.
LLAMA_CPP_KL = {"Q1_0": 0.0034, "TQ2_0": 0.0138}


@pytest.fixture(scope="module")
def folder(smol_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("widened")
    jobs = [
        subprocess.Popen(
            [sys.executable, WIDEN, smol_folder, kind, f"{kind}.gguf", "--twin", f"{kind}-twin.gguf"], cwd=folder
        )
        for kind in TYPES
    ]
    assert [job.wait() for job in jobs] == [0] * len(TYPES)
    yield folder
    for file in folder.iterdir():
        file.unlink()


@pytest.fixture(scope="module")
def prose(onebit, folder):
    tokens = json.loads(onebit("tokenize", folder / "Q1_0.gguf", stdin=" ".join(topics["objects"].split())).stdout)
    return tokens[:512]


@pytest.mark.parametrize("kind", TYPES)
def test_answers_sensibly(onebit, folder, kind):
    answer = onebit("run", folder / f"{kind}.gguf", "-p", "What is the capital of France?", "--temp", 0, "-n", 12)
    assert "capital of France is Paris" in answer.stdout


def twin_logits(build, folder, kind, prose):
    return onebit_logits(build, folder / f"{kind}-twin.gguf", prose)


@pytest.mark.parametrize(
    ("kind", "peer_kind", "share"), [("Q1_0", "Q1_0", 1.5), ("TQ2_0", "TQ2_0", 0.5), ("Q2_0", "TQ2_0", 0.5)]
)
def test_divergence_from_the_twin(build, folder, prose, kind, peer_kind, share):
    ours = mean_kl(onebit_logits(build, folder / f"{kind}.gguf", prose), twin_logits(build, folder, kind, prose))
    print(f"{kind}: mean KL {ours:.4f}")
    assert ours <= share * LLAMA_CPP_KL[peer_kind]


@pytest.mark.slow
@pytest.mark.parametrize("kind", LLAMA_CPP_KL)
def test_the_recorded_figures_are_llama_cpps(build, folder, prose, kind):
    theirs = llama_oracle.logits(folder / f"{kind}.gguf", prose, own_kernels=True)
    divergence = mean_kl(theirs, twin_logits(build, folder, kind, prose))
    print(f"{kind}: llama.cpp's mean KL {divergence:.4f}")
    assert divergence == pytest.approx(LLAMA_CPP_KL[kind], rel=0.25)
