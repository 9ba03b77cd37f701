"""scripts/load_bench.py against a server with a tiny model, including the soak test."""

import json
import subprocess
import sys

import pytest
from conftest import ROOT
from servers import serving


@pytest.fixture(scope="module")
def server(build, tiny_gguf):
    # Too few KV pages for sixteen long requests, so that some wait and some are preempted.
    with serving(build, tiny_gguf, "-c", 1024, "--cache-tokens", 2048, "-t", 1) as started:
        yield started


def load_bench(server, *arguments, status=0):
    command = [sys.executable, ROOT / "scripts/load_bench.py", *arguments, "--url", f"http://127.0.0.1:{server.port}"]
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout) if result.stdout else result.stderr


def test_soak(server):
    rested = load_bench(server, "soak", "--requests", 200, "--pid", server.process.pid)["resident_mib"][-1]
    before = server.metrics()
    result = load_bench(server, "soak", "--requests", 2000, "--clients", 64, "--pid", server.process.pid)
    assert result["outcomes"] == {"answered": 1560, "dropped": 400, "refused": 40}
    assert result["pages_in_use"] == 0
    assert result["resident_mib"][-1] - rested < 2, (rested, result["resident_mib"])
    after = server.wait_for_metrics(requests_open=0, requests_processing=0, requests_deferred=0)
    assert after["requests_failed_total"] == 0
    assert after["requests_cancelled_total"] - before["requests_cancelled_total"] > 200
    assert after["prompt_tokens_cached_total"] > before["prompt_tokens_cached_total"]


def test_streams_count_the_servers_tokens(server):
    before = server.metrics()["tokens_predicted_total"]
    rows = load_bench(server, "streams", "--concurrency", 1, 4, "--tokens", 50, "--repetitions", 1)["streams"]
    assert [(row["streams"], row["tokens"]) for row in rows] == [(1, 50), (4, 200)]
    server.wait_for_metrics(tokens_predicted_total=before + 4 + 250)  # 4 to warm up


def test_second_turn_comes_from_the_cache(server):
    first, second = load_bench(server, "turn", "--prompt-tokens", 800)["turns"]
    assert 720 < first["prompt_tokens"] < 880
    assert first["cached_tokens"] < 32
    assert second["cached_tokens"] > first["prompt_tokens"] - 32


def test_failures_are_reported(build, tiny_gguf):
    with serving(build, tiny_gguf, "-c", 64) as small:
        assert "status 400" in load_bench(small, "turn", status=1)
        outcomes = load_bench(small, "soak", "--requests", 20, "--clients", 4, status=1)["outcomes"]
        assert any(outcome.startswith("failed: status 400") for outcome in outcomes)
