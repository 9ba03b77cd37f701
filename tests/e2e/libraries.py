"""Folders of documents and their indexes, for the tests of retrieval."""

import contextlib
import json
import shutil
import sqlite3

import pytest

NOTES = {
    "bicycle.md": "# Bicycle\n\nOil the chain monthly.\n\n"
    "## Punctures\n\nTake the wheel off and glue a patch on the tube.\n",
    "bread.txt": "Knead the dough, let it rise overnight, and bake it at 230 degrees.\n",
    "office.txt": "The door code of the office is 4711.\n",
    "sub/zoo.py": "def feed_otters(bucket):\n    return bucket.fish\n",
}
needs_poppler = pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext (poppler-utils) is absent")


def pdf(*pages):
    kids = " ".join(f"{4 + 2 * i} 0 R" for i in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    objects.append("<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>")
    for text in pages:
        stream = f"BT /F 12 Tf 72 700 Td ({text}) Tj ET"
        resources = "/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"<</Type/Page/Parent 2 0 R{resources}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream")
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    return f"{body}{table}trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n".encode()


class Library:
    """A folder and its index."""

    def __init__(self, onebit, root, encoder):
        self.onebit, self.encoder = onebit, encoder
        self.folder, self.store = root / "docs", root / "index.sqlite"
        self.folder.mkdir()

    def write(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def run(self, command, *arguments, **options):
        return self.onebit("rag", command, "--store", self.store, "--device", "cpu", "-t", 1, *arguments, **options)

    def index(self, *flags, **options):
        return json.loads(self.run("index", self.folder, "--encoder", self.encoder, "--json", *flags, **options).stdout)

    def search(self, query, *flags):
        return json.loads(self.run("search", "--json", *flags, "--", query).stdout)

    def found(self, query):
        return [hit["name"] for hit in self.search(query, "--mode", "keyword")]

    def rows(self, query):
        with contextlib.closing(sqlite3.connect(self.store)) as database:
            return database.execute(query).fetchall()

    def chunks(self):
        return self.rows(
            "SELECT name, first, last, title, text FROM chunks JOIN files ON files.id = file ORDER BY name, chunks.id"
        )

    def names(self):
        return {chunk[0] for chunk in self.chunks()}

    def stored_bytes(self):
        """The raw bytes of the index file and of any journal beside it."""
        return b"".join(path.read_bytes() for path in self.store.parent.glob(self.store.name + "*"))
