"""Fixtures that all end-to-end tests share. ONEBIT_BUILD names the build folder, if it is not build/."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("ONEBIT_BUILD", ROOT / "build"))


@pytest.fixture(scope="session")
def onebit(build, tmp_path_factory):
    """Runs the binary, and checks its exit status unless `status` is None."""
    cache = tmp_path_factory.mktemp("xdg-cache")

    def run(*arguments, status=0, env=None, stdin=""):
        result = subprocess.run(
            [build / "bin" / "onebit", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            env={**os.environ, "XDG_CACHE_HOME": str(cache), **(env or {})},
            timeout=900,
            check=False,
        )
        assert status is None or result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside test data, ../shared/data, is absent")
    return folder


@pytest.fixture(scope="session")
def smol_folder():
    """The real model of the tests, as a folder of safetensors."""
    from huggingface_hub import hf_hub_download

    names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    return [Path(hf_hub_download(SMOL, name)) for name in names][-1].parent


@pytest.fixture(scope="session")
def smol_gguf(onebit, smol_folder, tmp_path_factory):
    """The same as a Q8_0 file."""
    path = tmp_path_factory.mktemp("smol-q8") / "smol.gguf"
    onebit("convert", smol_folder, "-o", path, "--type", "Q8_0")
    yield path
    path.unlink()


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory):
    """Random weights, for tests that need many tokens and no sense."""
    path = tmp_path_factory.mktemp("tiny") / "tiny.gguf"
    subprocess.run([sys.executable, ROOT / "scripts/shaped_model.py", "tiny", "Q1_0", path], check=True)
    return path


@pytest.fixture
def hub():
    """A mock Hub with one repository."""
    from hub_mock import MockHub
    from hub_user import DATA, FILE, REPO

    with MockHub() as server:
        server.repos[REPO] = {"README.md": b"ferns", FILE: DATA}
        yield server


@pytest.fixture
def store(build, tmp_path, hub):
    """Runs onebit as a user who has an empty home, and whose Hub is the mock."""
    from hub_user import User

    (tmp_path / "home").mkdir()
    return User(build.resolve() / "bin" / "onebit", tmp_path / "home", hub)
