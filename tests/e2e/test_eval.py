"""`onebit eval` against llama-perplexity, and against the same sums over the server's and llama.cpp's logits."""

import csv
import io
import json
import pydoc_data.topics
import re
import subprocess

import llama_oracle
import numpy as np
import pytest
from scipy import special, stats
from servers import serving

TEXT = pydoc_data.topics.topics["assignment"][:3000] + "\n"
STEM = 'Which is "wet", of these?'
OPTIONS = ["sand", "cold water", "fire; or smoke", "café"]
ARC = f"Question: {STEM}\nAnswer:"
MMLU = STEM + "".join(f"\n{letter}. {option}" for letter, option in zip("ABCD", OPTIONS, strict=True)) + "\nAnswer:"
ABOUT = "The following are multiple choice questions (with answers) about earth science.\n\n"
STORY = {"activity_label": "Tea", "ctx_a": "[header] Make tea [title] Boil it.", "ctx_b": "then Ann"}
PAIRS = [{"label": label, "text": text} for label, text in zip("1234", OPTIONS, strict=True)]


def table(*rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


# The file's name and content, and the context that lm-evaluation-harness makes of it. The answer is the second.
LAYOUTS = [
    ("a.jsonl", {"question": STEM, "choices": OPTIONS, "answer": 1, "subject": "earth_science"}, ABOUT + MMLU),
    ("earth_science_test.csv", table([STEM, *OPTIONS, "B"]), ABOUT + MMLU),
    (
        "b.csv",
        "\ufeffsep=;\n" + table(["Quiz"], [], ["Answer", "Question", *"ABCD"], ["b", STEM, *OPTIONS], delimiter=";"),
        MMLU,
    ),
    ("c.jsonl", {"question": STEM, "choices": {"text": OPTIONS, "label": [*"ABCD"]}, "answerKey": "B"}, ARC),
    ("d.jsonl", {"question": {"stem": STEM, "choices": PAIRS}, "answerKey": "2"}, ARC),
    ("e.csv", table(["AnswerKey", "question"], ["B", STEM + " (A) {} (B) {} (C) {} (D) {}".format(*OPTIONS)]), ARC),
    ("f.jsonl", STORY | {"endings": ["[step]sand", *OPTIONS[1:]], "label": "1"}, "Tea: Make tea. Boil it. Then ann"),
    ("g.tsv", table(["ctx", "endings", "label"], ["He drank", json.dumps(OPTIONS), 1], delimiter="\t"), "He drank"),
]


@pytest.fixture
def evaluate(onebit):
    def run(*arguments):
        result = onebit("eval", *arguments, "--json", "--device", "cpu", "-t", 1)
        assert "100%" in result.stderr
        return json.loads(result.stdout)

    return run


def test_perplexity_is_llama_perplexitys(evaluate, smol_gguf, tmp_path):
    llama_oracle.library_path("llama")
    (tmp_path / "text").write_text(TEXT)
    flags = ["-m", smol_gguf, "-f", tmp_path / "text", "-c", "128", "--chunks", "2"]
    result = subprocess.run(
        [llama_oracle.PREFIX / "bin/llama-perplexity", *flags, "-b", "128", "-t", "1"],
        capture_output=True,
        text=True,
        check=True,
    )
    value, error = map(float, re.search(r"PPL = ([\d.]+) \+/- ([\d.]+)", result.stdout + result.stderr).groups())
    ours = evaluate("perplexity", *flags)
    print(ours, value, error)
    assert (ours["windows"], ours["tokens"]) == (2, 2 * 63)
    assert ours["perplexity"] == pytest.approx(value, rel=0.005)
    assert ours["standard_error"] == pytest.approx(error, rel=0.02)


def prompt_logprobs(server, tokens, likeliest=1):
    body = {"prompt": tokens, "echo": True, "logprobs": likeliest, "max_tokens": 1, "temperature": 0}
    return server.call("/v1/completions", body)["choices"][0]["logprobs"]


def test_divergence_is_that_of_the_two_models_logits(evaluate, onebit, tmp_path):
    import small_models

    paths = [tmp_path / "a.gguf", tmp_path / "b.gguf"]
    model = small_models.random_model("llama")
    (tmp_path / "tokenizer.json").write_text(small_models.tokenizer_json())
    tokens, logprobs = None, []
    for path in paths:
        model.lm_head.weight[::2] *= 1.5
        model.save_pretrained(tmp_path)
        onebit("convert", tmp_path, "-o", path)
        tokens = np.reshape(json.loads(onebit("tokenize", path, "-p", TEXT).stdout)[:200], (2, 100))
        logprobs.append(
            special.log_softmax(model(small_models.torch.tensor(tokens)).logits[:, 50:-1].double().numpy(), -1)
        )
    ours, reference = logprobs
    expected = (np.exp(reference) * (reference - ours)).sum(-1)
    flags = ["kld", paths[0], "-p", TEXT, "-c", 100, "--chunks", 2, "-b", 16]
    result = evaluate(*flags, "--reference", paths[1])
    assert [result[key] for key in ("mean", "p99", "max")] == pytest.approx(
        [expected.mean(), np.percentile(expected, 99), expected.max()], rel=0.005
    )
    assert result["top_token_agreement"] == pytest.approx((ours.argmax(-1) == reference.argmax(-1)).mean(), abs=0.011)
    assert result["perplexity"] == pytest.approx(
        np.exp(-np.take_along_axis(ours, tokens[:, 51:, None], -1).mean()), rel=0.002
    )
    assert 0 < evaluate(*flags, "--reference-isa", "reference")["max"] < 1e-4


def test_each_layout_is_worded_as_the_harness_words_it(evaluate, build, tiny_gguf, tmp_path):
    with serving(build, tiny_gguf, "-t", 1) as server:

        def likelihood(context, choice):
            start, whole = (
                server.call("/tokenize", {"content": text, "add_special": True})["tokens"]
                for text in (context, f"{context} {choice}")
            )
            return sum(prompt_logprobs(server, start + whole[len(start) :])["token_logprobs"][len(start) : -1])

        for name, content, context in LAYOUTS:
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content) + "\n\n")
            choices = "ABCD" if context.endswith(MMLU) else OPTIONS
            expected = np.array([likelihood(context, choice) for choice in choices])
            (answer,) = evaluate("choice", tiny_gguf, "-f", tmp_path / name)["answers"]
            assert answer["log_likelihoods"] == pytest.approx(expected, abs=1e-3), name
            assert (answer["answer"], answer["chosen"]) == (1, expected.argmax()), name
            assert answer["chosen_normalised"] == (expected / [len(choice) for choice in choices]).argmax()


