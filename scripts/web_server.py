#!/usr/bin/env python3
"""Serves the browser's demo page on this machine, with the headers that threads need, and any models beside it."""

import argparse
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

ROOT = Path(__file__).resolve().parents[1]
ISOLATION = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}


class Handler(SimpleHTTPRequestHandler):
    """The site's files, and each model as /models/NAME."""

    extensions_map = {".js": "text/javascript", ".wasm": "application/wasm"}

    def __init__(self, *arguments: Any, site: Path, models: list[Path], isolated: bool) -> None:
        self.models = {f"/models/{path.name}": path for path in models}
        self.isolated = isolated
        super().__init__(*arguments, directory=site)

    def translate_path(self, path: str) -> str:
        return str(self.models.get(unquote(urlsplit(path).path)) or super().translate_path(path))

    def end_headers(self) -> None:
        for name, value in {"Cache-Control": "no-store", **(ISOLATION if self.isolated else {})}.items():
            self.send_header(name, value)
        super().end_headers()

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # a download was cancelled
            pass

    def log_message(self, *_arguments: Any) -> None:
        pass


@contextmanager
def serving(
    site: Path, models: list[Path], isolated: bool = True, port: int = 0, handler: type[Handler] = Handler
) -> Iterator[str]:
    """Gives the page's address."""
    with ThreadingHTTPServer(
        ("127.0.0.1", port), partial(handler, site=site, models=models, isolated=isolated)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--site", type=Path, default=ROOT / "build/web/site")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--no-isolation", action="store_true", help="leave the headers out, as most hosts do")
    options = parser.parse_args()
    if not (options.site / "onebit/engine.wasm").is_file():
        parser.error(f"{options.site} is not built; run `make web`")
    if missing := [str(path) for path in options.models if not path.is_file()]:
        parser.error(f"not a file: {', '.join(missing)}")
    try:
        with serving(options.site, options.models, not options.no_isolation, options.port) as url:
            print(
                "\n".join(f"{url}?model=models/{quote(quote(path.name))}" for path in options.models) or url, flush=True
            )
            threading.Event().wait()
    except OSError as error:
        parser.error(f"cannot serve on port {options.port}: {error.strerror}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
