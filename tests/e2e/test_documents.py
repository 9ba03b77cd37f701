"""The readers of documents, through `rag index`, `run -f` and /extract."""

import base64
import csv
import html
import io
import json
import mailbox
import pydoc_data.topics
import random
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from encoders import write_tiny
from libraries import Library, needs_poppler, pdf
from office_files import HEADER, PICTURE, SAVED, STAFF, lease, message, notebook, rewritten, slides, workbook
from servers import serving

LEASE = """# Lease

## Rent

The rent is £900, paid to Kowal [comment: Check the spelling.]ski’s agent.

### Rules

1. No pets.

2. No drums.

## Rooms

Floor | Room | Key
Ground | Hall | K1
Ground | Study | K2
Top | | K3
"""
PLAN = """[slide 1]
# Goals

Ship the kayak.
Hire a welder.

[slide 2]
# Budget

Team | Euros
Hulls | 7000

Mention the grant.
"""


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("encoder") / "tiny.gguf", window=256)


@pytest.fixture
def library(onebit, tmp_path, encoder):
    return Library(onebit, tmp_path, encoder)


@pytest.fixture(scope="module")
def server(build, tiny_gguf):
    with serving(build, tiny_gguf, "-t", 1, "--host", "0.0.0.0") as running:
        yield running


@pytest.fixture(scope="module")
def extract(server):
    """A file's text; or with `status`, the reason for refusing it."""

    def call(name, data, status=200):
        data = data if isinstance(data, bytes) else data.encode()
        reply = server.call("/extract", {"name": name, "data": base64.b64encode(data).decode()}, status)
        return reply["text" if status == 200 else "message"]

    return call


def from_libreoffice(name):
    return (SAVED / name).read_bytes()


def places(library, word):
    return {hit["name"]: hit["place"] for hit in library.search(word, "--mode", "keyword", "-k", 50)}


def test_word_files(extract):
    expected = LEASE + "\n[header or footer]\nReference LX-77\n"
    assert extract("a.docx", lease()) == extract("", from_libreoffice("lease.docx")) == expected
    odt = extract("a.odt", from_libreoffice("lease.odt")).replace(" [comment: Check the spelling.]", "")
    assert odt == re.sub(r"(?m)^\d\.", "-", expected.replace(" [comment: Check the spelling.]", ""))


def test_tracked_changes_give_the_new_text(extract):
    change = b"<w:del><w:r><w:delText>cats</w:delText></w:r></w:del><w:ins><w:r><w:t>No dogs.</w:t></w:r></w:ins>"
    text = extract(
        "a.docx", rewritten(lease(), lambda _, data: data.replace(b"<w:r><w:t>No pets.</w:t></w:r>", change))
    )
    assert "1. No dogs.\n" in text and "cats" not in text


def test_spreadsheets(extract):
    for data in [workbook(), from_libreoffice("staff.xlsx"), from_libreoffice("staff.ods")]:
        text = extract("", data)
        assert text.startswith(
            "[sheet Staff]\n# Staff\n\n## Seating plan\n\nName | Desk | Parking\nPerson0 | 100 | P900\n"
        )
        assert "\nBoiler | 2024-03-04 | 12.5% | €1234.50 | 00501 | TRUE\n" in text
        assert text.endswith(
            "Region | First half Plan | First half Actual | Second half Plan | Second half Actual\n"
            "North | 1 | 2 | 3 | 0.3\n"
        )


def test_presentations(extract):
    assert extract("a.pptx", slides()) == extract("a.pptx", from_libreoffice("plan.pptx")) == PLAN
    assert extract("a.odp", from_libreoffice("plan.odp")).replace("- ", "").split() == PLAN.split()


def test_mail(extract):
    for text, charset, transfer in [
        ("John’s café is closed.", "utf-8", "base64"),
        ("John’s café is closed. " * 9 + "End.", "windows-1252", "quoted-printable"),
        ("Кафе закрыто.", "koi8-r", "8bit"),
        ("明日は雨です。", "iso-2022-jp", "7bit"),
    ]:
        mail = message("Über das Café", text, charset=charset, cte=transfer).as_bytes()
        assert (
            extract("a.eml", mail)
            == extract("a.eml", mail.replace(b"\n", b"\r\n"))
            == (
                "[message 1]\n# Über das Café\n\nFrom: Zoë Brandt <zoe@example.org>\nTo: ali@example.org\n"
                f"Date: Mon, 04 Mar 2024 09:00:00 +0000\n\n{text}\n"
            )
        )
    mail = message("Both", "Otters swim.")
    mail.add_alternative("<style>p {}</style><p>Otters <b>swim</b>.</p>", subtype="html")
    mail.add_attachment(message("Older", "Moles dig."))
    mail.add_attachment(base64.b64decode(PICTURE), "image", "png", filename="map.png")
    text = extract("a.eml", mail.as_bytes())
    assert text.count("Otters swim.") == 1 and "Moles dig." in text and "map.png" in text and len(text) < 400


