"""Added tokens, and the files that `save_pretrained` writes, against tokenizers and transformers."""

import json
import random

import pytest
import transformers
from test_encoder_tokenizers import published, unigram  # noqa: F401
from test_tokenizer import BYTES, GPT2, QWEN2, ask, byte_tokenizer, check, llama_style, save, split  # noqa: F401
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

# ruff: noqa: F811

# New words, words of the vocabularies, a phrase, a symbol, tags, and spellings that stand for other bytes.
WORDS = ["zorblat", "Quuxé", "the", "ab", "New York", "C++", "你好", "<tag>", "[ENT]", "▁▁", "▁foo", "Ċ", "é"]
FILLERS = [" ", " ", " ", "  ", "\n", "x", "_", "7", ".", "ZORBLAT", "Quuxe\u0301", "foo", "[ent]", "ﬁ", "里"]
KINDS = ["bytes", "nfc", "prepend", "replace", "first", "always", "word piece", "split", "collapsed", "stripped"]


def make(kind, request):
    if kind in ("bytes", "nfc"):
        tokenizer = byte_tokenizer([split(QWEN2), BYTES], ignore_merges=True)
        tokenizer.normalizer = normalizers.NFC() if kind == "nfc" else None
    elif kind == "word piece":
        tokenizer = published("sentence-transformers/all-MiniLM-L6-v2")
    elif kind in ("split", "collapsed", "stripped"):
        tokenizer = Tokenizer.from_str(json.dumps(request.getfixturevalue("unigram")))
        if kind != "split":
            steps = [normalizers.Strip(left=False)] * (kind == "stripped") + [normalizers.Replace(Regex(" {2,}"), " ")]
            tokenizer.normalizer = normalizers.Sequence([tokenizer.normalizer, *steps])
            tokenizer.pre_tokenizer = pre.Metaspace()
    else:
        tokenizer = Tokenizer(models.BPE(*request.getfixturevalue("llama_style"), byte_fallback=True))
        if kind in ("first", "always"):
            tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=kind, split=False)
        else:
            prefix = [normalizers.Prepend("▁")] * (kind == "prepend")
            tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", "▁")])
    return tokenizer


@pytest.mark.parametrize("flags", ["default", "random"])
@pytest.mark.parametrize("kind", KINDS)
def test_add_tokens(check, tmp_path, request, kind, flags):
    rng = random.Random(kind)
    original = make(kind, request)
    # A Unigram normalizer reads U+2581 as a space.
    words = [word for word in WORDS if "▁" not in word or kind not in ("split", "collapsed", "stripped")]
    for word in words:
        names = ("normalized", "lstrip", "rstrip", "single_word") if flags == "random" else ()
        original.add_tokens([AddedToken(word, **{name: rng.random() < 0.5 for name in names})])
    texts = ["".join(rng.choices(words + FILLERS * 2, k=rng.randint(1, 8))) for _ in range(1000)]
    check(save(original, tmp_path), lambda text: original.encode(text).ids, texts, add_bos=True)


@pytest.mark.parametrize("kind", ["nfc", "prepend", "first"])
def test_a_message_may_hold_added_words_but_no_tags(ask, tmp_path, request, kind):
    original = make(kind, request)
    original.add_tokens(["zorblat", "C++", "<tag>"])
    word, symbol, tag = map(original.token_to_id, ["zorblat", "C++", "<tag>"])
    message = "e\u0301 zorblat <tag> C++"
    prompt = f"<tag> {message} <tag>"
    request = {"encode": prompt.encode().hex(), "ranges": [[6, 6 + len(message.encode())]]}
    (reply,) = ask(save(original, tmp_path), [request])
    assert [token for token in reply["ids"] if token in (word, symbol, tag)] == [tag, word, symbol, tag]


@pytest.mark.parametrize("kind", ["bytes", "prepend", "word piece"])
def test_added_words_decode_with_their_spaces(check, tmp_path, request, kind):
    original = make(kind, request)
    original.add_tokens(["zorblat"])
    texts = ["zorblat", "a zorblat b"]
    check(save(original, tmp_path), lambda text: original.encode(text, add_special_tokens=False).ids, texts, str)


def test_a_folder_that_transformers_saved(ask, check, tmp_path, smol_folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol_folder)
    tokenizer.add_tokens(["zorblat", AddedToken("ing", single_word=True)])
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|tool|>"], "pad_token": "<pad>"})
    tokenizer.chat_template = {"default": "D", "tool_use": "T", "rag": "R"}
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "generation_config.json").write_text('{"suppress_tokens": [7, 5]}')
    loaded = transformers.AutoTokenizer.from_pretrained(tmp_path)
    check(tmp_path, loaded.encode, ["a zorblats<|tool|> sing ing<pad>"], add_bos=True)
    (keys,) = ask(tmp_path, [{"metadata": 1}])
    templates = {name: keys[f"tokenizer.chat_template.{name}"] for name in keys["tokenizer.chat_templates"]}
    assert templates | {"default": keys["tokenizer.chat_template"]} == loaded.chat_template
    assert keys["tokenizer.ggml.padding_token_id"] == loaded.pad_token_id
    assert keys["tokenizer.ggml.suppress_tokens"] == [7, 5]


OLDER_FOLDERS = {
    "added_tokens.json": {
        "added_tokens": {"zorblat": 260, "<end>": 261},
        "tokenizer_config": {"eos_token": "<e>"},
        "special_tokens_map": {"eos_token": {"content": "<end>"}},
    },
    "flags in the configuration": {
        "tokenizer_config": {
            "eos_token": "<e>",
            "added_tokens_decoder": {"259": {"content": "<e>", "special": True, "rstrip": True, "normalized": False}},
        },
        "special_tokens_map": {"eos_token": "<b>"},
    },
}


@pytest.mark.parametrize("name", OLDER_FOLDERS)
def test_older_folders(ask, check, tmp_path, name):
    original = byte_tokenizer([GPT2])
    original.add_special_tokens(["<b>", "<e>"])
    loaded = transformers.PreTrainedTokenizerFast.from_pretrained(save(original, tmp_path, **OLDER_FOLDERS[name]))
    check(tmp_path, loaded.encode, ["a zorblat<end> b<e>  c<b> d"], add_bos=True)
    assert ask(tmp_path, [{"ends": 1}]) == [[loaded.eos_token_id]]


def test_bert_takes_its_case_from_the_configuration(check, tmp_path):
    config = {"tokenizer_class": "BertTokenizer", "do_lower_case": False}
    save(published("sentence-transformers/all-MiniLM-L6-v2"), tmp_path, tokenizer_config=config)
    check(tmp_path, transformers.AutoTokenizer.from_pretrained(tmp_path).encode, ["Hello hello café"], add_bos=True)
