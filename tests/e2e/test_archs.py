"""`onebit archs`: the registry, the page made from it, and the census against a stand-in for the Hub's listing."""

import json
import math
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from huggingface_hub import HfApi

PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference" / "models.md"


def test_the_page_is_current(onebit):
    table = onebit("archs", "--markdown").stdout
    assert f"-->\n\n{table}\n" in PAGE.read_text(), (
        "replace the table in docs/reference/models.md with `onebit archs --markdown`"
    )


def test_text_and_json_list_the_same(onebit):
    listed = {each["name"]: each for each in json.loads(onebit("archs", "--json").stdout)}
    assert [line.split()[0] for line in onebit("archs").stdout.splitlines() if line[0] != " "] == list(listed)
    assert "Qwen3_5ForConditionalGeneration" in listed["qwen35"]["classes"]
    assert listed["gpt2"]["checked"]["real_weights"] and not listed["zaya1"]["checked"]["real_weights"]


def model(number, downloads, classes=None, **more):
    config = {} if classes is None else {"config": {"architectures": classes}}
    return {"id": f"maker/{number}", "pipeline_tag": "text-generation", "downloads": downloads, **config, **more}


MODELS = [
    model(0, 500, ["LlamaForCausalLM"]),
    model(1, 200, ["OPTForCausalLM"]),
    model(2, 100, gguf={"architecture": "qwen35"}),
    model(3, 90, gguf={"architecture": "rwkv7"}),
    model(4, 60, ["OPTForCausalLM"]),
    model(5, 40, ["OwnClass"], gguf={"architecture": "llama"}),
    model(6, 10, ["\x1b[2J"]),
    model(7, 5),
    model(8, 4, "LlamaForCausalLM"),
    model(9, None, [7]),
    model(10, 900, ["ViTModel"], pipeline_tag="image-classification"),
]


class Listing(BaseHTTPRequestHandler):
    """GET /api/models as documented: a Link to the next page, and a quota for each fixed window of time."""

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        hub = self.server
        if time.monotonic() >= hub.window_ends:
            hub.window_ends, hub.left = time.monotonic() + 1, hub.quota
        status = hub.statuses.pop(0) if hub.statuses else 200 if hub.left > 0 else 429
        hub.left = max(0, hub.left - 1) if status != 429 else 0
        hub.seen.append(status)
        headers = {
            "RateLimit": f'"api";r={hub.left};t={hub.reset or math.ceil(hub.window_ends - time.monotonic())}',
            "RateLimit-Policy": f'"fixed window";"api";q={hub.quota};w=1',
        }
        body = json.dumps(self.page(headers) if status == 200 else {"error": "no"}).encode()
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(hub.body or body)

    def page(self, headers):
        query = parse_qs(urlsplit(self.path).query)
        assert urlsplit(self.path).path == "/api/models" and query["sort"] == ["downloads"]
        models = [each for each in MODELS if [each["pipeline_tag"]] == query["pipeline_tag"]]
        start = 0 if self.server.loops else int(query.get("cursor", [0])[0])
        end = start + min(3, int(query.get("limit", [3])[0]))
        if end < len(models):
            headers["Link"] = f'<{self.server.url}/api/models?{urlencode({**query, "cursor": end}, True)}>; rel="next"'
        return [{key: each[key] for key in ("id", *query["expand"]) if key in each} for each in models[start:end]]


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Listing) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        vars(server).update(quota=100, window_ends=0, seen=[], statuses=[], body=None, loops=False, reset=None)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def census(onebit, hub):
    env = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": "", "no_proxy": "127.0.0.1"}
    return lambda *options, status=0: onebit("archs", "--census", *options, env=env, status=status)


def test_the_hubs_own_client_pages_through_the_stand_in(hub):
    found = HfApi(hub.url, token=False).list_models(
        pipeline_tag="text-generation", sort="downloads", expand=["downloads"]
    )
    assert [each.id for each in found] == [each["id"] for each in MODELS[:10]]


def test_census(census):
    report = json.loads(census("--json", "--top", 1).stdout)
    assert report == {
        "models": 10,
        "unstated": 3,
        "mapped": 3,
        "share_of_models": pytest.approx(3 / 7),
        "share_of_downloads": pytest.approx(0.64),
        "lacking": [{"name": "OPTForCausalLM", "models": 2, "downloads": 260}],
    }
    text = census().stdout
    assert "42.9%" in text and "gguf:rwkv7" in text and "\x1b" not in text


def test_a_limit_stops_the_paging(census, hub):
    assert json.loads(census("--json", "--limit", 4).stdout)["models"] == 4
    assert hub.seen == [200, 200]


def test_the_quota_is_never_exceeded(census, hub):
    hub.quota = 2
    assert json.loads(census("--json").stdout)["models"] == 10
    assert hub.seen == [200] * 4


def test_a_refusal_is_waited_out(census, hub):
    hub.statuses = [200, 429, 503]
    assert json.loads(census("--json").stdout)["models"] == 10
    assert hub.seen.count(429) == 1


@pytest.mark.parametrize(
    "fault, words",
    [
        ({"body": b"<html>Sign in</html>"}, "not a list of models"),
        ({"body": b"[1]"}, "no id"),
        ({"loops": True}, "repeats a page"),
        ({"statuses": [200, 403]}, "HTTP 403"),
        ({"statuses": [429], "reset": 86400}, "HTTP 429"),
    ],
)
def test_a_broken_listing_gives_an_error_and_no_figures(census, hub, fault, words):
    vars(hub).update(fault)
    result = census(status=1)
    assert words in result.stderr and not result.stdout
