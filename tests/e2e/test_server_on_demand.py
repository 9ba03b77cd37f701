"""`onebit serve` with no model: finding, loading, unloading, pulling and deleting models."""

import contextlib
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import gguf
import ollama
import pytest
from encoders import write_tiny
from gguf_files import read_gguf, write_gguf
from hub_mock import MockHub
from hub_user import FILE, REPO, User, tiny_llama, write_folder
from model_stores import add_lm_studio, add_ollama, put, snapshot
from servers import PATIENCE, Server, running, user, wait_for

SYSTEM = "You are a lighthouse keeper."
LISTED = ["alpha", "beta", "encoder", "keeper:latest", "maker/moss-GGUF:Q8_0", "nested"]


@contextlib.contextmanager
def serve(person, *flags):
    log_path = person.folder / f"server-{len(list(person.folder.glob('server-*')))}.log"
    with log_path.open("w") as log:
        process = person.start("serve", "--port", 0, "--device", "cpu", "-t", 1, "-n", 4, *flags, stderr=log)
    try:
        server = Server(process, log_path)
        server.ollama = ollama.Client(f"http://127.0.0.1:{server.port}", timeout=PATIENCE)
        yield server
    finally:
        process.kill()
        process.communicate()


def unknown_architecture(path):
    writer = gguf.GGUFWriter(path, "fernnet")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


@pytest.fixture(scope="module")
def person(build, tiny_gguf, tmp_path_factory):
    """A user with models in a folder, in Ollama's store and in LM Studio's."""
    with MockHub() as hub:
        hub.repos[REPO] = {FILE: tiny_gguf.read_bytes()}
        hub.repos["maker/checkpoint"] = tiny_llama()
        person = User(build.resolve() / "bin" / "onebit", tmp_path_factory.mktemp("home"), hub)
        person.models = person.folder / "models"
        for name in "alpha.gguf", "beta.gguf", "nested/weights-Q4_0.gguf", "nested/mmproj-F16.gguf", "../secret.gguf":
            put(person.models / name, tiny_gguf)
        put(person.models / "damaged.gguf", b"GGUF but no more")
        unknown_architecture(person.models / "exotic.gguf")
        write_tiny(person.models / "encoder.gguf")
        params = {"temperature": 0.25, "num_ctx": 2048, "stop": ["<end>"]}
        messages = [{"role": "user", "content": "Ahoy?"}, {"role": "assistant", "content": "Ahoy!"}]
        add_ollama(
            Path(person.env["OLLAMA_MODELS"]), "keeper", tiny_gguf, system=SYSTEM, params=params, messages=messages
        )
        add_lm_studio(person.folder, "maker/moss-GGUF", "moss-Q8_0.gguf", tiny_gguf)
        yield person


@pytest.fixture(scope="module")
def shared(person):
    with serve(person, "--models-dir", person.models, "--cors-origins", "*,https://app.test") as started:
        yield started


@pytest.fixture
def server(shared):
    """The module's server, with nothing loaded."""
    for name in loaded(shared):
        shared.call("/models/unload", {"model": name})
    return shared


def listed(server):
    return {model["id"]: model for model in server.call("/models")["data"]}


def loaded(server):
    return [name for name, model in listed(server).items() if model["status"]["value"] == "loaded"]


def ask(server, model, **fields):
    return server.call("/v1/chat/completions", {"model": model, "messages": user("Hello")}, **fields)


def ask_raw(server, model):
    return server.call("/completion", {"model": model, "prompt": "a", "n_predict": 1})


def refusal(call, *arguments, **options):
    with pytest.raises(ollama.ResponseError) as caught:
        call(*arguments, **options)
    return caught.value.status_code, caught.value.error


def test_every_store_is_listed_and_a_request_loads_its_model(server, person, tiny_gguf):
    models = listed(server)
    assert list(models) == LISTED and loaded(server) == []
    assert [model["source"] for model in models.values()] == ["folder"] * 3 + ["ollama", "lmstudio", "folder"]
    assert models["encoder"]["meta"]["purpose"] == "embedding" and models["alpha"]["size"] == tiny_gguf.stat().st_size
    assert server.call("/props")["role"] == "router"
    assert server.call("/props?model=nested")["model_alias"] == "nested"
    assert server.call("/tokenize", {"model": "beta", "content": "a"})["tokens"] and loaded(server) == []

    for name in "alpha", "keeper", "maker/moss-GGUF":
        assert ask(server, name)["usage"]["completion_tokens"] > 0
    assert len(server.call("/v1/embeddings", {"model": "encoder", "input": "a"})["data"][0]["embedding"]) == 32
    assert loaded(server) == ["alpha", "encoder", "keeper:latest", "maker/moss-GGUF:Q8_0"]
    assert server.metrics("alpha")["model_loaded"] == 1
    assert "gives embeddings, not text" in ask(server, "encoder", status=400)["message"]

    tags = server.ollama.list().models
    assert [tag.model for tag in tags] == [name if ":" in name else name + ":latest" for name in LISTED]
    assert (tags[0].details.family, tags[0].details.quantization_level) == ("qwen3", "Q1_0")
    assert abs(tags[0].modified_at.timestamp() - (person.models / "alpha.gguf").stat().st_mtime) < 1
    assert all(server.ollama.show(tag.model).capabilities for tag in tags)


