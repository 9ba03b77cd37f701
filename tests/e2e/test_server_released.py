"""The server's configuration as release 4315cdb read it. test_page.py has the page's stored formats."""

import shutil

from conftest import ROOT
from encoders import write_tiny
from servers import running, user


def test_config_version_1(build, tiny_gguf, tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/released/server-config-1", tmp_path / "config")
    shutil.copy(tiny_gguf, folder / "tiny.gguf")
    write_tiny(folder / "encoder.gguf")
    flags = ["--config", folder / "onebit.json", "--pm", "--port", 0, "--device", "cpu", "-t", 1]
    with running(build / "bin/onebit-server", *flags) as server:
        models = {each["id"]: each for each in server.call("/v1/models")["data"]}
        assert list(models) == ["main", "small", "encoder", "main@cpu", "auto"]
        assert [models[name]["status"]["value"] for name in ["main", "small"]] == ["loaded", "unloaded"]
        assert [models[name]["max_model_len"] for name in ["main", "small"]] == [256, 128]
        assert server.call("/props?model=claude-x")["default_generation_settings"]["params"]["temperature"] == 0.25
        assert server.call("/props?model=small")["total_slots"] == 2
        assert server.call("/apply-template", {"model": "default", "messages": user("Hi")})["prompt"] == "[Hi]"
        routed = server.fetch("/v1/chat/completions", {"model": "auto", "messages": user("x" * 20), "max_tokens": 1})
        assert routed.headers["X-Onebit-Route"].startswith("class=long_document; confidence=1.00; model=main@cpu")
        own = {
            "model": "small",
            "messages": user("Hi"),
            "tools": [{"type": "function", "function": {"name": "delegate"}}],
        }
        assert "project manager" in server.call("/v1/chat/completions", own, status=400)["message"]
