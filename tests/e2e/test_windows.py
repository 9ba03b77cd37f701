"""onebit.exe and the DLL under Wine, against the same sources built for Linux."""

import base64
import filecmp
import hashlib
import json
import re
import shutil
import signal
import subprocess

import huggingface_hub
import pytest
from conftest import ROOT
from encoders import MINILM, downloaded
from hub_mock import MockHub
from servers import Server, user
from wine import Wine

pytestmark = pytest.mark.windows

CPU = ["--device", "cpu", "-t", 2]
GREEDY = [*CPU, "--temp", 0, "-c", 512]
QUESTION = "What is the capital of France, and what is it known for?"
PROSE = "The river rises in the hills, and runs past the mill and under the old bridge to the sea. " * 8
REPO, FILE = "maker/fern-GGUF", "fern-Q1_0.gguf"


@pytest.fixture(scope="module")
def wine(build, tmp_path_factory):
    with Wine(build.resolve() / "windows", tmp_path_factory.mktemp("drive")) as wine:
        yield wine


@pytest.fixture(scope="module")
def models(wine, tiny_gguf, smol_gguf):
    folder = wine.drive / "modèles 模型"
    folder.mkdir()
    shutil.copy(tiny_gguf, folder / "tiny.gguf")
    (folder / "smol.gguf").symlink_to(smol_gguf)
    return folder


@pytest.fixture
def folder(wine, request):
    folder = wine.drive / f"épreuve 试验 {request.node.name[5:25]}"
    folder.mkdir()
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def answer(onebit, smol_gguf):
    """Linux's."""
    text = onebit("run", smol_gguf, "-p", QUESTION, "-n", 32, *GREEDY).stdout
    assert "Paris" in text
    return text


@pytest.fixture
def hub(tiny_gguf):
    with MockHub() as server:
        server.repos[REPO] = {FILE: tiny_gguf.read_bytes()}
        yield server


