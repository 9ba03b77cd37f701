"""What `make package` lays out, here from the tested program, and the install script."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "scripts"))
import manual  # noqa: E402
import package  # noqa: E402


def run(*command, status=0, **options):
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False, **options)
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture(scope="module")
def staged(build, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("staged") / "onebit-1.0"
    package.stage(build / "bin/onebit", "1.0", prefix)
    (prefix / "bin/onebit").write_text("#!/bin/sh\necho onebit 1.0\n")  # quick to compress
    return prefix


@pytest.fixture
def tarball(staged, tmp_path):
    path = tmp_path / "a tarball.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        archive.add(staged, staged.name)
    Path(f"{path}.sha256").write_text(f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n")
    return path


def install(home, *arguments, status=0):
    env = {"HOME": str(home), "PATH": f"{home}:/usr/bin:/bin"}
    return run(ROOT / "packaging/install.sh", *arguments, status=status, env=env)


def test_a_program_that_needs_other_libraries_is_not_packaged(build, tmp_path):
    result = run(sys.executable, ROOT / "scripts/package.py", build / "bin/onebit", tmp_path, status=1)
    assert "libcurl" in result.stderr
    assert not list(tmp_path.iterdir())


def test_the_manual_has_every_flag_with_its_description(build, onebit):
    commands = list(manual.read_commands(build / "bin/onebit", []).walk())
    assert {"run", "serve", "doctor"} <= {" ".join(command.words) for command in commands}
    for command in commands:
        listed = re.findall(r"^  (-\S+)", onebit(*command.words, "--help").stdout, re.MULTILINE)
        assert [option.names[0] for option in command.options] == [names.rstrip(",") for names in listed]
    options = {
        option.names[0]: option for command in commands if command.words == ["run"] for option in command.options
    }
    assert (options["-t"].value, options["--json"].value) == ("N", "")
    assert options["-t"].help.startswith("CPU threads")


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("onebit ru", "run"),
        ("onebit run m --ignore", "--ignore-eos"),
        ("onebit-server --por", "--port"),
        ("onebit run m", ""),
    ],
)
def test_bash_completes(staged, line, wanted):
    script = '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _onebit; echo "${COMPREPLY[*]}"'
    completions = staged / "share/bash-completion/completions/onebit-server"
    assert run("bash", "-c", script, completions, *line.split()).stdout.strip() == wanted


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="there is no dpkg-deb")
def test_the_deb_names_its_own_paths(staged, tmp_path):
    deb = package.make_deb(staged, tmp_path / "root", "1.0", "2.36", tmp_path)
    run("dpkg-deb", "--extract", deb, tmp_path / "out")
    assert "libc6 (>= 2.36)" in run("dpkg-deb", "--field", deb, "Depends").stdout
    assert os.readlink(tmp_path / "out/usr/bin/onebit-server") == "onebit"
    assert "ExecStart=/usr/bin/onebit serve" in (tmp_path / "out/lib/systemd/system/onebit.service").read_text()
    assert "ROCM_BIN=/usr/bin/onebit-server" in (tmp_path / "out/usr/share/onebit/lemond-onebit.conf").read_text()


def test_installs_again_and_uninstalls(tarball, tmp_path):
    for _ in range(2):
        assert "Installed onebit 1.0" in install(tmp_path, tarball).stdout
    links = [path for path in (tmp_path / ".local").rglob("*") if path.is_symlink()]
    assert tmp_path / ".local/bin/onebit-server" in links
    assert all(link.exists() for link in links)
    install(tmp_path, "--uninstall")
    assert all(path.is_dir() for path in (tmp_path / ".local").rglob("*"))


def test_a_damaged_tarball_leaves_the_old_installation(tarball, tmp_path):
    install(tmp_path, tarball)
    tarball.write_bytes(tarball.read_bytes()[:-100])
    assert "checksum" in install(tmp_path, tarball, status=1).stderr
    Path(f"{tarball}.sha256").unlink()
    assert "--sha256" in install(tmp_path, tarball, status=1).stderr
    assert run(tmp_path / ".local/bin/onebit").stdout == "onebit 1.0\n"
    assert os.listdir(tmp_path / ".local/lib") == ["onebit"]


def test_another_file_is_not_replaced(tarball, tmp_path):
    mine = tmp_path / ".local/bin/onebit"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    assert "in the way" in install(tmp_path, tarball, status=1).stderr
    assert mine.read_text() == "mine"


def test_lemonade_is_changed_only_when_asked(tarball, tmp_path):
    (tmp_path / "lemonade").write_text('#!/bin/sh\necho "$@" >>"$HOME/calls"\n')
    (tmp_path / "lemonade").chmod(0o755)
    assert "--lemonade" in install(tmp_path, tarball).stdout
    assert not (tmp_path / "calls").exists()
    install(tmp_path, tarball, "--lemonade")
    assert (tmp_path / "calls").read_text().splitlines() == [
        f"config set llamacpp.cpu_bin={tmp_path}/.local/bin/onebit-server",
        "config set llamacpp.backend=cpu",
    ]
