"""`onebit rag` and /rag/*: parsing, chunking, incremental indexing and search."""

import json
import os
import pydoc_data.topics
import re
import shutil
import subprocess
import sys

import pytest
from encoders import MINILM, RERANKER, downloaded, word_pieces, write_tiny
from libraries import NOTES, Library, needs_poppler, pdf
from servers import serving

FRENCH = "Le café où Zoë a déjeuné était fermé.\nElle préfère les crêpes à la crème brûlée, l’été.\n"
RUSSIAN = "Съешь же ещё этих мягких французских булок, да выпей чаю.\nВ чащах юга жил бы цитрус? Да, но фальшивый!\n"
JAPANESE = "これは日本語の文書です。東京の天気は晴れです。\n明日は雨が降るでしょう。傘を持って行ってください。\n"


@pytest.fixture(scope="module")
def tiny_encoder(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("encoder") / "tiny.gguf")


@pytest.fixture
def library(onebit, tmp_path, tiny_encoder):
    return Library(onebit, tmp_path, tiny_encoder)


@pytest.fixture(scope="module")
def real(onebit, tmp_path_factory):
    """A Library of NOTES, indexed with all-MiniLM-L6-v2. Its attribute `reranker` is a published cross-encoder."""
    root = tmp_path_factory.mktemp("real")
    library = Library(onebit, root, root / "encoder.gguf").write(NOTES)
    library.reranker = root / "reranker.gguf"
    for repository, path in [(MINILM, library.encoder), (RERANKER, library.reranker)]:
        onebit("convert", downloaded(repository), "-o", path, "--type", "Q8_0")
    library.index()
    return library


def test_encodings_and_line_ends_give_the_same_text(library):
    cases = [(FRENCH, name) for name in ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]]
    cases += [(RUSSIAN, "utf-8"), ("\ufeff" + JAPANESE, "utf-16-be")]
    expected = {}
    for case, (text, encoding) in enumerate(cases):
        for number, end in enumerate(["\n", "\r\n", "\r"]):
            library.write({f"{encoding}-{case}{number}.txt": text.replace("\n", end).encode(encoding)})
            expected[f"{encoding}-{case}{number}.txt"] = text.lstrip("\ufeff")
    noted = {note["file"].rsplit("-", 1)[0] for note in library.index()["notes"]}
    assert noted == {"cp1252"}
    for name, text in expected.items():
        chunks = [chunk for chunk in library.chunks() if chunk[0] == name]
        assert "".join("".join(chunk[4] for chunk in chunks).split()) == "".join(text.split()), name
        assert (chunks[0][1], chunks[-1][2]) == (1, 2)
    assert {name[:9] for name in library.found("天気")} == {"utf-16-be"}
    assert library.found("CREPES") and library.found("булок")


def test_another_legacy_encoding_is_named_once(library):
    library.write({"a.txt": RUSSIAN.encode("cp1251"), "b.txt": FRENCH})
    assert "ONEBIT_ENCODING" in library.index()["notes"][0]["note"]
    assert "no known encoding" in library.run("index", env={"ONEBIT_ENCODING": "cyrillish"}, status=2).stderr
    report = library.index(env={"ONEBIT_ENCODING": "windows-1251"})
    assert (report["changed"], report["unchanged"]) == (1, 1)
    library.write({"c.txt": RUSSIAN.encode("cp1251")}).index()
    assert sorted(library.found("булок")) == ["a.txt", "c.txt"]