def test_a_name_is_never_a_path_and_starts_no_download(server, person):
    person.hub.seen.clear()
    secret = person.folder / "secret.gguf"
    for name in str(secret), "secret.gguf", "./secret.gguf", "../secret", "models/alpha.gguf", REPO, "bonsai-8b":
        assert ask(server, name, status=404)["code"] == "model_not_found"
        assert server.call("/models/load", {"model": name}, status=404)
        assert refusal(server.ollama.show, name)[0] == refusal(server.ollama.delete, name)[0] == 404
    assert refusal(server.ollama.pull, str(secret))[0] in (400, 404)
    assert person.hub.seen == [] and secret.exists() and loaded(server) == []
    assert "'model'" in ask(server, None, status=400)["message"]
    assert "keeper:latest" in ask(server, "keeper:7b", status=404)["message"]


def test_the_conversion_of_a_local_folder_is_not_served(server, person):
    write_folder(person.folder / "private", tiny_llama())
    person("info", person.folder / "private")
    (name,) = (each for each, _ in person.names() if each.startswith(str(person.folder / "private")))
    assert list(listed(server)) == LISTED
    assert ask(server, name, status=404)["code"] == "model_not_found"
    assert refusal(server.ollama.delete, name)[0] == 404
    person("rm", name)


def test_a_model_that_cannot_run_says_why(server):
    assert "fernnet" in ask(server, "exotic", status=400)["message"]
    assert "cannot load damaged" in ask(server, "damaged", status=400)["message"]
    assert ask(server, "alpha")


def test_a_manifest_gives_the_system_prompt_and_the_parameters(server, person):
    def prompt(target, messages):
        return target.call("/apply-template", {"model": "keeper", "messages": messages})["prompt"]

    text = prompt(server, user("Hello"))
    assert text.index(SYSTEM) < text.index("Ahoy?") < text.index("Ahoy!") < text.index("Hello")
    own = prompt(server, [{"role": "system", "content": "Be brief."}, *user("Hello")])
    assert SYSTEM not in own and own.index("Be brief.") < own.index("Ahoy?")
    settings = server.call("/props?model=keeper")["default_generation_settings"]
    assert (settings["n_ctx"], settings["params"]["temperature"], settings["params"]["stop"]) == (2048, 0.25, ["<end>"])
    shown = server.ollama.show("keeper")
    assert {"temperature 0.25", 'stop "<end>"'} <= {" ".join(line.split()) for line in shown.parameters.splitlines()}
    with serve(person, "keeper", "--temp", 0.5) as named:
        assert prompt(named, user("Hello")) == text
        settings = named.call("/props")["default_generation_settings"]
        assert (settings["n_ctx"], settings["params"]["temperature"]) == (2048, 0.5)
        assert refusal(named.ollama.pull, REPO)[0] == refusal(named.ollama.delete, "keeper")[0] == 501


def test_num_ctx_raises_the_context_and_never_lowers_it(server):
    def context_after(num_ctx):
        server.ollama.generate("keeper", "Hello", options={"num_ctx": num_ctx})
        (entry,) = server.ollama.ps().models
        return entry.context_length

    trained = listed(server)["alpha"]["meta"]["n_ctx_train"]
    assert [context_after(size) for size in (512, 4096, 1024, 10**9)] == [2048, 4096, 4096, trained]


