"""Stands in for `flm serve` in tests, with its flags, files and replies. It computes nothing on an NPU.

STAND_IN_LOG names a file for what it is given, and STAND_IN_START how it starts. A prompt that holds `say:HEX;` is
answered with that text, in which DIE, HANG, DROP and FAIL act. Any other is answered by onebit's CPU (STAND_IN_ONEBIT).
"""

import argparse
import json
import os
import re
import select
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from jinja2 import Template
from tokenizers import Tokenizer

if sys.argv[2:] == ["version", "--json"]:
    print(os.environ.get("STAND_IN_VERSION", '{ "version": "0.9.45" }'))
    sys.exit()

parser = argparse.ArgumentParser()
parser.add_argument("prefix")
parser.add_argument("command", choices=["serve"])
parser.add_argument("tag")
for flag in ["--host", "--port", "--ctx-len", "--cors", "--socket"]:
    parser.add_argument(flag, required=True)
flags = parser.parse_args()


def note(**facts):
    with Path(os.environ["STAND_IN_LOG"]).open("a") as file:
        file.write(json.dumps(facts) + "\n")


listed = json.loads(Path(os.environ[f"{flags.prefix}_CONFIG_PATH"]).read_text())
entry = listed["models"][flags.tag.split(":")[0]][flags.tag.split(":")[1]]
folder = Path(os.environ[f"{flags.prefix}_MODEL_PATH"], listed["model_path"], entry["name"])
assert all((folder / name).exists() for name in entry["files"])
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
tokenizer_config = json.loads((folder / "tokenizer_config.json").read_text())
start = os.environ.get("STAND_IN_START")


def reply_to(prompt, limit):
    """Pieces of text, and the reason that they end."""
    if scripted := re.search(r"say:(\w*);", prompt):
        parts = re.findall(r"DIE|HANG|DROP|FAIL|#\d+|.", bytes.fromhex(scripted[1]).decode(), re.DOTALL)
        return [tokenizer.id_to_token(int(part[1:])) if part[0] == "#" else part for part in parts], "stop"
    model = os.environ.get("STAND_IN_MODEL", (folder / "model.q4nx").resolve().parent)
    command = [os.environ["STAND_IN_ONEBIT"], "run", model, "--raw", "-p", prompt, "-n", str(limit), "--temp", "0"]
    command += ["--json", "--device", "cpu", "-t", "1"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    ids = [each for each in result["tokens"] if each not in tokenizer_config["eos_token_id"]]
    return [tokenizer.decode([each], skip_special_tokens=False) for each in ids], result["finish_reason"]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def whole(self, body):
        data = json.dumps(body).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(data), data))

    def event(self, text):
        data = f"data: {text}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def do_GET(self):
        assert self.path == "/api/ps"
        self.whole({"models": [{"name": "model-faker" if start == "unloaded" else flags.tag}]})

    def do_POST(self):
        assert self.path == "/v1/chat/completions"
        self.close_connection = True
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = Template(tokenizer_config["chat_template"]).render(messages=body["messages"])
        note(body=body, ids=tokenizer.encode(prompt, add_special_tokens=False).ids)
        pieces, reason = reply_to(prompt, body["max_tokens"])
        if pieces == ["FAIL"]:
            return self.whole({"error": "the device is busy"})
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        for piece in pieces:
            if piece == "DIE":
                os._exit(9)
            if piece == "HANG":
                select.select([self.connection], [], [])
                note(cancelled=True)
            if piece in ("HANG", "DROP"):
                return None
            self.event(json.dumps({"choices": [{"delta": {"content": piece}, "finish_reason": None}]}))
        self.event(json.dumps({"choices": [{"delta": {"content": None}, "finish_reason": reason}]}))
        self.event("[DONE]")
        return self.wfile.write(b"0\r\n\r\n")


note(pid=os.getpid(), flags=vars(flags), entry=entry, config=json.loads((folder / "config.json").read_text()))
if start == "dies":
    sys.exit("no such kernel")
time.sleep(0.5 if start == "slow" else 0)
server = HTTPServer((flags.host, int(flags.port)), Handler)  # like the runtime, it listens before it loads
time.sleep({"slow": 0.5, "hangs": 1000}.get(start, 0))
server.serve_forever()