def test_chunks_follow_headings_and_functions(library):
    body = "".join(f"    total = total + {i}\n" for i in range(3))
    library.write(
        {
            "a.md": "# Tools\n## Saw\n\nIt cuts.\n\n```sh\n# no heading\n```\n\nDrill\n-----\nIt bores.\n",
            "b.rst": "=====\nGuide\n=====\n\nFirst.\n\nPart\n~~~~\n\nSecond.\n",
            "c.py": f"def one():\n{body}\n# About two.\ndef two():\n{body}",
            "d.html": "<meta charset=koi8-r><nav>Menu</nav><script>x = '<p>'</script>\n"
            "<h1>Tea &amp; milk<a>&para;</a></h1>\n"
            "<p>Boil <b>the</b>\nwater.<h2>Cups</h2>\n"
            "<table><tr><td><p>big</p><td>2</table>\n<pre>a\n  да</pre>".encode("koi8-r"),
        }
    ).index()
    assert library.chunks() == [
        ("a.md", 1, 8, "Tools > Saw", "Tools\n\nSaw\n\nIt cuts.\n\n```sh\n# no heading\n```"),
        ("a.md", 10, 12, "Tools > Drill", "Drill\n\nIt bores."),
        ("b.rst", 2, 5, "Guide", "Guide\n\nFirst."),
        ("b.rst", 7, 10, "Guide > Part", "Part\n\nSecond."),
        ("c.py", 1, 4, "c.py", f"def one():\n{body}".rstrip()),
        ("c.py", 6, 10, "c.py", f"# About two.\ndef two():\n{body}".rstrip()),
        ("d.html", 2, 4, "Tea & milk", "Tea & milk\n\nBoil the water."),
        ("d.html", 4, 7, "Tea & milk > Cups", "Cups\n\nbig | 2\n\na\n  да"),
    ]


def test_all_text_is_kept_in_chunks_that_fit_and_cite_their_lines(library):
    files = {"prose.md": pydoc_data.topics.topics["assignment"], "line.txt": "Otters swim, and dive. " * 300}
    files |= {"word.txt": "x" * 20_000, "unspaced.txt": "東京の天気" * 200, "marks.c": "{};" * 500}
    library.write(files).index()
    tokenizer, chunks = word_pieces(), library.chunks()
    for name, first, last, _, text in chunks:
        assert len(tokenizer.encode(text).ids) < 64
        assert text.strip().split("\n")[0] in files[name].split("\n")[first - 1]
        assert text.strip().split("\n")[-1] in files[name].split("\n")[last - 1]
    for name, text in files.items():
        kept = "".join(chunk[4] for chunk in chunks if chunk[0] == name)
        assert "".join(kept.split()) == "".join(re.sub(r"(?m)^[*=]{3,}$", "", text).split())
    assert all(chunk[4].endswith((". ", ".")) for chunk in chunks if chunk[0] == "line.txt")


def test_each_skipped_file_has_its_reason(library, tmp_path):
    reasons = {
        "photo.png": (b"\x89PNG\0\0", "binary"),
        "report.docx": (b"PK\x03\x04", "damaged"),
        "~$report.docx": (b"x", "lock"),
        "app.min.js": ("a()", "generated"),
        "empty.txt": (" \n", "no text"),
        ".env": ("KEY=1", "hidden"),
        "big.log": ("a" * (17 << 20), "limit of 16"),
        "deep.html": ("<div>" * 100_000, "nest"),
        "draft.tmp": ("Words.", "excluded"),
        "manual.pdf": (pdf("Words."), "poppler-utils"),
    }
    library.write({name: content for name, (content, _) in reasons.items()} | {"kept.txt": "Words."})
    (tmp_path / "secret.txt").write_text("Outside.")
    (library.folder / "link.txt").symlink_to(tmp_path / "secret.txt")
    os.mkfifo(library.folder / "pipe")
    expected = {name: words for name, (_, words) in reasons.items()} | {"link.txt": "link", "pipe": "regular"}
    for _ in range(2):
        skipped = {
            each["file"]: each["reason"]
            for each in library.index("--exclude", "*.tmp", env={"PATH": str(tmp_path)})["skipped"]
        }
        assert skipped.keys() == expected.keys() and all(expected[name] in skipped[name] for name in skipped), skipped
    assert [chunk[0] for chunk in library.chunks()] == ["kept.txt"]


