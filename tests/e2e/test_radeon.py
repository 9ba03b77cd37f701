"""The HIP back end without a Radeon: its machine code, and its host side against tests/tools/hip_stand_in.cpp."""

import json
import re
import struct
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
ARCHITECTURES = ["gfx1151", "gfx1100", "gfx942"]


@pytest.fixture(scope="module")
def stand_in(build):
    folder = build / "tests" / "hip_stand_in"
    if not (folder / "libamdhip64.so.7").is_file():
        pytest.skip("this build has no HIP back end; configure it with -DONEBIT_HIP=ON")
    return folder


@pytest.fixture
def radeon(onebit, stand_in, tmp_path):
    def run(*arguments, status=0, **settings):
        env = {"LD_LIBRARY_PATH": str(stand_in), "CUDA_VISIBLE_DEVICES": "", "XDG_CACHE_HOME": str(tmp_path)}
        env |= {f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
        return onebit(*arguments, status=status, env=env)

    return run


@pytest.fixture(scope="module")
def code_objects(build, stand_in, tmp_path_factory):
    """The files of each architecture, out of the bundles in the program."""
    program, folder = (build / "bin" / "onebit").read_bytes(), tmp_path_factory.mktemp("code")
    found = {}
    for bundle in re.finditer(b"__CLANG_OFFLOAD_BUNDLE__", program):
        entry = bundle.end() + 8
        for _ in range(struct.unpack_from("<Q", program, bundle.end())[0]):
            offset, size, length = struct.unpack_from("<3Q", program, entry)
            architecture = program[entry + 24 : entry + 24 + length].decode().partition("--")[2]
            entry += 24 + length
            path = folder / str(entry)
            path.write_bytes(program[bundle.start() + offset :][:size])
            found.setdefault(architecture, []).append(path)
    return found


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def kernels(paths):
    notes = output("llvm-readelf-19", "--notes", *paths)
    entries = [dict(re.findall(r"^    \.(\w+): +(\S+)", text, re.MULTILINE)) for text in notes.split("\n  - ")]
    return {entry["name"]: entry for entry in entries if "name" in entry}


def allowed_scratch(architecture, kernel):
    """Bytes a thread. Queries and sums of 256 dimensions take 192 of gfx11's 256 registers."""
    return 48 if architecture.startswith("gfx11") and "tile_attentionILi16E" in kernel else 0


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_kernels_do_not_spill_registers_to_memory(code_objects, architecture):
    found = kernels(code_objects[architecture])
    for hot in ("matvec", "gemm", "split_attention", "tile_attention"):
        assert any(hot in name for name in found)
    assert {kernel["wavefront_size"] for kernel in found.values()} == {"64" if architecture == "gfx942" else "32"}
    scratch = {name: int(kernel["private_segment_fixed_size"]) for name, kernel in found.items()}
    assert {name: size for name, size in scratch.items() if size > allowed_scratch(architecture, name)} == {}


@pytest.mark.parametrize(
    ("architecture", "instructions"),
    [("gfx1151", ["v_dot4_i32_iu8", "v_dot2", "v_wmma_f32"]), ("gfx942", ["v_dot4", "v_dot2", "v_mfma_f32"])],
)
def test_matmuls_use_the_cards_own_instructions(code_objects, architecture, instructions):
    matmuls = [path for path in code_objects[architecture] if re.search(b"matvec|gemm", path.read_bytes())]
    code = output("llvm-objdump-19", "-d", *matmuls)
    assert [name for name in instructions if name not in code] == []


def test_doctor_opens_each_gpu_and_explains_the_unusable(radeon):
    lines = radeon("doctor", gpus="gfx1036,gfx1151,gfx1100,gfx942,gfx1150", mib=640).stdout.splitlines()
    lines = [line for line in lines if line.startswith("ROCm")]
    assert lines[0].startswith("ROCm0: unusable: Stand-in 0 is gfx1036, and the kernels need RDNA 3")
    for i, architecture in enumerate(ARCHITECTURES, 1):
        assert lines[i] == f"ROCm{i}: Stand-in {i}, {architecture}; 512 MiB free; an untried kind, which --gate checks"
    assert lines[4].endswith("build with -DONEBIT_HIP_ARCHITECTURES=gfx1150")


def test_an_old_runtime_is_named(radeon):
    assert "HIP runtime is too old: it is 5.2" in radeon("doctor", version=50221153).stdout


def test_shared_memory_is_the_lesser_of_both_pools(radeon):
    lines = radeon("doctor", gpus="gfx1151,gfx1100", mib=2**30).stdout
    units = {"MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "PiB": 2**50}
    host, shared, own = (float(n) * units[unit] for n, unit in re.findall(r"; ([\d.]+) (\w+) free", lines))
    assert shared < 2 * host < own


@pytest.mark.parametrize(
    ("device", "chosen"),
    [("auto", 1), ("gpu", 1), ("gpu1", 2), ("ROCm1", 1), ("HRX2", 2), ("Vulkan1", 2), ("CUDA0", 1)],
)
def test_a_gpu_whose_kernels_do_nothing_is_refused_on_first_use(radeon, tiny_gguf, device, chosen):
    result = radeon("run", tiny_gguf, "-p", "hi", "--device", device, gpus="gfx1036,gfx1151,gfx942", status=1)
    assert re.search(rf"Stand-in {chosen}, gfx\d+ gives wrong results", result.stderr)
    assert result.stdout == ""


def test_an_unusable_gpu_is_passed_over_with_a_warning_unless_asked_for(radeon, tiny_gguf):
    arguments = ["run", tiny_gguf, "-p", "hi", "-n", 1]
    assert "so the CPU will be: Stand-in 0 is gfx1036" in radeon(*arguments, gpus="gfx1036").stderr
    for device, message in [("gpu", "is gfx1036"), ("ROCm0", "is gfx1036"), ("ROCm1", "the last is ROCm0")]:
        assert message in radeon(*arguments, "--device", device, gpus="gfx1036", status=1).stderr


def test_faults_and_full_memory_are_errors(radeon):
    assert "hipErrorLaunchFailure" in radeon("doctor", "--gate", fault=1, status=1).stderr
    assert "the GPU has no room for" in radeon("doctor", "--gate", mib=0, status=2).stderr


def test_the_build_finds_the_gpus_that_it_has_kernels_for(tmp_path):
    for node, version in enumerate([0, 110501, 100306, 90402, 90010]):
        (tmp_path / str(node)).mkdir()
        (tmp_path / str(node) / "properties").write_text(f"simd_count 80\ngfx_target_version {version}\n")
    assert output(ROOT / "scripts/radeons.sh", tmp_path).split() == ["gfx1151", "gfx942"]
    assert output(ROOT / "scripts/radeons.sh", tmp_path / "absent") == ""


def test_packages_carry_every_rdna_3_card():
    presets = json.loads((ROOT / "CMakePresets.json").read_text())["configurePresets"]
    [package] = [preset["cacheVariables"] for preset in presets if preset["name"] == "package"]
    wanted = {f"gfx{number}" for number in (1100, 1101, 1102, 1103, 1150, 1151, 1152, 942)}
    assert set(package["ONEBIT_HIP_ARCHITECTURES"].split(";")) == wanted