def headers_of(path):
    return subprocess.run(["x86_64-w64-mingw32-objdump", "-p", path], check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("suite", ["os", "backend"])
def test_the_unit_tests_pass(wine, suite):
    result = wine("--gtest_brief=1", program=wine.build / "tests" / f"{suite}_test.exe")
    assert re.search(r"PASSED +\] [1-9]", result.stdout)


@pytest.mark.parametrize("name", ["onebit.exe", "libonebit.dll"])
def test_each_product_needs_only_windows(wine, name):
    needed = {name.lower() for name in re.findall(r"DLL Name: (\S+)\.dll", headers_of(wine.build / "bin" / name))}
    assert (
        {"kernel32"} < needed <= {"advapi32", "bcrypt", "crypt32", "kernel32", "msvcrt", "mswsock", "shell32", "ws2_32"}
    )


def test_a_model_and_a_template_open_in_a_folder_of_any_name(wine, onebit, models):
    (models / "modèle.jinja").write_text("«{{ messages[0].content }}» 模型 {{ strftime_now('%-d') | int > 0 }}")
    flags = ["-p", "héllo 世界 😀", "-n", 4, "--json", *GREEDY, "--chat-template-file"]
    ours = json.loads(wine("run", "-m", "E:\\modèles 模型\\tiny.gguf", *flags, "E:\\modèles 模型\\modèle.jinja").stdout)
    raw = ["--raw", "-p", "«héllo 世界 😀» 模型 True", "-n", 4, "--json", *GREEDY]
    theirs = json.loads(onebit("run", models / "tiny.gguf", *raw).stdout)
    assert ours["tokens"] == theirs["tokens"]


def test_mistakes_are_named(wine, models):
    said = wine("run", "E:\\modèles 模型\\tinny.gguf", "-p", "a", status=1).stderr
    assert "there is no file or folder 'E:\\modèles 模型\\tinny.gguf'" in said and "tiny.gguf?" in said
    assert "holds no safetensors" in wine("run", "E:\\modèles 模型\\", "-p", "a", status=1).stderr
    assert "built without it" in wine("run", models / "tiny.gguf", "-p", "a", "--device", "npu", status=1).stderr
    assert "GPU" in wine("run", models / "tiny.gguf", "-p", "a", "--device", "gpu", status=1).stderr


def test_a_real_models_answer_is_that_of_linux(wine, models, answer):
    assert wine("run", models / "smol.gguf", "-n", 32, *GREEDY, stdin=QUESTION.encode()).stdout == answer
    assert wine("chat", models / "smol.gguf", "-n", 32, *GREEDY, stdin=f"{QUESTION}\r\n".encode()).stdout == answer


def test_standard_input_is_binary(wine, onebit, models, folder):
    text = "one\r\ntwo\x1athree é\n".encode()
    (folder / "text").write_bytes(text)
    expected = onebit("tokenize", models / "smol.gguf", "-f", folder / "text").stdout
    assert wine("tokenize", models / "smol.gguf", stdin=text).stdout == expected


def test_a_conversion_has_the_bytes_of_linuxs(wine, smol_folder, smol_gguf, folder):
    (folder / "sortie.gguf").write_text("an earlier file")
    wine("convert", smol_folder, "-o", folder / "sortie.gguf", "--type", "Q8_0")
    assert filecmp.cmp(folder / "sortie.gguf", smol_gguf, shallow=False)
    assert "would overwrite" in wine("convert", folder / "sortie.gguf", "-o", folder / "SORTIE.gguf", status=2).stderr
    assert [path.name for path in folder.iterdir()] == ["sortie.gguf"]


def test_the_measuring_commands_work(wine, onebit, models):
    lines = wine("doctor", "--gate", models / "tiny.gguf", *CPU).stdout.splitlines()[1:]
    assert lines and all(line.startswith("passed") for line in lines)
    assert "tokens/s" in wine("bench", models / "tiny.gguf", "-p", 16, "-n", 4, "-r", 1, *CPU).stdout
    arguments = ["eval", "perplexity", models / "smol.gguf", "-p", PROSE, "-c", 64, "--json", *CPU]
    ours, theirs = (json.loads(run(*arguments).stdout)["perplexity"] for run in (wine, onebit))
    assert ours == pytest.approx(theirs, rel=0.01)


def test_state_comes_from_a_provider_and_from_the_disk(wine, models, folder):
    def run(*flags):
        result = wine("run", models / "smol.gguf", "--raw", "-p", PROSE, "-n", 8, *GREEDY, *flags)
        assert "warning" not in result.stderr
        return result

    expected = run("--cache-dir", folder).stdout
    cached = run("--cache-dir", folder)
    assert cached.stdout == expected and "cached)" in cached.stderr
    provider = f"'{wine.path(wine.program)}' prefill '{wine.path(models / 'smol.gguf')}' --device cpu -t 1"
    provided = run("--prefill-provider", provider)
    assert provided.stdout == expected and provided.stderr.count("device: cpu") == 2


def test_the_server_answers_the_openai_client_and_stops_in_good_order(wine, models, answer, folder):
    arguments = ["serve", models / "smol.gguf", *CPU, "-c", 512, "--slot-save-path", folder]
    with (folder / "log").open("wb") as log, wine.started(*arguments, "--port", 0, stderr=log) as process:
        server = Server(process, folder / "log")
        options = {"temperature": 0, "max_tokens": 32}
        assert server.chat(user(QUESTION), **options).choices[0].message.content + "\n" == answer
        pieces = [part.choices[0].delta.content or "" for part in server.chat(user(QUESTION), stream=True, **options)]
        assert "".join(pieces) + "\n" == answer

        assert server.call("/slots/0?action=save", {"filename": "état 状态"})["n_saved"] > 0
        assert (folder / "état 状态").is_file()
        for name in "C:state", "NUL":
            server.call("/slots/0?action=save", {"filename": name}, status=400)
        page = server.fetch("/")
        script = re.search(r"<script[^>]*>(.*)</script>", page.text, re.DOTALL)[1]
        assert (
            base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
            in page.headers["Content-Security-Policy"]
        )
        assert "cannot listen" in wine(*arguments, "--port", server.port, status=1).stderr

        with server.chat(user("Count to 300."), stream=True, extra_body={"ignore_eos": True}) as dropped:
            next(dropped)
        server.wait_for_metrics(requests_processing=0)
        process.send_signal(signal.SIGINT)  # which Wine delivers as Ctrl-C
        assert process.wait(60) == 0


def test_a_console_takes_any_letters_and_ctrl_c_stops_only_the_answer(wine, models, folder):
    (folder / "echo.jinja").write_text(
        "{% set m = messages[-1].content %}{{ m if m == 'a' else raise_exception(m + '!') }}"
    )
    flags = ["--ignore-eos", "-c", 100000, "--chat-template-file", folder / "echo.jinja", *CPU]
    with wine.console("chat", models / "tiny.gguf", *flags) as console:
        console.read_until(">$")
        console.type("héllo模型\r")
        console.read_until("héllo模型!.*>$")
        console.type("a\r")
        console.read_until(".{200}")
        console.type("\x03")
        console.read_until("tokens/s.*>$")
        console.type("\x04")
        assert console.wait() == 0


def test_a_download_resumes_and_huggingface_hub_finds_it(wine, hub, folder):
    env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": wine.path(folder)}
    hub.faults[FILE] = [{"cut": 1000}]
    path = wine.local(wine("pull", f"{REPO}:Q1_0", **env).stdout.strip())
    assert path.read_bytes() == hub.repos[REPO][FILE]
    assert [seen.range for seen in hub.downloads()] == [None, "bytes=1000-"]
    assert huggingface_hub.try_to_load_from_cache(REPO, FILE, cache_dir=folder) == str(path)

    wine("pull", REPO, **env)
    wine("run", REPO, "-p", "a", "-n", 1, *GREEDY, **env, HF_HUB_OFFLINE="1")
    assert len(hub.downloads()) == 2
    (listed,) = wine("list", **env).stdout.splitlines()[1:]
    assert " ".join(listed.split()[1:3]) in wine("rm", REPO, **env).stderr  # its size, counted once
    assert list(folder.glob("models--*")) == []


def test_certificates_are_checked_against_a_file(wine, hub, folder):
    """Wine's Schannel checks none itself, so the system's store cannot be tested here."""
    key, certificate, other, both = (folder / name for name in ("key", "certificate", "other", "both"))
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    for path in other, certificate:
        subprocess.run([*request.split(), "-keyout", key, "-out", path], check=True, capture_output=True)
    both.write_text(key.read_text() + certificate.read_text())
    with MockHub(both) as secure:
        secure.repos = hub.repos
        env = {"HF_ENDPOINT": f"https://localhost:{secure.server_port}", "HF_HUB_CACHE": wine.path(folder)}
        assert "schannel" in wine("pull", REPO, status=1, SSL_CERT_FILE=wine.path(other), **env).stderr
        assert secure.seen == []
        path = wine("pull", REPO, SSL_CERT_FILE=wine.path(certificate), **env).stdout.strip()
        assert wine.local(path).read_bytes() == hub.repos[REPO][FILE]


def test_documents_are_indexed_and_found(wine, folder):
    documents = folder / "documents"
    (documents / "été").mkdir(parents=True)
    russian = (
        "Съешь же ещё этих мягких французских булок, да выпей чаю.\nВ чащах юга жил бы цитрус? Да, но фальшивый!\n"
    )
    (documents / "été" / "面包.txt").write_bytes("Knead the dough, and bake it at 230 degrees.\r\n".encode("utf-16"))
    (documents / "russian.txt").write_bytes(russian.encode("utf-8-sig"))
    (documents / "bicycle.md").write_text("# Bicycle\n\nOil the chain monthly.\n")
    (documents / "page.html").write_text("<p>A page.</p>")
    (documents / "old.log").write_text("A log.")

    def rag(*arguments):
        return json.loads(wine("rag", *arguments, "--store", folder / "index.sqlite", "--json", *CPU).stdout)

    def index():
        return rag("index", documents, "--encoder", downloaded(MINILM), "--exclude", "*.log")

    report = index()
    assert (
        report["added"] == 3 and "ONEBIT_DOCUMENTS" in str(report["skipped"]) and "excluded" in str(report["skipped"])
    )
    assert rag("search", "how do I make bread", "--mode", "vector")[0]["name"] == "été/面包.txt"
    assert rag("search", "цитрус", "--mode", "keyword")[0]["name"] == "russian.txt"
    (documents / "bicycle.md").unlink()
    report = index()
    assert (report["added"], report["unchanged"], report["removed"]) == (0, 2, 1)


def test_the_dll_takes_utf8_in_a_host_that_does_not(wine, models, onebit, folder):
    library = wine.build / "bin" / "libonebit.dll"
    exported = re.findall(
        r"\[ *\d+\] (\w+)\n", headers_of(library).split("[Ordinal/Name Pointer] Table")[1].split("\n\n")[0] + "\n"
    )
    assert set(exported) == set(
        re.findall(r"ONEBIT_API[^;(\n]*\b(onebit_\w+)\(", (ROOT / "include/onebit.h").read_text())
    )

    (folder / "host.c").write_text(
        '#define main chat\n#include "chat.c"\n#undef main\n'
        'int main(void) { return chat(2, (char*[]){"", "E:/modèles 模型/smol.gguf"}); }\n'
    )
    flags = [f"-I{ROOT / 'include'}", f"-I{ROOT / 'examples'}", shutil.copy(library, folder), "-o", folder / "host.exe"]
    subprocess.run(["x86_64-w64-mingw32-gcc-posix", folder / "host.c", *flags], check=True)
    question = "What is the capital of France?"
    expected = onebit("run", models / "smol.gguf", "-p", question, *GREEDY).stdout
    assert wine(program=folder / "host.exe", stdin=f"{question}\n".encode()).stdout.replace("\r\n", "\n") == expected