@needs_poppler
def test_a_pdf_is_cited_by_page_once_poppler_is_there(library, tmp_path):
    library.write(
        {"-v; $(x).pdf": pdf("Otters swim.", "", "Badgers dig."), "scan.pdf": pdf(""), "cut.pdf": pdf("A")[:60]}
    )
    assert library.index(env={"PATH": str(tmp_path)})["added"] == 0
    report = library.index()
    assert [each["reason"].split()[-2] for each in report["skipped"]] == ["a", "OCR"]
    assert report["notes"][0]["note"] == "1 of its 3 pages hold no text"
    (hit,) = library.search("badger", "--mode", "keyword")
    assert (hit["page"], hit["place"], hit["text"]) == (3, "page 3", "Badgers dig.")


def test_indexing_again_touches_only_what_changed(library, tmp_path):
    def counts():
        report = library.index()
        return [report[key] for key in ("added", "changed", "removed", "unchanged", "chunks")]

    library.write(NOTES)
    assert counts() == [4, 0, 0, 0, 5]
    shutil.copytree(library.folder / "sub", tmp_path / "docs-2")
    library.run("index", tmp_path / "docs-2")
    before = library.store.read_bytes()
    assert counts() == [0, 0, 0, 4, 0] and library.store.read_bytes() == before
    office = (library.folder / "office.txt").stat()
    library.write(
        {
            "bread.txt": NOTES["bread.txt"],
            "office.txt": NOTES["office.txt"].replace("4711", "1234"),
            "new.txt": "Moles.",
        }
    )
    os.utime(library.folder / "office.txt", ns=(office.st_atime_ns, office.st_mtime_ns))
    shutil.rmtree(library.folder / "sub")
    assert counts() == [1, 1, 1, 2, 2]
    assert [library.found(word) for word in ("4711", "1234", "otters")] == [[], ["office.txt"], ["zoo.py"]]
    library.folder.rename(tmp_path / "unmounted")
    library.run("index", library.folder, status=1)
    assert json.loads(library.onebit("rag", "stats", "--store", library.store, "--json").stdout)["files"] == 5


def test_indexing_survives_being_killed(library, build):
    library.write({f"{i:03}.txt": "\n\n".join(f"Note {i}, part {j}. " * 6 for j in range(20)) for i in range(200)})
    command = [
        build / "bin/onebit",
        "rag",
        "index",
        library.folder,
        "--store",
        library.store,
        "--encoder",
        library.encoder,
        "-t",
        "1",
    ]
    journal = library.store.with_name("index.sqlite-journal")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (journal.exists() and library.store.stat().st_size > 150_000):
            pass  # wait until the indexer has committed once and is in another transaction
        process.kill()
    assert library.found("note")
    kept = len({chunk[0] for chunk in library.chunks()})
    report = library.index()
    assert 0 < kept < 200 and (report["unchanged"], report["added"]) == (kept, 200 - kept)
    assert library.rows("PRAGMA integrity_check") == [("ok",)]
    resumed = library.chunks()
    assert library.rows("SELECT count(*) FROM vectors UNION SELECT count(*) FROM words_docsize") == [(len(resumed),)]
    library.store.unlink()
    library.index()
    assert library.chunks() == resumed


def test_any_query_is_words(library):
    library.write(
        {"a.txt": "Cats AND dogs NEAR the title: os.path.join", "b.txt": "\x1b[1;32mJoin\x1b[0m the path of the OS."}
    ).index()
    for query in [
        '"cats',
        "cats*",
        "NOT cats",
        "title:cats",
        "-cats",
        "NEAR(cats, 2)",
        "AND",
        "cats'); DROP TABLE chunks;--",
        "^cats\udcff",
    ]:
        assert library.found(query)[0] == "a.txt", query
    assert library.chunks()[1][4] == "Join the path of the OS."
    assert library.found("Where are the cats?") == ["a.txt"] and len(library.found("the")) == 2
    assert library.found("os.path.join") == ["a.txt", "b.txt"]
    assert library.found('"*()') == [] and len(library.search('"*()')) == len(library.search("cats " * 5000)) == 2
    assert "empty" in library.run("search", " ", status=2).stderr
    assert library.found(" ".join(f"filler{i}" for i in range(500)) + " dogs") == ["a.txt"]


