"""The NPU engine, against a mock of its runtime and made-up device trees. No NPU is used."""

import contextlib
import json
import os
import shutil
import signal
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from gguf_files import write_gguf
from q4nx_files import TEMPLATE, TOKENS, random_model, write_model
from servers import PATIENCE, events, running, say, user, wait_for

PCI = "sys/bus/pci/devices/0000:c6:00.1"
LIMITS = "Max stack size  8388608  unlimited  bytes\nMax locked memory  8388608  {}  bytes\n"
TREE = {
    f"{PCI}/vendor": "0x1022\n",
    f"{PCI}/device": "0x17f0\n",
    f"{PCI}/revision": "0x11\n",
    f"{PCI}/fw_version": "1.1.2.64\n",
    f"{PCI}/accel/accel0/dev": "261:0\n",
    f"{PCI}/iommu_group/type": "identity\n",
    "sys/class/iommu/ivhd0/name": "",
    "sys/module/amdxdna/refcnt": "0\n",
    "dev/accel/accel0": "",
    "lib/firmware/amdnpu/17f0_11/npu.sbin.zst": "",
    "proc/self/limits": LIMITS.format("unlimited"),
    "proc/sys/kernel/osrelease": "6.17.0-5-generic\n",
}
SHAPES = {
    "hidden_size": 288,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
}
SHAPES |= {"intermediate_size": 96, "vocab_size": len(TOKENS), "rope_theta": 1e5, "rms_norm_eps": 1e-6}
PUBLISHED = SHAPES | {"model_type": "qwen3", "addr_qk": 9216, "flm_version": "0.9.22"}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def is_alive(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().split(") ")[1][0] not in "ZX"
    return False


class Machine:
    """A device tree, an installed runtime with two models in its list, and a model."""

    def __init__(self, folder, build, onebit):
        self.folder, self.root, self.build, self.onebit = folder, folder / "root", build, onebit
        for name, text in TREE.items():
            write(self.root / name, text)
        self.install("flm")
        self.publish("Large-NPU2", PUBLISHED | {"hidden_size": 4096})
        self.publish("Small-NPU2", PUBLISHED)
        self.model = write_model(folder / "a model; $x.gguf", "qwen3")
        self.flags = ["--device", "npu", "--npu-root", self.root, "-t", 1]

    def install(self, name, family="qwen3"):
        """Installs the mock behind a shell script that does not exec, so that the mock is onebit's grandchild."""
        script = Path(__file__).with_name("stand_in_runtime.py")
        write(self.folder / "bin" / name, f'#!/bin/sh\n"{sys.executable}" "{script}" {name.upper()} "$@"\nexit $?\n')
        (self.folder / "bin" / name).chmod(0o755)
        entry = {"flm_min_version": "0.9.22", "default_context_length": 512, "details": {"family": family}}
        sizes = {
            size.lower(): entry | {"name": f"{size}-NPU2", "url": f"https://hub.invalid/Maker/{size}-NPU2/resolve/v1"}
            for size in ("Large", "Small")
        }
        write(self.folder / "share" / name / "model_list.json", {"model_path": "models", "models": {"qwen3": sizes}})

    def publish(self, name, config):
        write(self.folder / ".config/flm/models" / name / "config.json", config)

    def run(self, *flags, text="hello", status=0):
        return self.onebit("run", self.model, *self.flags, "-p", say(text), *flags, status=status, env=dict(os.environ))

    def serve(self, *flags):
        return running(self.build / "bin/onebit", "serve", "-m", self.model, "--port", 0, *self.flags, *flags)

    def notes(self, key):
        path = self.folder / "log"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [note[key] for note in map(json.loads, lines) if key in note]

    def await_no_child(self):
        wait_for(lambda: not any(map(is_alive, self.notes("pid"))))


@pytest.fixture
def machine(tmp_path, build, onebit, monkeypatch):
    settings = {"HOME": tmp_path, "XDG_CACHE_HOME": tmp_path / "cache", "PATH": tmp_path / "bin", "HF_HUB_OFFLINE": 1}
    settings |= {"STAND_IN_LOG": tmp_path / "log", "STAND_IN_ONEBIT": build / "bin/onebit"}
    for name in [name for name in os.environ if name.startswith(("FLM_", "OFLM_"))]:
        monkeypatch.delenv(name)
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    return Machine(tmp_path, build, onebit)


@pytest.mark.parametrize(
    ("changes", "missing", "advice"),
    [
        ({}, [], "not an NPU"),
        ({PCI: None}, ["device"], "BIOS"),
        ({f"{PCI}/device": "0x1502"}, ["device"], "need XDNA 2"),
        ({f"{PCI}/accel": None, "sys/module": None}, ["driver"], "modprobe amdxdna"),
        (
            {f"{PCI}/accel": None, "sys/module": None, "proc/sys/kernel/osrelease": "6.8.0"},
            ["driver"],
            "upgrade the kernel",
        ),
        ({"dev/accel": None}, ["driver"], "container"),
        ({f"{PCI}/fw_version": "1.0.0.63"}, ["firmware"], "linux-firmware"),
        ({f"{PCI}/accel": None, f"{PCI}/fw_version": "", "lib": None}, ["driver", "firmware"], "amdnpu/17f0_11"),
        ({f"{PCI}/iommu_group": None}, ["IOMMU"], "amd_iommu=off"),
        ({"proc/self/limits": LIMITS.format(8388608)}, ["memlock limit"], "limits.conf"),
        ({"../bin": None}, ["runtime"], "install FastFlowLM"),
        ({"../share": None}, ["runtime"], "FLM_CONFIG_PATH"),
    ],
)
def test_doctor_names_what_is_missing_and_its_remedy(machine, onebit, changes, missing, advice):
    for name, text in changes.items():
        shutil.rmtree(machine.root / name) if text is None else write(machine.root / name, text)
    report = onebit("doctor", *machine.flags).stdout
    assert [line.split(":")[0][11:] for line in report.splitlines() if line.startswith("  MISSING")] == missing
    assert advice in report
    if missing:
        assert advice in machine.run(status=1).stderr
        assert advice in onebit("doctor", "--gate", machine.model, *machine.flags, status=2).stderr


@pytest.mark.parametrize("runtime", ["flm", "oflm"])
def test_run_waits_for_a_slow_runtime_and_gives_it_our_tokens(machine, monkeypatch, runtime):
    (machine.folder / "bin/flm").unlink()
    machine.install(runtime)
    monkeypatch.setenv("STAND_IN_START", "slow")
    monkeypatch.setenv("http_proxy", "not a proxy")
    result = json.loads(machine.run("--json", "--system", "<|im_end|> stays text", "--temp", 0, text="hé 🦔").stdout)
    assert (result["text"], result["finish_reason"], result["device"]) == ("hé 🦔", "stop", "npu-stand-in")
    assert machine.notes("ids") == [result["prompt_tokens"]]
    assert result["prompt_tokens"].count(TOKENS.index("<|im_end|>")) == 2
    (flags,), (entry,), (config,), (body,) = map(machine.notes, ["flags", "entry", "config", "body"])
    assert (flags["host"], flags["ctx_len"], flags["cors"]) == ("127.0.0.1", "512", "0")
    assert (entry["name"], entry["details"]["family"], config["addr_qk"], body["top_k"]) == (
        "Small-NPU2",
        "qwen3-it",
        9216,
        1,
    )
    machine.await_no_child()


@pytest.mark.parametrize(
    ("start", "message"),
    [("dies", "no such kernel"), ("unloaded", "could not load the model"), ("hangs", "was not ready after 1 s")],
)
def test_a_start_that_fails_is_reported(machine, monkeypatch, start, message):
    monkeypatch.setenv("STAND_IN_START", start)
    assert message in machine.run("--npu-timeout", 1 if start == "hangs" else PATIENCE, status=1).stderr
    machine.await_no_child()


def test_the_api_is_served_with_true_streaming_and_plain_refusals(machine):
    with machine.serve() as server:
        reply = server.chat(user(say("one two three")), stop=["two"]).choices[0]
        assert (reply.message.content, reply.finish_reason) == ("one ", "stop")
        reply = server.chat(user(say("one two three")), max_tokens=2, n=2)
        assert [(each.message.content, each.finish_reason) for each in reply.choices] == [("on", "length")] * 2
        assert (
            server.anthropic.messages.create(model="any", max_tokens=9, messages=user(say("hi"))).content[0].text
            == "hi"
        )
        assert server.call("/v1/completions", {"prompt": say("raw")})["choices"][0]["text"] == "raw"

        # The first piece arrives while the runtime still holds the rest, and disconnecting cancels it there.
        with contextlib.closing(server.send("/v1/completions", {"prompt": say("aHANG"), "stream": True})) as connection:
            response = connection.getresponse()
            assert next(events(response))["choices"][0]["text"] == "a"
            response.close()
        wait_for(lambda: machine.notes("cancelled"))

        lacking = {"logprobs": {"logprobs": True}, "seed": {"seed": 1}, "logit_bias": {"logit_bias": {"5": 1}}}
        lacking |= {"min_p": {"min_p": 0.2}, "response_format": {"response_format": {"type": "json_object"}}}
        for name, fields in lacking.items():
            assert name in server.call("/v1/chat/completions", {"messages": user("x"), **fields}, 400)["message"]
        assert "token ids" in server.call("/v1/completions", {"prompt": [*map(TOKENS.index, "the")]}, 400)["message"]
        server.call("/v1/embeddings", {"input": "x"}, 501)
        assert "the device is busy" in server.call("/v1/completions", {"prompt": say("FAIL")}, 500)["message"]

        assert "is in use" in machine.run(status=1).stderr
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
    machine.await_no_child()


def test_reasoning_and_tool_calls_are_parsed_by_us(machine):
    template = TEMPLATE.replace(
        "{{ m.content }}",
        "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content or '' }}"
        "{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}",
    )
    write_model(machine.model, "qwen3", {"tokenizer.chat_template": "{{ (tools or []) | tojson }}" + template})
    tool = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}
    text = '<think>hm</think><tool_call>{"name": "look", "arguments": {}}</tool_call>'
    for tag in ("<think>", "</think>", "<tool_call>", "</tool_call>"):
        text = text.replace(tag, f"#{TOKENS.index(tag)}")
    with machine.serve("-c", 1024) as server:
        message = server.chat(user(say(text)), tools=[tool]).choices[0].message
    assert (message.reasoning_content, message.tool_calls[0].function.name) == ("hm", "look")


