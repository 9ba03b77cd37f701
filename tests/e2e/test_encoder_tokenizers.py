"""WordPiece and Unigram against `tokenizers`, from tokenizer.json and from GGUF as llama.cpp writes it."""

import base64
import json
import random
import unicodedata

import gguf
import pytest
from huggingface_hub import hf_hub_download
from test_tokenizer import CODE, MIXED, PROSE, SCRIPTS, ask, check, save, vectors  # noqa: F401
from tokenizers import Regex, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

# ruff: noqa: F811

# Characters whose classes `tokenizers`, with its older tables, and utf8proc agree on.
OLD = [c for c in map(chr, range(0x3400)) if unicodedata.ucd_3_2_0.category(c) == unicodedata.category(c) != "Cn"]
RANDOM = random.Random(2)
TEXTS = [
    *SCRIPTS,
    *MIXED,
    *("".join(RANDOM.choices([*OLD, *["a", " "] * 2000], k=12)) for _ in range(1500)),
    *["x" * 100, "x" * 101 + " y", "a▁b ▁c", "##ing a##b", "İI ΣΑΣ ﬁn ª\u0301 a≠b", " ", "a ", "\u200b"],
    PROSE[:20_000],
    CODE[:20_000],
]


def published(repository):
    original = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    original.no_truncation()
    original.no_padding()
    return original


@pytest.fixture(scope="module")
def unigram():
    """XLM-R's tokenizer, with its likeliest pieces and its small scripts only, so that it loads quickly."""
    root = json.loads(published("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2").to_str())
    pieces = root["model"]["vocab"]
    root["model"]["vocab"] = pieces[:20_000] + [p for p in pieces[20_000:] if len(p[0]) == 1 and p[0] < "\u3400"]
    root["added_tokens"].pop()
    return root


def test_published_word_piece_vectors(check, shared_data):
    expected = vectors(shared_data, "bert-bge")
    check(shared_data / "vocab" / "ggml-vocab-bert-bge.gguf", expected.get, list(expected))


@pytest.mark.parametrize(("lowercase", "strip_accents"), [(True, None), (False, None), (True, False), (False, True)])
def test_word_piece(check, tmp_path, lowercase, strip_accents):
    original = published("sentence-transformers/all-MiniLM-L6-v2")
    original.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
    check(save(original, tmp_path), lambda text: original.encode(text).ids, [*TEXTS, "a[SEP]b"], add_bos=True)


@pytest.mark.parametrize("spaces", ["split", "collapsed", "stripped", "kept"])
def test_unigram(check, tmp_path, unigram, spaces):
    original = Tokenizer.from_str(json.dumps(unigram))
    if spaces != "split":
        collapse = normalizers.Replace(Regex(" {2,}"), " ")
        steps = {"collapsed": [collapse], "stripped": [normalizers.Strip(left=False), collapse], "kept": []}[spaces]
        original.normalizer = normalizers.Sequence([original.normalizer, *steps])
        original.pre_tokenizer = pre.Metaspace()
    check(save(original, tmp_path), lambda text: original.encode(text).ids, TEXTS, add_bos=True)


def write_unigram(path, root, rules):
    tokens, scores = zip(*root["model"]["vocab"], strict=True)
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_tokenizer_model("t5")
    writer.add_token_list(tokens)
    writer.add_token_scores(scores)
    writer.add_token_types([3, 3, 3, 2] + [1] * (len(tokens) - 4))
    writer.add_add_space_prefix(True)
    writer.add_remove_extra_whitespaces(True)
    writer.add_precompiled_charsmap(rules)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def test_unigram_from_gguf(check, ask, tmp_path, unigram):
    original = Tokenizer.from_str(json.dumps(unigram))
    rules = base64.b64decode(unigram["normalizer"]["precompiled_charsmap"])
    path = tmp_path / "vocabulary.gguf"
    check(write_unigram(path, unigram, rules), lambda text: original.encode(text).ids, TEXTS, add_bos=True)
    assert "precompiled_charsmap is damaged" in ask(write_unigram(path, unigram, rules[:1000]), [], fails=True)
    noise = (4096).to_bytes(4, "little") + RANDOM.randbytes(4200)
    assert ask(write_unigram(path, unigram, noise), [{"encode": RANDOM.randbytes(50_000).hex()}])[0]["ids"]


def test_a_unigram_with_byte_fallback_is_refused(ask, tmp_path):
    save(Tokenizer(models.Unigram([("<unk>", 0.0), ("a", -1.0)], 0, byte_fallback=True)), tmp_path)
    assert "Unigram with byte_fallback is not supported" in ask(tmp_path, [], fails=True)