def test_a_wrong_store_or_encoder_is_refused_and_nothing_changes(library, tmp_path):
    assert "rag index" in library.run("search", "x", status=1).stderr and not library.store.exists()
    library.write(NOTES).index()
    before = library.store.read_bytes()
    other = write_tiny(tmp_path / "other.gguf", seed=1)
    for arguments in [("search", "x"), ("index", library.folder)]:
        assert (
            f"made with the encoder {library.encoder}" in library.run(*arguments, "--encoder", other, status=1).stderr
        )
    assert "no ranking head" in library.run("search", "x", "--reranker", other, status=1).stderr
    assert library.store.read_bytes() == before
    for change, words in [
        ("user_version = 99", "schema version 99"),
        ("application_id = 7", "another program's"),
        (None, "no SQLite file"),
    ]:
        library.rows(f"PRAGMA {change}") if change else library.store.write_text(
            "A letter, which must not be lost. " * 9
        )
        before = library.store.read_bytes()
        assert words in library.run("index", library.folder, status=1).stderr and library.store.read_bytes() == before


def test_meaning_and_words_both_find(real):
    assert real.found("fixing flat tyres") == []
    best = real.search("fixing flat tyres")[0]
    assert (best["file"], best["first_line"], best["last_line"]) == (str(real.folder / "bicycle.md"), 5, 7)
    vector, keyword, fused = (real.search("bake 4711", "--mode", mode) for mode in ("vector", "keyword", "fused"))
    for hit in fused:
        ranks = [i for hits in (vector, keyword) for i, other in enumerate(hits, 1) if other["text"] == hit["text"]]
        assert hit["score"] == pytest.approx(sum(1 / (2 + rank) for rank in ranks))
    assert real.search("Bicycle\nBicycle\n\nOil the chain monthly.", "--mode", "vector")[0]["score"] == pytest.approx(
        1, abs=2e-3
    )
    reranked = real.search("How hot should the oven be for the dough?", "--reranker", real.reranker, "-k", 2)
    assert reranked[0]["name"] == "bread.txt" and reranked[0]["score"] > reranked[1]["score"] + 3


def test_an_answer_uses_and_cites_the_passages(real, smol_gguf):
    question = ["What is the door code of the office?", "-m", smol_gguf, "--temp", 0, "-n", 30]
    answer, sources = real.run("ask", *question, "-k", 1).stdout.split("\nSources:\n")
    assert "4711" in answer and sources == f"[1] {real.folder / 'office.txt'}, line 1\n"
    piped = real.run("ask", *question, "-k", 1, "-c", 256, stdin="Otters swim. " * 200, status=1)
    assert "context" in piped.stderr
    assert "no room" in real.run("ask", *question, "-c", 64, status=1).stderr


