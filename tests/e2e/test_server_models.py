"""Several models in one server: the budget and the project manager on the scripted device, and encoders, the router and
the configuration on real models."""

import collections
import contextlib
import http.server
import json
import threading
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import openai
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from servers import PATIENCE, events, running, say, serving, user

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # openai's warning about /v1/completions
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
LOOP = list(range(1000, 1008))


def write_config(folder, **settings):
    path = folder / "onebit.json"
    path.write_text(json.dumps({"version": 1, **settings}))
    return path


def loaded(server):
    return "".join(each["id"] for each in server.call("/v1/models")["data"] if each["status"]["value"] == "loaded")


# --- The budget. A scripted model's `model` is its size in MiB.


@pytest.fixture
def several(build, smol_gguf, tmp_path):
    models = [
        {"name": name, "model": size} for name, size in {"a": "4", "b": "4", "c": "4", "s": "1", "z": "0"}.items()
    ]
    models[1]["aliases"] = ["claude-*"]
    config = write_config(tmp_path, memory="9 MiB", models=models)
    with running(build / "tests" / "scripted_server", smol_gguf, "--config", config) as started:
        yield started


def ask(server, model, **options):
    return server.call("/v1/completions", {"model": model, "prompt": LOOP, "max_tokens": 2}, **options)


def endless(server, model):
    connection = server.send("/v1/completions", {"model": model, "prompt": LOOP})
    server.wait_for_metrics(model, requests_processing=1)
    return connection


def test_models_are_chosen_by_name(several):
    assert loaded(several) == ""
    assert several.call("/tokenize", {"model": "c", "content": "x"})["tokens"] and loaded(several) == ""
    assert [ask(several, name)["model"] for name in [None, "b", "claude-haiku"]] == ["a", "b", "b"]
    with pytest.raises(openai.NotFoundError, match="'d'.*a, b, c"):
        several.chat(user("x"), model="d")
    assert several.call("/props?model=%62")["model_alias"] == several.client.models.retrieve("b").id == "b"


def test_the_least_recently_used_model_makes_room(several):
    states = [ask(several, name) and loaded(several) for name in "sabacb"]
    assert states == ["s", "as", "abs", "abs", "acs", "bcs"]  # "s" stays: unloading it frees too little
    assert [several.metrics(name)["model_loads_total"] for name in "abcs"] == [1, 2, 1, 1]


def test_a_running_request_keeps_its_model(several):
    first = endless(several, "a")
    ask(several, "b"), ask(several, "c")
    assert loaded(several) == "ac"
    second = endless(several, "c")
    waiting = several.send("/v1/completions", {"model": "b", "prompt": LOOP, "max_tokens": 2, "stream": True})
    response = waiting.getresponse()
    assert response.readline() == b":\n" and loaded(several) == "ac"
    # A later request must not keep a model loaded once it is due to be unloaded.
    later = several.send("/v1/completions", {"model": "a", "prompt": LOOP})
    several.wait_for_metrics(requests_open=4)
    first.close()
    assert list(events(response))[-1] == "[DONE]"
    several.wait_for_metrics("a", model_loads_total=2, requests_processing=1)
    assert (several.metrics("c")["model_loads_total"], several.metrics("c")["requests_processing"]) == (1, 1)
    second.close(), later.close()


def test_a_client_that_stops_waiting_for_room_unloads_nothing(several):
    busy = [endless(several, name) for name in "ac"]
    with contextlib.closing(several.send("/v1/completions", {"model": "b", "prompt": LOOP, "stream": True})) as waiting:
        waiting.getresponse().readline()
    several.wait_for_metrics("b", requests_cancelled_total=1)
    assert ask(several, "a") and loaded(several) == "ac"
    waiting = several.send("/v1/completions", {"model": "b", "prompt": LOOP})
    several.wait_for_metrics(requests_open=3)
    several.process.terminate()
    for each in busy:
        each.close()
    assert waiting.getresponse().status in (200, 503) and several.process.wait(PATIENCE) == 0


def test_a_load_that_fails_fails_only_its_requests(several):
    assert "cannot load z: the scripted device has no room" in ask(several, "z", status=500)["message"]
    assert ask(several, "a") and several.call("/health")


# --- The project manager