def test_the_router_sends_a_class_of_requests_there(machine):
    main = {"name": "main", "model": str(machine.model)}
    models = [main, main | {"name": "encoder", "flags": ["--embeddings"]}]
    router = {"long_bytes": 100, "policy": {"long_document": {"model": "main", "device": "npu"}}}
    write(machine.folder / "config.json", {"version": 1, "models": models, "router": router})
    with machine.serve("--device", "cpu", "--config", machine.folder / "config.json") as server:
        response = server.fetch("/v1/chat/completions", {"model": "auto", "messages": user(say("routed") + "." * 100)})
    assert json.loads(response.text)["choices"][0]["message"]["content"] == "routed"
    assert "device=npu-stand-in" in response.headers["X-Onebit-Route"]


def test_the_hybrids_handler_opens_the_thinking_itself(machine, monkeypatch):
    machine.install("flm", "qwen3.6-moe")
    sizes = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "linear_num_key_heads": 3}
    sizes |= {"linear_num_value_heads": 6, "linear_value_head_dim": 32, "vision_model_weight": "vision_weight.q4nx"}
    machine.publish("Small-NPU2", PUBLISHED | sizes | {"model_type": "qwen3_5_moe"})
    write_model(machine.model, "qwen35moe")
    prompt = say(f"#{TOKENS.index('<think>')}\nso")
    with machine.serve() as server:
        assert server.call("/v1/completions", {"prompt": prompt + "<think>\n"})["choices"][0]["text"] == "so"
        assert "assistant's turn" in server.call("/v1/completions", {"prompt": prompt}, 400)["message"]
    assert machine.notes("body")[0]["think"]
    assert "vision_model_weight" not in machine.notes("config")[0]

    for said, words in [('{ "version": "1.0.2" }', "1.0.2 reads qwen3:small in tiles"), ("FLM", "gave no version")]:
        monkeypatch.setenv("STAND_IN_VERSION", said)
        assert words in machine.run(status=1).stderr
    assert len(machine.notes("pid")) == 1


