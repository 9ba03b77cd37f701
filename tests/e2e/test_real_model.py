"""SmolLM2-135M-Instruct, against transformers and llama.cpp."""

import json
import shutil
from pydoc_data.topics import topics

import llama_oracle
import pytest
import torch
import transformers
from small_models import mean_kl, onebit_logits, transformers_logits


@pytest.fixture(scope="module")
def model(smol_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(smol_folder, dtype=torch.float32).eval()


@pytest.fixture(scope="module")
def tokenizer(smol_folder):
    return transformers.AutoTokenizer.from_pretrained(smol_folder)


@pytest.fixture(scope="module")
def prose(tokenizer):
    """512 tokens of the Python reference manual."""
    tokens = tokenizer.encode(" ".join(topics["objects"].split()))[:512]
    assert len(tokens) == 512
    return tokens


@pytest.fixture(scope="module")
def expected(model, prose):
    return transformers_logits(model, prose)


@pytest.fixture(scope="module")
def files(onebit, smol_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("smol")
    for name in "F16", "Q8_0":
        onebit("convert", smol_folder, "-o", folder / f"{name}.gguf", "--type", name)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("question", ["What is the capital of France?", "Explain why the sky is blue."])
def test_greedy_answer_equals_transformers(onebit, files, model, tokenizer, question):
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": question}], add_generation_prompt=True)
    prompt = prompt["input_ids"]
    answer = model.generate(torch.tensor([prompt]), max_new_tokens=32, do_sample=False)[0, len(prompt) :].tolist()

    options = ["-p", question, "-n", 32, "--temp", 0, "--json", "--logprobs", 3]
    result = json.loads(onebit("run", files / "F16.gguf", *options).stdout)
    assert result["prompt_tokens"] == prompt
    assert result["text"] == tokenizer.decode(answer, skip_special_tokens=True)
    first = torch.from_numpy(transformers_logits(model, prompt)[-1]).log_softmax(-1).topk(3)
    assert [each["id"] for each in result["logprobs"][0]] == first.indices.tolist()
    assert [each["logprob"] for each in result["logprobs"][0]] == pytest.approx(first.values.tolist(), abs=0.02)


def test_f16_kl_from_transformers(build, files, prose, expected):
    ours = mean_kl(onebit_logits(build, files / "F16.gguf", prose), expected)
    print(f"F16: mean KL {ours:.2e}")
    assert ours < 1e-4


def test_q8_0_kl_beside_llama_cpps(build, files, prose, expected):
    theirs = mean_kl(llama_oracle.logits(files / "Q8_0.gguf", prose), expected)
    ours = mean_kl(onebit_logits(build, files / "Q8_0.gguf", prose), expected)
    print(f"Q8_0: mean KL {ours:.2e}, llama.cpp {theirs:.2e}")
    assert theirs < 0.01  # or else the file is wrong, and the ratio means nothing
    assert ours <= 1.5 * theirs