class Remote(http.server.BaseHTTPRequestHandler):
    """An OpenAI-compatible server that repeats the question, or misbehaves as its `model` says."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], body))
        if body["model"] == "slow":
            self.rfile.read(1)  # until the caller hangs up
            self.server.seen.append("hung up")
            return
        status, reply = {
            "echo": (200, {"choices": [{"message": {"content": body["messages"][0]["content"]}}]}),
            "broken": (500, {"error": {"message": "out of memory"}}),
            "odd": (200, {"choices": []}),
            "moved": (307, {}),
        }[body["model"]]
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def remote():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Remote) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def manager(build, smol_gguf, shared_data, remote, tmp_path_factory):
    """A server with a project manager whose model and local expert do not fit in memory together."""
    folder = tmp_path_factory.mktemp("manager")
    (folder / "key").write_text("# for echo\r\n sesame\r\n")
    url = f"http://127.0.0.1:{remote.server_port}/api/v1/"
    experts = [{"name": name, "description": "Far.", "url": url} for name in ["echo", "broken", "odd", "moved", "slow"]]
    experts[0]["api_key_file"] = "key"
    experts.append({"name": "local", "description": "Writes code.", "model": "coder"})
    models = [{"name": "boss", "model": "4"}, {"name": "coder", "model": "4"}]
    settings = {"experts": experts, "result_bytes": 61, "timeout": 1}
    config = write_config(folder, memory="5 MiB", models=models, manager=settings)
    flags = ["--config", config, "--template", shared_data / "templates" / "Qwen-Qwen3-0.6B.jinja"]
    with running(build / "tests" / "scripted_server", smol_gguf, *flags) as started:
        yield started


def call(name, **arguments):
    """Returns a tool call. A `say:` script in its arguments is escaped, so that only the expert acts on it."""
    text = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False).replace("say:", r"s\u0061y:")
    return f"<tool_call>\n{text}\n</tool_call>"


def calls_in(reply):
    return [[(each["tool"], each["status"]) for each in round_["calls"]] for round_ in reply["rounds"]]


def test_a_local_expert_answers_and_the_manager_goes_on(manager):
    script = "Asking.\n" + call("experts") + "\n" + call("delegate", expert="local", task=say(say("Done.")))
    body = {"model": "boss", "messages": user(say(script))}
    reply = manager.call("/v1/chat/completions", body)
    assert reply["choices"][0]["message"] == {"role": "assistant", "content": "Asking.\n\nDone."}
    assert calls_in(reply) == [[("experts", "ok"), ("delegate", "ok")]]
    roster, answer = [each["result"] for each in reply["rounds"][0]["calls"]]
    assert (json.loads(roster)[-1], answer) == (
        {"name": "local", "description": "Writes code."},
        say("Done.") + "Done.",
    )
    assert [manager.metrics(name)["model_loads_total"] for name in ["boss", "coder"]] == [2, 1]

    *chunks, _ = manager.stream("/v1/chat/completions", body)
    assert "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks) == "Asking.\n\nDone."
    assert (calls_in(chunks[-1]), chunks[-1]["choices"][0]["finish_reason"]) == (calls_in(reply), "stop")
    assert calls_in(manager.call("/v1/messages", body)) == calls_in(reply)
    assert calls_in(manager.stream("/v1/responses", {"input": body["messages"]})[-1]["response"]) == calls_in(reply)


def test_a_local_expert_keeps_the_requests_cache_scope(build, smol_gguf, shared_data, tmp_path):
    models = [{"name": "boss", "model": "1"}, {"name": "coder", "model": "1"}]
    config = write_config(tmp_path, models=models, manager={"experts": [{"name": "coder", "description": "Codes."}]})
    flags = ["--config", config, "--template", shared_data / "templates" / "Qwen-Qwen3-0.6B.jinja"]
    script = call("delegate", expert="coder", task="secret " * 40 + say(say("Done.")))
    with running(build / "tests" / "scripted_server", smol_gguf, *flags) as server:

        def cached(salt):
            server.call("/v1/chat/completions", {"model": "boss", "messages": user(say(script)), "cache_salt": salt})
            return server.metrics("coder")["prompt_tokens_cached_total"]

        assert (cached("a"), cached("b")) == (0, 0)
        assert cached("a") > 0


def test_a_remote_expert_gets_the_task_and_its_result_is_cut(manager, remote):
    script = call("delegate", expert="echo", task="é" * 40, context=say("Done!!"))
    reply = manager.call("/v1/chat/completions", {"messages": user(say(script))})
    question = say("Done!!") + "\n\n" + "é" * 40
    assert remote.seen[-1] == (
        "/api/v1/chat/completions",
        "Bearer sesame",
        {"model": "echo", "messages": user(question)},
    )
    assert (reply["choices"][0]["message"]["content"], calls_in(reply)) == ("Done!!", [[("delegate", "cut")]])
    kept = question.encode()[:61].decode()
    assert reply["rounds"][0]["calls"][0]["result"] == kept + "\n[The rest is cut: the limit is 61 bytes.]"


@pytest.mark.parametrize(
    ("expert", "cause"),
    [("broken", "500: out of memory"), ("odd", "choices"), ("moved", "307"), ("slow", "within 1 s")],
)
def test_a_failed_delegation_is_the_calls_result(manager, remote, expert, cause):
    script = call("delegate", expert=expert, task=say("Sorry."))
    reply = manager.call("/v1/chat/completions", {"messages": user(say(script))})
    assert (reply["choices"][0]["message"]["content"], calls_in(reply)) == ("Sorry.", [[("delegate", "failed")]])
    assert cause in reply["rounds"][0]["calls"][0]["result"]
    assert not any("/elsewhere" in each for each in remote.seen)


def test_there_are_four_rounds_at_most(manager):
    reply = manager.call("/v1/chat/completions", {"messages": user(say(call("experts"))), "max_tokens": 40})
    assert calls_in(reply) == [[("experts", "ok")]] * 4


def test_the_clients_own_tools_go_to_the_client(manager):
    def tools(name):
        return [{"type": "function", "function": {"name": name}}]

    script = call("delegate", expert="echo", task=say(call("moon")))
    reply = manager.chat(user(say(call("experts") + "\n" + call("moon"))), model="boss", tools=tools("moon"))
    assert [each.function.name for each in reply.choices[0].message.tool_calls] == ["moon"]
    assert calls_in(reply.model_dump()) == [[("experts", "failed")]]
    with pytest.raises(openai.BadRequestError, match="project manager"):
        manager.chat(user(say(script)), model="boss", tools=tools("delegate"))
    assert "delegate" in manager.call("/apply-template", {"messages": user("x")})["prompt"]
    assert "delegate" not in manager.call("/apply-template", {"model": "coder", "messages": user("x")})["prompt"]


# --- Real models


def converted(onebit, tmp_path_factory, name, *more_files):
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", *more_files, "model.safetensors"]
    folder = [Path(hf_hub_download(name, file)) for file in files][-1].parent
    path = tmp_path_factory.mktemp("encoder") / "encoder.gguf"
    onebit("convert", folder, "-o", path, "--type", "F16")
    return folder, path


@pytest.fixture(scope="module")
def encoder(onebit, tmp_path_factory):
    return converted(
        onebit, tmp_path_factory, ENCODER, "modules.json", "sentence_bert_config.json", "1_Pooling/config.json"
    )


@pytest.fixture(scope="module")
def reranker(onebit, tmp_path_factory):
    return converted(onebit, tmp_path_factory, RERANKER)


@pytest.fixture(scope="module")
def real(build, smol_gguf, encoder, reranker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    (folder / "smol.gguf").symlink_to(smol_gguf)
    (folder / "fixed.gbnf").write_text('root ::= "print(1)"')
    models = [{"name": name, "model": "smol.gguf"} for name in ["boss", "writer", "quick", "coder"]]
    models[3]["flags"] = ["-c", 512, "--grammar-file", "fixed.gbnf"]
    models.append({"name": "ranker", "model": str(reranker[1])})
    policy = {
        "code": "coder",
        "prose": "writer",
        "short": {"model": "quick", "device": "cpu"},
        "long_document": "writer",
    }
    experts = [{"name": "coder", "description": "Writes code."}]
    config = write_config(folder, models=models, router={"policy": policy}, manager={"experts": experts, "rounds": 1})
    flags = ["--config", config, "--encoder", encoder[1], "--pm", "-c", 1024, "--temp", 0, "--device", "cpu"]
    with running(build / "bin" / "onebit-server", "--port", 0, *flags) as started:
        yield started


def route(server, messages):
    """Asks for too many choices, so that the request is routed and then refused without generating anything."""
    response = server.fetch("/v1/chat/completions", {"model": "auto", "messages": messages, "n": 1000})
    return dict(each.split("=") for each in response.headers["X-Onebit-Route"].split("; "))


def test_the_routers_accuracy(real):
    lines = (Path(__file__).parent / "router_requests.txt").read_text().splitlines()
    requests = [line.replace(r"\n", "\n").split(" ", 1) for line in lines if not line.startswith("#")]
    chapters = iter(sorted(text for text in set(topics.values()) if len(text) > 4000))
    policy = {"code": "coder", "prose": "writer", "short": "quick@cpu", "long_document": "writer"}
    right, unsure = collections.Counter(), 0
    for label, text in requests:
        chosen = route(real, user(text.replace("{TEXT}", next(chapters)) if "{TEXT}" in text else text))
        confidence = float(chosen["confidence"])
        assert confidence == 0.5 or chosen["model"] == ("boss" if confidence < 0.5 else policy[chosen["class"]])
        unsure += chosen["model"] == "boss"
        right[label] += chosen["class"] == label and chosen["model"] != "boss"
    print(f"routed rightly: {dict(right)}; to the default: {unsure}")
    assert len(requests) == 200 and right.total() >= 180


def test_a_conversation_keeps_the_route_of_its_opening(real):
    opening = user("Write a Python function that prints the number one.")
    later = [*opening, {"role": "assistant", "content": "print(1)"}, *user("What is the capital of Peru?")]
    assert route(real, later) == route(real, opening) != route(real, later[2:])
    response = real.fetch("/v1/messages", {"model": "auto", "messages": later, "stream": True})
    assert "class=code" in response.headers["X-Onebit-Route"] and '"model":"coder"' in response.text
    assert real.chat(later, model="auto").choices[0].message.content == "print(1)"
    assert {each.id: getattr(each, "max_model_len", 0) for each in real.client.models.list()}.items() >= {
        "boss": 1024,
        "coder": 512,
        "auto": 0,
    }.items()


def test_a_low_confidence_takes_the_default(build, smol_gguf, encoder, tmp_path):
    router = {"policy": {"short": "other", "long_document": "other"}, "threshold": 1, "long_bytes": 50}
    router["examples"] = {"code": ["Feed the cat.", "Feed the cats.", "Feed my cat."]}
    config = write_config(tmp_path, models=[{"name": "other", "model": str(smol_gguf)}], router=router)
    with serving(build, smol_gguf, "-c", 512, "--config", config, "--encoder", encoder[1]) as server:
        chosen = [route(server, user(text)) for text in ["Who was Ada?", "word " * 10, "Feed our cat."]]
    expected = [("short", "smol.gguf"), ("long_document", "other"), ("code", "smol.gguf")]
    assert [(each["class"], each["model"]) for each in chosen] == expected


def test_a_real_model_delegates(real):
    forced = {"tool_choice": {"type": "function", "function": {"name": "delegate"}}, "parallel_tool_calls": False}
    reply = real.chat(user("Ask the coder to print one."), model="boss", max_tokens=80, **forced)
    assert [each["result"] for each in reply.rounds[0]["calls"]] == ["print(1)"]
    assert reply.choices[0].message.content and not reply.choices[0].message.tool_calls


def test_embeddings_beside_a_chat_model(real, encoder):
    texts = ["How do I mend a flat tyre?", "Ñandúes run fast."]
    inputs = transformers.AutoTokenizer.from_pretrained(encoder[0])(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(encoder[0])(**inputs).last_hidden_state
    expected = torch.nn.functional.normalize((states * inputs["attention_mask"][..., None]).sum(1)).numpy()
    reply = real.client.embeddings.create(model="any", input=texts)
    vectors = np.array([each.embedding for each in reply.data])
    assert (vectors * expected).sum(1).min() > 0.999
    assert reply.usage.prompt_tokens == inputs["attention_mask"].sum()
    assert real.call("/embedding", {"content": texts[1]})[0]["embedding"][0] == pytest.approx(vectors[1], abs=1e-5)
    assert "256" in real.call("/v1/embeddings", {"input": "word " * 300}, status=400)["message"]
    assert real.call("/v1/embeddings", {"input": "word " * 300, "truncate": True})["usage"]["prompt_tokens"] == 256
    assert "gives text" in real.call("/v1/embeddings", {"model": "boss", "input": "x"}, status=400)["message"]


def test_reranking(real, reranker):
    query, documents = "fixing a flat tyre", ["Bees make honey.", "Patch the punctured inner tube.", "Tyres are round."]
    tokenizer = transformers.AutoTokenizer.from_pretrained(reranker[0])
    model = transformers.AutoModelForSequenceClassification.from_pretrained(reranker[0])
    with torch.no_grad():
        expected = model(**tokenizer([query] * 3, documents, padding=True, return_tensors="pt")).logits[:, 0].numpy()
    order = np.argsort(-expected).tolist()
    results = real.call("/v1/rerank", {"query": query, "documents": documents})["results"]
    assert [each["index"] for each in results] == order
    assert [each["relevance_score"] for each in results] == pytest.approx(expected[order], abs=0.05)
    (best,) = real.call("/rerank", {"query": query, "texts": documents, "top_n": 1, "return_text": True})
    assert best == {"index": order[0], "score": results[0]["relevance_score"], "text": documents[order[0]]}
    long = {"query": query, "documents": ["x", "word " * 600]}
    assert real.call("/v1/rerank", long, status=400)["param"] == "documents[1]"
    assert len(real.call("/v1/rerank", {**long, "truncate": True})["results"]) == 2
    assert "rankings" in real.call("/v1/rerank", {**long, "model": "encoder.gguf"}, status=400)["message"]


def test_an_encoder_alone_as_lemonade_starts_it(build, onebit, encoder, reranker, smol_gguf):
    flags = ["--ctx-size", 8192, "--jinja", "--metrics"]
    with serving(build, reranker[1], *flags, "--reranking") as server:
        assert server.call("/v1/rerank", {"query": "a", "documents": ["b"]})["results"]
        server.call("/v1/embeddings", {"input": "x"}, status=501)
    with serving(build, encoder[1], *flags, "--embeddings") as server:
        assert len(server.call("/v1/embeddings", {"input": "x"})["data"][0]["embedding"]) == 384
        server.call("/v1/rerank", {"query": "a", "documents": ["b"]}, status=501)
    for model in encoder[1], smol_gguf:
        assert "no ranking head" in onebit("serve", model, "--port", 0, "--reranking", status=1).stderr


def test_a_context_that_was_not_asked_for_shrinks_to_the_budget(build, smol_gguf, tmp_path):
    config = write_config(tmp_path, memory="260 MiB", models=[{"name": name, "model": str(smol_gguf)} for name in "ab"])
    with running(build / "bin" / "onebit-server", "--config", config, "--port", 0, "--device", "cpu") as server:
        assert 512 <= server.client.models.retrieve("a").max_model_len < 8192
        answers = [(ask(server, name)["model"], loaded(server)) for name in "aba"]
        assert answers == [("a", "a"), ("b", "b"), ("a", "a")]
        greedy = {"prompt": "One, two,", "max_tokens": 3, "temperature": 0}
        assert [server.client.completions.create(model=name, **greedy).choices[0].text for name in "ab"] == [
            " three, four"
        ] * 2


@pytest.mark.parametrize(
    ("settings", "status", "cause"),
    [
        ({"version": 2}, 2, "'version' must be the number 1"),
        ({"memroy": "1 GiB"}, 2, "'memroy' is not a setting"),
        ({"memory": 8}, 2, "'memory' must be a size with its unit"),
        ({"memory": "20 MB"}, 3, "the model 'smol.gguf': it needs"),
        ({"models": [{"name": "a"}]}, 2, "'models[0].model' must be a string"),
        ({"models": [{"name": "a", "model": "./absent.gguf"}]}, 1, "the model 'a'"),
        ({"models": [{"name": "a", "model": "x", "flags": ["--port", 1]}]}, 2, "--port"),
        ({"router": {}}, 2, "'router.encoder' needs a model"),
        ({"manager": {"experts": [{"name": "a", "description": "", "url": "ftp://a"}]}}, 2, "http:// or https://"),
    ],
)
def test_a_fault_in_the_configuration_is_named(onebit, smol_gguf, tmp_path, settings, status, cause):
    config = write_config(tmp_path, **settings)
    assert cause in onebit("serve", smol_gguf, "-c", 512, "--port", 0, "--config", config, status=status).stderr
