"""What is specific to an operating system stays in src/os."""

import re

import pytest
from conftest import ROOT

# Standard C++'s headers have no ".h". Any other in angle brackets is taken for the system's, unless it is listed here.
LIBRARIES = r"(boost|CLI|curl|fmt|gmime|minizip|nlohmann|unicode|vulkan)/.*"
LIBRARIES += r"|(libexif|webp)/.*|(jerror|jpeglib|png)\.h"
LIBRARIES += r"|(cmark-gfm[a-z-]*|gumbo|histedit|onebit|pcre2|sqlite3|utf8proc|xxhash)\.h"
COMPILERS = r"(arm_neon|cpuid|cuda_\w+|\w*intrin|wasm_simd128)\.h"
SIGNS = [
    rf"#\s*include\s*<(?!({LIBRARIES}|{COMPILERS})>)[^>]*\.h>",
    r"#\s*include\s*<csignal>",
    r'"[^"]*(?<![\w/.}-])/?(proc|sys|dev)/',
    r"\b(_WIN32|_WIN64|__MINGW\w+|__APPLE__|__linux__|__unix__|__GLIBC__)\b",
    r"\b(getenv|fileno|fopen|tmpfile|popen|localtime_r)\(",  # which standard headers offer, and Windows does otherwise
]


def is_specific(line):
    return not line.lstrip().startswith("//") and any(re.search(sign, line.split("  // ")[0]) for sign in SIGNS)


@pytest.mark.parametrize(
    "line",
    ["#include <unistd.h>", "#include <sys/mman.h>", 'open("/proc/self/fd")', 'root / "sys/bus"', "#ifdef _WIN32"],
)
def test_the_signs_are_seen(line):
    assert is_specific(line)


def test_only_one_folder_knows_the_system():
    files = [
        path
        for path in (ROOT / "src").rglob("*")
        if path.suffix in (".h", ".cpp", ".cu", ".cuh") and ROOT / "src/os" not in path.parents
    ]
    assert files
    found = [
        f"{path.relative_to(ROOT)}: {line}"
        for path in files
        for line in path.read_text(encoding="utf-8").splitlines()
        if is_specific(line)
    ]
    assert found == []
