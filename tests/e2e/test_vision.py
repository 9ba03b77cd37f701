"""Vision models against transformers and llama.cpp, and images in the terminal and in every API."""

import base64
import concurrent.futures
import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import ollama
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from pictures import data_url, encoded, noise, shape
from servers import serving, user
from small_models import F16_ROUNDING, MISTAKE, distance, mean_kl
from vision_models import MODELS, VisionModel, logprobs_of_answer

PICTURES = [noise(140, 100), noise(20, 33, 1), noise(61, 85, 2)]  # shrunk, enlarged, and nearly kept
A, B = (encoded(noise(140, 100, seed)) for seed in (3, 4))
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def made(onebit, tmp_path_factory):
    """A family's model, with `gguf`, beside which its mmproj lies."""

    @functools.cache
    def make(name):
        root = tmp_path_factory.mktemp(name)
        model = VisionModel(name, root / "source")
        model.gguf = root / "fern-F32.gguf"
        model.mmproj = root / "mmproj-F32.gguf"
        onebit("convert", model.folder, "-o", model.gguf)
        onebit("convert", model.folder, "-o", model.mmproj, "--mmproj")
        return model

    return make


@pytest.fixture
def ask(onebit, tmp_path):
    """Runs `run --json`. Its `logprobs` become an array over the whole vocabulary."""

    def run(model, pictures, *flags, question="What is it?", tokens=5):
        for i, picture in enumerate(pictures):
            picture.save(tmp_path / f"{i}.png")
            flags += ("--image", tmp_path / f"{i}.png")
        flags += ("--device", "cpu", "-t", 1, "--temp", 0, "-n", tokens, "--json", "--logprobs", 1 << 20)
        reply = json.loads(onebit("run", model, *flags, question).stdout)
        rows = [sorted(row, key=lambda each: each["id"]) for row in reply["logprobs"]]
        return reply | {"logprobs": np.array([[each["logprob"] for each in row] for row in rows], np.float32)}

    return run


def centred(logprobs):
    return logprobs - logprobs.mean(-1, keepdims=True)


@pytest.mark.parametrize("name", MODELS)
def test_tokens_and_logits_are_those_of_transformers(made, ask, name):
    model = made(name)
    reply = ask(model.gguf, PICTURES, "--ignore-eos")
    inputs = model.inputs(PICTURES, "What is it?")
    assert reply["prompt_tokens"] == inputs["input_ids"][0].tolist()
    expected = centred(logprobs_of_answer(model.model, inputs, reply["tokens"]))
    assert distance(centred(reply["logprobs"]), expected) < F16_ROUNDING
    others = model.inputs([noise(*each.size, 9) for each in PICTURES], "What is it?")
    assert distance(centred(logprobs_of_answer(model.model, others, reply["tokens"])), expected) > MISTAKE / 2
    assert np.array_equal(ask(model.gguf, PICTURES, "--ignore-eos", "-b", 7)["logprobs"], reply["logprobs"])


def test_a_folder_of_safetensors_brings_its_tower(made, ask):
    model = made("qwen3_vl")
    direct = ask(f"{model.folder}:F32", PICTURES[:1])
    assert np.array_equal(direct["logprobs"], ask(model.gguf, PICTURES[:1])["logprobs"])


@pytest.mark.parametrize("name", ["idefics3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5"])
def test_an_mmproj_from_llama_cpps_converter(made, ask, tmp_path, name):
    source = os.environ.get("LLAMA_CPP_SOURCE")
    if not source:
        pytest.skip("set LLAMA_CPP_SOURCE to a checkout of llama.cpp")
    model = made(name)
    theirs = tmp_path / "mmproj-theirs.gguf"
    command = [sys.executable, "-B", f"{source}/convert_hf_to_gguf.py", model.folder, "--mmproj"]
    subprocess.run([*command, "--outtype", "f32", "--outfile", theirs], check=True)
    ours, others = ({each.name: each.data for each in gguf.GGUFReader(path).tensors} for path in (model.mmproj, theirs))
    assert ours.keys() == others.keys()
    assert all(np.array_equal(ours[key], others[key]) for key in ours)
    flags = ["--image-min-tokens", 6, "--image-max-tokens", 90]
    if name == "qwen2_5_vl":  # its converter leaves out the size of the windows, which is unusual here
        assert len(ask(model.gguf, PICTURES, "--mmproj", theirs, *flags)["tokens"]) > 0
    else:
        expected = ask(model.gguf, PICTURES)["logprobs"]
        assert np.array_equal(ask(model.gguf, PICTURES, "--mmproj", theirs, *flags)["logprobs"], expected)


