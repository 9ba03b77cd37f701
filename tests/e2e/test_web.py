"""The browser's JavaScript module in Chromium."""

# ruff: noqa: F811 (imported fixtures)

import json
import os
import re
import shutil
import struct
import subprocess
import sys

import gguf
import jinja2
import numpy as np
import pytest
import servers
from browsers import CAPITAL, WITHOUT_RELAXED, browser, native_answer, serve, site, visit, web_server  # noqa: F401
from encoders import write_tiny
from tokenizers import Tokenizer

pytestmark = pytest.mark.web
PRELUDE = """
  const { load, OnebitError } = await import("./onebit/onebit.js");
  const failure = async (work) => {
    try { await work(); } catch (error) { return error instanceof OnebitError && `${error.code}: ${error.message}`; }
    return "no failure";
  };
  const GREEDY = { temperature: 0, maxTokens: 16 };
"""


def run(page, body, given=None):
    return page.evaluate(f"async (given) => {{ {PRELUDE} {body} }}", given)


def load_failure(page, url, **options):
    return run(page, "return failure(() => load(...given))", [url, options])


def shaped(folder, shape, kind):
    path = folder / f"{shape}-{kind}.gguf"
    subprocess.run([sys.executable, web_server.ROOT / "scripts/shaped_model.py", shape, kind, path], check=True)
    return path


def rewrite(source, path, pooled=False, **writer_options):
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents(), **writer_options)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), *field.types[:2])
    if pooled:
        writer.add_pooling_type(gguf.PoolingType.LAST)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_tokens_streams_and_constraints(serve, visit, onebit, smol_gguf, smol_folder):
    text = "Grüße, 世界 🙂\0 <|im_end|> 12345"
    body = """
      const progress = [];
      const model = await load("models/smol.gguf", { onProgress: (each) => progress.push(each) });
      const tokens = await model.tokenize(given.text, { parseSpecial: true });
      const plain = await model.tokenize("<|im_end|>");
      const reply = model.generate("The capital of France is", GREEDY);
      const pieces = [];
      for await (const piece of reply) pieces.push(piece.text);
      const messages = [{ role: "user", content: given.question }];
      const jsonSchema = { type: "object", properties: { city: { enum: ["Paris"] } },
                           required: ["city"], additionalProperties: false };
      const hot = [1, 1, 2].map((seed) => ({ seed, temperature: 3, maxTokens: 8 }));
      const [shaped, stopped, ...seeded] = await Promise.all(
        [{ temperature: 0, jsonSchema }, { ...GREEDY, stop: ["Paris"] }, ...hot]
          .map((options) => model.chat(messages, options).result));
      return { info: model.info, progress, tokens: [...tokens], plain: plain.length, pieces, shaped, stopped, seeded,
               back: await model.detokenize(await model.tokenize("Grüße, 世界 🙂")), result: await reply.result };
    """
    got = run(visit(serve(smol_gguf)), body, {"text": text, "question": CAPITAL})
    assert got["tokens"] == Tokenizer.from_file(str(smol_folder / "tokenizer.json")).encode(text).ids
    assert got["plain"] > 1 and got["back"] == "Grüße, 世界 🙂"
    native = native_answer(onebit, smol_gguf, "The capital of France is", "--raw", "-n", 16)
    assert len(got["pieces"]) > 4 and "".join(got["pieces"]) == got["result"]["content"] == native["text"]
    assert json.loads(got["shaped"]["content"]) == {"city": "Paris"}
    assert got["stopped"]["content"] == "The capital of France is " and got["stopped"]["cachedTokens"] > 0
    assert got["seeded"][0]["content"] == got["seeded"][1]["content"] != got["seeded"][2]["content"]
    size = smol_gguf.stat().st_size
    assert [each["stage"] for each in got["progress"][:2]] == ["starting", "reading"]
    assert got["progress"][-2:] == [
        {"stage": stage, "name": "smol.gguf", "loaded": size, "total": size} for stage in ("reading", "preparing")
    ]
    assert got["info"]["architecture"] == "llama" and got["info"]["warnings"] == []


