"""deploy/haproxy.cfg in a real HAProxy, in front of two servers."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import ROOT
from servers import PATIENCE, events, serving, wait_for

HAPROXY = shutil.which("haproxy", path=f"{ROOT}/build/haproxy/usr/sbin:{os.environ['PATH']}")
pytestmark = pytest.mark.skipif(not HAPROXY, reason="haproxy is absent; `scripts/setup.sh pytest` installs it")
SYSTEM = {"role": "system", "content": "Everyone shares this prompt. " * 50}


class Cluster:
    def __init__(self, port, replicas):
        self.port = port
        self.replicas = replicas

    @contextlib.contextmanager
    def post(self, messages, headers=None, **fields):
        body = {"messages": messages, "max_tokens": 4, "temperature": 0, "ignore_eos": True, **fields}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            connection.request("POST", "/v1/chat/completions", json.dumps(body), headers or {})
            response = connection.getresponse()
            assert response.status == 200, response.read()
            yield response

    def ask(self, messages, headers=None, **fields):
        """Returns the name of the replica that answered, and its reply."""
        with self.post(messages, headers, **fields) as response:
            return response.headers["X-Replica"], json.load(response)


@pytest.fixture
def cluster(build, tiny_gguf, tmp_path):
    with contextlib.ExitStack() as stack:
        flags = ["-c", 8192, "-t", 1, "-np", 1]
        replicas = {f"replica{i}": stack.enter_context(serving(build, tiny_gguf, *flags)) for i in (1, 2)}
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        config = (ROOT / "deploy/haproxy.cfg").read_text()
        addresses = [f"fd@{listener.fileno()}", *(f"127.0.0.1:{replica.port}" for replica in replicas.values())]
        for port, address in enumerate(addresses, 8080):
            assert config.count(f"127.0.0.1:{port}\n") == 1
            config = config.replace(f"127.0.0.1:{port}\n", f"{address}\n")
        (tmp_path / "haproxy.cfg").write_text(config)
        process = stack.enter_context(
            subprocess.Popen([HAPROXY, "-db", "-f", tmp_path / "haproxy.cfg"], pass_fds=[listener.fileno()])
        )
        stack.callback(process.kill)
        port = listener.getsockname()[1]
        listener.close()
        yield Cluster(port, replicas)


def opening(number, system=False, parts=False):
    text = f"Conversation {number} is about " + "something long enough to be cached " * 3
    return [SYSTEM] * system + [{"role": "user", "content": [{"type": "text", "text": text}] if parts else text}]


def continued(messages, reply):
    return [*messages, reply["choices"][0]["message"], {"role": "user", "content": "Go on."}]


def test_conversations_spread_and_each_stays(cluster):
    for system, parts in [(False, False), (False, True), (True, False), (True, True)]:
        homes = set()
        for number in range(12):
            messages = opening(f"{number} {parts}", system, parts)
            home, reply = cluster.ask(messages)
            homes.add(home)
            for _ in range(2):
                messages, earlier = continued(messages, reply), reply["usage"]["prompt_tokens"]
                replica, reply = cluster.ask(messages)
                assert replica == home
                assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] > earlier - 32
        assert homes == set(cluster.replicas)


def test_a_body_past_the_buffer_stays(cluster):
    for number in range(8):
        assert cluster.ask(opening(number), padding="x" * 300_000)[0] == cluster.ask(opening(number))[0]


def test_the_header_decides(cluster):
    homes = [{cluster.ask(opening(n), {"X-Conversation-Id": f"chat{i}"})[0] for n in range(4)} for i in range(12)]
    assert all(len(home) == 1 for home in homes)
    assert set.union(*homes) == set(cluster.replicas)


def test_one_replica_killed_midway(cluster):
    before = [cluster.ask(opening(number)) for number in range(12)]
    doomed = before[0][0]
    (survivor,) = set(cluster.replicas) - {doomed}
    victim = cluster.replicas[doomed]

    with ThreadPoolExecutor(1) as pool, cluster.post(opening(0), stream=True, max_tokens=8000) as response:
        stream = events(response)
        next(stream)
        queued = pool.submit(cluster.ask, opening(0))
        wait_for(lambda: victim.metrics()["requests_open"] == 2)
        victim.process.kill()

        # The stream breaks off visibly. The request that had no answer yet gets the same one from the other replica.
        with contextlib.suppress(http.client.IncompleteRead, ConnectionError, json.JSONDecodeError):
            assert "[DONE]" not in stream
        replica, reply = queued.result()
        assert (replica, reply["choices"]) == (survivor, before[0][1]["choices"])

    for number, (home, earlier) in enumerate(before):
        replica, reply = cluster.ask(continued(opening(number), earlier))
        assert replica == survivor
        if home == survivor:
            assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] > earlier["usage"]["prompt_tokens"] - 32
