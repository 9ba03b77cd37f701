"""What deployments of llama-server rely on: idle sleep, context shift, --override-kv and Vertex AI's routes."""

import pytest
from hashed_models import hashed_model
from servers import serving, user, wait_for

FLAGS = ["-c", 256, "-t", 1, "--temp", 0, "-n", 2]
BODY = {"prompt": list(range(10, 50)), "n_probs": 2, "ignore_eos": True}
ROPE_BASE = "llama.rope.freq_base"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return hashed_model(tmp_path_factory.mktemp("hashed") / "model.gguf")


def probabilities(server):
    return server.call("/completion", BODY)["completion_probabilities"]


def test_an_idle_model_sleeps_until_a_request_needs_it(build, model):
    with serving(build, model, *FLAGS, "--sleep-idle-seconds", 1) as server:
        before = probabilities(server)
        wait_for(lambda: server.call("/props")["is_sleeping"])
        loads = server.metrics()["model_loads_total"]
        assert server.call("/health") == {"status": "ok"}
        assert server.call("/models")["data"][0]["status"]["value"] == "unloaded"
        assert server.call("/props")["is_sleeping"]
        assert probabilities(server) == before
        assert not server.call("/props")["is_sleeping"]
        assert server.metrics()["model_loads_total"] == loads + 1


@pytest.mark.parametrize(("keep", "kept", "flags"), [(0, 0, []), (7, 7, ["--spec-type", "ngram-simple"]), (-1, 40, [])])
def test_a_shifted_context_continues_as_the_shortened_prompt_would(build, model, keep, kept, flags):
    with serving(build, model, "-c", 64, "-t", 1, "--temp", 0, "--context-shift", *flags) as server:

        def complete(prompt, count):
            body = {"prompt": prompt, "n_predict": count, "n_keep": keep, "ignore_eos": True, "return_tokens": True}
            return server.call("/completion", body)

        prompt = BODY["prompt"]
        reply = complete(prompt, 200)
        assert len(reply["tokens"]) == 200
        assert reply["truncated"]
        full = prompt + reply["tokens"][:25]
        shortened = complete(full[:kept] + full[kept + (65 - kept) // 2 :], 8)
        assert shortened["tokens"] == reply["tokens"][25:33]
        assert not shortened["truncated"]
        server.call("/completion", {"prompt": prompt * 2}, status=400)


def test_an_override_acts_as_an_edit_of_the_file_and_changes_its_identity(build, model, tmp_path):
    flags = [*FLAGS, "--slot-save-path", tmp_path]
    with serving(build, model, *flags) as server:
        plain = probabilities(server)
        server.call("/slots/0?action=save", {"filename": "plain.bin"})
    with serving(build, hashed_model(tmp_path / "edited.gguf", extra_metadata={ROPE_BASE: 50.0}), *flags) as server:
        edited = probabilities(server)
    overrides = f"{ROPE_BASE}=float:50,tokenizer.ggml.add_bos_token=bool:false"
    with serving(
        build, model, *flags, "--override-kv", overrides, "--override-kv", "llama.context_length=int:512"
    ) as server:
        assert probabilities(server) == edited != plain
        assert server.call("/models")["data"][0]["meta"]["n_ctx_train"] == 512
        assert server.call("/tokenize", {"content": "", "add_special": True})["tokens"] == []
        server.call("/slots/0?action=restore", {"filename": "plain.bin"}, status=400)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        *((text, "takes KEY=int:N") for text in ["a", "=int:1", "a=1", "a=int:1.5", "a=bool:yes", "a=float:nan"]),
        ("llama.block_count=str:two", "its type in the model is int"),
        ("tokenizer.ggml.tokens=int:1", "its type in the model is array"),
    ],
)
def test_a_bad_override_stops_the_start(onebit, model, override, message):
    assert message in onebit("serve", model, "--port", 0, "--override-kv", override, status=2).stderr


def test_vertex_predictions_run_other_routes_under_the_same_checks(build, model):
    health = "/v1/models/m/versions/1"
    path = health + ":predict"
    env = {"AIP_MODE": "PREDICTION", "AIP_HTTP_PORT": "0", "AIP_HEALTH_ROUTE": health, "AIP_PREDICT_ROUTE": path}
    with serving(build, model, *FLAGS, "--api-key", "key", "--chat-template", "chatml", env=env) as server:
        assert server.call(health) == {"status": "ok"}
        chat = {"messages": user("Hi"), "logprobs": True}
        instances = [
            {"@requestFormat": "chatCompletions", **chat},
            {"@requestFormat": "/detokenize", "tokens": [3 + ord("a")]},
            {"@requestFormat": "chatCompletions", **chat, "stream": True},
            {"@requestFormat": "/slots/*"},
            7,
        ]
        server.call(path, {"instances": instances}, status=401)
        server.call(path, {"instances": instances}, status=403, Authorization="key", Origin="http://other.example")

        def call(route, body, **options):
            return server.call(route, body, Authorization="key", **options)

        answer, text, *errors = call(path, {"instances": instances})["predictions"]
        assert answer["choices"] == call("/v1/chat/completions", chat)["choices"] and "warnings" not in answer
        assert text == {"content": "a"}
        params = ["instances[2].stream", "instances[3].@requestFormat", "instances[4]"]
        assert [each["error"]["param"] for each in errors] == params
        assert call(path, {"instances": []}) == {"predictions": []}
        assert call(path, {"instances": [{}] * 129}, status=400)["param"] == "instances"
