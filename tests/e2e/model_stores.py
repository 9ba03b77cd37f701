"""Lays out the model stores of Ollama, LM Studio and llama.cpp as those programs do."""

import hashlib
import json
from pathlib import Path

LAYER = "application/vnd.ollama.image."


def content(source):
    if isinstance(source, Path):
        return source.read_bytes()
    return source if isinstance(source, bytes) else (source if isinstance(source, str) else json.dumps(source)).encode()


def put(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content(source))
    return path


def ollama_blob(store, source):
    return store / "blobs" / f"sha256-{hashlib.sha256(content(source)).hexdigest()}"


def add_ollama(store, name, model=None, **layers):
    """Adds [[HOST/]NAMESPACE/]MODEL[:TAG] and returns its manifest. Further layers are system, params, template,
    messages, adapter and so on; each is a path, bytes, text or a value for JSON."""

    def layer(media_type, source):
        blob = put(ollama_blob(store, source), source)
        return {"mediaType": media_type, "digest": blob.name.replace("-", ":"), "size": blob.stat().st_size}

    path, _, tag = name.partition(":")
    parts = path.split("/")
    parts = ["registry.ollama.ai", "library"][: 3 - len(parts)] + parts
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": layer("application/vnd.docker.container.image.v1+json", {"model_format": "gguf"}),
        "layers": [layer(LAYER + kind, each) for kind, each in {"model": model, **layers}.items() if each is not None],
    }
    return put(store.joinpath("manifests", *parts, tag or "latest"), manifest)


def add_lm_studio(home, repo, file, model):
    return put(home / ".lmstudio" / "models" / repo / file, model)


def add_llama_cpp(cache, repo, file, model, tag=None):
    """Adds to the flat cache of earlier releases. With `tag`, it also writes the manifest that -hf left."""
    if tag:
        put(cache / f"manifest={repo.replace('/', '=')}={tag}.json", {"ggufFile": {"rfilename": file}})
    path = put(cache / f"{repo}/{file}".replace("/", "_"), model)
    put(path.with_name(path.name + ".etag"), '"0"')
    return path


def snapshot(*folders):
    """All that a change to these folders could show in."""
    paths = [path for folder in folders for path in (folder, *folder.rglob("*"))]
    return {path: (path.lstat().st_size, path.lstat().st_mtime_ns, path.lstat().st_ctime_ns) for path in paths}