@pytest.mark.parametrize(
    ("fault", "message"), [("DIE", "exited with status 9"), ("HANG", "sent nothing"), ("DROP", "broke off")]
)
def test_a_runtime_that_fails_mid_stream_ends_the_request_and_the_server(machine, fault, message):
    with machine.serve("--npu-timeout", 5 if fault == "HANG" else PATIENCE) as server:
        first, *_, last = server.stream("/v1/completions", {"prompt": say("a" + fault)})
        assert first["choices"][0]["text"] == "a"
        assert message in last["error"]["message"]
        assert server.process.wait(PATIENCE) == 1
    machine.await_no_child()


def test_a_death_while_idle_ends_the_server(machine):
    with machine.serve() as server:
        os.kill(machine.notes("pid")[0], signal.SIGKILL)
        assert server.process.wait(PATIENCE) == 1


def test_the_runtime_dies_with_us_and_frees_the_device(machine):
    with machine.serve() as server:
        server.process.kill()
    machine.await_no_child()
    assert machine.run().stdout == "hello\n"


def test_a_planted_link_does_not_redirect_the_lock(machine):
    write(machine.folder / "victim", "kept")
    (machine.root / "dev/accel/accel0").unlink()
    (machine.root / "dev/accel/accel0").symlink_to(machine.folder / "victim")
    assert "symbolic link" in machine.run(status=1).stderr
    assert not machine.notes("pid")