@pytest.mark.parametrize(
    ("script", "kernels"), [("", "wasmrelaxed"), (WITHOUT_RELAXED, "wasm")], ids=["relaxed", "plain"]
)
def test_both_builds_answer_as_the_native_program_does(serve, visit, onebit, smol_gguf, script, kernels):
    body = """
      const model = await load("models/smol.gguf", { threads: 2 });
      return [model.info.device, (await model.chat([{ role: "user", content: given }], GREEDY).result).content];
    """
    device, text = run(visit(serve(smol_gguf), script), body, CAPITAL)
    assert f" {kernels} kernels, 2 threads" in device
    assert text == native_answer(onebit, smol_gguf, CAPITAL, "-n", 16)["text"]


def test_a_template_reads_numbers_as_jinja_does(serve, visit, tiny_gguf):
    """This build's C++ library has no from_chars for floats. The template reports by raising an exception."""
    texts = ["1.5", " -2e3 ", "1_0.25", "0x10", "1,5", "+.5", "inf", "5e-324", "x", ""]
    expression = f"[1.25e2, {', '.join(f'{text!r}|float' for text in texts)}]|string"
    template = "{% if messages[0].content == 'Now' %}{{ raise_exception(" + expression + ") }}{% endif %}"
    template += "{% for m in messages %}{{ m.content }}{% endfor %}"
    body = """
      const model = await load("models/tiny.gguf", { chatTemplate: given });
      return failure(() => model.chat([{ role: "user", content: "Now" }]).result);
    """
    assert jinja2.Template("{{ " + expression + " }}").render() in run(visit(serve(tiny_gguf)), body, template)


def test_weights_are_in_memory_once(serve, visit, smol_gguf):
    page = visit(serve(smol_gguf))
    memory = run(page, """return (await load("models/smol.gguf", { context: 128 })).info.memory""")
    assert 1 < memory / smol_gguf.stat().st_size < 1.5


@pytest.mark.parametrize(
    ("shape", "kind"), [("tiny", "Q1_0"), ("tiny", "Q8_0"), ("tiny-moe", "TQ2_0"), ("tiny-hybrid", "Q4_K")]
)
def test_repacking_in_place_keeps_the_weights(serve, visit, build, tmp_path, shape, kind):
    """Compares embeddings, since the text of a model with random weights depends on near ties."""
    model = rewrite(shaped(tmp_path, shape, kind), tmp_path / "pooled.gguf", pooled=True)
    texts = ["Once upon a time there was a small model that ran in a browser.", "Another text."]
    body = """
      const model = await load(given.url, { embeddings: true, threads: 2 });
      return (await model.embed(given.texts)).map((vector) => [...vector]);
    """
    got = np.array(run(visit(serve(model)), body, {"url": f"models/{model.name}", "texts": texts}))
    with servers.serving(build, model, "--embeddings", "-t", 1, "--isa", "reference") as server:
        native = np.array([each["embedding"] for each in server.call("/v1/embeddings", {"input": texts})["data"]])
    assert (got * native).sum(axis=1).min() > 0.999 > got[0] @ native[1]


def test_an_encoder(serve, visit, build, tmp_path):
    model = write_tiny(tmp_path / "encoder.gguf")
    body = """
      const model = await load("models/encoder.gguf");
      const many = model.embed(Array(100000).fill("A text."));
      model.cancel();
      return [await failure(() => many), await failure(() => model.generate("Hi").result),
              await failure(() => model.embed(["long ".repeat(100)])), [...(await model.embed([given]))[0]]];
    """
    cancelled, no_text, too_long, vector = run(visit(serve(model, isolated=False)), body, CAPITAL)
    assert cancelled.startswith("cancelled: ") and no_text.startswith("unsupported: ")
    assert re.match("bad_input: .*64", too_long)
    with servers.serving(build, model, "--embeddings", "-t", 1) as server:
        assert (
            np.abs(np.array(vector) - server.call("/v1/embeddings", {"input": CAPITAL})["data"][0]["embedding"]).max()
            < 1e-3
        )


