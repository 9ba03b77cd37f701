"""The Vulkan back end on Mesa's software device, lavapipe, under the validation layer."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LAVAPIPE = ROOT / "build" / "lavapipe"


@pytest.fixture(scope="module")
def lavapipe(build, tmp_path_factory):
    """The environment in which lavapipe is the only device."""
    if not (build / "tests" / "vulkan_test").is_file():
        pytest.skip("this build has no Vulkan back end")
    if not LAVAPIPE.is_dir():
        pytest.skip("needs lavapipe: run scripts/setup.sh lavapipe")
    # Only these, so that the rest of conda's libraries do not replace the system's.
    folder = tmp_path_factory.mktemp("vulkan")
    for name in ["libvulkan.so.1", "libVkLayer_khronos_validation.so", "libstdc++.so.6", "libgcc_s.so.1"]:
        (folder / name).symlink_to(LAVAPIPE / "lib" / name)
    [driver] = (LAVAPIPE / "share/vulkan/icd.d").glob("lvp_icd*.json")
    return {
        "LD_LIBRARY_PATH": str(folder),
        "VK_DRIVER_FILES": str(driver),
        "VK_LAYER_PATH": str(LAVAPIPE / "share/vulkan/explicit_layer.d"),
        "XDG_CACHE_HOME": str(folder),
        "CUDA_VISIBLE_DEVICES": "",
    }


def run_unit_tests(build, lavapipe, subgroup, pattern):
    # lavapipe has cooperative matrices only with subgroups of 8.
    settings = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation", "LP_NATIVE_VECTOR_WIDTH": str(32 * subgroup)}
    result = subprocess.run(
        [build / "tests" / "vulkan_test", f"--gtest_filter={pattern}"],
        env=os.environ | lavapipe | settings | {"VK_LOADER_DEBUG": "layer"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert 'Insert instance layer "VK_LAYER_KHRONOS_validation"' in result.stderr
    assert result.returncode == 0 and "[       OK ]" in result.stdout, result.stdout
    assert "SKIPPED" not in result.stdout and "Validation Error" not in result.stdout + result.stderr, result.stdout


@pytest.mark.parametrize(("subgroup", "pattern"), [(8, "Quick.*"), (16, "Quick.Runs*:Quick.Candidates*")])
def test_every_shader_agrees_with_the_reference(build, lavapipe, subgroup, pattern):
    run_unit_tests(build, lavapipe, subgroup, pattern)


@pytest.mark.vulkan
@pytest.mark.parametrize(("subgroup", "pattern"), [(8, "*-*/portable*"), (16, "*-*/usual*")])
def test_the_whole_gate_passes(build, lavapipe, subgroup, pattern):
    run_unit_tests(build, lavapipe, subgroup, pattern)


def test_doctor_lists_the_device_and_its_features(onebit, lavapipe):
    for width, features in [(256, "subgroups of 8, cooperative matrices"), (512, "subgroups of 16;")]:
        lines = onebit("doctor", env=lavapipe | {"LP_NATIVE_VECTOR_WIDTH": str(width)}).stdout.splitlines()
        [line] = [line for line in lines if line.startswith("Vulkan0: llvmpipe")]
        assert features in line and line.endswith("software, so only --gpu-backend vulkan takes it")


def test_only_gpu_backend_vulkan_takes_a_software_device(onebit, lavapipe, tiny_gguf):
    run = ["run", tiny_gguf, "-p", "hi", "-n", 1, "--json"]
    assert json.loads(onebit(*run, env=lavapipe).stdout)["device"] == "cpu"
    for device in ("gpu", "Vulkan0"):
        assert "only software devices" in onebit(*run, "--device", device, env=lavapipe, status=1).stderr
    plan = onebit("info", tiny_gguf, "--plan", "--gpu-backend", "vulkan", env=lavapipe).stdout
    assert "cooperative-matrix matmul" in plan or "dot-product matmul" in plan


@pytest.mark.parametrize(
    ("flags", "message", "status"),
    [
        (["--gpu-backend", "vulkan", "--device", "Vulkan1"], "there is no GPU Vulkan1: the last is Vulkan0", 1),
        (["--gpu-backend", "cuda"], "CUDA|cuda", 1),
        (["--gpu-backend", "metal"], "metal", 2),
    ],
)
def test_an_absent_device_or_api_is_an_error(onebit, lavapipe, tiny_gguf, flags, message, status):
    error = onebit("run", tiny_gguf, "-p", "hi", *flags, env=lavapipe, status=status).stderr
    assert any(part in error for part in message.split("|"))


def test_a_missing_driver_is_named(onebit, lavapipe, tiny_gguf):
    env = lavapipe | {"VK_DRIVER_FILES": "/nonexistent.json"}
    result = onebit("run", tiny_gguf, "-p", "hi", "--gpu-backend", "vulkan", env=env, status=1)
    assert "no Vulkan driver is installed" in result.stderr


@pytest.mark.vulkan
def test_a_real_model_answers_as_on_the_cpu_after_one_check(onebit, lavapipe, smol_gguf):
    run = ["run", smol_gguf, "--raw", "-p", "The capital of France is", "-n", 3, "--temp", 0, "-c", 256]
    first, second = (onebit(*run, "--gpu-backend", "vulkan", env=lavapipe) for _ in range(2))
    assert first.stdout == second.stdout == onebit(*run, "--device", "cpu").stdout
    assert "checked once" in first.stderr and "checked once" not in second.stderr
