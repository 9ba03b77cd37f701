"""Embeddings and rankings against sentence-transformers, transformers and llama.cpp."""

import json
import pydoc_data.topics
import subprocess

import llama_oracle
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from encoders import MINILM, MULTILINGUAL, RERANKER, downloaded, write_tiny
from sentence_transformers import CrossEncoder, SentenceTransformer
from servers import serving

LONG = pydoc_data.topics.topics["assignment"]
TEXTS = [
    "To mend a puncture, take the wheel off, find the hole in the tube and glue a patch on it.",
    "Größere Flüsse münden ins Meer. L'été dernier, Zoë a mangé à İstanbul.",
    "我能吞下玻璃而不伤身体。 Съешь же ещё этих мягких булок. 🦔",
    "def f(x):\n\treturn x ** 2  # square",
    "a",
    LONG[:400],
]
QUERY = "How do I mend a puncture?"


def embeddings(server, texts):
    return np.array([each["embedding"] for each in server.call("/v1/embeddings", {"input": texts})["data"]])


def scores(server, query, documents):
    results = server.call("/v1/rerank", {"query": query, "documents": documents, "truncate": True})["results"]
    return np.array([each["relevance_score"] for each in sorted(results, key=lambda each: each["index"])])


def converted(onebit, folder, tmp_path, *options):
    onebit("convert", folder, "-o", tmp_path / "encoder.gguf", *options)
    return tmp_path / "encoder.gguf"


@pytest.mark.parametrize("repository", [MINILM, pytest.param(MULTILINGUAL, marks=pytest.mark.slow)])
def test_real_embeddings(onebit, build, tmp_path, repository):
    original = SentenceTransformer(str(downloaded(repository)), device="cpu")
    expected = original.encode(TEXTS, normalize_embeddings=True)
    with serving(build, converted(onebit, downloaded(repository), tmp_path), "--embeddings", "-t", 1) as server:
        cosines = (embeddings(server, TEXTS) * expected).sum(axis=1)
        print("least cosine:", cosines.min())
        assert cosines.min() > 0.999
        assert str(original.max_seq_length) in server.call("/v1/embeddings", {"input": LONG}, status=400)["message"]
        assert server.fetch("/v1/rerank", {"query": QUERY, "documents": TEXTS}).status in (400, 501)


def test_real_scores(onebit, build, tmp_path):
    original = CrossEncoder(str(downloaded(RERANKER)), device="cpu", activation_fn=torch.nn.Identity())
    with serving(build, converted(onebit, downloaded(RERANKER), tmp_path), "--reranking", "-t", 1) as server:
        for query, documents in [(QUERY, TEXTS), ("How is a name bound?", [LONG[:400], LONG])]:
            errors = abs(scores(server, query, documents) - original.predict([(query, each) for each in documents]))
            print("greatest error:", errors.max())
            assert errors.max() < 0.05
        assert scores(server, QUERY, TEXTS).argmax() == 0


def save_random(folder, family, ranks=False, **settings):
    """Gives the model and its tokenizer: byte-level BPE for RoBERTa, and otherwise WordPiece."""
    if "roberta" in family:
        tokenizer = tokenizers.ByteLevelBPETokenizer()
        tokenizer.train_from_iterator(TEXTS, 300, special_tokens=["<s>", "<pad>", "</s>"], show_progress=False)
        tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
        settings |= {"type_vocab_size": 1, "pad_token_id": 1}
    else:
        tokenizer = tokenizers.BertWordPieceTokenizer()
        tokenizer.train_from_iterator(TEXTS, 300, min_frequency=1, show_progress=False)
        tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    sizes = {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2, "num_labels": 1}
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 96
    config = transformers.AutoConfig.for_model(family, vocab_size=304, max_position_embeddings=98, **sizes | settings)
    model = (transformers.AutoModelForSequenceClassification if ranks else transformers.AutoModel).from_config(config)
    torch.manual_seed(1)
    for name, weight in model.named_parameters():
        is_gain = weight.ndim == 1 and not name.endswith("bias")
        weight.data.normal_(int(is_gain), 0.3 if weight.ndim == 1 else weight.shape[1] ** -0.5)
    model.eval().save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return model, tokenizer