def test_load_unload_and_keep_alive(server):
    def minutes_left():
        (entry,) = server.ollama.ps().models
        assert entry.model == "alpha:latest" and entry.size > 0 and entry.size_vram == 0
        return round((entry.expires_at - datetime.now(UTC)) / timedelta(minutes=1))

    assert server.call("/models/load", {"model": "alpha"}) == {"success": True} and minutes_left() == 5
    assert server.ollama.generate("alpha", keep_alive="1h30m").done_reason == "load" and minutes_left() == 90
    assert server.ollama.chat("alpha", user("Hello"), keep_alive=-1).done and minutes_left() > 10**7
    assert server.ollama.chat("alpha", keep_alive=0).done_reason == "unload" and server.ollama.ps().models == []
    assert server.ollama.chat("alpha", user("Hello")).done and minutes_left() == 5
    for keep_alive in 0, "100ms":
        assert server.ollama.generate("alpha", "Hello", keep_alive=keep_alive).eval_count > 0
        wait_for(lambda: loaded(server) == [])
    for bad in "5", "soon", "1.2.3s", "":
        assert refusal(server.ollama.generate, "alpha", keep_alive=bad)[0] == 400
    assert server.call("/models/unload", {"model": "beta"}) == {"success": True}


def test_an_unload_waits_for_the_running_answer(server):
    body = {"model": "alpha", "prompt": "a", "n_predict": 300, "ignore_eos": True, "stream": True}
    with contextlib.closing(server.send("/completion", body)) as connection:
        response = connection.getresponse()
        response.readline()
        server.call("/models/unload", {"model": "alpha"})
        assert loaded(server) == [] and '"tokens_predicted":300' in response.read().decode()


def test_a_replaced_file_is_served_anew(server, person, tiny_gguf):
    path = put(person.models / "changing.gguf", tiny_gguf)
    try:
        assert ask(server, "changing")
        write_tiny(person.folder / "next.gguf").replace(path)
        wait_for(lambda: server.fetch("/v1/embeddings", {"model": "changing", "input": "a"}).status == 200)
    finally:
        server.call("/models/unload", {"model": "changing"})
        path.unlink()


def test_a_decoder_that_names_a_pooling_gives_embeddings(server, person, tiny_gguf, tmp_path):
    person("convert", tiny_gguf, "-o", tmp_path / "plain.gguf", "--type", "F32")
    metadata, tensors = read_gguf(tmp_path / "plain.gguf")
    path = person.models / "pooled.gguf"
    write_gguf(path, metadata | {"qwen3.pooling_type": 3}, tensors)
    try:
        assert listed(server)["pooled"]["meta"]["purpose"] == "embedding"
        assert len(server.ollama.embed("pooled", "a", keep_alive=0).embeddings[0]) == 256
    finally:
        path.unlink()


def test_models_take_turns_within_the_memory_budget(person):
    with serve(person, "--models-dir", person.models, "--memory-budget", "40M", "--sleep-idle-seconds", -1) as server:
        names = ["alpha", "beta", "nested"] * 3
        with ThreadPoolExecutor(len(names)) as pool:
            assert [reply["model"] for reply in pool.map(lambda name: ask(server, name), names)] == names
        ask(server, "alpha")
        server.ollama.embed("encoder", "a")
        entries = server.ollama.ps().models
        assert sorted(model.model for model in entries) == ["alpha:latest", "encoder:latest"]
        assert sum(model.size for model in entries) < 40 << 20
        assert "to make room" in server.log()
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE) == 0


def test_a_model_that_can_never_fit_is_described_and_refused(person):
    with serve(person, "--models-dir", person.models, "--memory-budget", "16M", "-c", 32768) as server:
        server.ollama.embed("encoder", "a")
        assert "completion" in server.ollama.show("alpha").capabilities
        assert "does not fit" in ask(server, "alpha", status=500)["message"]
        assert loaded(server) == ["encoder"]


def test_a_load_that_finds_less_memory_than_planned_unloads_the_others(build, tiny_gguf, tmp_path):
    models = [{"name": "first", "model": "1", "preload": True}, {"name": "second", "model": "1!"}]
    config = put(tmp_path / "config.json", {"version": 1, "models": models})
    with running(build / "tests" / "scripted_server", tiny_gguf, "--config", config) as server:
        assert loaded(server) == ["first"]
        assert ask_raw(server, "second") and loaded(server) == ["second"]
        assert ask_raw(server, "first") and loaded(server) == ["first", "second"]


def test_models_max_and_no_autoload(person):
    with serve(person, "--models-dir", person.models, "--models-max", 1, "--no-models-autoload") as server:
        assert "is not loaded" in ask(server, "alpha", status=400)["message"]
        for name in "alpha", "beta":
            server.call("/models/load", {"model": name})
            assert ask(server, name) and loaded(server) == [name]


def test_flags_that_need_a_model_stop_the_start(person):
    assert "--alias" in person("serve", "--alias", "x", status=2)
    assert "--models-dir" in person("serve", "keeper", "--models-dir", person.models, status=2)
    assert "--models-dir" in person("serve", "--models-dir", "absent", status=2)
    assert "unknown device" in person("serve", "--port", 0, "--device", "abacus", status=2)