@pytest.mark.parametrize("isolated", [False, True])
def test_cancelling(serve, visit, smol_gguf, isolated):
    body = """
      const model = await load("models/smol.gguf");
      const long = "One more sentence. ".repeat(900);
      const controller = new AbortController();
      const reading = model.generate(long, { signal: controller.signal });
      const waiting = model.generate("Hello");
      waiting.cancel();
      for (let step = 0; step < 5; step++) await model.tokenize("It answers between steps.");
      controller.abort();
      const results = [await reading.result, await waiting.result];

      const endless = model.generate("1, 2, 3, 4,", { temperature: 0 });
      for await (const piece of endless) break;
      results.push(await endless.result, await model.generate("The capital of France is", GREEDY).result);

      const open = model.generate(long);
      model.close();
      return [results, await failure(async () => { for await (const piece of open); }),
              await failure(() => model.tokenize("x"))];
    """
    (reading, waiting, endless, after), *closed = run(visit(serve(smol_gguf, isolated=isolated)), body)
    assert (reading["finish"], reading["generatedTokens"]) == ("cancelled", 0) and reading["promptTokens"] > 3000
    assert (waiting["finish"], waiting["promptTokens"]) == ("cancelled", 0)
    assert endless["finish"] == "cancelled" and endless["content"].startswith(" ")
    assert after["content"].startswith(" Paris")
    assert closed == ["closed: the model has been closed"] * 2


def test_wrong_calls(serve, visit, tiny_gguf):
    calls = {
        "load(42)": "bad_input: a model must be a File",
        "load([])": "bad_input: a list must hold",
        "load('http://')": "bad_input: http:// is not a valid URL",
        "load(url, { threads: 2 })": "unsupported: 2 threads need .*Cross-Origin-Opener-Policy",
        "load(url, { context: 1.5 })": "bad_input: context must be a whole number",
        "load(url, { signal: AbortSignal.abort() })": "cancelled: ",
        "model.generate('a', { max_tokens: 1 })": "bad_input: there is no option max_tokens; there are maxTokens",
        "model.generate('a', { temperature: NaN })": "bad_input: temperature must be a finite number",
        "model.generate('a', { topP: 7 }).result": "bad_input: .*top.p",
        "model.generate('a', { grammar: 'root ::= (' }).result": "bad_input: ",
        "model.generate('a\\0b').result": r"bad_input: .*U\+0000",
        "model.chat('Hello')": "bad_input: the messages must be an array",
        "model.chat([{ role: 'nobody', content: 'a' }]).result": "bad_input: .*nobody",
        "model.detokenize([99999])": "bad_input: .*99999",
        "model.embed(['a'])": "unsupported: ",
        "model.generate('a lone \\ud83d half', GREEDY).result": "no failure",
    }
    body = "const url = 'models/tiny.gguf'; const model = await load(url); return [{}];"
    got = run(
        visit(serve(tiny_gguf, isolated=False)), body.format(", ".join(f"await failure(() => {c})" for c in calls))
    )
    assert not {
        call: text for (call, wanted), text in zip(calls.items(), got, strict=True) if not re.match(wanted, text)
    }


