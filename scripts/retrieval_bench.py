#!/usr/bin/env python3
"""Measures retrieval on two collections. docs/reference/retrieval.md has the method and the results.

retrieval_bench.py recall STORE [--reranker MODEL]   indexes part of the manual, and gives recall at 5
retrieval_bench.py mixed FOLDER                      writes a folder of many formats, and gives recall at 5
retrieval_bench.py search STORE                      grows a copy to a million chunks, and times and checks searches
retrieval_bench.py growth --encoder MODEL            gives the CPU time of new chunks as an index grows
retrieval_bench.py encode --encoder FOLDER           sets indexing's speed against sentence-transformers'
"""

import argparse
import collections
import json
import re
import resource
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from mixed_folder import DATA, write_mixed_folder

ROOT = Path(__file__).resolve().parents[1]
MANUAL = Path("/usr/share/doc/python3/html").resolve()
PARTS = ["extending", "faq", "howto", "reference", "tutorial", "using"]
MODES = ["fused", "keyword", "vector"]
CHUNKS = 100_000
SEARCHED_CHUNKS = 1_000_000
# Model-labelled. A passage is relevant if it is from one of the pages, and under the heading given with that page.
QUESTIONS = [json.loads(line) for line in (ROOT / "tests/data/python_doc_questions.jsonl").read_text().splitlines()]


def rag(options: argparse.Namespace, *arguments: object) -> tuple[Any, str]:
    """The command's JSON, and its log."""
    encoder = ["--encoder", options.encoder] if options.encoder else []
    command = [options.onebit, "rag", *arguments, *encoder, "--json", "--device", "cpu", "-t", options.threads]
    result = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", check=False)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return json.loads(result.stdout), result.stderr


def is_relevant(question: Any, name: str, title: str) -> bool:
    return any(name == page and heading in title for page, heading in question["relevant"])


def recall(options: argparse.Namespace) -> None:
    others = [
        f"--exclude=/{path.name}" for path in MANUAL.iterdir() if path.name not in PARTS and path.name != "index.html"
    ]
    rag(options, "index", MANUAL, "--store", options.store, "--exclude=index.html", *others)
    chunks = (
        sqlite3.connect(options.store)
        .execute("SELECT name, title FROM chunks JOIN files ON files.id = file")
        .fetchall()
    )
    for question in QUESTIONS:
        for label in question["relevant"]:
            if not any(is_relevant({"relevant": [label]}, *chunk) for chunk in chunks):
                sys.exit(f"this version of the manual has no {label}")
    print(f"{len(chunks)} chunks of {len({name for name, _ in chunks})} files, {len(QUESTIONS)} questions")
    ways = {mode: ["--mode", mode] for mode in MODES} | (
        {"reranked": ["--reranker", options.reranker]} if options.reranker else {}
    )
    for way, flags in ways.items():
        missed = []
        for number, question in enumerate(QUESTIONS, 1):
            hits, _ = rag(options, "search", question["question"], "--store", options.store, "-k", 5, *flags)
            if not any(is_relevant(question, hit["name"], hit["title"]) for hit in hits):
                missed.append(number)
        recalls = [sum(number not in missed for number in part) / len(part) for part in (range(1, 51), range(51, 76))]
        print(f"{way}: {recalls[0]:.2f} on the 50, {recalls[1]:.2f} on the 25 held out; missing {missed}", flush=True)


def mixed(options: argparse.Namespace) -> None:
    """A passage is relevant if it is from the right file and holds the answer. The questions are model-labelled."""
    folder, store = options.store / "documents", options.store / "index.sqlite"
    if not folder.exists():
        write_mixed_folder(folder)
    report, _ = rag(options, "index", folder, "--store", store)
    print(f"{report['added']} files added, {len(report['skipped'])} skipped, {report['chunks']} chunks embedded")
    questions = [json.loads(line) for line in (DATA / "questions.jsonl").read_text().splitlines()]
    for mode in MODES:
        found = collections.defaultdict(list)
        for each in questions:
            ways: dict[str, list[str]] = {each["kind"]: []}
            if "after" in each:
                ways[f"{each['kind']} with --after"] = ["--after", each["after"]]
            for way, flags in ways.items():
                hits, _ = rag(options, "search", each["question"], "--store", store, "--mode", mode, *flags)
                found[way].append([Path(h["name"]).name == each["file"] and each["answer"] in h["text"] for h in hits])
        for way, ranks in found.items():
            first = sum(any(each[:1]) for each in ranks)
            print(f"{mode}, {way}: {sum(map(any, ranks))} of {len(ranks)} in the first five, {first} first", flush=True)


def unpacked(rows: list[tuple[bytes]]) -> Any:
    table = np.frombuffer(b"".join(row[0] for row in rows), np.int8).reshape(len(rows), -1)
    return table[:, 4:] * table[:, :4].copy().view(np.float32)