def open_files(server):
    return Path(f"/proc/{server.process.pid}/maps").read_text()


def test_pull_then_use_then_delete(server, person, tiny_gguf):
    reports = list(server.ollama.pull(f"hf.co/{REPO}:Q4_K_M", stream=True))
    assert (reports[0].status, reports[-1].status) == ("pulling manifest", "success")
    bar = [report for report in reports if report.digest][-1]
    assert bar.completed == bar.total == tiny_gguf.stat().st_size and len(bar.digest) == len("sha256:") + 64
    name = f"{REPO}:Q4_K_M"
    assert listed(server)[name]["can_remove"] and server.ollama.chat(f"hf.co/{name}", user("Hello")).done
    assert str(person.cache) in open_files(server)

    assert server.ollama.delete(name).status == "success"
    assert list(listed(server)) == LISTED and person.blobs() == []
    assert ask(server, name, status=404)
    wait_for(lambda: str(person.cache) not in open_files(server))  # or the disk's space would not be freed


def test_safetensors_are_converted_on_first_use(server, person):
    name = "maker/checkpoint"
    assert server.ollama.pull(name).status == "success"
    person.hub.seen.clear()
    assert server.ollama.generate(name, "Hello", raw=True).eval_count > 0
    assert [each for each in listed(server) if each not in LISTED] == [name] and person.hub.seen == []
    assert server.ollama.delete(name).status == "success" and person.conversions() == person.blobs() == []


def test_a_pull_ends_with_its_client_and_a_later_one_resumes(server, person):
    person.hub.faults[FILE] = [{"stall": 100_000}]
    with contextlib.closing(server.send("/api/pull", {"model": REPO})) as connection:
        response = connection.getresponse()
        assert response.headers["Content-Type"] == "application/x-ndjson"
        person.wait_for_partial(100_000)
        assert ask(server, "alpha")
        response.close()
    server.wait_for_metrics(requests_open=0)
    assert list(listed(server)) == LISTED
    assert server.ollama.pull(REPO).status == "success" and person.hub.downloads()[-1].range == "bytes=100000-"
    server.ollama.delete(REPO)
    assert refusal(server.ollama.pull, "maker/absent")[0] == 404
    assert "maker/absent" in refusal(lambda: list(server.ollama.pull("maker/absent", stream=True)))[1]


def test_other_programs_models_are_never_changed(server, person):
    stores = person.models, person.folder / ".ollama", person.folder / ".lmstudio"
    before = snapshot(*stores)
    person.hub.seen.clear()
    for name in "alpha", "keeper:latest", "maker/moss-GGUF:Q8_0":
        assert not listed(server)[name]["can_remove"] and refusal(server.ollama.delete, name)[0] == 400
        assert server.ollama.pull(name).status == "success"
    assert snapshot(*stores) == before and person.hub.seen == []


def store_statuses(server, **headers):
    """The statuses of a pull and a delete that change nothing. 200 and 400 mean that they were let in."""
    pull = server.fetch("/api/pull", {"model": "keeper", "stream": False}, **headers)
    delete = server.fetch("/api/delete", {"model": "keeper"}, method="DELETE", **headers)
    assert isinstance(json.loads(delete.text)["error"], str)
    return pull.status, delete.status


def test_only_the_machines_own_clients_pull_and_delete_without_a_key(server):
    for origin in f"http://127.0.0.1:{server.port}", "https://app.test":
        assert store_statuses(server, Origin=origin) == (200, 400)
    for headers in (
        {"Origin": "https://other.test", "Content_Type": "text/plain"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Host": "rebound.test", "Origin": "http://rebound.test"},
        {"X_Forwarded_For": "192.0.2.1"},
    ):
        assert server.fetch("/api/tags", **headers).status == 200  # --cors-origins has *
        assert store_statuses(server, **headers) == (403, 403)
    assert server.fetch("/api/pull?model=keeper").status == 405


def test_off_loopback_pull_and_delete_need_a_key(person):
    with serve(person, "--host", "0.0.0.0") as server:
        assert store_statuses(server) == (403, 403) and ask(server, "keeper")
    with serve(person, "--host", "0.0.0.0", "--api-key", "fern") as server:
        assert store_statuses(server) == (401, 401)
        assert store_statuses(server, Authorization="Bearer fern") == (200, 400)
        assert store_statuses(server, Authorization="Bearer fern", Origin="https://other.test") == (403, 403)