def test_accuracy_has_wilsons_interval(evaluate, smol_gguf, tmp_path):
    rows = [
        {"ctx": "The capital of France is", "endings": ["Paris", "cheese"], "label": label}
        for label in (0, 0, 0, 1, 0, 1)
    ]
    (tmp_path / "task.jsonl").write_text("\r\n".join(map(json.dumps, rows)), "utf-16")
    result = evaluate("choice", smol_gguf, "-f", tmp_path / "task.jsonl", "--limit", 5)
    assert (result["accuracy"], result["chance"]) == pytest.approx((0.8, 0.5))
    assert result["accuracy_interval"] == pytest.approx(list(stats.binomtest(4, 5).proportion_ci(method="wilson")))


QUOTED = ['"To be is from which play?', 'Who wrote "Emma"?', '"Hamlet" is by whom?', 'Is 5" long?', "A café’s, “menu”?"]


@pytest.mark.parametrize(
    ("separator", "quoting", "encoding"),
    [("\t", csv.QUOTE_NONE, "utf-8"), ("\t", csv.QUOTE_MINIMAL, "utf-16"), (",", csv.QUOTE_ALL, "cp1252")],
)
def test_a_table_with_quotes_in_its_cells_scores_as_json_does(
    evaluate, tiny_gguf, tmp_path, separator, quoting, encoding
):
    rows = [[question, "question", "answer", "c", "d", "B"] for question in QUOTED]  # none of them is a header
    if quoting != csv.QUOTE_NONE:
        rows.append(["Of 1, 2, 3, 4, 5, and six,\nwhich is odd?", "a", "b", "c", "d", "A"])
    with (tmp_path / "table").open("w", encoding=encoding, newline="") as file:
        quote = None if quoting == csv.QUOTE_NONE else '"'
        csv.writer(file, delimiter=separator, quoting=quoting, quotechar=quote).writerows(rows)
    records = [{"question": row[0], "choices": row[1:5], "answer": row[5]} for row in rows]
    (tmp_path / "clean").write_text("\n".join(map(json.dumps, records)))
    table, clean = (evaluate("choice", tiny_gguf, "-f", tmp_path / name) for name in ("table", "clean"))
    assert table == clean


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"question": "q", "choices": ["a", "b"], "answer": 0}\n{"question": ', "line 2: it is not one JSON object"),
        (b'{"question": "q", "choices": ["a", "b"], "answer": 2}', "line 1: 'answer' is '2'"),
        (b'{"ctx": "q", "endings": ["a", "b"], "label": ""}', "line 1: 'label' is ''"),
        (b'{"question": "q", "choices": ["a"], "answerKey": "A"}', "1 choices"),
        (b"q,a,b,c,d,A\nq,a,b,c,A\n", "line 2: it has 5 cells"),
        (b'q,a,b,c,d,A\n"q,a,b,c,d,A\n', "line 2: a quote is never closed"),
        (b'"q,a,b,c,d,A\n"r",a,b,c,d,A\n', "line 1: a quote is never closed"),
        (b'"q,a,b,c,d,A\nr 5",a,b,c,d,A\n', "line 1: a quote joins this question"),
        (b'q\ta\tb\tc\td\tA\nr\t"a\tb\tc\td\tA\ns\t5"\tb\tc\td\tA\n', "line 2: a quote joins this question"),
        (b"PK\x03\x04\x14\0\0\0", "task: it is"),
        (b",a,b,c,d,A", "line 1: the question or one of its choices is empty"),
        (b"", "no questions"),
        (b"q " * 500 + b",a,b,c,d,A", "line 1: the question takes"),
    ],
)
def test_a_bad_question_is_refused_with_its_line(onebit, tiny_gguf, tmp_path, content, words):
    (tmp_path / "task").write_bytes(content)
    result = onebit("eval", "choice", tiny_gguf, "-f", tmp_path / "task", "-c", 256, status=1)
    assert words in result.stderr and result.stdout == ""


