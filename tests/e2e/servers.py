"""Starts a server for a test, and sends it requests."""

import contextlib
import functools
import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import anthropic
import openai
from prometheus_client.parser import text_string_to_metric_families

PATIENCE = 120  # seconds; only a test that is failing waits this long


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def say(text):
    """Returns the prompt text that makes tests/tools/scripted_server.cpp answer with `text`."""
    return f"say:{text.encode().hex()};"


def user(text):
    return [{"role": "user", "content": text}]


def events(response):
    """Yields the data of each server-sent event, as it arrives."""
    deadline = time.monotonic() + PATIENCE  # heartbeats keep the socket's timeout from firing
    for line in response:
        assert time.monotonic() < deadline, "the stream did not end"
        if line.startswith(b"data: "):
            text = line[6:].decode().strip()
            yield text if text == "[DONE]" else json.loads(text)


class Server:
    def __init__(self, process, log_path):
        self.process = process
        self.log_path = log_path

        def port():
            assert process.poll() is None, self.log()
            return re.search(r"listening on http://(?:127\.0\.0\.1|0\.0\.0\.0):(\d+)\n", self.log())

        self.port = int(wait_for(port)[1])
        self.client = self.client_with("none")

    def client_with(self, key):
        return openai.OpenAI(base_url=f"http://127.0.0.1:{self.port}/v1", api_key=key, max_retries=0, timeout=PATIENCE)

    @functools.cached_property
    def anthropic(self):
        url = f"http://127.0.0.1:{self.port}"
        return anthropic.Anthropic(base_url=url, api_key="none", max_retries=0, timeout=PATIENCE)

    def chat(self, messages, model="any", **options):
        return self.client.chat.completions.create(model=model, messages=messages, **options)

    def log(self):
        return self.log_path.read_text()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def send(self, path, body=None, method=None, **headers):
        """Sends a request and returns the connection, without waiting for the response."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        return connection

    def fetch(self, path, body=None, **options):
        """Returns the response, with its whole body as `text`."""
        with contextlib.closing(self.send(path, body, **options)) as connection:
            response = connection.getresponse()
            response.text = response.read().decode()
            return response

    def call(self, path, body=None, status=200, **options):
        response = self.fetch(path, body, **options)
        assert response.status == status, response.text
        result = json.loads(response.text)
        assert status == 200 or list(result["error"])[:4] == ["message", "type", "param", "code"]
        return result if status == 200 else result["error"]

    def stream(self, path, body):
        with contextlib.closing(self.send(path, {**body, "stream": True})) as connection:
            return list(events(connection.getresponse()))

    def metrics(self, model=None):
        families = text_string_to_metric_families(self.fetch("/metrics").text)
        samples = [each for family in families for each in family.samples if each.labels.get("model", model) == model]
        return {sample.name.split(":")[1]: sample.value for sample in samples}

    def wait_for_metrics(self, model=None, **wanted):
        return wait_for(lambda: (now := self.metrics(model)).items() >= wanted.items() and now)


@contextlib.contextmanager
def running(*command, env=None):
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen([*map(str, command)], stderr=log, env={**os.environ, **(env or {})})
        try:
            yield Server(process, Path(log.name))
        finally:
            process.kill()
            process.wait()


def serving(build, model, *flags, env=None):
    return running(build / "bin" / "onebit-server", "-m", model, "--port", 0, "--device", "cpu", *flags, env=env)
