#!/usr/bin/env python3
"""Formats and lints the given files, or the whole project: clang-format, clang-tidy, ruff, mypy and tsc.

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
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DEV_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "onebit-dev"
FOLDERS = ["examples", "include", "packaging", "scripts", "src", "tests", "web"]
TSC_PROJECTS = ["src/server/page", "web"]  # the folders that have a tsconfig.json
CPP_SUFFIXES = {".c", ".cpp", ".h", ".cu", ".cuh"}
INCLUDE_FOLDERS = [ROOT / "src", ROOT / "include", ROOT / "tests" / "unit"]
INCLUDE = re.compile(rb'^\s*#\s*(?:include|define\s+\w+)\s*"([^"]+)"', re.MULTILINE)
# Version 22 skips system headers, which makes it several times faster. Ubuntu 24.04 lacks it.
TIDY = "clang-tidy-22" if shutil.which("clang-tidy-22") else "clang-tidy-19"
# The compile commands are GCC's, and warnings are the build's business.
TIDY_FLAGS = ["--quiet", "--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-error"]
# For a file that this build leaves out, such as a fuzz target.
PLAIN_FLAGS = [f"-I{folder}" for folder in INCLUDE_FOLDERS]
# These need another system's headers, so only a build for that system can check them.
FOREIGN = re.compile(r"web/|src/os/(windows/|macos/|browser)")

Commands = dict[Path, list[list[str]]]  # for each source, every way in which a build compiles it


def tool(name: str) -> str:
    folders = [str(Path(sys.executable).parent), str(DEV_CACHE / "venv" / "bin"), os.environ.get("PATH", "")]
    return shutil.which(name, path=os.pathsep.join(folders)) or sys.exit(f"{name} is missing; `make lint` installs it")


def run(name: str, *arguments: str | Path) -> bool:
    return subprocess.run([tool(name), *arguments], cwd=ROOT, check=False).returncode == 0


def project_files() -> list[Path]:
    return sorted(path for folder in FOLDERS for path in (ROOT / folder).rglob("*.*"))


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


def read_commands(build: Path) -> Commands:
    database = build / "compile_commands.json"
    if not database.is_file():
        sys.exit(f"{database} is missing; run `cmake --preset test`, or name the build folder with -p")
    commands: Commands = {}
    text = database.read_text().replace(" -fno-keep-inline-dllexport", "")  # which clang refuses
    (build / "lint").mkdir(exist_ok=True)
    (build / "lint" / database.name).write_text(text)
    for entry in json.loads(text):
        commands.setdefault(Path(entry["file"]).resolve(), []).append(shlex.split(entry["command"]))
    return commands


@cache
def cross_flags(compiler: str, sysroot: tuple[str, ...]) -> list[str]:
    """The target and system headers of a compiler for another system. Its own intrinsics give way to clang's."""
    if not re.search(r"(em|-g)\+\+", Path(compiler).name):
        return []
    probe = [compiler, *sysroot, "-E", "-v", "-x", "c++", os.devnull]
    said = subprocess.run(probe, capture_output=True, text=True, check=True).stderr
    folders = [Path(line) for line in said.split("<...> search starts here:")[1].split("End of search")[0].split()]
    kept = [
        folder for folder in folders if not any((folder / name).exists() for name in ("stdfix.h", "__stddef_null.h"))
    ]
    target = re.findall(r"^Target: (\S+)", said, re.MULTILINE)[0]
    return [f"--target={target}", "-nostdlibinc", *(f"-isystem{folder.resolve()}" for folder in kept)]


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


@dataclass(frozen=True)
class Check:
    source: Path
    build: Path | None  # None: no build has it
    commands: list[list[str]]

    def marker(self) -> Path:
        return tidy_marker(self.source, {flag for command in self.commands for flag in command})

    def arguments(self) -> list[str]:
        if self.build is None:
            return ["--", "-std=c11" if self.source.suffix == ".c" else "-std=c++20", *PLAIN_FLAGS]
        compiler, *flags = self.commands[0]
        extra = cross_flags(compiler, tuple(flag for flag in flags if flag.startswith("--sysroot")))
        return ["-p", str(self.build / "lint"), *(f"--extra-arg={flag}" for flag in extra)]


def plan_checks(sources: list[Path], builds: list[Path]) -> list[Check]:
    """A source is checked in the first build that has it, and again in any that gives it another instruction set."""
    databases = {build: read_commands(build) for build in builds}
    checks = []
    for source in sources:
        found = [Check(source, build, commands[source]) for build, commands in databases.items() if source in commands]
        if found:
            checks += found if any("-DONEBIT_ISA=" in flag for flag in found[0].commands[0]) else found[:1]
        elif FOREIGN.match(name := os.path.relpath(source, ROOT)):
            print(f"clang-tidy: none of these builds has {name}, so it is not checked")
        else:
            checks.append(Check(source, None, []))
    return checks


def tidy(sources: list[Path], builds: list[Path], jobs: int) -> bool:
    # Two builds with the same instruction sets give a source one marker, and the first of them checks it.
    distinct = {check.marker(): check for check in reversed(plan_checks(sources, builds))}
    checks = [(check, marker) for marker, check in distinct.items()]
    changed = sorted((pair for pair in checks if not pair[1].exists()), key=lambda pair: -pair[0].source.stat().st_size)
    print(f"clang-tidy: {len(changed)} to check, {len(checks) - len(changed)} unchanged", flush=True)

    def passes(check: Check, marker: Path) -> bool:
        command = [tool(TIDY), *TIDY_FLAGS, str(check.source), *check.arguments()]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
        elif marker == check.marker():  # not edited meanwhile
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
        return result.returncode == 0

    with ThreadPoolExecutor(jobs) as pool:
        return all(list(pool.map(lambda pair: passes(*pair), changed)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("-p", dest="builds", type=Path, action="append", help="a build folder; may be repeated")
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
    scripts = [path for path in files if path.suffix in (".js", ".ts")]
    for project in TSC_PROJECTS:
        if any(path.is_relative_to(ROOT / project) for path in scripts):
            passed[f"tsc {project}"] = run("tsc", "--project", project, "--noEmit")
    if sources := [path for path in files if path.suffix in (".c", ".cpp")]:
        builds = [build.resolve() for build in options.builds or [ROOT / "build"]]
        passed["clang-tidy"] = tidy(sources, builds, options.jobs)

    failed = [name for name, good in passed.items() if not good]
    print(f"lint failed: {', '.join(failed)}" if failed else f"lint passed: {', '.join(passed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
