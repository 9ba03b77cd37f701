#!/usr/bin/env python3
"""From docs/internals/figures.json, writes the tables of performance.md, speed.svg and the README's headline.

figures.py [--check] [--root FOLDER]
"""

import argparse
import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from xml.sax.saxutils import escape

VERSION = 1
STATUSES = ("measured", "emulated", "compiled only")
PREFILL, DECODE = "Prefill", "Decode"  # the tests that have columns of their own
RATE = "tokens/s"


@dataclass(frozen=True)
class Model:
    family: str
    megabytes: float


@dataclass(frozen=True)
class Hardware:
    name: str
    device: str  # "cpu" or "gpu"
    notes: str
    shares: bool = True  # false where a GPU's rates were set against a peer only, and not against its limits


@dataclass(frozen=True)
class Peer:
    name: str
    value: float | None = None  # in the figure's unit; without it, `ratio` is needed
    ratio: float | None = None  # above 1, onebit is ahead


@dataclass(frozen=True)
class Figure:
    hardware: str
    model: str
    test: str
    command: str
    peer: Peer | None
    status: str
    value: float | None = None  # only a measured figure has one
    unit: str = RATE
    share: float | None = None  # of `limit`, from 0 to 1
    limit: str = ""
    headline: bool = False

    @property
    def ratio(self) -> float | None:
        if self.peer is None or self.peer.value is None or self.value is None:
            return self.peer.ratio if self.peer else None
        return self.value / self.peer.value if self.unit.endswith("/s") else self.peer.value / self.value


@dataclass
class Source:
    hardware: dict[str, Hardware]
    models: dict[str, Model]
    figures: list[Figure] = field(default_factory=list)

    def fault(self, figure: Figure) -> str | None:
        measured = figure.status == "measured"
        same = (figure.hardware, figure.model, figure.test)
        if figure.hardware not in self.hardware or figure.model not in self.models:
            return "its hardware or its model is not listed"
        hardware = self.hardware[figure.hardware]
        rules = {
            f"its status is not one of {STATUSES}": figure.status in STATUSES,
            "it has no command": bool(figure.command),
            "a measured figure has a value, and no other has": measured == (figure.value is not None),
            "its peer has neither a value nor a ratio": not figure.peer or figure.ratio is not None,
            "a share and its limit go together": (figure.share is None) == (not figure.limit),
            "a GPU's rate needs its share of the hardware's limit": figure.share is not None
            or not (measured and figure.unit == RATE and hardware.device == "gpu" and hardware.shares),
            "it stands twice": all((each.hardware, each.model, each.test) != same for each in self.figures),
        }
        return next((text for text, holds in rules.items() if not holds), None)


def load(path: Path) -> Source:
    root = json.loads(path.read_text(encoding="utf-8"))
    if root["version"] != VERSION:
        sys.exit(f"{path} has version {root['version']}, not {VERSION}")
    source = Source(
        {key: Hardware(**entry) for key, entry in root["hardware"].items()},
        {key: Model(**entry) for key, entry in root["models"].items()},
    )
    for entry in root["figures"]:
        try:
            figure = Figure(**entry | {"peer": entry["peer"] and Peer(**entry["peer"])})
            fault = source.fault(figure)
        except (KeyError, TypeError) as error:
            fault = f"a field is missing or unknown: {error}"
        if fault:
            sys.exit(f"{path}: {fault}: {json.dumps(entry)}")
        source.figures.append(figure)
    return source


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(ratio: float) -> str:
    return f"{ratio:.2f} ×" if ratio < 1.2 else f"{ratio:.1f} ×"


def amount(figure: Figure, with_unit: bool = True) -> str:
    if figure.value is None:
        return figure.status
    return number(figure.value) + (f" {figure.unit}" if with_unit else "")


def against(figure: Figure) -> str:
    if figure.peer is None or figure.ratio is None:
        return ""
    text = f"{times(figure.ratio)} {figure.peer.name}"
    return f"**{text}**" if figure.ratio < 1 else text


def share(figure: Figure) -> str:
    if figure.share is None:
        return ""
    return f"{figure.share:.0%} of {figure.limit}" if figure.share >= 0.01 else f"{figure.share:.1%} of {figure.limit}"


def table(head: list[str], rows: list[list[str]]) -> str:
    """Without the columns that are empty throughout."""
    kept = [i for i in range(len(head)) if any(row[i] for row in rows)]
    lines = ["| " + " | ".join(row[i].replace("|", "\\|") for i in kept) + " |" for row in [head, *rows]]
    return "\n".join([lines[0], "|" + "---|" * len(kept), *lines[1:]]) + "\n\n" if rows else ""