def test_every_way_of_sending_gives_the_same_model(serve, visit, onebit, tiny_gguf, tmp_path):
    onebit("convert", tiny_gguf, "-o", tmp_path / "tiny.1bp")
    rewrite(tiny_gguf, tmp_path / "tiny.gguf", split_max_tensors=len(gguf.GGUFReader(tiny_gguf).tensors) // 2 + 1)
    shards = sorted(tmp_path.glob("*.gguf"), reverse=True)

    page = visit(serve(tiny_gguf, tmp_path / "tiny.1bp", *shards))
    sources = [
        "unsized/tiny.gguf",
        "compressed/tiny.gguf",
        serve(tiny_gguf) + "compressed/tiny.gguf",
        "models/tiny.1bp",
    ]
    body = """
      const texts = [];
      for (const source of [new Blob([Uint8Array.fromHex(given.bytes)]), ...given.urls]) {
        const model = await load(source, { threads: 1 });
        texts.push((await model.generate("Once", GREEDY).result).content);
        model.close();
      }
      return texts;
    """
    texts = run(
        page,
        body,
        {"bytes": tiny_gguf.read_bytes().hex(), "urls": [*sources, [f"models/{shard.name}" for shard in shards]]},
    )
    assert texts[0] and texts == texts[:1] * 6
    assert load_failure(page, f"models/{shards[0].name}").startswith("not_found: shard 1 of 2 is missing")


def test_failed_downloads(serve, visit, tiny_gguf):
    page = visit(serve(tiny_gguf))
    assert re.match("not_found: cannot download .*absent.gguf: the server says 404", load_failure(page, "absent.gguf"))
    assert re.match("io: .*403", load_failure(page, "forbidden/tiny.gguf"))
    assert re.match("io: the download of .* failed after .* of .*iB", load_failure(page, "cut/tiny.gguf"))
    assert re.match("io: cannot download .*CORS", load_failure(page, serve(tiny_gguf) + "models/tiny.gguf"))


@pytest.mark.parametrize("name", ["engine*.wasm", "engine*.js", "worker.js"])
def test_a_missing_part_of_the_module(serve, visit, site, tiny_gguf, tmp_path, name):
    folder = shutil.copytree(site, tmp_path / "site", ignore=shutil.ignore_patterns(name))
    assert load_failure(visit(serve(tiny_gguf, folder=folder)), "models/tiny.gguf").startswith("io: cannot start ")


def test_bad_files(serve, visit, tiny_gguf, tmp_path):
    whole = tiny_gguf.read_bytes()
    rows = whole.index(b"token_embd.weight") + len(b"token_embd.weight") + 4 + 8
    files = {
        "empty": (b"", "is empty"),
        "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        "half": (whole[: len(whole) // 2], "is truncated"),
        "newer": (whole[:4] + struct.pack("<I", 9) + whole[8:], "is GGUF version 9"),
        # This size is right modulo 2^32, which a 32-bit size_t would not notice.
        "wrapping": (whole[:rows] + struct.pack("<Q", 2048 + 2**30) + whole[rows + 8 :], "32-bit"),
    }
    for name, (data, _) in files.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "zip").write_bytes(b"PK\3\4" * 100_000)
    page = visit(serve(*tmp_path.iterdir()))
    for name, (_, wanted) in files.items():
        assert re.match(f"(bad_input|unsupported): .*{wanted}", load_failure(page, f"models/{name}")), name
    assert "is a zip archive" in load_failure(page, "stalled/zip")  # without waiting for the rest


def test_too_large_for_32_bits(serve, visit, tiny_gguf):
    page = visit(serve(tiny_gguf))
    too_large = "out_of_memory: tiny.gguf is too large for a browser: it takes 5.0 GiB"
    assert load_failure(page, "huge/tiny.gguf").startswith(too_large)
    # At 1 KiB a token, this cache is 32 KiB more than 2^32 bytes.
    assert re.match(
        "out_of_memory: tiny.gguf takes .*cache 4.1 GiB", load_failure(page, "models/tiny.gguf", context=2**22 + 32)
    )


def test_a_browser_that_reserves_less(serve, visit, site, tiny_gguf, smol_gguf, tmp_path):
    """A phone may refuse 4 GiB. This browser allows 256 MiB, of which the model takes more than half."""
    folder = shutil.copytree(site, tmp_path / "site")
    with (folder / "onebit/worker.js").open("a") as worker:
        worker.write("""WebAssembly.Memory = new Proxy(WebAssembly.Memory, { construct(Memory, [limits]) {
          if (limits.maximum > 4096) throw new RangeError();
          return new Memory(limits);
        } });""")
    body = """
      const model = await load("models/smol.gguf");
      return [model.info.context, (await model.generate("The capital of France is", GREEDY).result).content];
    """
    page = visit(serve(tiny_gguf, smol_gguf, folder=folder))
    context, text = run(page, body)
    assert 512 <= context < 4096 and text.startswith(" Paris")
    assert "this browser gives the engine 256 MiB" in load_failure(page, "huge/tiny.gguf")


