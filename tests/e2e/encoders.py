"""Real encoders from the Hub, and a tiny one with random weights for tests that need vectors and no sense."""

from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def downloaded(repository):
    names = ["model.safetensors", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "config.json"]
    if repository != RERANKER:
        names[:0] = ["modules.json", "sentence_bert_config.json", "1_Pooling/config.json"]
    return [Path(hf_hub_download(repository, name)) for name in names][-1].parent


def word_pieces():
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def write_tiny(path, seed=0, window=64, head=(), max_seq_length=None):
    """Laid out as llama.cpp's converter writes a BERT. `head` names the layers of a ranking head."""
    width = 32
    tokens = sorted(vocabulary := word_pieces().get_vocab(), key=vocabulary.get)
    special = [token in ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]") for token in tokens]
    spelled = [t if s else t[2:] if t.startswith("##") else "▁" + t for t, s in zip(tokens, special, strict=True)]
    writer = gguf.GGUFWriter(path, "bert")
    sizes = {"block_count": 1, "context_length": window, "embedding_length": width, "feed_forward_length": width}
    for key, value in (sizes | {"attention.head_count": 1, "pooling_type": 1}).items():
        writer.add_uint32(f"bert.{key}", value)
    if max_seq_length:  # the limit that sentence-transformers sets below the number of positions
        writer.add_uint32("bert.onebit.window", max_seq_length)
    writer.add_layer_norm_eps(1e-12)
    writer.add_causal_attention(False)
    writer.add_tokenizer_model("bert")
    writer.add_token_list(spelled)
    writer.add_token_types([3 if each else 1 for each in special])
    random = np.random.default_rng(seed)
    rows = {"token_embd": len(tokens), "position_embd": window, "token_types": 2}
    rows |= {f"blk.0.{name}": width for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down"]}
    for name, count in (rows | {name: 1 if name == "cls.output" else width for name in head}).items():
        scale = 1 if name == "token_embd" else 0.1
        writer.add_tensor(f"{name}.weight", random.normal(0, scale, (count, width)).astype(np.float32))
    for name in ["token_embd_norm", "blk.0.attn_output_norm", "blk.0.layer_output_norm"]:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
        writer.add_tensor(f"{name}.bias", np.zeros(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
