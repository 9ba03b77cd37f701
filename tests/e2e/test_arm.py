"""The build of the preset `arm64` under QEMU, on a processor without the dot product and on one with it."""

import pytest
from processors import Processor, TernaryCase, check_real_answer

pytestmark = pytest.mark.arm

PROCESSORS = {"neon": "cortex-a53", "neondot": "neoverse-n1"}

# QEMU is about fifty times slower than a processor. Smaller tests run the same kernels as these.
TOO_LONG = "*a_long_context:*AnyThreadsBatchChunkingAndFusion*"

# The two share every kernel but the multiply-adds, so only these run on both.
MATMULS = "*/neon_matmuls_*shapes:*/neon_outliers*:*/neon_saturated*:*/neon_embeddings*:*NumberOfTokens/neon"


def emulated(build, isa):
    return Processor(build / "arm64", isa, ("qemu-aarch64", "-L", build / "sysroot", "-cpu", PROCESSORS[isa]))


@pytest.fixture(params=PROCESSORS)
def processor(build, request):
    return emulated(build, request.param)


@pytest.fixture(scope="module")
def ternary(onebit, tmp_path_factory):
    return TernaryCase(onebit, tmp_path_factory.mktemp("ternary"))


def test_i2_s_gives_the_answer_of_transformers(processor, ternary):
    ternary.check(processor)


def test_a_real_model_answers(processor, smol_gguf):
    check_real_answer(processor, smol_gguf)


def test_the_kernel_suite_without_the_dot_product(build):
    assert len(emulated(build, "neon").kernel_tests(MATMULS)) == MATMULS.count(":") + 1


def test_the_kernel_suite_with_the_dot_product(build):
    assert len(emulated(build, "neondot").kernel_tests(f"*/neondot_*:*/neondot-{TOO_LONG}")) >= 24