def grow(store: Path) -> None:
    """Repeats the texts, which makes every word as common as in a collection of that size on one subject.

    Embedding them would give equal vectors. So each copy's vector is its original's, plus two others at random with
    smaller weights, plus noise with the covariance of them all.
    """
    generator = np.random.default_rng(1)
    database = sqlite3.connect(store)
    with database:
        real = unpacked(database.execute("SELECT vector FROM vectors ORDER BY id").fetchall())
        count, width = real.shape
        spread = np.linalg.cholesky(np.cov(real.T) + 1e-7 * np.eye(width)).T.astype(np.float32)
        (last,) = database.execute("SELECT max(id) FROM chunks").fetchone()
        ids = [row[0] for row in database.execute("SELECT id FROM vectors ORDER BY id")]
        for shift in range(last, last * -(-SEARCHED_CHUNKS // count), last):
            vectors = real + 0.5 * generator.standard_normal(real.shape, np.float32) @ spread
            for _ in range(2):
                vectors += 0.6 * generator.random((count, 1), np.float32) * real[generator.permutation(count)]
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            scales = np.abs(vectors).max(axis=1, keepdims=True) / np.float32(127)
            packed = np.hstack([scales.view(np.int8), np.round(vectors / scales).astype(np.int8)])
            rows = ((shift + each, row.tobytes()) for each, row in zip(ids, packed, strict=True))
            database.executemany("INSERT INTO vectors VALUES(?, ?)", rows)
            for insert in [
                "chunks SELECT id + :shift, file, first, last, title, :shift || text, part, unit FROM chunks",
                "words(rowid, title, text) SELECT id + :shift, title, text FROM chunks",
            ]:
                database.execute(f"INSERT INTO {insert} WHERE id <= :last", {"shift": shift, "last": last})
    database.close()


def search(options: argparse.Namespace) -> None:
    """Each search is the first of a new process, and includes embedding the query. The grown copy is kept."""
    store = options.store.with_suffix(".grown")
    if not store.exists():
        grow(Path(shutil.copy(options.store, store)))
    rag(options, "index", "--store", store)  # which makes the sketches
    with sqlite3.connect(store) as database:
        print(database.execute("SELECT count(*) FROM chunks").fetchone()[0], "chunks in", store.stat().st_size, "bytes")
    queries = [question["question"] for question in QUESTIONS]
    times = []
    for query in [*queries, "the", "is it in the", "python"]:
        _, log = rag(options, "search", query, "--store", store)
        times.append(float(re.findall(r"passages in ([\d.]+) ms", log)[0]))
    print(f"fused search: median {statistics.median(times):.1f} ms, slowest {max(times):.1f} ms; {times}", flush=True)

    def top_ten() -> list[set[str]]:
        found = (rag(options, "search", query, "--store", store, "--mode", "vector", "-k", 10)[0] for query in queries)
        return [{hit["text"] for hit in hits} for hits in found]

    sketched = top_ten()
    with sqlite3.connect(store) as database:
        database.execute("DELETE FROM sketches")  # without them the scan is exact
    shares = [len(ours & exact) / 10 for ours, exact in zip(sketched, top_ten(), strict=True)]
    print(f"of an exact scan's top ten: {statistics.mean(shares):.3f} on average, and at least {min(shares)}")


def growth(options: argparse.Namespace) -> None:
    """Adds copies of the pages' sources. A tiny encoder leaves the index's own cost in view."""
    total = 0
    with tempfile.TemporaryDirectory() as folder:
        while total < CHUNKS:
            for part in PARTS * 3:
                shutil.copytree(MANUAL / "_sources" / part, tempfile.mkdtemp(dir=folder), dirs_exist_ok=True)
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            report, _ = rag(options, "index", folder, "--store", Path(folder) / "index.sqlite")
            spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            total += report["chunks"]
            print(f"{total} chunks: {1000 * spent / report['chunks']:.3f} ms of CPU for each new one", flush=True)


def encode(options: argparse.Namespace) -> None:
    """onebit's time includes reading, chunking and storing. The peer is handed the finished chunks."""
    import torch  # type: ignore[import-not-found,unused-ignore]
    from sentence_transformers import SentenceTransformer  # type: ignore[import-not-found,unused-ignore]

    torch.set_num_threads(options.threads)
    peer = SentenceTransformer(options.encoder, device="cpu")
    peer.encode(["Warming up."] * 32)
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as folder:
            store = Path(folder) / "index.sqlite"
            report, _ = rag(options, "index", MANUAL / "tutorial", "--store", store, "--exclude=[!cde]*")
            texts = [row[0] for row in sqlite3.connect(store).execute("SELECT title || char(10) || text FROM chunks")]
        start = time.perf_counter()
        peer.encode(texts)
        ours, theirs = len(texts) / report["seconds"], len(texts) / (time.perf_counter() - start)
        print(
            f"{len(texts)} chunks: onebit {ours:.1f}/s, sentence-transformers {theirs:.1f}/s, {ours / theirs:.2f} x",
            flush=True,
        )


def main() -> None:
    tests = {test.__name__: test for test in (recall, mixed, search, growth, encode)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("test", choices=tests)
    parser.add_argument("store", type=Path, nargs="?", default=Path("python-doc.sqlite"))
    parser.add_argument("--onebit", default=ROOT / "build/bin/onebit")
    parser.add_argument("--encoder")
    parser.add_argument("--reranker")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    tests[options.test](options)


if __name__ == "__main__":
    main()
