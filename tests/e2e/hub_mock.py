"""A stand-in for the Hugging Face Hub on loopback, which can be told to misbehave."""

import hashlib
import json
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


@dataclass
class Seen:
    method: str
    target: str
    range: str | None
    authorization: str | None


def is_large(path):
    return path.endswith((".gguf", ".safetensors"))


def blob_name(path, data):
    if is_large(path):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", headers=None, send=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Connection": "close", **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:send])

    def do_GET(self):
        hub = self.server
        hub.seen.append(Seen(self.command, self.path, self.headers["Range"], self.headers["Authorization"]))
        url = urlsplit(self.path)
        parts = unquote(url.path).strip("/").split("/")
        listing = parts[0] == "api"
        repo = "/".join(parts[2:4] if listing else parts[:2])
        if self.headers["Authorization"] == f"Bearer {hub.stale_token}":
            self.reply(401, b"no", {"X-Error-Message": "Invalid credentials in Authorization header"})
        elif hub.refuse_files and not listing:
            self.reply(hub.refuse_files, b"no")
        elif hub.refuse:
            self.reply(hub.refuse, b"no")
        elif repo not in hub.repos:
            self.reply(404, b"no", {"X-Error-Message": "Repository not found"})
        elif listing:
            self.list_files(repo, int(parse_qs(url.query).get("cursor", [0])[0]))
        elif "/".join(parts[4:]) not in hub.repos[repo] or parts[3] not in ("main", hub.commit_of(repo)):
            self.reply(404, b"no", {"X-Error-Code": "EntryNotFound"})
        else:
            self.send_file(repo, "/".join(parts[4:]))

    do_HEAD = do_GET

    def list_files(self, repo, start):
        hub = self.server
        entries = [{"type": "directory", "oid": "0" * 40, "size": 0, "path": "folder"}]
        for path, data in hub.repos[repo].items():
            entry = {"type": "file", "path": path, "size": len(data), "oid": blob_name("", data)}
            if is_large(path):
                entry["lfs"] = {"oid": blob_name(path, data), "size": len(data), "pointerSize": 134}
            entries.append(hub.edit_entry(entry))
        end = start + hub.page_size
        link = f'<{hub.link_base or hub.url}/api/models/{repo}/tree/main?recursive=true&cursor={end}>; rel="next"'
        body = hub.listing_body or json.dumps(entries[start:end]).encode()
        self.reply(200, body, {"Link": link} if end < len(entries) else {})

    def send_file(self, repo, path):
        hub = self.server
        data = hub.repos[repo][path]
        headers = {"X-Repo-Commit": hub.commit_of(repo), "ETag": f'"{blob_name(path, data)}"'} if hub.is_origin else {}
        if hub.redirect_to:
            return self.reply(302, b"moved", {**headers, "Location": hub.redirect_to + self.path})
        faults = hub.faults.get(path) if self.command == "GET" else None
        fault = faults.pop(0) if faults else {}
        if "status" in fault:
            return self.reply(fault["status"], b"trouble", fault.get("headers"))
        data = fault.get("data", data)
        status = 200
        if self.headers["Range"] and not hub.ignore_range:
            start = fault.get("start", int(self.headers["Range"].removeprefix("bytes=").rstrip("-")))
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
            status, data = 206, data[start:]
        self.reply(status, data, headers, fault.get("cut", fault.get("stall")))
        if "stall" in fault:
            hub.release.wait(60)
            self.wfile.write(data[fault["stall"] :])


class MockHub(ThreadingHTTPServer):
    """`faults[path]` is a list with one entry for each coming GET of that file, which may hold:
    status and headers (answer with them), data (send that instead), start (of the range),
    cut (hang up after so many bytes), stall (after so many bytes, wait for `release`)."""

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.repos = {}  # owner/repo -> path -> bytes
        self.seen = []
        self.faults = {}
        self.release = threading.Event()
        self.refuse = self.redirect_to = self.link_base = self.listing_body = self.commit = None
        self.stale_token = self.refuse_files = None
        self.ignore_range = False
        self.is_origin = True
        self.page_size = 1000
        self.edit_entry = lambda entry: entry
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose

    def __exit__(self, *exception):
        self.release.set()
        self.shutdown()
        self.server_close()

    def commit_of(self, repo):
        return self.commit or hashlib.sha1(repr(sorted(self.repos[repo].items())).encode()).hexdigest()

    def downloads(self):
        return [seen for seen in self.seen if seen.method == "GET" and "/resolve/" in seen.target]