def test_deep_nesting_meets_the_engines_limits_before_the_browsers_stack(serve, visit, tiny_gguf):
    body = """
      const chatTemplate = `{% macro f(n) %}{% if n %}{% for i in [1] %}{{ f(n) }}{% endfor %}{% endif %}{% endmacro %}
                            {% for m in messages %}{{ m.content }}{{ f(m.content == 'Now') }}{% endfor %}`;
      const model = await load("models/tiny.gguf", { chatTemplate });
      let jsonSchema = {};
      for (let depth = 0; depth < 2000; depth++) jsonSchema = { items: jsonSchema };
      const grammar = `root ::= ${"(".repeat(50000)}"a"${")".repeat(50000)}`;
      return [await failure(() => model.chat([{ role: "user", content: "Now" }]).result),
              await failure(() => model.generate("a", { jsonSchema }).result),
              await failure(() => model.generate("a", { grammar }).result),
              await failure(() => model.generate("a", GREEDY).result)];
    """
    *refusals, after = run(visit(serve(tiny_gguf)), body)
    assert all(re.match("(bad_input|unsupported): ", text) for text in refusals), refusals
    assert after == "no failure"


def test_addresses_past_2_gib(serve, visit, tiny_gguf):
    """The KV cache takes the first 3 GiB, so the scratch and every later string lie beyond it."""
    body = """
      const answers = [];
      for (const context of [512, 3 * 2 ** 20]) {
        const model = await load("models/tiny.gguf", { context, threads: 2 });
        const tokens = await model.tokenize("Once upon a time ".repeat(100000));
        answers.push([(await model.generate("Once", GREEDY).result).content,
                      await model.detokenize(tokens.slice(-50)), model.info.memory]);
        model.close();
      }
      return answers;
    """
    low, high = run(visit(serve(tiny_gguf)), body)
    assert low[:2] == high[:2] and low[2] < 2**26 and high[2] > 3 * 2**30


def test_a_file_of_over_2_gib(serve, visit, tiny_gguf, tmp_path):
    """The model's file with zeros after its last tensor."""
    padded = shutil.copy(tiny_gguf, tmp_path / "padded.gguf")
    os.truncate(padded, 2**31 + 2**20)
    body = """return (await (await load(given)).generate("Once", GREEDY).result).content"""
    page = visit(serve(tiny_gguf, padded))
    assert run(page, body, "models/padded.gguf") == run(page, body, "models/tiny.gguf") != ""


def test_the_kernel_suite_passes_under_node(site):
    """Runs under emscripten's own node, which unlike Debian's has relaxed SIMD."""
    root = re.search("EMSCRIPTEN_ROOT:.*=(.*)", (site.parent / "CMakeCache.txt").read_text())[1]
    node = subprocess.check_output([f"{root}/em-config", "NODE_JS"], text=True).strip().strip("[']")
    command = [node, site.parent / "tests/backend_test.js", "--gtest_filter=*/wasm*"]
    suite = subprocess.run(command, capture_output=True, text=True, timeout=1800, check=False)
    assert suite.returncode == 0, suite.stdout[-5000:] + suite.stderr
    assert re.search(r"OK \] \S+/wasm ", suite.stdout) and re.search(r"OK \] \S+/wasmrelaxed ", suite.stdout)


def test_the_types_serve_a_user(site, tmp_path):
    (tmp_path / "user.ts").write_text(f"""
      import {{ load, OnebitError, type Result }} from "{site}/onebit/onebit.js";
      const model = await load(new Blob(), {{ onProgress: ({{ loaded }}) => loaded.toFixed() }});
      const reply = model.chat([{{ role: "user", content: "Hi" }}], {{ temperature: 0 }});
      for await (const {{ text }} of reply) text.trim();
      export const result: Result = await reply.result;
      // @ts-expect-error
      model.generate("Hi", {{ max_tokens: 1 }});
      // @ts-expect-error
      new OnebitError("io", "").code === "no such code";
    """)
    flags = ["--noEmit", "--strict", "--target", "es2022", "--module", "es2022", "--moduleResolution", "node"]
    checked = subprocess.run(["tsc", *flags, "user.ts"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout
