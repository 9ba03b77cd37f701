"""libonebit as other projects get it: its symbols, its layout, and the three ways to build against it."""

import ctypes
import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

sys.path.insert(0, str(ROOT / "examples"))
import libonebit  # noqa: E402

# Programs already built depend on these, so fields and functions may only be added, fields at the end.
FUNCTIONS = """cancel chat close default_options describe detokenize embed generate last_error load set_log step
    tokenize version""".split()
SIZES = {
    "load_options": 80,
    "model_info": 56,
    "options": 160,
    "result": 72,
    "message": 16,
    "adapter": 16,
    "parameter": 16,
}


def run(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def check_chat(program, model):
    first, second = run(program, model, input="What is the capital of France?\nAnd of Italy?\n").split("\n", 1)
    assert "Paris" in first
    assert "Rome" in second


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    """A prefix that the library was installed to, and that was then moved."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", build, "--component", "library", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(ROOT / "examples", tmp_path / "project")


def test_only_the_headers_functions_are_exported(prefix):
    symbols = [line.split()[-1] for line in run("nm", "-D", "--defined-only", prefix / "lib/libonebit.so").splitlines()]
    declared = re.findall(r"^ONEBIT_API .*?(onebit_\w+)\(", (prefix / "include/onebit.h").read_text(), re.MULTILINE)
    assert sorted(symbols) == sorted(declared) == [f"onebit_{name}" for name in FUNCTIONS]


def test_the_header_is_c99_with_the_layout_that_python_assumes(prefix, tmp_path):
    checks = []
    for name, size in SIZES.items():
        struct = getattr(libonebit, name.title().replace("_", ""))
        assert ctypes.sizeof(struct) == size
        checks.append(f"sizeof(onebit_{name}) == {size}")
        checks += [
            f"offsetof(onebit_{name}, {field}) == {getattr(struct, field).offset}" for field, _ in struct._fields_
        ]
    lines = [f"typedef char check_{i}[{check} ? 1 : -1];\n" for i, check in enumerate(checks)]
    (tmp_path / "layout.c").write_text("#include <onebit.h>\n" + "".join(lines))
    # No struct may end in padding, which would hold garbage where a later release adds a field.
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wpadded", "-Werror", "-fsyntax-only"]
    run("cc", *flags, f"-I{prefix}/include", tmp_path / "layout.c")


def test_pkg_config(prefix, project, smol_gguf):
    flags = run(
        "pkg-config", "--cflags", "--libs", "onebit", env={**os.environ, "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"}
    )
    run("cc", "-Wall", "-Wextra", "-Werror", "chat.c", *flags.split(), f"-Wl,-rpath,{prefix}/lib", cwd=project)
    check_chat(project / "a.out", smol_gguf)


def test_find_package(prefix, project, smol_gguf):
    run("cmake", "-S", project, "-B", project / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", project / "build")
    check_chat(project / "build/chat", smol_gguf)


@pytest.mark.slow
def test_fetch_content(project, smol_gguf):
    """FetchContent builds the last commit, not the working tree."""
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    source = [f"-DONEBIT_REPOSITORY={ROOT.as_uri()}", f"-DONEBIT_TAG={commit}", "-DONEBIT_CUDA=OFF"]
    run("cmake", "-S", project, "-B", project / "build", "-G", "Ninja", *source)
    run("cmake", "--build", project / "build", "--parallel", len(os.sched_getaffinity(0)))
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (project / "build/CMakeCache.txt").read_text()
    assert not list((project / "build").rglob("onebit-server"))
    check_chat(project / "build/chat", smol_gguf)