def section(source: Source, key: str) -> str:
    """One machine: a row for each model, a row for each other test, and the commands."""
    figures = [each for each in source.figures if each.hardware == key]
    commands = list(dict.fromkeys(each.command for each in figures))
    main = {(each.model, each.test): each for each in figures if each.test in (PREFILL, DECODE)}
    rows = []
    for name, model in source.models.items():
        pair = [main.get((name, test)) for test in (PREFILL, DECODE)]
        if any(pair):
            cells = [[amount(each, False), against(each), share(each)] if each else [""] * 3 for each in pair]
            methods = sorted({commands.index(each.command) + 1 for each in pair if each})
            rows.append(
                [model.family, name, number(model.megabytes), *cells[0], *cells[1], ", ".join(map(str, methods))]
            )
    others = [
        [each.model, each.test, amount(each), against(each), share(each), str(commands.index(each.command) + 1)]
        for each in figures
        if each.test not in (PREFILL, DECODE)
    ]
    details = ["Against the peer", "Share of the limit"]
    head = ["Family", "Model", "MB", f"{PREFILL}, {RATE}", *details, f"{DECODE}, {RATE}", *details, "Command"]
    return (
        f"### {source.hardware[key].name}\n\n{source.hardware[key].notes}\n\n"
        + table(head, rows)
        + table(["Model", "Test", "Result", *details, "Command"], others)
        + "".join(f"{i}. `{command}`\n" for i, command in enumerate(commands, 1))
    )


def behind(source: Source) -> list[Figure]:
    return [each for each in source.figures if each.ratio is not None and each.ratio < 1]


def tables(source: Source) -> str:
    rows = [[source.hardware[each.hardware].name, each.model, each.test, against(each)] for each in behind(source)]
    losses = table(["Hardware", "Model", "Test", "Against the peer"], rows) or "In none of the comparisons below.\n\n"
    used = [key for key in source.hardware if any(each.hardware == key for each in source.figures)]
    return "### Where a peer is ahead\n\n" + losses + "\n".join(section(source, key) for key in used)


def headline(source: Source) -> str:
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for each in source.figures:
        if each.headline:
            rows.setdefault((each.model, each.hardware), {})[each.test] = ", ".join(
                filter(None, [amount(each), against(each)])
            )
    cells = [
        [model, source.hardware[hardware].name, row.get(DECODE, ""), row.get(PREFILL, "")]
        for (model, hardware), row in rows.items()
    ]
    losses = [
        f"- {each.model} on {source.hardware[each.hardware].name}, {each.test[0].lower()}{each.test[1:]}: "
        f"{against(each).strip('*')}\n"
        for each in behind(source)
    ]
    compared = sum(each.ratio is not None for each in source.figures)
    return (
        "On models with the published shapes and random weights:\n\n"
        + table(["Model", "Hardware", DECODE, PREFILL], cells)
        + f"Of the {compared} comparisons in [Performance](docs/internals/performance.md), a peer is ahead in "
        + (f"{len(losses)}:\n\n{''.join(losses)}" if losses else "none.\n")
    )


def chart(source: Source) -> str:
    """A bar for each comparison, by machine."""
    compared = [(each, each.ratio) for each in source.figures if each.ratio is not None]
    left, width, step = 400, 340, 19
    scale = width / max([1, *(ratio for _, ratio in compared)])
    shapes, y = [], 34
    for key, hardware in source.hardware.items():
        bars = [(each, ratio) for each, ratio in compared if each.hardware == key]
        if bars:
            y += step + 10
            shapes.append(f'<text x="12" y="{y}" font-weight="bold">{escape(hardware.name)}</text>')
        for each, ratio in bars:
            y += step
            colour = "#0b7a66" if ratio >= 1 else "#c2410c"
            label = escape(against(each).strip("*"))
            shapes += [
                f'<text x="{left - 8}" y="{y}" text-anchor="end">{escape(f"{each.model}: {each.test}")}</text>',
                f'<rect x="{left}" y="{y - 11}" width="{ratio * scale:.1f}" height="13" fill="{colour}"/>',
                f'<text x="{left + max(ratio, 1) * scale + 6:.1f}" y="{y}">{label}</text>',
            ]
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 920 {y + 16}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-size="14">Speed over the peer\'s. Short of the line, onebit is behind.</text>',
        *shapes,
        f'<path d="M{left + scale:.1f} 44V{y + 8}" stroke="#333" stroke-dasharray="3 3"/>',
        "</svg>\n",
    ]
    return "\n".join(lines)


def with_block(path: Path, block: str) -> str:
    pattern = r"(<!-- figures: begin[^\n]*-->\n).*?(<!-- figures: end -->)"
    text, count = re.subn(
        pattern, lambda found: f"{found[1]}\n{block}\n{found[2]}", path.read_text("utf-8"), flags=re.S
    )
    if count != 1:
        sys.exit(f"{path} must have one block from <!-- figures: begin --> to <!-- figures: end -->")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a file is stale")
    parser.add_argument("--root", type=Path, default=Path(__file__).resolve().parents[1], help="the repository")
    options = parser.parse_args()
    root: Path = options.root
    source = load(root / "docs/internals/figures.json")
    wanted = {
        "README.md": with_block(root / "README.md", headline(source)),
        "docs/internals/performance.md": with_block(root / "docs/internals/performance.md", tables(source)),
        "docs/internals/speed.svg": chart(source),
    }
    stale = [
        name for name, text in wanted.items() if not (root / name).exists() or (root / name).read_text("utf-8") != text
    ]
    if options.check and stale:
        sys.exit(f"stale: {', '.join(stale)}; run scripts/figures.py")
    for name in stale:
        (root / name).write_text(wanted[name], "utf-8")


if __name__ == "__main__":
    main()
