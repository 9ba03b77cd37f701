"""Downloads from a mock Hub that misbehaves, and with tokens, proxies and certificates."""

import os
import pty
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hub_mock import MockHub, blob_name
from hub_user import DATA, FILE, REPO, TOKEN, tiny_llama

# Bad networks


@pytest.mark.parametrize("ignore_range", [False, True])
def test_cut_connections_are_resumed(store, hub, ignore_range):
    hub.ignore_range = ignore_range
    cuts = [10_000, 20_000, 30_000, 40_000, 50_000]  # more than the retries allowed without progress
    hub.faults[FILE] = [{"cut": cut} for cut in cuts]
    assert store.pull().read_bytes() == DATA
    starts = cuts if ignore_range else np.cumsum(cuts)
    assert [seen.range for seen in hub.downloads()] == [None, *(f"bytes={start}-" for start in starts)]


def test_a_server_that_never_gets_further_is_given_up(store, hub):
    hub.ignore_range = True
    hub.faults[FILE] = [{"cut": 1000}] * 10
    assert "again to resume" in store("pull", REPO, status=1)
    assert len(hub.downloads()) == 4
    store.assert_nothing_whole()


@pytest.mark.parametrize("fault", [{"status": 503}, {"status": 429}, {"stall": 0}, {"data": DATA[:1000]}])
def test_passing_trouble_is_retried(store, hub, fault):
    hub.faults[FILE] = [fault]
    assert store.pull(HF_HUB_DOWNLOAD_TIMEOUT="1").read_bytes() == DATA
    assert len(hub.downloads()) == 2


@pytest.mark.parametrize("damage", [False, True])
def test_a_killed_download_leaves_nothing_whole_and_resumes(store, hub, damage):
    hub.faults[FILE] = [{"stall": 100_000}]
    with store.start("pull", REPO) as process:
        store.wait_for_partial(100_000)
        process.kill()
    store.assert_nothing_whole()
    assert store.names() == [(REPO, "partial")]
    if damage:
        next(store.cache.glob("*/blobs/*")).write_bytes(bytes(100_000))
    assert store.pull().read_bytes() == DATA
    assert [seen.range for seen in hub.downloads()] == [None, "bytes=100000-", *[None] * damage]
    assert store.blobs() == [blob_name(FILE, DATA)]


def test_two_processes_download_once(store, hub):
    hub.faults[FILE] = [{"stall": 100_000}]
    with store.start("pull", REPO) as first:
        store.wait_for_partial(100_000)
        with store.start("pull", REPO) as second:
            said = next((line for line in second.stderr if "Waiting" in line), "")
            hub.release.set()
            assert "Waiting for another process" in said
            assert [Path(each.communicate()[0].strip()).read_bytes() for each in (first, second)] == [DATA, DATA]
    assert len(hub.downloads()) == 1


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        ([{"data": DATA[::-1]}], "SHA-256"),
        ([{"data": DATA + b"more"}], "longer than"),
        ([{"cut": 1000}, {"start": 500}], "from byte 1000"),
    ],
    ids=["hash", "size", "range"],
)
def test_wrong_bytes_are_discarded(store, hub, faults, words):
    hub.faults[FILE] = list(faults)
    assert words in store("pull", REPO, status=1)
    assert store.blobs() == []
    store.assert_nothing_whole()


def test_small_files_are_checked_too(store, hub):
    files = hub.repos["maker/tiny"] = tiny_llama()
    hub.faults["config.json"] = [{"data": files["config.json"].upper()}]
    assert "git SHA-1" in store("pull", "maker/tiny", status=1)
    store.assert_nothing_whole("maker/tiny")


@pytest.mark.parametrize(("status", "words"), [(401, "HF_TOKEN"), (403, "gated"), (404, "has no " + REPO)])
def test_a_refusal_is_one_line_and_final(store, hub, status, words):
    hub.refuse = status
    said = store("pull", REPO, status=1)
    assert words in said and f"HTTP {status}" in said and said.count("\n") == 1
    assert len(hub.seen) == 1
    assert not store.cache.exists()


@pytest.mark.parametrize(
    "body", [b"<html>Log in to this network</html>", b"{}", b'[{"type": "file"}]', b"[" * 200_000], ids=len
)
def test_a_reply_that_is_no_listing(store, hub, body):
    hub.listing_body = body
    assert "not a list of files" in store("pull", REPO, status=1)


def test_disk_space_is_checked_first(store, hub):
    size = shutil.disk_usage(store.folder).free + (1 << 40)
    hub.edit_entry = lambda entry: entry | {"lfs": {"oid": "a" * 64, "size": size}}
    assert "not enough disk space" in store("pull", REPO, status=1)
    assert hub.downloads() == []


