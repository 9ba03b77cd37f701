"""Writes a model-written folder of home and office documents, for retrieval_bench.py. It needs LibreOffice.

In tests/data/mixed_folder/documents.txt, "@" begins a file, "#" a heading (or a slide, a sheet or a message), and a
line with "|" is a table's row.
"""

import csv
import datetime
import html
import itertools
import mailbox
import random
import subprocess
import tempfile
from email.message import EmailMessage
from pathlib import Path
from typing import Any

import docx
import nbformat
import openpyxl  # type: ignore[import-untyped]
import pptx

DATA = Path(__file__).resolve().parents[1] / "tests/data/mixed_folder"
# LibreOffice makes these from the format of another program.
SOURCES = {".odt": ".docx", ".epub": ".docx", ".ods": ".xlsx", ".odp": ".pptx"}

Section = tuple[int, str, list[str]]  # a heading's level and text, and the lines under it


def sections_of(lines: list[str]) -> list[Section]:
    sections: list[Section] = []
    for line in lines:
        if line.startswith("#"):
            sections.append((line.count("#"), line.lstrip("# "), []))
        else:
            sections[-1][2].append(line)
    return sections


def fill(table: Any, rows: list[str]) -> None:
    for i, row in enumerate(rows):
        for j, text in enumerate(row.split(" | ")):
            table.cell(i, j).text = text


def write_office(path: Path, sections: list[Section]) -> None:
    document: Any = {".docx": docx.Document, ".pptx": pptx.Presentation, ".xlsx": openpyxl.Workbook}[path.suffix]()
    for level, title, lines in sections:
        rows, prose = [line for line in lines if "|" in line], [line for line in lines if "|" not in line]
        shape = len(rows), rows[0].count("|") + 1 if rows else 0
        if path.suffix == ".xlsx":
            sheet = document.create_sheet(title)
            for row in rows:
                sheet.append(row.split(" | "))
        elif path.suffix == ".pptx":
            slide = document.slides.add_slide(document.slide_layouts[1])
            slide.shapes.title.text, slide.placeholders[1].text = title, "\n".join(prose)
            if rows:
                fill(slide.shapes.add_table(*shape, 0, 2_000_000, 6_000_000, 1_000_000).table, rows)
        else:
            document.add_heading(title, level)
            for line in prose:
                document.add_paragraph(line)
            if rows:
                fill(document.add_table(*shape), rows)
    document.save(str(path))


def mail_of(section: Section) -> EmailMessage:
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "sender@example.org", "me@example.org", section[1]
    mail.set_content("\n".join(section[2]), cte="base64")
    return mail


def write_file(path: Path, lines: list[str]) -> None:
    if path.suffix in (".txt", ".md"):
        path.write_text("\n\n".join(lines), "cp1252" if path.suffix == ".txt" else "utf-8", newline="\r\n")
        return
    sections = sections_of(lines)
    if path.suffix in SOURCES:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, path.stem + SOURCES[path.suffix])
            write_office(source, sections)
            command = ["soffice", "--headless", "--convert-to", path.suffix[1:], "--outdir", path.parent, source]
            subprocess.run(list(map(str, command)), check=True, capture_output=True)
    elif path.suffix == ".eml":
        path.write_bytes(mail_of(sections[0]).as_bytes())
    elif path.suffix == ".mbox":
        box = mailbox.mbox(path)
        for section in sections:
            box.add(mail_of(section))
        box.close()
    elif path.suffix == ".ipynb":
        notebook: Any = nbformat
        cells = [notebook.v4.new_markdown_cell(line) for line in lines]
        notebook.write(notebook.v4.new_notebook(cells=cells), path)
    elif path.suffix.endswith("html"):
        body = "".join(f"<h{n}>{title}</h{n}><p>{html.escape(' '.join(text))}</p>\n" for n, title, text in sections)
        script = '<script src="a.js"/>' if path.suffix == ".xhtml" else ""
        path.write_text(f"<html><head>{script}</head><body>{body}</body></html>")
    else:
        write_office(path, sections)


def write_tables(folder: Path) -> None:
    generator = random.Random(1)
    given = "Ines Tomas Priya Yuki Amara Lars Chen Noor Mateo Freya Kofi Elif Ravi Sofia Owen".split()
    family = "Haddad Novak Silva Brandt Weber Okafor Rossi Kim Dubois Larsen".split()
    family += "Murphy Tanaka Costa Ali Berg Evans Petrov Shah Moreau Nagy".split()
    people = generator.sample([" ".join(each) for each in itertools.product(given, family)], 300)
    with (folder / "seating.csv").open("w", newline="") as file:
        rows = [
            [name, generator.choice(["Hulls", "Sales", "Design"]), 100 + i, 700 - i] for i, name in enumerate(people)
        ]
        csv.writer(file, delimiter=";").writerows([["Seating plan"], [], ["Name", "Team", "Desk", "Parking"], *rows])
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Orders")
    sheet.append(["Order", "Customer", "Kayaks", "Paddles", "Shipped"])
    for i in range(400):
        customer = f"{generator.choice(family)} {generator.choice(['Marine', 'Outdoors', 'Watersports'])}"
        shipped = datetime.date(2025, 1, 1) + datetime.timedelta(i // 2)
        sheet.append([f"SO-{4000 + i}", customer, generator.randint(1, 9), generator.randint(0, 20), shipped])
    book.save(folder / "orders.xlsx")


def write_mixed_folder(folder: Path) -> None:
    for part in ("\n" + (DATA / "documents.txt").read_text()).split("\n@ ")[1:]:
        name, *lines = part.splitlines()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_file(folder / name, lines)
    write_tables(folder / "work")