def run_model(model, encoding):
    segments = {"token_type_ids": torch.tensor([encoding.type_ids])} if model.config.model_type == "bert" else {}
    with torch.no_grad():
        return model(torch.tensor([encoding.ids]), **segments)[0][0].numpy()


def write_modules(folder, *others, **pooling):
    modules = [
        {"type": f"sentence_transformers.models.{name}", "path": name} for name in ("Transformer", "Pooling", *others)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "Pooling").mkdir()
    (folder / "Pooling/config.json").write_text(json.dumps(pooling))


@pytest.mark.parametrize(
    ("family", "pooling", "pool"),
    [
        ("bert", {"pooling_mode_cls_token": True}, lambda rows: rows[0]),
        ("roberta", {"pooling_mode": "lasttoken"}, lambda rows: rows[-1]),
        ("distilbert", None, lambda rows: rows.mean(axis=0)),
    ],
)
def test_each_family_pools_as_its_files_say(onebit, build, tmp_path, family, pooling, pool):
    model, tokenizer = save_random(tmp_path, family)
    if pooling:
        write_modules(tmp_path, **pooling)
    texts = [text[:30] for text in TEXTS]
    expected = np.array([pool(run_model(model, tokenizer.encode(text))) for text in texts])
    with serving(build, converted(onebit, tmp_path, tmp_path), "--embeddings", "-t", 1) as server:
        assert abs(embeddings(server, texts) - expected / np.linalg.norm(expected, axis=1)[:, None]).max() < 1e-3


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "distilbert"])
def test_each_familys_ranking_head_and_its_cut_of_long_pairs(onebit, build, tmp_path, family):
    model, tokenizer = save_random(tmp_path, family, ranks=True)
    tokenizer.enable_truncation(96 if "roberta" in family else 98)
    with serving(build, converted(onebit, tmp_path, tmp_path), "--reranking", "-t", 1) as server:
        for query in [QUERY, LONG[500:800]]:
            expected = np.array([run_model(model, tokenizer.encode(query, text))[0] for text in TEXTS])
            assert abs(scores(server, query, TEXTS) - expected).max() < 3e-3 < expected.std()


def test_llama_cpp_reads_a_converted_encoder_alike(onebit, build, tmp_path):
    llama_oracle.library_path("llama")
    save_random(tmp_path, "bert")
    path = converted(onebit, tmp_path, tmp_path)
    command = [
        llama_oracle.PREFIX / "bin/llama-embedding",
        "-m",
        path,
        "-p",
        TEXTS[0],
        "-t",
        "1",
        "--embd-output-format",
        "array",
    ]
    # llama-embedding prints through a logger thread, and on a busy machine can exit before that has written.
    outputs = (subprocess.run(command, capture_output=True, check=True).stdout for _ in range(5))
    theirs = json.loads(next(output for output in outputs if output.rstrip().endswith(b"]]")))
    with serving(build, path, "--embeddings", "-t", 1) as server:
        assert embeddings(server, TEXTS[:1])[0] @ theirs[0] > 0.9999


@pytest.mark.parametrize(
    ("settings", "modules", "pooling", "words"),
    [
        ({"hidden_act": "silu"}, [], {"pooling_mode": "mean"}, 'hidden_act is "silu"'),
        ({"ranks": True, "num_labels": 3}, [], {"pooling_mode": "mean"}, "3 labels"),
        ({}, ["Dense"], {"pooling_mode": "mean"}, 'models.Dense", which is not implemented'),
        ({}, [], {"pooling_mode_max_tokens": True, "pooling_mode_mean_tokens": True}, "mean_tokens and max_tokens"),
    ],
)
def test_other_arithmetic_is_refused_by_name(onebit, tmp_path, settings, modules, pooling, words):
    save_random(tmp_path, "bert", **settings)
    write_modules(tmp_path, *modules, **pooling)
    assert words in onebit("convert", tmp_path, "-o", tmp_path / "out.gguf", status=1).stderr


def test_half_a_ranking_head_is_refused(onebit, tmp_path):
    path = write_tiny(tmp_path / "half.gguf", head=["cls.output"])
    assert "lacks its first layer" in onebit("serve", path, "--reranking", "--port", 0, status=1).stderr