@pytest.mark.parametrize("what", ["path", "absolute path", "hash", "commit"])
def test_names_from_the_server_stay_in_the_cache(store, hub, what):
    escape = "../../../../../../escaped"
    if what == "hash":
        hub.edit_entry = lambda entry: entry | {"lfs": {"oid": escape.ljust(64, "a"), "size": len(DATA)}}
    elif what == "commit":
        hub.commit = escape.ljust(40, "a")
    else:
        hub.repos[REPO] = {f"{escape if what == 'path' else store.folder / 'escaped'}.gguf": DATA}
    assert ("ignoring" if "path" in what else f"no valid {what}") in store("pull", REPO, status=1)
    assert list(store.folder.parent.rglob("*")) == [store.folder]


# Tokens, proxies and certificates


def test_the_token_goes_to_the_endpoint_alone(store, hub):
    with MockHub() as other:
        other.repos, other.is_origin = hub.repos, False
        hub.redirect_to = hub.link_base = other.url
        hub.page_size = 1
        other.faults[FILE] = [{"cut": 1000}]
        assert store.pull(HF_TOKEN=TOKEN).read_bytes() == DATA
        assert {seen.authorization for seen in hub.seen} == {f"Bearer {TOKEN}"}
        assert {seen.authorization for seen in other.seen} == {None}
        assert [seen.range for seen in other.downloads()] == [None, "bytes=1000-"]
        assert TOKEN not in store.said


def test_the_saved_token_is_used(store, hub):
    store.cache.mkdir(parents=True)
    (store.cache.parent / "token").write_text(TOKEN + "\r\n")
    store.pull()
    assert {seen.authorization for seen in hub.seen} == {f"Bearer {TOKEN}"}


@pytest.mark.parametrize("source", ["file", "variable"])
def test_a_stale_token_does_not_block_a_public_model(store, hub, source):
    hub.stale_token = TOKEN
    store.cache.mkdir(parents=True)
    if source == "file":
        (store.cache.parent / "token").write_text(TOKEN)
    else:
        store.env["HF_TOKEN"] = TOKEN
    named = "the token saved in" if source == "file" else "HF_TOKEN"
    assert store.pull().read_bytes() == DATA
    assert store.said.count(named) == 1 and TOKEN not in store.said
    hub.refuse = 401
    assert named in store("pull", REPO, status=1)


def test_the_implicit_token_can_be_disabled(store, hub):
    store.pull(HF_TOKEN=TOKEN, HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    assert {seen.authorization for seen in hub.seen} == {None}


@pytest.mark.parametrize("headers", [{"Retry-After": 120}, {"RateLimit": '"resolvers";r=0;t=120'}], ids=str)
def test_a_long_rate_limit_is_waited_for(store, hub, headers):
    hub.faults[FILE] = [{"status": 429, "headers": headers}]
    process = store.start("pull", REPO)
    try:
        assert any("trying again in 120 s" in line for line in process.stderr)
    finally:
        process.kill()
        process.communicate()


def test_a_wait_past_the_window_is_named(store, hub):
    hub.faults[FILE] = [{"status": 429, "headers": {"Retry-After": 3600}}]
    assert "another 3600 s" in store("pull", REPO, status=1)


def test_a_file_that_only_xet_serves_is_named(store, hub):
    hub.edit_entry = lambda entry: entry | {"lfs": {"oid": "a" * 64, "size": 60 * 10**9}}
    hub.refuse_files = 400
    said = store("pull", REPO, status=1)
    assert "Xet" in said and "hf download" in said


def test_a_draft_head_is_not_pulled_as_the_model(store, hub):
    hub.repos[REPO] = {"MTP/mtp-x-Q4_0.gguf": b"head", "x-BF16.gguf": b"wide", "x-UD-Q4_K_XL.gguf": DATA}
    assert store.pull().read_bytes() == DATA


def test_proxy_variables(store, hub):
    with MockHub() as proxy:
        proxy.repos = hub.repos
        store.pull(http_proxy=proxy.url)
        assert hub.seen == [] and all(seen.target.startswith(hub.url) for seen in proxy.seen)
        proxy.seen.clear()
        store.pull(http_proxy=proxy.url, NO_PROXY="127.0.0.1")
        assert proxy.seen == [] and hub.seen != []


def test_certificates_are_checked(store, hub, tmp_path):
    key, certificate, both = (tmp_path / name for name in ("key", "certificate", "both"))
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    both.write_text(key.read_text() + certificate.read_text())
    with MockHub(both) as secure:
        secure.repos = hub.repos
        store.env["HF_ENDPOINT"] = secure.url
        assert "certificate" in store("pull", REPO, status=1)
        for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            assert store.pull(**{variable: str(certificate)}).read_bytes() == DATA
        secure.redirect_to = hub.url
        assert '"http"' in store("pull", REPO, status=1, SSL_CERT_FILE=str(certificate))
        assert hub.seen == []


def test_a_terminal_gets_a_bar(store):
    reader, terminal = pty.openpty()
    store("pull", REPO, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while piece := os.read(reader, 4096):
            shown += piece
    os.close(reader)
    assert b"% of 293 KiB" in shown and shown.endswith(b"\r\x1b[K")