def test_xhtml_keeps_its_body(extract):
    for head, body in [('<script src="a.js"/>', ""), ("<title/>", ""), ("", "<a/>" * 2100), ("", '<textarea a=">" />')]:
        page = f'<?xml version="1.0"?><html><head>{head}</head><body>{body}<p>A<br/><![CDATA[x < y]]></p></body></html>'
        assert extract("a.xhtml", page) == "A\nx < y\n"
    assert extract("a.xhtml", '<?xml version="1.0" encoding="KOI8-R"?><p>да</p>'.encode("koi8-r")) == "да\n"


def test_utf8_is_unchanged_and_windows_text_is_right(extract):
    generator = random.Random(1)
    words = [word for word in pydoc_data.topics.topics["assignment"].split() if word.isascii()]
    western = ["John’s", "“so”", "–", "…", "café", "£5", "€9", "naïve", "20°", "•", "a\xa0b"]
    for encoding, extras in [("cp1252", western), ("utf-8", [*western, "да", "東京", "😀", "Ω", "~{", "\x1b$B"])]:
        for _ in range(150):
            count = generator.choice([0, 1, 3, 10, 50, 400])
            chosen = generator.choices(words, k=count) + generator.choices(extras, k=1 + count // 30)
            text = " ".join(generator.sample(chosen, len(chosen)))
            assert extract("a.txt", text.encode(encoding)) == text


def test_citations_name_the_place(library):
    box = mailbox.mbox(library.folder / "Inbox")
    with_sheet = message("Seats", "See the file.")
    with_sheet.add_attachment(workbook(), "application", "octet-stream", filename="sièges.xlsx")
    with_sheet.add_attachment(b"PK\x03\x04 cut short", "application", "octet-stream", filename="bad.docx")
    for mail in [message("One", "From here on, quinces."), with_sheet]:
        box.add(mail)
    box.close()
    library.write({path.name: path.read_bytes() for path in SAVED.iterdir()} | {"rain.ipynb": notebook()})
    report = library.index()
    assert [(each["file"], "password" in each["reason"]) for each in report["skipped"]] == [
        ("locked.docx", True),
        ("locked.odt", True),
    ]
    assert [each["note"][:45] for each in report["notes"]] == ["message 2, attachment bad.docx: it is damaged"]
    assert places(library, "drums") == dict.fromkeys(["lease.docx", "lease.odt"], "paragraphs 4-6")
    assert places(library, "grant") == dict.fromkeys(["plan.pptx", "plan.odp"], "slide 2")
    assert places(library, "mizzen") == {"novel.epub": 'chapter "The Storm"'}
    assert places(library, "quinces") == {"Inbox": "message 1"}
    assert places(library, "mean") == {"rain.ipynb": "cells 1-2"}
    hits = library.search("Person77", "--mode", "keyword")
    assert {hit["name"]: hit["part"] for hit in hits} == {
        "staff.xlsx": "sheet Staff",
        "staff.ods": "sheet Staff",
        "Inbox": "message 2, attachment sièges.xlsx, sheet Staff",
    }
    for hit in hits:
        rows = [" | ".join(map(str, row)) for row in [HEADER, *STAFF[hit["first_row"] - 4 : hit["last_row"] - 3]]]
        assert hit["text"] == "\n".join(rows) and hit["title"].endswith("Staff > Seating plan")
        assert hit["place"].endswith(f"sheet Staff, rows {hit['first_row']}-{hit['last_row']}")


def delimited(rows, **options):
    buffer = io.StringIO()
    csv.writer(buffer, **options).writerows(rows)
    return buffer.getvalue()


def test_every_chunk_of_a_table_has_its_header(library):
    rows = [HEADER, *STAFF]
    cells = "".join("<tr>" + "".join(f"<td>{html.escape(str(cell))}" for cell in row) for row in rows)
    files = {
        "comma.csv": delimited(rows),
        "semicolon.csv": ("sep=;\n" + delimited(rows, delimiter=";", quoting=csv.QUOTE_ALL)).encode("utf-8-sig"),
        "titled.csv": delimited([["Seating plan", "", ""], ["Printed", "2024-03-04"], [], *rows], delimiter="|"),
        "gaps.tsv": delimited(rows, delimiter="\t", lineterminator="\r\n\r\n"),
        "excel.txt": delimited([["Seating plan"], *rows], delimiter="\t").encode("utf-16"),
        "page.html": f"<h1>Seats</h1><table>{cells}</table>",
        "notes.md": "Seats:\n"
        + "".join(" | ".join(map(str, row)) + "\n" for row in [HEADER, ["--", "--", "-:"], *STAFF]),
    }
    chunks = library.write(files).index() and library.chunks()
    for name in files:
        lines = [chunk[4].split("\n") for chunk in chunks if chunk[0] == name]
        assert len(lines) > 3 and all(each.count("Name | Desk | Parking") == 1 for each in lines), name
        data = [line for each in lines for line in each if line.startswith("Person")]
        assert data == [" | ".join(map(str, row)) for row in STAFF], name


def test_a_marked_header_may_leave_a_column_unnamed(library):
    rows = "".join(f"<tr><td>{name}<td>desk<td>{spot}" for name, _, spot in STAFF)
    library.write({"a.html": f"<table><tr><th>Name<th>Has<th>{rows}</table>"}).index()
    assert {chunk[4].split("\n")[0] for chunk in library.chunks()} == {"Name | Has"}


def test_a_wide_table_labels_its_cells(library):
    header = ["Name"] + [f"Question number {i}" for i in range(90)]
    rows = [[name] + [f"{name}{i}" if i % 7 else "" for i in range(90)] for name in ["ada", "bob"]]
    library.write({"wide.csv": delimited([header, *rows]), "two.csv": "Item;Price\nTea;1,5\nA|B;2,5\n"}).index()
    texts = [chunk[4] for chunk in library.chunks()]
    assert texts[0] == "Item | Price\nTea | 1,5\nA\\|B | 2,5"
    for name, *values in rows:
        for label, value in zip(header[1:], values, strict=True):
            assert not value or any(f"{label}: {value}" in text and f"Name: {name}" in text for text in texts)


def test_base64_takes_no_chunks(library):
    wrapped = base64.encodebytes(base64.b64decode(PICTURE)).decode()
    library.write(
        {
            "a.md": f"A map: ![map](data:image/png;base64,{PICTURE})\nThe end.",
            "b.ipynb": notebook(),
            "c.txt": f"Key:\n{wrapped}The end.",
        }
    ).index()
    assert library.chunks() == [
        ("a.md", 1, 2, "a.md", "A map: ![map](data:image/png;base64,…==)\nThe end."),
        ("b.ipynb", 1, 2, "Rainfall", "Rainfall\nBy month.\n\n# plot\nplot(rain)\n\nmean: 4.25"),
        ("c.txt", 1, 2 + wrapped.count("\n"), "c.txt", "Key:\n…\n\n==\nThe end."),
    ]


def test_a_word_is_found_as_it_is_typed_and_no_other(library):
    # The text, the queries that find it, and those that must not.
    cases = [
        ("A certiﬁcate", ["certificate"], []),
        ("The war\xadranty", ["warranty"], ["war"]),
        ("Model ＸＲ７００", ["xr700"], ["xr70"]),
        ("Acme™ pays the lease¹ on 9 m²", ["acme", "lease", "m2"], []),
        ("계약서는 여기에", ["계약서", "계약서를"], ["계약금"]),
        ("Grafana를 씁니다", ["grafana"], ["사과를"]),
        ("ខ្ញុំចូលចិត្តសៀវភៅនេះ", ["សៀវភៅ"], ["សាលា"]),
        ("ฉันชอบดื่มน้ำส้มมาก", ["น้ำ", "ชอบ"], ["แมว"]),
        ("यह किताब है", ["किताब"], ["कातिब"]),
        ("今天东京的天气很好", ["天气", "东京"], ["北京"]),
        ("ｶﾞｲﾄﾞを読む", ["ガイド"], ["カイト"]),
        ("Straße İstanbul Łódź ΟΔΌΣ", ["STRASSE", "istanbul", "lodz", "οδος"], []),
        ("Ёлка и мой дом", ["елка"], ["мои"]),
        ("كِتَاب שָׁלוֹם", ["كتاب", "שלום"], []),
        ("<select><option>Quebec</option><option>Yukon</option></select>", ["quebec", "yukon"], []),
    ]
    library.write(
        {f"{i}.html": case[0] for i, case in enumerate(cases)} | {"x.txt": "Con ma", "y.txt": "Con má"}
    ).index()
    for i, (_, found, others) in enumerate(cases):
        for query in found + others:
            assert library.found(query) == ([f"{i}.html"] if query in found else []), query
    assert library.found("má") == ["y.txt", "x.txt"]


def test_a_bad_file_fails_alone_and_is_named(library, tmp_path):
    def body(change):
        return rewritten(lease(), lambda name, data: change(data) if name == "word/document.xml" else data)

    book = from_libreoffice("novel.epub")
    page = next(name for name in zipfile.ZipFile(io.BytesIO(book)).namelist() if "section" in name)
    lock = f'<encryption><EncryptedData><CipherReference URI="{page}"/></EncryptedData></encryption>'
    flipped = bytearray(lease())
    flipped[flipped.index(b"word/document.xml") + 200] ^= 1
    secret = message("Secret", "")
    secret.set_content(b"\x30\x80", "application", "pkcs7-mime")
    bad = {
        "cut.docx": (lease()[:9000], "damaged"),
        "flipped.docx": (bytes(flipped), "damaged"),
        "list.docx": (lease().replace(b"PK\1\2", b"PK\1\3"), "damaged"),
        "text.xlsx": (b"Words.", "damaged"),
        "open.docx": (body(lambda data: data[:-40]), "not XML"),
        "deep.docx": (body(lambda data: b"<a>" * 9999 + b"</a>" * 9999), "nest"),
        "large.docx": (body(lambda data: data + b" " * (257 << 20)), "expands to more than 256"),
        "repeated.ods": (
            rewritten(
                from_libreoffice("staff.ods"),
                lambda _, data: data.replace(
                    b"<table:table-row ", b'<table:table-row t:number-rows-repeated="999999" '
                ),
            ),
            "16",
        ),
        "drm.epub": (rewritten(book, lambda _, data: data, {"META-INF/encryption.xml": lock}), "DRM"),
        "secret.eml": (secret.as_bytes(), "encrypted"),
        "cut.ipynb": (notebook()[:200], "JSON"),
        "photos.zip": (lease(), "archive"),
    }
    (tmp_path / "outside.txt").write_text("Zorblat")
    entities = f'<!DOCTYPE d [<!ENTITY e SYSTEM "{(tmp_path / "outside.txt").as_uri()}"><!ENTITY f "Quuxify">]>'
    with_entities = body(lambda data: data.replace(b"?>", b"?>" + entities.encode()).replace(b"pets", b"&e; &f;"))
    report = library.write({name: data for name, (data, _) in bad.items()} | {"good.docx": with_entities}).index()
    reasons = {each["file"]: each["reason"] for each in report["skipped"]}
    assert reasons.keys() == bad.keys() and all(bad[name][1] in reasons[name] for name in bad), reasons
    assert library.found("drums") == ["good.docx"] and library.found("Zorblat Quuxify") == []


def test_run_reads_what_the_index_reads(onebit, tiny_gguf, extract, tmp_path):
    def tokens(*arguments, **options):
        return json.loads(onebit("run", tiny_gguf, "-n", 0, "-t", 1, "--json", *arguments, **options).stdout)[
            "prompt_tokens"
        ]

    page = b"<p>Otters <b>swim</b>."
    files = {"a.docx": lease(), "a.eml": message("Hi", "Café", cte="base64").as_bytes(), "a.ipynb": notebook().encode()}
    for name, data in (files | {"a.html": page, "a.md": f"![](data:image/png;base64,{PICTURE})".encode()}).items():
        (tmp_path / name).write_bytes(data)
        assert tokens("-f", tmp_path / name) == tokens("-p", extract(name, data).rstrip()), name
    assert tokens(stdin=page.decode()) == tokens("-p", page.decode())
    assert "locked.odt: it is locked" in onebit("run", tiny_gguf, "-f", SAVED / "locked.odt", status=1).stderr


@needs_poppler
def test_uploads_at_once_and_bad_ones(server, extract):
    mail = message("Lease", "Attached.")
    mail.add_attachment(pdf("The rent is 900."), "application", "pdf", filename="a.pdf")
    files = [("a.eml", mail.as_bytes()), ("a.txt", "900 – café".encode("cp1252")), ("a.docx", lease())] * 8
    with ThreadPoolExecutor(6) as pool:
        assert all("900" in text for text in pool.map(lambda file: extract(*file), files))
    assert extract("a.png", b"\x89PNG\0", status=400) == "a.png: it is binary (a PNG image)"
    for body in [{}, {"data": "%"}]:
        assert server.call("/extract", body, status=400)["param"] == "data"
