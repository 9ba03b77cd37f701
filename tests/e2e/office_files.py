"""Documents as people's programs write them, for the tests of the readers.

Run as a script, it has LibreOffice save them again into tests/data/documents, so that the tests need no LibreOffice.
It needs Debian's libreoffice-{writer,calc,impress}-nogui and python3-uno.
"""

import base64
import datetime
import io
import random
import subprocess
import tempfile
import zipfile
from email.message import EmailMessage
from pathlib import Path

import docx
import nbformat
import openpyxl
import pptx

SAVED = Path(__file__).resolve().parents[1] / "data/documents"
HEADER = ["Name", "Desk", "Parking"]
STAFF = [[f"Person{i}", 100 + i, f"P{900 - i}"] for i in range(120)]
PICTURE = base64.b64encode(random.Random(1).randbytes(22_000)).decode()


def saved(document):
    buffer = io.BytesIO()
    document.save(buffer)
    return buffer.getvalue()


def lease():
    document = docx.Document()
    document.add_heading("Lease", 0)
    document.add_heading("Rent", 1)
    paragraph = document.add_paragraph("The rent is £900, paid to ")
    paragraph.add_run("Kowal").bold = True
    paragraph.add_run("ski’s agent.")
    document.add_comment(paragraph.runs[1], "Check the spelling.")
    document.add_heading("Rules", 2)
    for rule in ["No pets.", "No drums."]:
        document.add_paragraph(rule, "List Number")
    document.add_heading("Rooms", 1)
    rows = [["Floor", "Room", "Key"], ["Ground", "Hall", "K1"], ["", "Study", "K2"], ["Top", "", "K3"]]
    table = document.add_table(len(rows), 3)
    table.cell(1, 0).merge(table.cell(2, 0))
    for i, row in enumerate(rows):
        for j, text in enumerate(row):
            if text:
                table.cell(i, j).text = text
    document.sections[0].footer.paragraphs[0].text = "Reference LX-77"
    return saved(document)


def workbook():
    book = openpyxl.Workbook()
    staff = book.active
    staff.title = "Staff"
    for row in [["Seating plan"], [], HEADER, *STAFF]:
        staff.append(row)
    costs = book.create_sheet("Costs & dates")
    costs.append(["Item", "Due", "Share", "Price", "Postcode", "Paid"])
    costs.append(["Boiler", datetime.date(2024, 3, 4), 0.125, 1234.5, 501, True])
    for cell, code in {"C2": "0.0%", "D2": "[$€-407]0.00", "E2": "00000"}.items():
        costs[cell].number_format = code
    for row in [[], ["Region", "First half", None, "Second half"], [None, "Plan", "Actual", "Plan", "Actual"]]:
        costs.append(row)
    costs.append(["North", 1, 2, 3, 0.1 + 0.2])
    return saved(book)


def slides():
    deck = pptx.Presentation()
    for title, body in [("Goals", "Ship the kayak.\nHire a welder."), ("Budget", "")]:
        slide = deck.slides.add_slide(deck.slide_layouts[1 if body else 5])
        slide.shapes.title.text = title
        if body:
            slide.placeholders[1].text = body
    table = slide.shapes.add_table(2, 2, 0, 2_000_000, 4_000_000, 1_000_000).table
    for index, text in enumerate(["Team", "Euros", "Hulls", "7000"]):
        table.cell(*divmod(index, 2)).text = text
    slide.notes_slide.notes_text_frame.text = "Mention the grant."
    return saved(deck)


def message(subject, text, **options):
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "Zoë Brandt <zoe@example.org>", "ali@example.org", subject
    mail["Date"] = "Mon, 04 Mar 2024 09:00:00 +0000"
    mail.set_content(text, **options)
    return mail


def notebook():
    make = nbformat.v4
    outputs = [
        make.new_output("stream", text="mean: 4.25\n"),
        make.new_output("display_data", {"image/png": PICTURE, "text/plain": "<Figure size 640x480>"}),
    ]
    cells = [make.new_markdown_cell("# Rainfall\nBy month."), make.new_code_cell("# plot\nplot(rain)", outputs=outputs)]
    return nbformat.writes(make.new_notebook(cells=cells))


def rewritten(archive, change, extra=None):
    """A ZIP archive whose parts have passed through `change(name, data)`, with `extra` ones."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as source, zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))
        for name, data in (extra or {}).items():
            target.writestr(name, data)
    return buffer.getvalue()


def novel():
    document = docx.Document()
    for title, text in [("The Harbour", "Seven boats left at dawn."), ("The Storm", "The mizzen mast broke.")]:
        document.add_heading(title, 1)
        document.add_paragraph(text)
    return saved(document)


# LibreOffice's command line cannot set a password.
LOCK = """
import sys, time, uno
from com.sun.star.beans import NamedValue, PropertyValue
from com.sun.star.connection import NoConnectException
local = uno.getComponentContext()
resolver = local.ServiceManager.createInstanceWithContext("com.sun.star.bridge.UnoUrlResolver", local)
for attempt in range(200):
    try:
        office = resolver.resolve("uno:pipe,name=onebit-tests;urp;StarOffice.ComponentContext")
        break
    except NoConnectException:
        time.sleep(0.3)
desktop = office.ServiceManager.createInstanceWithContext("com.sun.star.frame.Desktop", office)
values = lambda **all: tuple(PropertyValue(Name=name, Value=value) for name, value in all.items())
document = desktop.loadComponentFromURL("private:factory/swriter", "_blank", 0, values(Hidden=True))
document.Text.String = "A secret."
document.storeToURL(f"{sys.argv[1]}/locked.odt", values(FilterName="writer8", Password="open"))
key = (NamedValue("OOXPassword", "open"), NamedValue("CryptoType", "Standard"))
key = uno.Any("[]com.sun.star.beans.NamedValue", key)
document.storeToURL(f"{sys.argv[1]}/locked.docx", values(FilterName="MS Word 2007 XML", EncryptionData=key))
document.close(True)
desktop.terminate()
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        office = ["soffice", "--headless", f"-env:UserInstallation={Path(folder).as_uri()}/profile"]
        for name, make, kinds in [
            ("lease.docx", lease, "docx odt"),
            ("staff.xlsx", workbook, "xlsx ods"),
            ("plan.pptx", slides, "pptx odp"),
            ("novel.docx", novel, "epub"),
        ]:
            Path(folder, name).write_bytes(make())
            for kind in kinds.split():
                subprocess.run([*office, "--convert-to", kind, "--outdir", SAVED, Path(folder, name)], check=True)
        with subprocess.Popen([*office, "--accept=pipe,name=onebit-tests;urp;"]):
            subprocess.run(["/usr/bin/python3", "-c", LOCK, SAVED.as_uri()], check=True)