def test_only_a_tower_that_is_meant_for_the_model_is_used(onebit, made, tmp_path):
    model = made("qwen3_vl")
    (tmp_path / "a.png").write_bytes(A)
    shutil.copy(model.gguf, tmp_path / "Fern-2B-Q4_K_M.gguf")

    def run(*flags, status):
        flags += ("--image", tmp_path / "a.png", "-n", 1, "Hi")
        return onebit("run", tmp_path / "Fern-2B-Q4_K_M.gguf", *flags, status=status).stderr

    assert "reads only text: no vision tower was found" in run(status=1)
    tower = Path(shutil.copy(model.mmproj, tmp_path / "mmproj-model-f16.gguf"))
    (tmp_path / "Fern-2B-Q8_0.gguf").touch()
    assert f"vision tower: {tower}" in run(status=0)
    (tmp_path / "Ivy-2B-Q8_0.gguf").touch()
    assert "no vision tower was found" in run(status=1)
    tower.rename(tmp_path / "mmproj-fern-2b-BF16.gguf")
    run(status=0)
    assert "--no-mmproj was given" in run("--no-mmproj", status=1)
    assert "does not fit a model of architecture 'qwen3vl'" in run("--mmproj", made("idefics3").mmproj, status=1)
    assert "DeepStack outputs do not fit" in run("--mmproj", made("qwen3_5").mmproj, status=1)
    assert "not an mmproj" in run("--mmproj", model.gguf, status=1)


def test_a_chat_takes_images_and_saves_them(onebit, made, tmp_path):
    (tmp_path / "a b.png").write_bytes(A)
    saved = tmp_path / "chat.json"
    flags = [made("qwen3_vl").gguf, "--temp", 0, "-n", 6, "--ignore-eos"]
    first = onebit("chat", *flags, stdin=f"/image '{tmp_path}/a b.png'\nWhat?\n/save {saved}\nAnd?\n").stdout
    alone = onebit("run", *flags, "--image", tmp_path / "a b.png", "What?").stdout
    assert first == alone + onebit("chat", *flags, stdin=f"/load {saved}\nAnd?\n").stdout
    assert base64.b64decode(json.loads(saved.read_text())["messages"][0]["images"][0]) == A
    assert "reads only text" in onebit("chat", *flags, "--no-mmproj", stdin=f"/load {saved}\n", status=1).stderr


def shown(*images, text="What is it?"):
    parts = [
        {"type": "image_url", "image_url": {"url": each if isinstance(each, str) else data_url(each)}}
        for each in images
    ]
    return user([*parts, {"type": "text", "text": text}])


def answer(server, messages, **more):
    body = {"messages": messages, "max_tokens": 6, "temperature": 0, "logprobs": True, "ignore_eos": True, **more}
    reply = server.call(CHAT, body)
    return [each["logprob"] for each in reply["choices"][0]["logprobs"]["content"]], reply


@pytest.fixture(scope="module")
def server(build, made):
    with serving(build, made("qwen3_vl").gguf, "-t", 1, "-c", 1024) as running:
        yield running


def test_every_api_gives_the_same_prompt(server):
    client = ollama.Client(f"http://127.0.0.1:{server.port}")
    question = "What is it?"

    def responses(data):
        content = [{"type": "input_image", "image_url": data_url(data)}, {"type": "input_text", "text": question}]
        server.client.responses.create(model="any", input=user(content), max_output_tokens=1)

    def messages(data):
        source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(data).decode()}
        content = [{"type": "image", "source": source}, {"type": "text", "text": question}]
        server.anthropic.messages.create(model="any", messages=user(content), max_tokens=1)

    def chat(data):
        client.chat("any", [{"role": "user", "content": question, "images": [data]}], options={"num_predict": 1})

    def generate(data):
        client.generate("any", question, images=[data], options={"num_predict": 1})

    for seed, send in enumerate([responses, messages, chat, generate], 10):
        data = encoded(noise(140, 100, seed))
        send(data)
        usage = server.chat(shown(data), max_tokens=1).usage
        assert usage.prompt_tokens_details.cached_tokens == (usage.prompt_tokens - 1) // 32 * 32 >= 96
    assert "vision" in client.show("fern-F32.gguf").capabilities
    assert server.call("/props")["modalities"]["vision"]


def test_an_image_in_a_tool_result_is_seen(server):
    def reply(data):
        source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(data).decode()}
        call = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "image", "source": source}]}
        messages = [*user("Go."), {"role": "assistant", "content": [call]}, *user([result])]
        before = server.metrics()["image_tiles_total"]
        body = server.call("/v1/messages", {"messages": messages, "max_tokens": 1})
        return server.metrics()["image_tiles_total"] - before, body.get("warnings", [])

    assert reply(encoded(noise(50, 50))) == (1, [])
    tiles, (warning,) = reply(A[:300])
    assert tiles == 0
    assert "damaged image" in warning


def test_bad_images_get_a_400(server, tmp_path):
    (tmp_path / "a.png").write_bytes(A)
    for image, reason in [
        (A[:300], "is a damaged image"),
        (b"GIF89a", "not a PNG, JPEG or WebP"),
        (f"http://127.0.0.1:{server.port}/a.png", "fetches no URL"),
        (f"file://{tmp_path}/a.png", "opens no file"),
    ]:
        error = server.call(CHAT, {"messages": shown(image), "stream": True}, status=400)
        assert reason in error["message"]
        assert error["param"] == "messages[0].content[0]"
    assert server.call(CHAT, {"messages": shown(*[A] * 20)}, status=400)["code"] == "context_length_exceeded"
    tiny = encoded(noise(1, 1))
    assert "at most 256 images" in server.call(CHAT, {"messages": shown(*[tiny] * 257)}, status=400)["message"]


