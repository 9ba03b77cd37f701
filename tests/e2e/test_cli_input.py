"""What the commands read: pipes, files as people save them, and text pasted into a terminal."""

import contextlib
import gzip
import json
import os
import pty
import select
import shutil
import signal
import subprocess
import threading
import time

import pytest
from conftest import ROOT
from test_rag import needs_poppler, pdf

TEXT = "The café’s lease ends in May.\nThe rent is £900 – “due monthly”.\n"
SAVED = {
    "bom": TEXT.encode("utf-8-sig"),
    "no-final-line-end": TEXT.rstrip().encode(),
    "blank-lines-at-the-end": (TEXT + "\n\n").encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": TEXT.replace("\n", "\r\n").encode("cp1252"),
}
NOTES = """# House notes

The roofer, Marta Kowalski, came on Tuesday. Her quote for the new gutters was 4,350 euros.
The boiler needs a service before November.
"""


@pytest.fixture(scope="module")
def program(build):
    def run(*arguments, stdin=b"", status=0):
        source = {"input": stdin} if isinstance(stdin, bytes) else {"stdin": stdin}
        command = [build / "bin/onebit", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, timeout=120, check=False, **source)
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="module")
def prompt(program, tiny_gguf):
    """The tokens of the prompt that `run` makes of its arguments."""

    def tokens(*arguments, **options):
        result = program("run", tiny_gguf, "-n", 0, "-t", 1, "--json", *arguments, **options)
        return json.loads(result.stdout)["prompt_tokens"]

    return tokens


def test_the_pipe_every_file_and_the_prompt_are_all_read(program, prompt, tiny_gguf, tmp_path):
    first, second = tmp_path / "a.txt", tmp_path / "b.txt"
    first.write_text("one\n")
    second.write_text("two")
    flags = ["-p", "Why?", "-f", first, "-f", second]
    assert prompt(*flags, stdin=b"piped\n") == prompt(
        "-p", f"piped\n\nFile {first}:\none\n\nFile {second}:\ntwo\n\nWhy?"
    )
    assert prompt("-f", first, "-p", "Why?") == prompt("-p", "one\n\nWhy?")
    joined = program("tokenize", tiny_gguf, "-p", "piped\n\none\n\ntwo\n\nWhy?").stdout
    assert program("tokenize", tiny_gguf, *flags, stdin=b"piped\n").stdout == joined
    assert prompt("--raw", *flags, stdin=b"piped\n") == json.loads(joined)
    for name in "-", "/dev/stdin":  # naming standard input places it, and it is read once
        with second.open("rb") as file:
            assert prompt("--raw", "-f", first, "-f", name, stdin=file) == prompt("--raw", "-p", "one\n\ntwo")


def test_a_real_model_answers_from_the_pipe(onebit, smol_gguf):
    result = onebit("run", smol_gguf, "-p", "What was the quote?", "--temp", 0, "-n", 32, stdin=NOTES)
    assert "4,350" in result.stdout


def test_make_run_reads_a_pipe_as_the_prompt(build, smol_gguf):
    command = [ROOT / "scripts/run.sh", build / "bin/onebit"]
    env = {**os.environ, "MODEL": str(smol_gguf), "PROMPT": ""}
    result = subprocess.run(command, input="word " * 9000, env=env, capture_output=True, text=True, check=False)
    assert "longer than the context" in result.stderr


