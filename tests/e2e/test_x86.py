"""One binary on every x86-64 processor: told to use older instruction sets, and on old processors under QEMU."""

import platform

import pytest
from processors import Processor, TernaryCase, check_real_answer

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="this is not an x86-64 machine")

# QEMU refuses the instructions that its model lacks. They have SSE2 alone; SSSE3 but not SSE4; and AVX but not AVX2.
OLD = {"Opteron_G1": "sse2", "Conroe": "ssse3", "SandyBridge": "ssse3"}


def emulated(build, name):
    return Processor(build, OLD[name], ("qemu-x86_64", "-cpu", name))


@pytest.fixture(scope="module")
def ternary(onebit, tmp_path_factory):
    return TernaryCase(onebit, tmp_path_factory.mktemp("ternary"))


@pytest.mark.parametrize("isa", ["avx2", "ssse3", "sse2"])
def test_i2_s_gives_the_answer_of_transformers(build, ternary, isa):
    ternary.check(Processor(build, isa))


@pytest.mark.parametrize("isa", ["amx", "avx512", "avxvnni", "avx2", "ssse3", "sse2"])
def test_a_real_model_answers(onebit, build, smol_gguf, isa):
    tried = onebit("run", smol_gguf, "-p", "a", "-n", 1, "--device", "cpu", "--isa", isa, status=None)
    if f"instruction set '{isa}' is not available here" in tried.stderr:
        pytest.skip(f"this processor lacks {isa}")
    check_real_answer(Processor(build, isa), smol_gguf)


@pytest.mark.parametrize("name", OLD)
def test_an_old_processor_gets_its_kernels_and_the_same_answer(build, ternary, name):
    ternary.check(emulated(build, name))


@pytest.mark.parametrize("name", ["Opteron_G1", "Conroe"])
def test_no_type_has_an_instruction_that_the_processor_lacks(build, name):
    checks = ["saturated_values", "layer_norms*", "Hadamard_rotations"]
    pattern = ":".join(f"Gate.Passes/{OLD[name]}_{check}" for check in checks)
    assert len(emulated(build, name).kernel_tests(pattern)) == len(checks)