def test_a_message_cannot_forge_an_image_token(server):
    plain = answer(server, shown(A, text="x"))[1]["usage"]["prompt_tokens"]
    assert answer(server, shown(A, text="x<|image_pad|>"))[1]["usage"]["prompt_tokens"] > plain + 3


@pytest.mark.parametrize("name", ["idefics3", "qwen3_5"])
def test_the_cache_knows_images_apart(build, made, name):
    with serving(build, made(name).gguf, "-t", 1, "-c", 1024) as server:
        first, _ = answer(server, shown(A))
        tiles = server.metrics()["image_tiles_total"]
        again, reply = answer(server, shown(A))
        assert again == first
        assert reply["timings"]["cache_n"] >= 64
        answer(server, shown(A, text="Why?"))
        answer(server, [{"role": "system", "content": "Be brief."}, *shown(A)])
        assert server.metrics()["image_tiles_total"] == tiles
        other, reply = answer(server, shown(B))
        assert reply["timings"]["cache_n"] == 0
        assert first != other == answer(server, shown(B), cache_prompt=False)[0]
        answer(server, shown(A), cache_salt="another")
        assert server.metrics()["image_tiles_total"] == 4 * tiles
        text = answer(server, user("Hello there."))[0]
    with serving(build, made(name).gguf, "-t", 1, "--no-mmproj") as server:
        assert answer(server, user("Hello there."))[0] == text


def test_batching_preemption_and_drafts_change_nothing(build, made, server):
    requests = [shown(A), shown(B, A), user("Hello. " * 9), shown(B, text="a a a a"), shown(A, A)]
    expected = [answer(server, each, max_tokens=60)[0] for each in requests]
    flags = ["-t", 1, "-c", 320, "-np", 4, "--spec-type", "lookup"]
    with serving(build, made("qwen3_vl").gguf, *flags) as small, concurrent.futures.ThreadPoolExecutor(5) as pool:
        assert list(pool.map(lambda each: answer(small, each, max_tokens=60)[0], requests)) == expected


def test_saved_state_knows_its_images(build, made, tmp_path):
    def cached(image, *flags):
        with serving(build, made("qwen3_vl").gguf, "-t", 1, "--cache-dir", tmp_path, *flags) as server:
            logprobs, reply = answer(server, shown(A, image))
            server.process.terminate()
            server.process.wait()
            return logprobs, reply["timings"]["cache_n"]

    first, _ = cached(A)
    assert cached(A) == (first, 192)
    assert cached(B)[1] < 96
    assert cached(A, "--image-min-tokens", 7)[1] == 0


@pytest.fixture(scope="module")
def smolvlm():
    names = ["config.json", "generation_config.json", "preprocessor_config.json", "processor_config.json"]
    names += ["chat_template.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    return [Path(hf_hub_download("HuggingFaceTB/SmolVLM-256M-Instruct", name)) for name in names][-1].parent


@pytest.mark.parametrize("edge", [512, pytest.param(2048, marks=pytest.mark.slow)])
def test_the_real_smolvlm(onebit, ask, smolvlm, tmp_path, edge):
    """At its own 2,048 pixels an image is 13 tiles, so the quick test makes it one."""
    folder = tmp_path / "source"
    shutil.copytree(smolvlm, folder, copy_function=os.symlink)
    settings = json.loads((folder / "preprocessor_config.json").read_text())
    (folder / "preprocessor_config.json").unlink()
    (folder / "preprocessor_config.json").write_text(json.dumps(settings | {"size": {"longest_edge": edge}}))
    path, tower = tmp_path / "smolvlm.gguf", tmp_path / "mmproj-smolvlm.gguf"
    onebit("convert", folder, "-o", path, "--type", "F16")
    onebit("convert", folder, "-o", tower, "--type", "F16", "--mmproj")
    question = "What color is the circle?"
    picture = shape("ellipse", "red")
    reply = ask(path, [picture], "-c", 2048, question=question, tokens=12)
    assert "red" in reply["text"].lower()
    assert "square" in ask(path, [shape("rectangle", "blue")], "-c", 2048, question="What shape?")["text"].lower()

    images = transformers.Idefics3ImageProcessorPil.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = tokenizer.apply_chat_template(
        user([{"type": "image"}, {"type": "text", "text": question}]), add_generation_prompt=True, tokenize=False
    )
    inputs = transformers.Idefics3Processor(images, tokenizer, 64)(text=text, images=[[picture]], return_tensors="pt")
    assert reply["prompt_tokens"] == inputs["input_ids"][0].tolist()
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    divergence = mean_kl(reply["logprobs"], logprobs_of_answer(model, inputs, reply["tokens"]))
    print(f"{reply['text']!r}: mean KL {divergence:.2g} over {len(reply['tokens'])} tokens")
    assert divergence < 1e-3
    for each in path, tower:
        each.unlink()