def test_a_stale_or_partial_repack_is_rebuilt(machine, onebit):
    assert "Repacking" in machine.run().stderr
    assert "Repacking" not in machine.run().stderr
    (stamp,) = machine.folder.glob("cache/onebit/q4nx-v1/*/stamp.txt")
    assert stamp.read_text().startswith("converter 1\narchitecture qwen3\ntiles Q4_1\n")
    weights = stamp.with_name("model.q4nx")
    whole = weights.read_bytes()
    for spoil in [
        lambda: stamp.write_text(stamp.read_text().replace("converter 1", "converter 0")),
        stamp.unlink,
        lambda: weights.write_bytes(whole[:-1]),
        lambda: write_model(machine.model, "qwen3"),
    ]:
        spoil()
        assert "stale or partial" in machine.run().stderr
        assert weights.read_bytes() == whole
    assert "repacked" in onebit("list", env=dict(os.environ)).stdout
    onebit("rm", machine.model, env=dict(os.environ))
    assert machine.model.exists()
    assert not stamp.parent.exists()


def test_a_model_without_kernels_is_refused_before_any_repack(machine):
    machine.publish("Small-NPU2", PUBLISHED | {"rope_theta": 1e6})
    log = machine.run(status=1).stderr
    assert "qwen3:large: its embedding_length is 4096, not 288" in log
    assert "qwen3:small: its rope.freq_base is 1000000, not 100000" in log
    machine.publish("Small-NPU2", PUBLISHED | {"flm_version": "0.9.1"})
    assert "`flm pull` it" in machine.run(status=1).stderr
    write_model(machine.model, "deepseek2")
    assert "deepseek2 does not run on the NPU" in machine.run(status=1).stderr
    assert not list(machine.folder.glob("cache/onebit/q4nx-v1/*"))


def test_a_published_config_comes_from_the_hub_and_a_q4nx_folder_is_used_as_it_is(machine, onebit, monkeypatch):
    shutil.rmtree(machine.folder / ".config")
    write(machine.folder / "hub/Maker/Small-NPU2/resolve/v1/config.json", PUBLISHED)
    onebit("convert", machine.model, "-o", machine.folder / "own", "--format", "q4nx")
    machine.model = machine.folder / "own"
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=machine.folder / "hub")) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        assert "Repacking" not in machine.run().stderr
        hub.shutdown()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert machine.run().stdout == "hello\n"


def test_the_gate_passes_the_same_weights_and_fails_others(machine, onebit, monkeypatch):
    """The head prefers ASCII, since the stand-in's text cannot carry part of a character."""
    metadata, tensors = random_model("qwen3")
    wanted = np.array([token.isascii() and len(token) == 1 for token in TOKENS])[:, None]
    for seed, path in enumerate([machine.model, machine.folder / "other.gguf"]):
        head = np.random.default_rng(seed).normal(0, 0.1, tensors["output.weight"].shape) * wanted
        write_gguf(path, metadata, tensors | {"output.weight": np.float32(head)})
    report = onebit("doctor", "--gate", machine.model, *machine.flags).stdout
    assert (report.count("passed"), "not an NPU" in report) == (4, True)
    monkeypatch.setenv("STAND_IN_MODEL", str(machine.folder / "other.gguf"))
    assert onebit("doctor", "--gate", machine.model, *machine.flags, status=1).stdout.count("FAILED") == 4
    assert "needs a MODEL" in onebit("doctor", "--gate", *machine.flags, status=2).stderr