def test_a_quantized_kv_cache_costs_a_real_model_little(evaluate, smol_gguf):
    def divergence(keys, values):
        return evaluate("kld", smol_gguf, "-p", TEXT, "-c", 128, "--chunks", 1, "-ctk", keys, "-ctv", values)["mean"]

    assert 0 < divergence("q8_0", "q8_0") < 0.001 < divergence("f16", "q4_0") < 0.01 < divergence("q4_0", "q4_0") < 0.06


def test_what_cannot_be_measured_is_refused(onebit, tiny_gguf, smol_gguf):
    assert "one window takes 512" in onebit("eval", "perplexity", tiny_gguf, "-p", "Short.", status=1).stderr
    assert "nothing to compare" in onebit("eval", "kld", tiny_gguf, "-p", TEXT, status=2).stderr
    assert "vocabularies" in onebit("eval", "kld", tiny_gguf, "--reference", smol_gguf, "-p", TEXT, status=1).stderr
    assert "too short" in onebit("eval", "needle", tiny_gguf, "--lengths", 5, status=2).stderr


def test_a_real_model_finds_the_needle_and_a_random_one_does_not(evaluate, smol_gguf, tiny_gguf):
    flags = ["--lengths", 160, "--depths", "10,90"]
    result = evaluate("needle", smol_gguf, *flags)
    assert result["found"] == 2 and all(155 <= trial["prompt_tokens"] <= 160 for trial in result["trials"]), result
    assert len({trial["secret"] for trial in result["trials"]}) == 2
    assert evaluate("needle", tiny_gguf, *flags)["found"] == 0
