"""llama.cpp's own converter. LLAMA_CPP_SOURCE names a checkout, since no package has it.

It runs in a child process, because it brings its own version of the gguf package. The test models' tokenizer is none
that it knows, so it is given a vocabulary of bytes instead.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace


def convert(folders):
    """Writes FOLDER/theirs.gguf, in F32, for each folder. Returns what went wrong with those that have none."""
    import pytest

    source = os.environ.get("LLAMA_CPP_SOURCE")
    if not source:
        pytest.skip("set LLAMA_CPP_SOURCE to a checkout of llama.cpp")
    if not folders:
        return ""
    env = {
        **os.environ,
        "TQDM_DISABLE": "1",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": f"{source}{os.pathsep}{source}/gguf-py",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    command = [sys.executable, __file__, *map(str, folders)]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False).stderr


def convert_here(folder):
    import gguf
    from conversion import ModelBase, ModelType, get_model_architecture, get_model_class
    from tokenizers.pre_tokenizers import ByteLevel

    settings = ModelBase.load_hparams(folder, False)
    size = settings.get("text_config", settings)["vocab_size"]
    tokens = sorted(ByteLevel.alphabet()) + ["a" * (i + 2) for i in range(size - 256)]

    def set_vocab(model):
        model.gguf_writer.add_tokenizer_model("gpt2")
        model.gguf_writer.add_tokenizer_pre("gpt-2")
        model.gguf_writer.add_token_list(tokens)
        model.gguf_writer.add_token_types([1] * size)
        model.gguf_writer.add_token_merges(["a a"])

    # Two families cut the embedding to the size of the vocabulary.
    gguf.LlamaHfVocab = lambda _: SimpleNamespace(vocab_size=size)
    (folder / "tokenizer.json").write_text(
        json.dumps({"model": {"type": "WordPiece", "vocab": tokens}, "added_tokens": []})
    )

    model_class = get_model_class(get_model_architecture(settings, ModelType.TEXT))
    model_class.set_vocab = getattr(model_class, "Ministral3Model", model_class).set_vocab = set_vocab
    model_class.no_mtp = not settings.get("mtp_num_hidden_layers")
    model_class(folder, gguf.LlamaFileType.ALL_F32, folder / "theirs.gguf", eager=True).write()


if __name__ == "__main__":
    import multiprocessing

    import conversion  # noqa: F401 (once, for all the children)

    # Some families change the converter's tables for good, so each gets a process of its own.
    for argument in sys.argv[1:]:
        child = multiprocessing.get_context("fork").Process(target=convert_here, args=(Path(argument),), name=argument)
        child.start()
        child.join()