def test_a_slow_pipe_is_announced_and_read_to_its_end(build, prompt, tiny_gguf):
    reader, writer = os.pipe()
    os.set_blocking(reader, False)  # as some parents leave it
    command = [build / "bin/onebit", "run", tiny_gguf, "-p", "Why?", "-n", "0", "--json"]
    with subprocess.Popen(command, stdin=reader, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        os.close(reader)
        with open(writer, "wb", buffering=0) as pipe:
            pipe.write(b"early ")
            assert b"--no-stdin" in process.stderr.readline()
            pipe.write(b"late")
        assert json.load(process.stdout)["prompt_tokens"] == prompt("-p", "early late\n\nWhy?")


def test_no_stdin_leaves_a_loop_its_input_and_a_closed_input_is_empty(build, tiny_gguf):
    script = 'while read -r line; do "$0" tokenize "$1" --no-stdin -p "$line"; done; "$0" tokenize "$1" -p a <&-'
    command = ["bash", "-ec", script, build / "bin/onebit", tiny_gguf]
    first, second, closed = subprocess.run(command, input=b"a\nb\n", capture_output=True, check=True).stdout.split()
    assert first == closed != second


@pytest.mark.parametrize("form", SAVED)
def test_text_as_people_save_it_gives_the_clean_result(program, prompt, tiny_gguf, tmp_path, form):
    saved = tmp_path / "saved"
    saved.write_bytes(SAVED[form])
    assert prompt("-f", saved) == prompt(stdin=SAVED[form]) == prompt("-p", TEXT.rstrip())
    assert prompt("-p", "Hi", "--system-prompt-file", saved) == prompt("-p", "Hi", "--system", TEXT.rstrip())
    chat = ["chat", tiny_gguf, "-n", 8, "--temp", 0, "--ignore-eos", "-t", 1]
    assert program(*chat, stdin=SAVED[form]).stdout == program(*chat, stdin=TEXT.encode()).stdout


def test_a_template_and_a_grammar_may_be_saved_by_windows(program, prompt, tiny_gguf, tmp_path):
    template = "“{% for m in messages %}\n{{ m.content }}\n{% endfor %}”"
    (tmp_path / "clean").write_text(template)
    (tmp_path / "saved").write_text(template, "cp1252", newline="\r\n")
    clean, saved = (prompt("-p", "Hi", "--chat-template-file", tmp_path / name) for name in ("clean", "saved"))
    assert clean == saved
    (tmp_path / "grammar").write_text('# The café’s answer\nroot ::= "it’s déjà vu"\n', "cp1252", newline="\r\n")
    result = program("run", tiny_gguf, "-p", "Hi", "--grammar-file", tmp_path / "grammar")
    assert result.stdout.decode() == "it’s déjà vu\n"


def test_tokenize_keeps_line_ends(program, tiny_gguf):
    expected = program("tokenize", tiny_gguf, "-p", "a\r\nb").stdout
    assert program("tokenize", tiny_gguf, stdin=b"a\r\nb").stdout == expected


@needs_poppler
def test_a_pdf_gives_its_text(prompt, tmp_path):
    lease = pdf("The rent is 900.", "It is due monthly.")
    (tmp_path / "lease.pdf").write_bytes(lease)
    expected = prompt("-p", "The rent is 900.\n\nIt is due monthly.\n\nHow much?")
    assert prompt("-f", tmp_path / "lease.pdf", "-p", "How much?") == prompt("-p", "How much?", stdin=lease) == expected


@pytest.mark.parametrize(
    ("content", "kind"),
    [(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"PNG"), (gzip.compress(b"text"), b"gzip"), (bytes(range(256)), b"binary")],
    ids=["png", "gzip", "binary"],
)
def test_what_is_not_text_is_refused_by_its_kind(program, tiny_gguf, tmp_path, content, kind):
    (tmp_path / "input").write_bytes(content)
    for flag in "-f", "--grammar-file", "--chat-template-file":
        message = program("run", tiny_gguf, "-p", "Hi", flag, tmp_path / "input", status=1).stderr
        assert kind in message and b"input: " in message
    for command in "run", "chat", "tokenize":
        assert kind in program(command, tiny_gguf, stdin=content, status=1).stderr


@pytest.mark.parametrize(
    ("command", "piece", "words"),
    [
        ("run", b"a", b"longer than the context of 4096"),
        ("run", b"yes\n", b"longer than the context of 4096"),
        ("run", b"\0", b"binary"),
        ("chat", b"word ", b"longer than the context of 4096"),
    ],
)
def test_an_endless_input_is_refused_soon(build, tiny_gguf, command, piece, words):
    arguments = [build / "bin/onebit", command, tiny_gguf, "-c", "4096"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        with pytest.raises(BrokenPipeError):
            for _ in range(256):  # at most 5 MB
                process.stdin.write(piece * 4096)
        assert words in process.stderr.read() and process.wait() == 1


def test_a_long_file_is_refused_once_its_count_passes_the_context(program, tiny_gguf, tmp_path):
    (tmp_path / "long").write_text("a" * 500_000 + ",a,b,c,d,A")
    for arguments in ["run", "-f"], ["run", "-p", "Hi", "--system-prompt-file"], ["eval", "choice", "-f"]:
        result = program(*arguments, tmp_path / "long", "-m", tiny_gguf, "-c", 4096, status=1)
        assert b"than the context of 4096" in result.stderr


def test_prefill_takes_only_a_json_array_of_ids(program, tiny_gguf):
    ids = list(range(32))
    state = program("prefill", tiny_gguf, stdin=json.dumps(ids).encode()).stdout
    assert program("prefill", tiny_gguf, stdin=json.dumps([*map(float, ids)], indent=2).encode()).stdout == state
    for bad in [*ids, None], [*ids, "7"], [*ids, -1], [ids, ids], {"ids": ids}:
        assert b"must be" in program("prefill", tiny_gguf, stdin=json.dumps(bad).encode(), status=1).stderr


def test_prefill_never_writes_over_its_input(program, tiny_gguf, tmp_path):
    model, ids = tmp_path / "model.gguf", tmp_path / "ids.json"
    shutil.copy(tiny_gguf, model)
    ids.write_text(json.dumps(list(range(64))))
    (tmp_path / "link").symlink_to(model)
    (tmp_path / "alias").hardlink_to(model)
    for output in model, tmp_path / ".." / tmp_path.name / model.name, tmp_path / "link", tmp_path / "alias", ids:
        assert b"would overwrite" in program("prefill", model, "-f", ids, "-o", output, status=2).stderr
    with ids.open("rb") as file:
        assert b"would overwrite" in program("prefill", model, "-o", ids, stdin=file, status=2).stderr
    assert model.read_bytes() == tiny_gguf.read_bytes() and json.loads(ids.read_text()) == list(range(64))
    for _ in range(2):  # an earlier output may be replaced
        program("prefill", model, "-f", ids, "-o", tmp_path / "state")


@pytest.mark.parametrize("command", [["run", "-p", "Hi"], ["info"], ["eval", "perplexity", "-p", "Hi"], ["bench"]])
def test_offline_keeps_a_command_off_the_network(onebit, tmp_path, command):
    result = onebit(*command, "-m", "owner/absent", "--offline", status=1, env={"HF_HOME": str(tmp_path)})
    assert "offline" in result.stderr.lower()


# The template names each message that it is given, by its place in `expected`.
RECOGNISER = """{% if messages[-1].content in expected %}
{{ raise_exception("GOT %d!" % expected.index(messages[-1].content)) }}
{% endif %}{% for m in messages %}{{ m.content }}{% endfor %}"""
PASTES = [
    "Bob\t4\t2",
    "\tname\tage\nAnn\t31\n\nZoë\t\t7",
    "naïve £5 ± 日本語 🦔",
    "one long line " * 700,
    "C:\\temp\\\nD:\\data\\",
]


@contextlib.contextmanager
def chat_in_terminal(build, model, folder, expected, locale):
    """Gives a function that types bytes, and returns which of `expected` the model was given."""
    (folder / "template").write_text(RECOGNISER)
    arguments = ["onebit", "chat", model, "-t", "1", "-n", "1", "--chat-template-file", folder / "template"]
    arguments += ["--no-history", "--chat-template-kwargs", json.dumps({"expected": expected})]
    child, terminal = pty.fork()
    if child == 0:
        os.execve(build / "bin/onebit", arguments, {**os.environ, "TERM": "xterm", "LC_ALL": locale})

    def read_until(done):
        seen, deadline = b"", time.monotonic() + 60
        while not done(seen):
            assert time.monotonic() < deadline and select.select([terminal], [], [], 60)[0], seen[-300:]
            seen += os.read(terminal, 1 << 16)
        return seen

    def send(keys):
        def write():
            with open(terminal, "wb", closefd=False) as keyboard:
                keyboard.write(keys)

        threading.Thread(target=write, daemon=True).start()
        seen = read_until(lambda seen: b"tokens/s" in seen or b"starts afresh" in seen)
        assert b"GOT " in seen, seen[-300:]
        return expected[int(seen.split(b"GOT ")[1].split(b"!")[0])]

    try:
        read_until(lambda seen: b"\x1b[?2004h" in seen)
        yield send
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        os.close(terminal)


@pytest.mark.parametrize("locale", ["C.UTF-8", "C", "absent_LOCALE"])
def test_pasted_text_arrives_unchanged(build, tiny_gguf, tmp_path, locale):
    with chat_in_terminal(build, tiny_gguf, tmp_path, PASTES, locale) as send:
        for text in PASTES:
            for line_end in "\r", "\n", "\r\n":
                pasted = text.replace("\n", line_end).encode()
                assert send(b"\x1b[200~" + pasted + b"\x1b[201~\r") == text
                assert send(pasted + line_end.encode()) == text


def test_keys_still_edit_around_a_paste(build, tiny_gguf, tmp_path):
    expected = ["say: a\tb\nc!", "\x1b[31mred\n", "first\nsecond", "ab"]
    with chat_in_terminal(build, tiny_gguf, tmp_path, expected, "C.UTF-8") as send:
        assert send(b"\x1b[200~a\tb\rc\x1b[201~!?\x7f\x01say: \r") == expected[0]
        assert send(b"\x1b[A\r") == expected[0]
        assert send(b"\x1b[200~\x1b[31mred\r\x1b[201~\r") == expected[1]
        assert send(b"first\\\r\x05second\r") == expected[2]
        assert send(b"b\x1b[Da\r") == expected[3]


def test_a_failed_pdf_reader_is_seen_when_the_launcher_ignores_sigchld(build, tiny_gguf, tmp_path):
    reader = tmp_path / "pdftotext"
    reader.write_text("#!/bin/sh\necho half of the text\nexit 3\n")
    reader.chmod(0o755)
    (tmp_path / "lease.pdf").write_bytes(b"%PDF-1.4\n")
    result = subprocess.run(
        [build / "bin" / "onebit", "tokenize", tiny_gguf, "-f", tmp_path / "lease.pdf"],
        env={**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"},
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 1
    assert "lease.pdf" in result.stderr
