"""SmolLM2-135M-Instruct, quantised by llama.cpp's own tools to a mixture of types, against llama.cpp's logits."""

import subprocess
from pydoc_data.topics import topics

import llama_oracle
import pytest
import tokenizers
from gguf_files import stored_types
from small_models import mean_kl, onebit_logits

# Only ffn_down has rows that divide into blocks of 256, so each of those types gets it in one layer.
IN_FFN_DOWN = ["Q2_K", "Q3_K", "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_XS"]
CHOICES = {f"blk.{12 + i}.ffn_down.weight": name for i, name in enumerate(IN_FFN_DOWN)}
# Matrices that share a stage, and so an input, differ in type.
CHOICES |= {"blk.5.attn_q.weight": "Q4_1", "blk.5.attn_k.weight": "IQ4_NL", "blk.5.attn_v.weight": "Q5_1"}
CHOICES |= {"blk.6.ffn_gate.weight": "MXFP4", "blk.6.ffn_up.weight": "IQ4_NL"}


def llama_tool(name, *arguments):
    path = llama_oracle.PREFIX / "bin" / f"llama-{name}"
    if not path.exists():
        pytest.skip(f"{path} is absent")
    result = subprocess.run([path, *map(str, arguments)], capture_output=True, errors="replace", check=False)
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.fixture
def mixed(smol_gguf, tmp_path):
    text, importance, path = tmp_path / "text", tmp_path / "importance.gguf", tmp_path / "mixed.gguf"
    text.write_text(topics["types"][:2000])
    llama_tool("imatrix", "-m", smol_gguf, "-f", text, "-o", importance, "-c", 128, "--chunks", 1, "--no-ppl", "-t", 1)
    choices = [word for name, kind in CHOICES.items() for word in ("--tensor-type", f"{name}={kind}")]
    llama_tool("quantize", "--allow-requantize", "--imatrix", importance, *choices, smol_gguf, path, "Q8_0", 1)
    yield path
    path.unlink()


@pytest.mark.slow
def test_mixed_file_gives_llama_cpps_logits(build, smol_folder, mixed):
    assert stored_types(mixed).items() >= CHOICES.items()
    tokenizer = tokenizers.Tokenizer.from_file(str(smol_folder / "tokenizer.json"))
    tokens = tokenizer.encode(" ".join(topics["objects"].split())).ids[:128]

    # With floats for weights llama.cpp rounds no activations, and it has decoded the weights itself.
    floats = mixed.with_name("floats.gguf")
    llama_tool("quantize", "--allow-requantize", mixed, floats, "F32", 1)
    expected = llama_oracle.logits(floats, tokens)
    floats.unlink()

    theirs = mean_kl(llama_oracle.logits(mixed, tokens, own_kernels=True), expected)
    for isa in "reference", None, "avx2":
        ours = mean_kl(onebit_logits(build, mixed, tokens, isa), expected)
        print(f"{isa or 'best'}: mean KL {ours:.2e}, llama.cpp's own kernels {theirs:.2e}")
        assert ours < (1e-5 if isa == "reference" else theirs)
