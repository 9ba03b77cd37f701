"""What the embedding and reranking routes accept, on tiny encoders. test_server_models.py checks real vectors."""

import numpy as np
import pytest
from encoders import word_pieces, write_tiny
from servers import serving

WINDOW = 64


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("encoder") / "encoder.gguf", window=WINDOW)


@pytest.fixture(scope="module")
def server(build, encoder, tmp_path_factory):
    reranker = write_tiny(tmp_path_factory.mktemp("reranker") / "reranker.gguf", head=["cls", "cls.output"])
    with serving(build, encoder, "-t", 1, "--reranker", reranker) as started:
        yield started


def embed(server, text, **fields):
    return server.call("/v1/embeddings", {"input": text, **fields})["data"][0]["embedding"]


def test_token_ids_must_be_declared_on_openais_route(server):
    ids = word_pieces().encode("a flat tyre").ids
    for given in ids, [ids], ["text", ids], [ids, ids]:
        for truncate in False, True:
            error = server.call("/v1/embeddings", {"input": given, "truncate": truncate}, status=400)
            assert "check_embedding_ctx_length=False" in error["message"] and error["param"] == "input"
    expected = embed(server, "a flat tyre")
    assert embed(server, [ids], model_token_ids=True) == expected
    assert embed(server, [ids[0], "a flat tyre", ids[-1]]) == expected
    assert server.call("/embedding", {"content": ids})[0]["embedding"] == [expected]


def test_a_control_tokens_spelling_is_text_in_every_form(server):
    text = "a [SEP] b"
    expected = embed(server, "a [ sep ] b")
    parts = {"content": [{"type": "text", "text": "a [SE"}, {"type": "text", "text": "P] b"}]}
    for given in text, [text], {"prompt_string": text}, parts:
        assert embed(server, given) == embed(server, given, truncate=True) == expected
    assert server.call("/embedding", {"content": text})[0]["embedding"] == [expected]

    def score(query, document, **fields):
        return server.call("/v1/rerank", {"query": query, "documents": [document], **fields})["results"]

    assert score(text, text) == score(text, text, truncate=True) == score("a [ sep ] b", "a [ sep ] b")


def test_a_long_input_is_refused_or_cut(server):
    error = server.call("/v1/embeddings", {"input": ["a", "word " * 100]}, status=400)
    assert (error["param"], error["n_prompt_tokens"], error["n_ctx"]) == ("input[1]", 102, WINDOW)
    huge = "word " * 2_000_000
    assert server.call("/v1/embeddings", {"input": huge}, status=400)["n_prompt_tokens"] < 100_000
    assert server.call("/v1/rerank", {"query": "a", "documents": [huge]}, status=400)["n_prompt_tokens"] < 100_000
    for words in WINDOW - 1, WINDOW, 2_000_000:
        assert embed(server, "word " * words, truncate=True) == embed(server, "word " * (WINDOW - 2))


def test_norms(server):
    raw = np.array(embed(server, "a flat tyre", embd_normalize=-1))
    assert embed(server, "a flat tyre", normalize=False) == raw.tolist()
    for p, norm in (
        (0, abs(raw).max() / 32760),
        (1, abs(raw).sum()),
        (2, np.linalg.norm(raw)),
        (3, np.linalg.norm(raw, 3)),
    ):
        assert embed(server, "a flat tyre", embd_normalize=p) == pytest.approx(raw / norm, rel=1e-5)


def test_scores_as_probabilities(server):
    body = {"query": "a", "texts": ["b"]}
    logit = server.call("/rerank", body)[0]["score"]
    assert server.call("/rerank", {**body, "raw_scores": False})[0]["score"] == pytest.approx(1 / (1 + np.exp(-logit)))


def test_ignored_and_unsupported_fields(server):
    warnings = ["'flavour' is ignored"]
    assert server.call("/v1/embeddings", {"input": "a", "flavour": 1})["warnings"] == warnings
    assert server.call("/embedding", {"content": "a", "flavour": 1})[0]["warnings"] == warnings
    assert server.call("/v1/rerank", {"query": "a", "documents": ["b"], "flavour": 1})["warnings"] == warnings
    for field, value in ("truncate_prompt_tokens", 5), ("add_special_tokens", False), ("embed_dtype", "float16"):
        assert server.call("/v1/embeddings", {"input": "a", field: value}, status=400)["param"] == field


def test_without_pooling_each_token_has_a_vector(build, encoder, server):
    with serving(build, encoder, "-t", 1, "--embeddings", "--pooling", "none") as unpooled:
        rows = np.array(unpooled.call("/embeddings", {"input": "hello hello hello"})[0]["embedding"])
        assert "/embedding" in unpooled.call("/v1/embeddings", {"input": "hello"}, status=400)["message"]
    assert rows.shape == (5, 32)
    assert rows.mean(0) == pytest.approx(embed(server, "hello hello hello", embd_normalize=-1), abs=1e-5)
