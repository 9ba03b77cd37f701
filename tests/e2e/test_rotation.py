"""Ternary models with a Hadamard rotation folded into their matrices, against their unrotated originals."""

import functools
import json
from types import SimpleNamespace

import llama_converter
import llama_oracle
import numpy as np
import pytest
import torch
from family_models import build_model, family_config
from gguf_files import packed, read_gguf, write_gguf
from small_models import (
    F32_ROUNDING,
    INT8_ROUNDING,
    MISTAKE,
    TOKENS,
    distance,
    onebit_logits,
    save,
    transformers_logits,
    worst_element,
)

BLOCK = 128
EMBEDDING = "model.embed_tokens.weight"
VARIANTS = {"untied": (False, "explicit"), "tied": (True, "explicit"), "unsigned": (False, "identity")}


def fold_model(folder, tied, sign_mode):
    """Saves a ternary checkpoint as PrismML does, and returns the model that it stands for."""
    model = build_model(family_config("qwen35", hidden_size=256, intermediate_size=384, tie_word_embeddings=tied))
    matrices = {name: each for name, each in model.named_parameters() if each.ndim == 2 and len(each) > 4}
    for weight in matrices.values():
        runs = weight.view(-1, 128)
        scales = ((0.8 + 0.6 * torch.rand(len(runs), 1)) * weight.shape[1] ** -0.5).half()
        runs.copy_(torch.randint(-1, 2, runs.shape) * scales)
    signs = {weight.shape[1]: torch.randint(2, weight.shape[1:]) * 2 - 1 for weight in matrices.values()}
    roles = {name: "inverse-after-lookup" if name == EMBEDDING else "fold-before-matmul" for name in matrices}
    manifest = {
        "schema_version": 3 if tied else 2,
        "kind": "hadamard-weight-fold",
        "status": "requires-matching-runtime",
        "tied_output": tied,
        "transform": {
            "name": "normalized-signed-sylvester-walsh-hadamard",
            "block_size": BLOCK,
            "sign_mode": sign_mode,
        },
        "signs": {width: each.tolist() for width, each in signs.items()},
        "tensors": [{"name": name, "axis": -1, "role": role} for name, role in roles.items()],
    }
    (save(model, folder) / "hadamard_packing.json").write_text(json.dumps(manifest))

    hadamard = torch.tensor([[(-1.0) ** (a & b).bit_count() for a in range(BLOCK)] for b in range(BLOCK)]) / BLOCK**0.5
    for weight in matrices.values():
        weight.copy_((weight.view(-1, BLOCK) @ hadamard).view(weight.shape))
        weight *= signs[weight.shape[1]] if sign_mode == "explicit" else 1
    return model


@pytest.fixture(scope="module")
def rotated(onebit, tmp_path_factory):
    @functools.cache
    def make(variant):
        folder = tmp_path_factory.mktemp(variant)
        logits = transformers_logits(fold_model(folder, *VARIANTS[variant]))
        onebit("convert", folder, "-o", folder / "ours.gguf")
        metadata, tensors = read_gguf(folder / "ours.gguf")
        return SimpleNamespace(folder=folder, logits=logits, metadata=metadata, tensors=tensors)

    return make


def write(path, model, packing, **changes):
    names = {*model.metadata["prism.hadamard.weight_names"], "token_embd.weight"}
    tensors = {name: packed(values, packing) if name in names else values for name, values in model.tensors.items()}
    return write_gguf(path, model.metadata | {f"prism.hadamard.{key}": each for key, each in changes.items()}, tensors)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_rotated_model_equals_its_original_in_all_three_packings(build, rotated, tmp_path, variant):
    model = rotated(variant)
    paths = [write(tmp_path / f"{packing}.gguf", model, packing) for packing in ("PQ2_0", "PTQ1_0", "Q2_0")]
    for path in paths:
        assert worst_element(onebit_logits(build, path, isa="reference"), model.logits) < F32_ROUNDING
        assert distance(onebit_logits(build, path), model.logits) < INT8_ROUNDING
    np.testing.assert_array_equal(onebit_logits(build, paths[0], batch=1), onebit_logits(build, paths[0]))


@pytest.mark.parametrize("changes", [{"gdn_v_grouped": False}, {"sign_mode": "identity"}, {"block_size": 64}])
def test_each_key_matters(build, rotated, tmp_path, changes):
    model = rotated("untied")
    assert distance(onebit_logits(build, write(tmp_path / "a.gguf", model, "Q2_0", **changes)), model.logits) > MISTAKE


def test_converting_keeps_the_rotation(onebit, build, rotated, tmp_path):
    model = rotated("tied")
    onebit("convert", write(tmp_path / "a.gguf", model, "PQ2_0"), "-o", tmp_path / "b.gguf", "--type", "F32")
    assert worst_element(onebit_logits(build, tmp_path / "b.gguf", isa="reference"), model.logits) < F32_ROUNDING


@pytest.mark.parametrize("variant", VARIANTS)
def test_llama_cpp_reads_our_rotated_file(rotated, variant):
    if b"prism.hadamard" not in llama_oracle.library_path("llama").read_bytes():
        pytest.skip("this build of llama.cpp has no rotation")
    model = rotated(variant)
    assert distance(llama_oracle.logits(model.folder / "ours.gguf", TOKENS), model.logits) < 0.003


def test_rotated_files_from_llama_cpps_converter(build, rotated):
    models = [rotated(variant) for variant in VARIANTS]
    errors = llama_converter.convert([model.folder for model in models])
    for model in models:
        assert (model.folder / "theirs.gguf").exists(), errors
        assert (
            worst_element(onebit_logits(build, model.folder / "theirs.gguf", isa="reference"), model.logits)
            < F32_ROUNDING
        )


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"version": 3}, "version is 3"),
        ({"version": 2, "tied_output": True}, "tied_output"),
        ({"transform": "paley"}, "paley"),
        ({"axis": "output"}, "axis"),
        ({"sign_mode": "seeded"}, "seeded"),
        ({"block_size": 96}, "block_size is 96"),
        ({"block_size": 512}, "rows of 256"),
        ({"sign_widths": [256, 384]}, "sign_values"),
        ({"sign_values": [0] * 1152}, "sign_values"),
        ({"weight_names": ["blk.0.ssm_conv1d.weight"]}, "blk.0.ssm_conv1d.weight"),
        ({"weight_names": ["blk.9.ffn_up.weight"]}, "blk.9.ffn_up.weight"),
        ({"seed": 1}, "prism.hadamard.seed"),
    ],
)
def test_another_rotation_is_refused_by_name(onebit, rotated, tmp_path, changes, words):
    path = write(tmp_path / "a.gguf", rotated("untied"), "Q2_0", **changes)
    assert words in onebit("run", path, "-p", "a", "-n", "1", status=1).stderr
