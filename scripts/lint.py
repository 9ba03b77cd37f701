#!/usr/bin/env python3
"""Formats and lints the given files, or the whole project: clang-format, clang-tidy, ruff and mypy.

clang-tidy is slow, so each clean result is remembered under a hash of what decides it. No path outside the project
enters that hash, so every checkout and build folder shares the results.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DEV_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "onebit-dev"
CPP_SUFFIXES = {".cpp", ".h", ".cu", ".cuh"}
INCLUDE_FOLDERS = [ROOT / "src", ROOT / "tests" / "unit"]
INCLUDE = re.compile(rb'^\s*#\s*(?:include|define\s+\w+)\s*"([^"]+)"', re.MULTILINE)
# Version 22 skips system headers, which makes it several times faster. Ubuntu 24.04 lacks it.
TIDY = "clang-tidy-22" if shutil.which("clang-tidy-22") else "clang-tidy-19"
# The compile commands are GCC's, and warnings are the build's business.
TIDY_FLAGS = ["--quiet", "--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-error"]
# For a file that this build leaves out, such as a fuzz target.
PLAIN_FLAGS = ["-std=c++20", *(f"-I{folder}" for folder in INCLUDE_FOLDERS)]


def tool(name: str) -> str:
    folders = [str(Path(sys.executable).parent), str(DEV_CACHE / "venv" / "bin"), os.environ.get("PATH", "")]
    return shutil.which(name, path=os.pathsep.join(folders)) or sys.exit(f"{name} is missing; `make lint` installs it")


def run(name: str, *arguments: str | Path) -> bool:
    return subprocess.run([tool(name), *arguments], cwd=ROOT, check=False).returncode == 0


def project_files() -> list[Path]:
    return sorted(path for folder in ("src", "tests", "scripts", "packaging") for path in (ROOT / folder).rglob("*.*"))


def with_headers(source: Path) -> dict[Path, bytes]:
    """The contents of a file and of every project header that it reaches, whatever the #if around them."""
    contents: dict[Path, bytes] = {}
    pending = [source]
    while pending:
        path = pending.pop()
        if path in contents:
            continue
        contents[path] = path.read_bytes()
        for name in INCLUDE.findall(contents[path]):
            candidates = (folder / os.fsdecode(name) for folder in (path.parent, *INCLUDE_FOLDERS))
            pending += [header.resolve() for header in candidates if os.path.isfile(header)][:1]
    return contents


def compile_flags(build: Path) -> dict[Path, set[str]]:
    database = build / "compile_commands.json"
    if not database.is_file():
        sys.exit(f"{database} is missing; run `cmake --preset test`, or name the build folder with -p")
    flags: dict[Path, set[str]] = {}
    for entry in json.loads(database.read_text()):
        flags.setdefault(Path(entry["file"]).resolve(), set()).update(shlex.split(entry["command"]))
    return flags


@cache
def tidy_identity() -> str:
    version = subprocess.run([tool(TIDY), "--version"], capture_output=True, text=True, check=True).stdout
    return repr([re.findall(r"version \S+", version), TIDY_FLAGS])


def tidy_marker(source: Path, flags: set[str]) -> Path:
    """The file whose presence says that this source, as it is now, has passed."""
    contents = with_headers(source)
    for config in (folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)):
        if config.is_file():
            contents[config] = config.read_bytes()
    text = b"".join(contents.values())
    macros = {flag for flag in flags if flag.startswith("-D") and flag[2:].split("=")[0].encode() in text}
    parts = [tidy_identity(), *sorted(macros), *sorted(flag for flag in flags if flag.startswith("-m"))]
    parts += sorted(f"{os.path.relpath(p, ROOT)} {hashlib.sha256(c).hexdigest()}" for p, c in contents.items())
    return DEV_CACHE / "tidy" / hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def tidy(sources: list[Path], build: Path, jobs: int) -> bool:
    flags = compile_flags(build)
    markers = {source: tidy_marker(source, flags.get(source, set())) for source in sources}
    changed = sorted((s for s in sources if not markers[s].exists()), key=lambda s: -s.stat().st_size)
    print(f"clang-tidy: {len(changed)} to check, {len(sources) - len(changed)} unchanged", flush=True)

    def check(source: Path) -> bool:
        how = ["-p", str(build)] if source in flags else ["--", *PLAIN_FLAGS]
        command = [tool(TIDY), *TIDY_FLAGS, str(source), *how]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
        elif markers[source] == tidy_marker(source, flags.get(source, set())):  # not edited meanwhile
            markers[source].parent.mkdir(parents=True, exist_ok=True)
            markers[source].touch()
        return result.returncode == 0

    with ThreadPoolExecutor(jobs) as pool:
        return all(list(pool.map(check, changed)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("-p", dest="build", type=Path, default=ROOT / "build", help="has compile_commands.json")
    parser.add_argument("-j", dest="jobs", type=int, default=1, help="clang-tidy processes at once")
    parser.add_argument("--check", action="store_true", help="report bad formatting and change nothing")
    options = parser.parse_args()
    if missing := [str(path) for path in options.files if not path.is_file()]:
        parser.error(f"not a file: {', '.join(missing)}")

    files = [path.resolve() for path in options.files] or project_files()
    passed: dict[str, bool] = {}
    if cpp := [path for path in files if path.suffix in CPP_SUFFIXES]:
        passed["clang-format"] = run("clang-format-19", *(["--dry-run", "--Werror"] if options.check else ["-i"]), *cpp)
    if python := [path for path in files if path.suffix == ".py"]:
        passed["ruff format"] = run("ruff", "format", "--quiet", *(["--diff"] if options.check else []), *python)
        passed["ruff check"] = run("ruff", "check", "--quiet", *python)
    if typed := [path for path in python if not path.is_relative_to(ROOT / "tests")]:
        passed["mypy"] = run("mypy", *typed)
    if sources := [path for path in files if path.suffix == ".cpp"]:
        passed["clang-tidy"] = tidy(sources, options.build.resolve(), options.jobs)

    failed = [name for name, good in passed.items() if not good]
    print(f"lint failed: {', '.join(failed)}" if failed else f"lint passed: {', '.join(passed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