def test_the_routes(real, build, smol_gguf, tmp_path):
    flags = [
        "--encoder",
        real.encoder,
        "--reranker",
        real.reranker,
        "--rag-store",
        tmp_path / "served.sqlite",
        "--rag-root",
        real.folder,
    ]
    with serving(build, smol_gguf, "-c", 1024, "-t", 1, *flags) as server:
        assert server.call("/rag/query", {"query": "door"}) == {"results": []}
        for path in [tmp_path, real.folder / "..", real.folder / "sub"]:
            server.call("/rag/index", {"path": str(path)}, status=403)
        *progress, result, end = server.stream("/rag/index", {})
        assert (progress[-1]["done"], result["folders"][0]["added"], end) == (progress[-1]["total"], 4, "[DONE]")
        assert server.call("/rag/index", {"path": str(real.folder)})["folders"][0]["unchanged"] == 4
        assert (
            server.call("/rag/stats").items()
            >= {"files": 4, "chunks": 5, "dimensions": 384, "roots": [str(real.folder)]}.items()
        )
        served = server.call("/rag/query", {"query": "flat tyre", "rerank": False})["results"]
        assert [hit["text"] for hit in served] == [hit["text"] for hit in real.search("flat tyre")]
        for body in [
            {},
            {"query": ""},
            {"query": "x", "k": 0},
            {"query": "x", "mode": "best"},
            {"query": "x", "stream": True},
        ]:
            server.call("/rag/query", body, status=400)
        body = {
            "query": "What is the door code of the office?",
            "k": 1,
            "answer": True,
            "temperature": 0,
            "max_tokens": 30,
        }
        *chunks, _ = server.stream("/rag/query", body)
        assert chunks[0]["sources"][0]["name"] == "office.txt" and chunks[0]["sources"][0]["score"] > 1
        assert "4711" in "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)


def test_a_follow_up_is_searched_with_its_context(real, build, smol_gguf):
    first, second = "What do I do with the dough?", "And at how many degrees?"
    assert real.search("And then what?")[0]["name"] != "bread.txt"
    assert real.search("And then what?", "--after", first)[0]["name"] == "bread.txt"
    assert real.search("What is the door code?", "--after", first)[0]["name"] == "office.txt"
    with serving(build, smol_gguf, "-c", 1024, "-t", 1, "--encoder", real.encoder, "--rag-store", real.store) as server:
        history = [{"role": "user", "content": first}, {"role": "assistant", "content": "Knead it."}]
        assert (
            server.call("/rag/query", {"query": "And then what?", "history": history})["results"][0]["name"]
            == "bread.txt"
        )
        body = {"query": second, "k": 1, "answer": True, "max_tokens": 1}
        alone, following = (server.call("/rag/query", body | extra)["usage"] for extra in [{}, {"history": history}])
        assert following["prompt_tokens"] > alone["prompt_tokens"] + 10
        server.call("/rag/query", {"query": second, "history": [{"role": "user"}]}, status=400)


def test_a_server_without_an_index_says_so(build, tiny_gguf):
    with serving(build, tiny_gguf) as server:
        assert "--rag-store" in server.call("/rag/stats", status=501)["message"]


def test_a_file_that_would_take_too_much_fails_alone(library):
    fonts = "".join(f"<font size={i}>" for i in range(1500))
    costly = {
        "fonts.html": (f"<p>{fonts}" + "<p>Some words." * 12_000, "memory"),
        "lines.txt": ("a\n" * 2_100_000, "lines"),
        "headings.md": ("# a\nb\n" * 110_000, "headings"),
        "headings.html": ("<h1>a</h1>" * 110_000, "headings"),
    }
    # Gumbo 0.10 fails an assertion on the first page. Other versions may read it.
    others = {"odd.html": "<table><math><td><mo><select></table>", "plain.html": "<p>Otters.", "z.txt": "Moles."}
    report = library.write({name: text for name, (text, _) in costly.items()} | others).index()
    reasons = {each["file"]: each["reason"] for each in report["skipped"]}
    assert all(words in reasons[name] for name, (_, words) in costly.items()), reasons
    assert library.names() == {"plain.html", "z.txt"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this limit")
def test_pdftotext_has_a_limit_on_memory(library, tmp_path):
    script = tmp_path / "pdftotext"
    script.write_text('#!/bin/sh\nsleep 0.2\necho "limit $(ulimit -d)"\n')
    script.chmod(0o755)
    library.write({"a.pdf": pdf("Words.")}).index(env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert library.chunks()[0][4] == f"limit {1 << 20}"
