"""What an index holds and who can read it: exclusions, removal, permissions, migration and changed encoders."""

import contextlib
import json
import os
import random
import shutil
import sqlite3
import stat
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from encoders import MINILM, downloaded, word_pieces, write_tiny
from libraries import NOTES, Library
from servers import serving, wait_for

RELEASED = Path(__file__).resolve().parents[1] / "data/released/index-1.sqlite"
SECRET = {"open.txt": "Otters.", "private/pay.txt": "Zorblat.", "private/deep/will.txt": "Zorblat."}


@pytest.fixture(scope="module")
def tiny_encoder(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("encoder") / "tiny.gguf")


@pytest.fixture
def library(onebit, tmp_path, tiny_encoder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Library(onebit, tmp_path, tiny_encoder)


def serve(build, library, *roots, encoder=None):
    flags = [f"--rag-root={root}" for root in roots or [library.folder]]
    return serving(build, encoder or library.encoder, "--embeddings", "-t", 1, "--rag-store", library.store, *flags)


def manage(library, command, *arguments, **options):
    """Runs a command that needs no encoder."""
    return library.onebit("rag", command, "--store", library.store, *arguments, **options)


def files(library):
    paths = library.rows("SELECT path FROM files WHERE skipped = ''")
    return {os.path.relpath(path, library.folder) for (path,) in paths}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_every_spelling_excludes(library, tmp_path):
    library.write(SECRET)
    (tmp_path / "alias").symlink_to(library.folder)
    (tmp_path / "shortcut").symlink_to(library.folder / "private")
    (library.folder / "inside").symlink_to("private")
    spellings = ["private", "private/", "./private", "/private", "**/private/**", "private/*", "priv*/", "./private/"]
    spellings += ["docs/private", "./docs/private/", "docs/../docs/private", "docs/priv*", "~/docs/private"]
    spellings += [library.folder / "private", f"{library.folder}/*/**", "alias/private", "shortcut", "docs/inside"]
    for spelling in spellings:
        library.store.unlink(missing_ok=True)
        report = library.index("--exclude", spelling, env={"HOME": str(tmp_path)})
        assert (files(library), report["warnings"]) == ({"open.txt"}, []), spelling


def test_a_path_means_that_path(library, monkeypatch):
    library.write({name: "Words." for name in ["a/x.txt", "x.txt", "a/[1].txt", "a/1.txt", "b/y.txt", "b/z.txt"]})
    monkeypatch.chdir(library.folder / "a")
    paths = ["./x.txt", "./[1].txt", "../b/*", "!../b/z.txt"]
    library.index(*(f"--exclude={path}" for path in paths))
    assert files(library) == {"x.txt", "a/1.txt", "b/z.txt"}
    for whole in ["..", library.folder, ""]:
        assert "--exclude" in library.run("index", "..", "--exclude", whole, status=2).stderr


@pytest.mark.skipif(not shutil.which("git"), reason="git is absent")
def test_patterns_mean_what_they_do_to_git(library, tmp_path):
    """Each case is a folder of one tree, whose patterns are given as exclusions or as its .gitignore."""
    generator = random.Random(1)
    folders, leaves = ["a", "b", "ab"], ["c", "c.md", "b.txt", "d e", "#f", "!g"]
    globs = [*folders, *folders, "c", "d e", "c.md ", "*", "**", "**", "***", "*.md", "?", "a*", "[a-c]", "[!a]*"]
    globs += ["\\#f", "\\!g", "[[:alpha:]]", "\\c"]

    def pattern():
        body = "/".join(generator.choices(globs, k=generator.choice([1, 1, 2, 2, 3, 4])))
        return (
            generator.choice(["", "", "!"]) + generator.choice(["", "", "/"]) + body + generator.choice(["", "", "/"])
        )

    cases, names = {}, set()
    for case in range(300):
        depths = generator.choices(range(4), k=12)
        own = {"/".join([str(case), *generator.choices(folders, k=n), generator.choice(leaves)]) for n in depths}
        cases[case] = [pattern() for _ in range(generator.randint(1, 5))]
        library.write(dict.fromkeys(own, "x"))
        names |= own
    ignore_files = {f"{case}/.gitignore": "\n".join(patterns) for case, patterns in cases.items()}
    for case in range(150, 300):
        library.write({f"{case}/.gitignore": "\r\n".join(["\ufeff# c", *cases.pop(case)])})
    # A few cases go through the command line. Loading the encoder for each would be slow.
    for case in range(10):
        flags = [f"--exclude={each}" for each in cases.pop(case)]
        library.run("index", library.folder / str(case), "--encoder", library.encoder, *flags)
    with contextlib.closing(sqlite3.connect(library.store)) as database, database:
        for case, patterns in cases.items():
            folder = str(library.folder / str(case))
            database.execute("INSERT INTO folders VALUES(?, 0)", [folder])
            rows = [(folder, position, each, each) for position, each in enumerate(patterns)]
            database.executemany("INSERT INTO exclusions VALUES(?, ?, ?, ?, 0)", rows)
    library.index()
    library.write(ignore_files)

    git = ["git", "-C", library.folder, "-c", "core.ignoreCase=false", "-c", f"core.excludesFile={os.devnull}"]
    subprocess.run([*git, "init", "-q"], check=True)
    command = [*git, "check-ignore", "--stdin", "-z"]
    listed = subprocess.run(command, input="\0".join(names), capture_output=True, text=True, check=True)
    ignored = set(listed.stdout.split("\0")) - {""}
    assert len(names) / 5 < len(ignored) < len(names) * 4 / 5
    assert files(library) == names - ignored


def test_gitignore_counts_in_and_outside_a_repository(library):
    names = ["a.txt", "a.log", "build/b.txt", "src/c.log", "src/keep.log", "src/d.txt"]
    library.write(dict.fromkeys(names, "Words.")).index()
    report = library.write({".gitignore": "*.log\nbuild/", "src/.gitignore": "!keep.log"}).index()
    assert {"file": "build", "reason": "a .gitignore lists it"} in report["skipped"]
    kept = {"a.txt", "src/keep.log", "src/d.txt"}
    library.run("index", "docs/src")
    assert files(library) == kept
    library.run("index", "docs/build", "docs/src/c.log")  # what is named is wanted
    library.index("--exclude", "!/a.log")
    assert files(library) == set(names)
    library.store.unlink()
    (library.folder / ".git").mkdir()
    library.run("index", "docs/src", "--encoder", library.encoder)
    assert files(library) == kept - {"a.txt"}


def test_single_files_and_refreshing_all(library, tmp_path):
    def refresh():
        report = json.loads(library.run("index", "--json").stdout)
        return [report[key] for key in ("added", "changed", "removed", "unchanged")]

    assert "no index" in library.run("index", status=1).stderr
    library.write({"a/x.txt": "Otters.", "a/in/y.txt": "Moles.", "b/z.txt": "Zorblat.", "b/other.txt": "Voles."})
    library.run("index", "docs/a", "docs/a/in", "docs/b/z.txt", "--encoder", library.encoder)
    assert refresh() == [0, 0, 0, 3] and library.found("zorblat") == ["z.txt"]
    library.write({"a/new.txt": "Stoats.", "b/z.txt": "Zorblat again."})
    assert refresh() == [1, 1, 0, 2]
    assert "name the folder" in library.run("index", "--exclude", "x.txt", status=2).stderr
    (library.folder / "b/z.txt").unlink()
    assert library.found("zorblat") == []
    (library.folder / "a").rename(tmp_path / "unmounted")
    assert refresh() == [0, 0, 1, 0] and b"orblat" not in library.stored_bytes()
    (tmp_path / "unmounted").rename(library.folder / "a")
    assert refresh() == [0, 0, 0, 3]


def test_an_edit_embeds_only_the_chunks_that_changed(library):
    text = "".join(f"# Part {i}\n\nOtters number {i}.\n\n" for i in range(9))
    library.write({"a.md": text}).index()
    assert library.write({"a.md": "Moles.\n\n" + text.replace("number 4", "are many")}).index()["chunks"] == 2
    edited = library.chunks(), library.rows("SELECT vector FROM vectors ORDER BY id")
    library.store.unlink()
    library.index()
    assert edited == (library.chunks(), library.rows("SELECT vector FROM vectors ORDER BY id"))


def test_watch_keeps_the_index_current(library, build):
    library.write({"a.txt": "Zorblat.", "photo.png": b"\x89PNG\0"})
    command = [build / "bin/onebit", "rag", "index", "docs", "--watch", "--json", "--store", library.store, "-t", "1"]
    command += ["--encoder", library.encoder, "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert json.loads(process.stdout.readline())["added"] == 1
            library.write({"new/b.txt": "Moles."})
            (library.folder / "a.txt").unlink()
            wait_for(lambda: files(library) == {"new/b.txt"} and b"orblat" not in library.stored_bytes())
        finally:
            process.terminate()
        assert process.stderr.read().count("photo.png") == 1


def test_a_pattern_that_matches_nothing_is_reported(library):
    library.write(SECRET)
    flags = ["--exclude=private", "--exclude=privat", "--exclude=!private/pay.txt"]
    errors = library.run("index", "docs", "--encoder", library.encoder, *flags).stderr
    assert "'privat' matches nothing" in errors and "cannot reach into" in errors and "'private'" not in errors
    assert len(library.index()["warnings"]) == 2 and files(library) == {"open.txt"}


def test_exclusions_are_stored_and_only_the_command_line_changes_them(library, build):
    library.write(SECRET).index()
    assert library.index("--exclude", "private")["removed"] == 2 and b"orblat" not in library.stored_bytes()
    library.write({"a.log": "Log.", "b.txt": "Moles."}).index("--exclude", "*.log")
    library.index()
    with serve(build, library, library.folder, library.folder.parent) as server:
        server.call("/rag/index", {})
        for exclude in [["*"], [], "x"]:
            assert server.call("/rag/index", {"exclude": exclude}, status=400)["param"] == "exclude"
        assert server.call("/rag/stats")["folders"][1]["exclude"] == ["private", "*.log"]
    assert files(library) == {"open.txt", "b.txt"}
    assert library.index("--exclude", "!a.log")["added"] == 1
    assert library.index("--clear-excludes")["added"] == 2


def test_nested_folders_keep_each_others_exclusions(library, build):
    library.write(SECRET | {name: "Words." for name in ["sub/a.key", "sub/b.log", "sub/c.txt", ".hidden/d/e.txt"]})
    (library.folder / "link").symlink_to("private")
    library.run("index", "docs/private/deep", "--encoder", library.encoder)
    library.run("index", "docs/.hidden/d")
    library.index("--exclude", "private", "--exclude", "*.key")
    library.run("index", "docs/sub", "--exclude", "*.log", "--exclude", "!*.key")
    library.index()
    for folder in ["docs/private", "docs/private/deep", "docs/link"]:
        assert "excludes it with 'private'" in library.run("index", folder, status=1).stderr
    with serve(build, library, library.folder / "private") as server:
        server.call("/rag/index", {}, status=400)
    assert files(library) == {"open.txt", "sub/c.txt", ".hidden/d/e.txt"}


def test_a_folder_that_moved_behind_a_link_keeps_its_exclusions(library, tmp_path):
    library.write(SECRET).index("--exclude", "private")
    library.folder.rename(tmp_path / "moved")
    library.folder.symlink_to("moved")
    assert library.index()["unchanged"] == 1
    assert library.rows("SELECT path FROM files") == [(str(tmp_path / "moved/open.txt"),)]


def test_the_index_is_private(library, tmp_path):
    library.store = tmp_path / "new/deeper/index.sqlite"
    tmp_path.chmod(0o755)
    library.write(NOTES).index()
    assert [mode(each) for each in [library.store, *library.store.parents][:4]] == [0o600, 0o700, 0o700, 0o755]
    library.store.chmod(0o644)
    with contextlib.closing(sqlite3.connect(library.store)) as other:
        other.executescript("PRAGMA journal_mode = WAL; INSERT INTO settings VALUES('x', 1)")
        manage(library, "stats")
        assert [mode(each) for each in library.store.parent.iterdir()] == [0o600] * 3
        (library.folder / "bread.txt").unlink()
        library.index()
        assert b"dough" not in library.stored_bytes()


def test_a_document_is_never_taken_for_the_index(library):
    library.write({"a.txt": "x", "b.txt": "A letter. " * 99})
    for name in ["a.txt", "b.txt"]:
        library.store = library.folder / name
        before = (library.store.read_bytes(), mode(library.store))
        assert "not an index" in library.run("index", "docs", "--encoder", library.encoder, status=1).stderr
        assert (library.store.read_bytes(), mode(library.store)) == before


def test_removed_words_leave_the_bytes(library):
    generator = random.Random(2)

    def word():  # consonants only, so stemming keeps the last letters, which the test looks for
        return "".join(generator.choices("bcdfghjklmnpqrtvwxz", k=16))

    texts, gone = {}, []
    for _ in range(6):
        for name in generator.sample(sorted(texts), len(texts) // 3):
            gone += texts.pop(name).split()
            (library.folder / name).unlink()
            if generator.random() < 0.5:
                texts[name] = word()
                library.write({name: texts[name]})
            else:
                gone.append(name)
        new = {word(): " ".join(word() for _ in range(generator.randint(1, 12))) for _ in range(25)}
        library.write(new).index()
        texts |= new
        stored = library.stored_bytes()
        assert [each for each in gone if each[-8:].encode() in stored] == []
    name, text = min(texts.items())
    assert len(gone) > 300 and set(library.found(text)) == {name}


def test_a_missing_folder_is_reported_not_searched_and_removed(library, build, tmp_path):
    library.write(SECRET).index()
    (tmp_path / "other").mkdir()
    (tmp_path / "other/moles.txt").write_text("Moles.")
    library.run("index", "other")
    library.folder.rename(tmp_path / "renamed")
    for search_mode in ["fused", "keyword", "vector"]:
        result = library.run("search", "zorblat moles", "--json", "--mode", search_mode, "-k", 2)
        assert [hit["name"] for hit in json.loads(result.stdout)] == ["moles.txt"]
        assert f"{library.folder} is missing" in result.stderr
    assert f"{library.folder} is missing" in library.run("index", "other").stderr
    assert f"{library.folder} (missing" in manage(library, "stats").stdout
    with serve(build, library, tmp_path / "other") as server:
        reply = server.call("/rag/query", {"query": "zorblat"})
        assert (len(reply["results"]), reply["missing_folders"]) == (1, [str(library.folder)])
    for unknown in ["renamed", "doc", "."]:
        assert "not an indexed folder" in manage(library, "rm", unknown, status=1).stderr
    assert "3 files" in manage(library, "rm", "docs/").stdout
    assert b"orblat" not in library.stored_bytes() and library.found("moles") == ["moles.txt"]


def test_a_removed_folder_stays_out(library, build):
    library.write(SECRET).index()
    manage(library, "rm", "docs/private")
    assert library.index()["added"] == 0 and files(library) == {"open.txt"}
    library.run("index", "docs/private")  # naming it undoes that
    assert "not an indexed" in manage(library, "rm", "docs/open.txt", "docs/typo", status=1).stderr
    assert library.index()["unchanged"] == 3
    manage(library, "rm", "docs/private/pay.txt", "docs/private/deep", "docs/private/deep/will.txt")
    (library.folder / "private/pay.txt").unlink()
    assert library.index()["warnings"] == [] and files(library) == {"open.txt"}
    with serve(build, library) as server:
        manage(library, "rm", "docs")
        assert "was removed" in server.call("/rag/index", {}, status=400)["message"]
    assert files(library) == set() and (library.folder / "open.txt").exists()


def test_an_index_of_version_1_is_migrated(library, build):
    """Release 4315cdb indexed NOTES in /tmp/notes with --exclude private, before and after a file was deleted."""
    shutil.copy(RELEASED, library.store)
    library.store.chmod(0o644)
    with contextlib.closing(sqlite3.connect(library.store)) as database, database:
        database.execute("UPDATE files SET path = ? || '/' || name", [str(library.folder)])
    chunks, vectors = library.chunks(), library.rows("SELECT * FROM vectors")
    assert b"uuxifi" in library.stored_bytes() and len(chunks) == 5
    library.write(NOTES | {"private/pay.txt": "Zorblat."})
    library.encoder = downloaded(MINILM)

    assert library.search("fixing flat tyres", "--encoder", library.encoder)[0]["name"] == "bicycle.md"
    assert library.rows("PRAGMA user_version") == [(3,)] and mode(library.store) == 0o600
    assert b"uuxifi" not in library.stored_bytes() and library.found("4711") == ["office.txt"]
    assert (library.chunks(), library.rows("SELECT * FROM vectors")) == (chunks, vectors)

    library.write({"new.txt": "Moles."})
    assert json.loads(library.run("index", "--json").stdout).items() >= {"unchanged": 4, "chunks": 0}.items()
    library.write({"office.txt": "The code is 1234."})
    with serve(build, library, library.folder, library.folder / "private") as server:
        report = server.call("/rag/index", {})["folders"][0]
    assert (report["added"], report["changed"], report["chunks"]) == (0, 1, 1)
    assert "gains no new files (2 left out)" in report["warnings"][0] and files(library) == set(NOTES)
    assert library.index("--exclude", "private")["added"] == 1 and library.found("moles") == ["new.txt"]


def test_a_killed_migration_loses_nothing(library, build):
    shutil.copy(RELEASED, library.store)
    with contextlib.closing(sqlite3.connect(library.store)) as database, database:
        database.execute("UPDATE files SET path = ? || '/' || name", [str(library.folder)])
        for shift in (10 << doubling for doubling in range(9)):
            database.execute("INSERT INTO chunks SELECT id + ?, file, first, last, title, text FROM chunks", [shift])
            database.execute("INSERT INTO vectors SELECT id + ?, vector FROM vectors", [shift])
    old, contents = library.store.read_bytes(), (library.chunks(), library.rows("SELECT * FROM vectors"))
    journal, killed = library.store.with_name("index.sqlite-journal"), 0
    for transactions in [1, 1, 2, 2]:  # the migration's, then the rewriting's
        library.store.write_bytes(old)
        with subprocess.Popen([build / "bin/onebit", "rag", "stats", "--store", library.store]) as process:
            for wanted in [True, False, True][: 2 * transactions - 1]:
                while process.poll() is None and journal.exists() != wanted:
                    pass
            process.kill()
        killed += journal.exists()
        assert len(library.found("4711")) == 5 and b"uuxifi" not in library.stored_bytes()
        assert (library.chunks(), library.rows("SELECT * FROM vectors")) == contents
    assert killed and library.rows("PRAGMA integrity_check") == [("ok",)]


def test_a_large_index_finds_what_an_exact_scan_does(library):
    def best(query):
        return [hit["text"] for hit in library.search(query, "--mode", "vector", "-k", 10)]

    library.write({"a.txt": "Otters.", "b.txt": "Moles."}).index()
    vectors = np.random.default_rng(1).normal(size=(40_000, 32))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    packed = [np.float32(1 / 127).tobytes() + row.tobytes() + bytes(32) for row in np.int8(np.round(vectors * 127))]
    with contextlib.closing(sqlite3.connect(library.store)) as database, database:
        database.executemany("INSERT INTO vectors VALUES(?, ?)", enumerate(packed, 3))
        database.execute("INSERT INTO chunks SELECT id, 1, 1, 1, '', id, '', 'line' FROM vectors WHERE id > 2")
    queries = ["otters", "a lease", "bread", "the door", "rain", "seven boats"]
    exact = [best(query) for query in queries]
    library.index()
    assert library.rows("SELECT count(*) FROM sketches") == [(40,)]
    assert sum(len({*best(query)} & {*wanted}) for query, wanted in zip(queries, exact, strict=True)) >= 57
    library.write({"b.txt": "Voles and stoats."}).index()
    assert library.search("b.txt\nVoles and stoats.")[0]["score"] == pytest.approx(2 / 3)  # first in both lists
    assert best("b.txt\nVoles and stoats.")[0] == "Voles and stoats." and "Moles." not in best("b.txt\nMoles.")


def test_a_relative_encoder_works_from_anywhere(library, build, tmp_path, monkeypatch):
    library.write(NOTES)
    (tmp_path / "models/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to("models/inner")
    shutil.copy(library.encoder, tmp_path / "models/encoder.gguf")
    for served in [False, True]:
        monkeypatch.chdir(tmp_path)
        library.store.unlink(missing_ok=True)
        if served:
            with serve(build, library, encoder="models/encoder.gguf") as server:
                server.call("/rag/index", {})
        else:
            library.run("index", "docs", "--encoder", "link/../encoder.gguf")
        monkeypatch.chdir(library.folder)
        assert len(library.search("dough")) == 5
    (tmp_path / "models/encoder.gguf").unlink()
    assert "--encoder" in library.run("search", "dough", status=1).stderr


def test_a_changed_encoder_never_mixes_vectors(library, tmp_path):
    def vectors():
        return dict(library.rows("SELECT text, vector FROM chunks JOIN vectors USING(id)"))

    original, library.encoder = library.encoder, shutil.copy(library.encoder, tmp_path / "encoder.gguf")
    library.write(NOTES).index()
    before = vectors()
    shutil.copy(original, library.encoder)
    assert library.search("door") and library.index()["chunks"] == 0

    # Swap the embeddings of two words that the probe sentence lacks, so only the fingerprint shows the change.
    rows = [word_pieces().token_to_id(word) for word in ["door", "dough"]]
    table = next(each.data for each in gguf.GGUFReader(library.encoder, "r+").tensors if "token_embd.w" in each.name)
    table[rows] = table[rows[::-1]]
    table.flush()
    assert "has changed" in library.run("search", "door", status=1).stderr and library.found("door")
    report = library.write({"new.txt": "Moles."}).index()
    assert report["chunks"] == 6 and "encoder has changed" in report["warnings"][0] and library.search("door")
    after = vectors()
    library.store.unlink()
    library.index()
    assert after == vectors() and sum(after[text] != before[text] for text in before) == 2


def test_a_narrower_window_chunks_again_only_what_no_longer_fits(library, tmp_path):
    """The same weights get the window 512 from a partial download, and a narrower one from a whole one."""
    library.encoder = write_tiny(tmp_path / "encoder.gguf", window=512)
    library.write(NOTES | {"long.txt": "Otters swim, and dive. " * 100}).index()

    def set_window(tokens):
        write_tiny(library.encoder, window=512, max_seq_length=tokens)

    set_window(256)
    assert library.search("otters " * 400) and library.index()["chunks"] == 0
    set_window(128)
    report = library.index()
    assert (report["changed"], report["unchanged"]) == (1, 4)
    assert max(len(word_pieces().encode(chunk[4]).ids) for chunk in library.chunks()) <= 128
