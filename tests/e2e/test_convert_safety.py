"""`onebit convert` never writes over an input, and leaves nothing behind when it is stopped or fails."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from gguf_files import read_gguf, write_gguf
from small_models import random_model, save

FORMATS = ["gguf", "1bp", "q4nx"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save(random_model("llama", hidden_size=64, intermediate_size=64), tmp_path_factory.mktemp("original"))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_until_writing(process, prefix):
    """Returns once the process has opened a file whose path starts with `prefix`."""
    descriptors = Path(f"/proc/{process.pid}/fd")
    while not any(os.path.realpath(each).startswith(prefix) for each in descriptors.iterdir()):
        assert process.poll() is None
        time.sleep(0.005)


def test_no_input_is_overwritten(onebit, original, tmp_path):
    folder = shutil.copytree(original, tmp_path / "source")
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text("{}")
    model, q4nx = tmp_path / "model.gguf", tmp_path / "q4nx"
    onebit("convert", folder, "-o", model)
    onebit("convert", model, "-o", q4nx, "--format", "q4nx")
    write_gguf(tmp_path / "split.gguf", *read_gguf(model), split_max_tensors=12)
    first, second = sorted(tmp_path.glob("split-*"))
    (tmp_path / "link").symlink_to(model)
    os.link(model, tmp_path / "hard")

    before = snapshot(tmp_path)
    files = [(model, tmp_path / "link"), (tmp_path / "link", model), (model, tmp_path / "hard"), (first, second)]
    files += [(folder, folder / name) for name in ("model.safetensors", "chat_template.jinja", "1_Pooling/config.json")]
    files += [
        (q4nx, q4nx / "config.json"),
        (model, folder / "tokenizer.json", "--tokenizer", folder / "tokenizer.json"),
    ]
    folders = [(folder, folder), (q4nx, q4nx), (model, q4nx, "--tokenizer", q4nx / "tokenizer.json")]
    for form in FORMATS:
        for source, output, *flags in folders if form == "q4nx" else files:
            message = onebit("convert", source, "-o", output, "--format", form, *flags, status=2).stderr
            assert "would overwrite the input" in message
    assert snapshot(tmp_path) == before

    for form in FORMATS * 2:  # an earlier conversion in the source's folder is no input
        onebit("convert", folder, "-o", folder / f"model.{form}".replace("model.q4nx", "npu"), "--format", form)


@pytest.mark.parametrize(
    "form, stop", [("gguf", signal.SIGINT), ("1bp", signal.SIGINT), ("1bp", signal.SIGTERM), ("q4nx", signal.SIGINT)]
)
def test_a_stopped_conversion_leaves_nothing(build, smol_folder, tmp_path, form, stop):
    """The conversion is stopped in its last step, while it has the output open."""
    output = tmp_path / "output"
    command = [build / "bin" / "onebit", "convert", smol_folder, "-o", output, "--format", form]
    command += ["--tokenizer", smol_folder / "tokenizer.json", *([] if form == "q4nx" else ["--type", "Q4_K"])]
    written = str(output if form == "q4nx" else tmp_path) + "/"
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_until_writing(process, written)
        process.send_signal(stop)
    assert process.returncode != 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", FORMATS)
def test_a_failed_conversion_leaves_nothing(onebit, tmp_path, form):
    model = random_model("llama", hidden_size=64, intermediate_size=64)
    model.lm_head.weight[-1] = float("nan")
    folder = save(model, tmp_path / "source")
    onebit("convert", folder, "-o", tmp_path / "output", "--format", form, status=1)
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize("form", ["gguf", "q4nx"])
def test_a_source_that_changes_meanwhile_gives_no_output(build, smol_gguf, tmp_path, form):
    source, folder = shutil.copy(smol_gguf, tmp_path / "source.gguf"), tmp_path / "out"
    folder.mkdir()
    command = [build / "bin" / "onebit", "convert", source, "-o", folder / "model", "--format", form]
    command += ["--type", "F16"] if form == "gguf" else []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until_writing(process, f"{folder}/")
        with source.open("r+b") as file:
            file.seek(-4, os.SEEK_END)
            file.write(bytes(4))
        message = process.stderr.read()
    source.unlink()
    assert process.returncode == 1
    assert "source.gguf was overwritten" in message
    assert not list(folder.iterdir())
