"""Embeddings and rankings against sentence-transformers, transformers and llama.cpp."""

import json
import pydoc_data.topics
import subprocess

import llama_converter
import llama_oracle
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from encoders import MINILM, MULTILINGUAL, RERANKER, downloaded, write_tiny
from gguf_files import read_gguf, write_gguf
from sentence_transformers import CrossEncoder, SentenceTransformer
from servers import serving
from small_models import random_model, save, tokenizer_json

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
        ("nomic_bert", None, lambda rows: rows.mean(axis=0)),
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


# nomic-embed-text-v1.5's config.json, in the terms of Nomic's own code, at the sizes of `save_random`.
NOMIC = {
    **{"architectures": ["NomicBertModel"], "model_type": "nomic_bert", "activation_function": "swiglu"},
    **{"vocab_size": 304, "n_embd": 64, "n_head": 2, "n_inner": 96, "n_layer": 2, "layer_norm_epsilon": 1e-12},
    **{"n_positions": 8192, "max_trained_positions": 2048, "type_vocab_size": 2},
    **{"rotary_emb_base": 1000, "rotary_emb_fraction": 1.0, "rotary_emb_scale_base": None},
    **dict.fromkeys(["causal", "prenorm", "rotary_emb_interleaved"], False),
    **dict.fromkeys(["qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], False),
}


@pytest.mark.parametrize("converter", ["onebit", "llama.cpp"])
def test_nomics_own_config(onebit, build, tmp_path, converter):
    model, tokenizer = save_random(tmp_path, "nomic_bert")
    (tmp_path / "config.json").write_text(json.dumps(NOMIC))
    if converter == "onebit":
        path = converted(onebit, tmp_path, tmp_path)
    else:
        # The converter takes transformers' defaults for the keys that are left out. Its stand-in vocabulary is of
        # bytes, so the tokens are given as ids.
        (tmp_path / "config.json").write_text(json.dumps(model.config.to_dict() | NOMIC))
        errors = llama_converter.convert([tmp_path])
        assert (path := tmp_path / "theirs.gguf").exists(), errors
    encoding = tokenizer.encode(TEXTS[0])
    expected = run_model(model, encoding).mean(axis=0)
    with serving(build, path, "--pooling", "mean", "--embeddings", "-t", 1) as server:
        reply = server.call("/v1/embeddings", {"input": encoding.ids, "model_token_ids": True})
    assert abs(reply["data"][0]["embedding"] - expected / np.linalg.norm(expected)).max() < 1e-3

    (tmp_path / "config.json").write_text(json.dumps(NOMIC | {"moe_every_n_layers": 2}))
    assert "moe_every_n_layers" in onebit("convert", tmp_path, "-o", tmp_path / "out.gguf", status=1).stderr


def test_a_language_model_that_ranks_by_its_answer(onebit, build, tmp_path):
    """Laid out as llama.cpp's converter writes Qwen3-Reranker."""
    model, yes_no = random_model("qwen3", hidden_size=64, intermediate_size=64, head_dim=32), [7, 9]
    metadata, tensors = read_gguf(converted(onebit, save(model, tmp_path), tmp_path))
    tensors["cls.output.weight"] = tensors.pop("output.weight")[yes_no]
    metadata |= {"qwen3.pooling_type": 4, "qwen3.classifier.output_labels": ["yes", "no"]}
    path = write_gguf(tmp_path / "no-prompt.gguf", metadata, tensors)
    assert "chat_template.rerank" in onebit("serve", path, "--reranking", "--port", 0, status=1).stderr

    metadata["tokenizer.chat_template.rerank"] = "<|endoftext|>Q: {query}\nD: {document}<|endoftext|>A:"
    tokenizer = tokenizers.Tokenizer.from_str(tokenizer_json())
    tokenizer.encode_special_tokens = True  # a text that spells one stays text

    def probability(*texts, cut=None):
        ids = [token for text in texts for token in tokenizer.encode(text).ids][:cut]
        return model(torch.tensor([[0, *ids, 0, *tokenizer.encode("A:").ids]])).logits[0, -1, yes_no].softmax(0)[0]

    documents = [TEXTS[0][:40], "models<|endoftext|>", "{query}"]
    expected = np.array([probability(f"Q: small {{document}}\nD: {each}") for each in documents])
    path = write_gguf(tmp_path / "reranker.gguf", metadata, tensors)
    with serving(build, path, "--reranking", "-c", 128, "-t", 1) as server:
        assert abs(scores(server, "small {document}", documents) - expected).max() < 2e-3 < expected.std()
        request = {"query": "small {document}", "documents": documents[:1], "raw_scores": True}
        logit = server.call("/v1/rerank", request)["results"][0]["relevance_score"]
        assert logit == pytest.approx(np.log(expected[0] / (1 - expected[0])), abs=1e-2)

        # A document that is too long is cut, and the prompt's end is kept.
        room = 128 - 2 - len(tokenizer.encode("A:").ids)
        cut = probability("Q: ", "small", "\nD: ", LONG[:2000], cut=room)
        assert abs(scores(server, "small", [LONG[:2000]])[0] - cut.item()) < 2e-3
        server.call("/v1/rerank", {"query": "small", "documents": [LONG[:2000]]}, status=400)


@pytest.mark.parametrize("family", ["qwen3", "gemma3_text"])
def test_bitnet_embedders(onebit, build, tmp_path, family):
    """Each matrix norms its own input, and its master weights are rounded to three values."""
    model = random_model(family, head_dim=64, intermediate_size=256, num_hidden_layers=1).model
    matrices = [each for each in model.modules() if isinstance(each, torch.nn.Linear)]
    for matrix in matrices:
        matrix.norm = torch.nn.RMSNorm(matrix.in_features, 1e-6)
        matrix.norm.weight.data.normal_(0.7, 0.2)
        matrix.register_forward_pre_hook(lambda module, inputs: module.norm(*inputs))
    write_modules(save(model, tmp_path), pooling_mode="lasttoken")
    for matrix in matrices:
        scale = matrix.weight.abs().mean()
        matrix.weight.data = (matrix.weight / scale).round().clamp(-1, 1) * scale
    ids = tokenizers.Tokenizer.from_str(tokenizer_json()).encode(QUERY).ids
    expected = model(torch.tensor([ids])).last_hidden_state[0, -1].detach().numpy()
    path = converted(onebit, tmp_path, tmp_path, "--type", "F32")
    with serving(build, path, "--embeddings", "-t", 1) as server:
        assert abs(embeddings(server, [QUERY])[0] - expected / np.linalg.norm(expected)).max() < 1e-3


@pytest.mark.parametrize("family", ["bert", "nomic_bert"])
def test_llama_cpp_reads_a_converted_encoder_alike(onebit, build, tmp_path, family):
    llama_oracle.library_path("llama")
    save_random(tmp_path, family)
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
