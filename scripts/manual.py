"""The manual page and the shells' completions, made from the program's own --help so that they cannot go stale."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

HELP_COLUMN = 30  # where src/cli/help.cpp begins a description


@dataclass
class Option:
    names: list[str]
    value: str  # TEXT, N and the like; empty for a switch
    help: str


@dataclass
class Command:
    words: list[str]  # after `onebit`
    summary: str = ""
    usage: str = ""
    examples: list[str] = field(default_factory=list)
    options: list[Option] = field(default_factory=list)
    children: list["Command"] = field(default_factory=list)

    def walk(self) -> Iterator["Command"]:
        yield self
        for child in self.children:
            yield from child.walk()


def entries(text: str) -> Iterator[tuple[str, str, str]]:
    """Each listed item of a help text: its section, its name with what follows that, and its description."""
    section = ""
    for line, below in re.findall(rf"^(.+)\n((?: {{{HELP_COLUMN}}}.*\n)*)", text, re.MULTILINE):
        if not line.startswith(" "):
            section = line.rstrip(":")
        elif line[HELP_COLUMN - 2 : HELP_COLUMN].strip() or section == "Examples":
            yield section, line.strip(), " ".join(below.split())
        else:
            yield section, line[:HELP_COLUMN].strip(), " ".join((line[HELP_COLUMN:] + "\n" + below).split())


def read_commands(binary: Path, words: list[str]) -> Command:
    text = subprocess.run([binary, *words, "--help"], capture_output=True, text=True, check=True).stdout
    summary, _, rest = text.partition("Usage: ")
    command = Command(words, " ".join(summary.split()), rest.partition("\n")[0])
    for section, head, description in entries(rest):
        if section == "Examples":
            command.examples.append(head)
        elif section == "Commands":
            command.children.append(read_commands(binary, [*words, head.split()[0].rstrip(",")]))
        elif head.startswith("-"):
            names, _, value = head.replace(", ", ",").partition(" ")
            command.options.append(Option(names.split(","), value, description))
    return command


def roff(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")


def man_page(root: Command, version: str) -> str:
    lines = [f'.TH ONEBIT 1 "" "onebit {version}"', ".nh", ".ad l", ".SH NAME", "onebit \\- run local language models"]
    lines += [".SH SYNOPSIS", "\\fBonebit\\fR COMMAND [OPTIONS]", ".br", "\\fBonebit\\-server\\fR [OPTIONS]"]
    lines += [".SH DESCRIPTION", roff(root.summary)]
    lines += [
        roff("MODEL is a GGUF file, a folder of safetensors, owner/repo[:QUANT] on Hugging Face, or a short name.")
    ]
    lines += [roff("onebit-server is `onebit serve`."), ".SH COMMANDS"]
    for command in list(root.walk())[1:]:
        lines += [f".SS {roff(command.usage)}", roff(command.summary)]
        for option in command.options:
            if "--help" not in option.names:
                lines += [
                    ".TP",
                    f"\\fB{roff(', '.join(option.names))}\\fR {roff(option.value)}".strip(),
                    roff(option.help),
                ]
        lines += [".PP", "Examples:", ".RS", ".nf", *map(roff, command.examples), ".fi", ".RE"]
    lines += [".SH EXIT STATUS", "0 done, 1 failed, 2 wrong usage, 3 does not fit in memory."]
    lines += [".SH SEE ALSO", roff("The full manual is in share/doc/onebit, beside the folder that holds the program.")]
    return "\n".join(lines) + "\n"


def bash_completion(root: Command) -> str:
    cases = ""
    for command in reversed(list(root.walk())):  # the longest match first
        flags = " ".join(name for option in command.options for name in option.names)
        children = " ".join(child.words[-1] for child in command.children)
        cases += (
            f"""    "{"".join(word + " " for word in command.words)}"*) flags="{flags}" commands="{children}" ;;\n"""
        )
    return f"""_onebit() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} before="${{COMP_WORDS[*]:1:COMP_CWORD-1}} " flags commands
  [[ ${{COMP_WORDS[0]}} != *onebit-server ]] || before="serve $before"
  case $before in
{cases}  esac
  [[ $word != -* ]] || commands=$flags
  mapfile -t COMPREPLY < <(compgen -W "$commands" -- "$word")
}}
complete -o default -F _onebit onebit onebit-server
"""


def zsh_completion(root: Command) -> str:
    def described(name: str, text: str) -> str:
        return "'" + f"{name}:{text}".replace("\\", "\\\\").replace("'", "'\\''") + "'"

    cases = ""
    for command in reversed(list(root.walk())):
        flags = " ".join(described(name, option.help) for option in command.options for name in option.names)
        children = " ".join(described(child.words[-1], child.summary) for child in command.children)
        cases += f"""  "{"".join(word + " " for word in command.words)}"*) flags=({flags}) choices=({children}) ;;\n"""
    return f"""#compdef onebit onebit-server
local -a flags choices
local before="${{words[2,CURRENT-1]}} "
[[ $service != onebit-server ]] || before="serve $before"
case $before in
{cases}esac
[[ $PREFIX != -* ]] || choices=($flags)
if (($#choices)); then _describe onebit choices; else _files; fi
"""


def fish_completion(root: Command) -> str:
    def quoted(text: str) -> str:
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"

    lines = ["complete -c onebit-server -w 'onebit serve'"]
    for command in root.walk():
        tests = [f"__fish_seen_subcommand_from {word}" for word in command.words]
        if command.children:
            tests.append("not __fish_seen_subcommand_from " + " ".join(child.words[-1] for child in command.children))
        start = f"complete -c onebit -n {quoted('; and '.join(tests))}"
        lines += [f"{start} -f -a {child.words[-1]} -d {quoted(child.summary)}" for child in command.children]
        for option in command.options:
            names = " ".join(f"-l {name[2:]}" if name.startswith("--") else f"-s {name[1:]}" for name in option.names)
            lines.append(f"{start} {names}{' -r' if option.value else ''} -d {quoted(option.help)}")
    return "\n".join(lines) + "\n"
