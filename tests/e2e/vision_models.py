"""A small random vision model of each family, and its prompts and logits as transformers gives them."""

import json

import tokenizers
import torch
import transformers
from family_models import DELTA, SMALL, randomise
from small_models import save, tokenizer_json

SPECIAL = ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<image>", "<fake_token_around_image>"]
SPECIAL += ["<end_of_utterance>", "<global-img>", "<|video_pad|>"]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ 'MARK' if part.type == 'image' else part.text }}{% endfor %}"
    "{% endif %}\n{% endfor %}assistant:"
)
QWEN_MARK = "<|vision_start|><|image_pad|><|vision_end|>"
TEXT = {**SMALL, "max_position_embeddings": 2048, "pad_token_id": 0}

# Heads of 24 need padding, as those of 72 do, and no block type divides a width of 52.
SIGLIP = {"hidden_size": 48, "intermediate_size": 52, "num_hidden_layers": 2, "num_attention_heads": 2}
QWEN = {"depth": 2, "num_heads": 2, "patch_size": 6}
QWEN3 = {**QWEN, "hidden_size": 48, "intermediate_size": 52, "out_hidden_size": 128, "num_position_embeddings": 25}


def mrope(sections, **more):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": sections, **more}}


QWEN2_TEXT = {**TEXT, "num_attention_heads": 2, "num_key_value_heads": 1, **mrope([4, 6, 22])}
MODELS = {
    "idefics3": ({**TEXT, "model_type": "llama"}, {**SIGLIP, "image_size": 24, "patch_size": 4}),
    "smolvlm": ({**TEXT, "model_type": "llama"}, {**SIGLIP, "image_size": 24, "patch_size": 4, "hidden_size": 64}),
    "qwen2_vl": (QWEN2_TEXT, {**QWEN, "depth": 3, "embed_dim": 48, "hidden_size": 128, "mlp_ratio": 2}),
    "qwen2_5_vl": (
        QWEN2_TEXT,
        {**QWEN3, "depth": 4, "window_size": 24, "fullatt_block_indexes": [1, 3]},
    ),
    "qwen3_vl": (
        {**TEXT, "num_hidden_layers": 3, **mrope([24, 4, 4], mrope_interleaved=True)},
        {**QWEN3, "depth": 3, "deepstack_visual_indexes": [0, 1]},
    ),
    "qwen3_5": ({**TEXT, **DELTA}, QWEN3),
}


class VisionModel:
    """Saves the model in `folder`."""

    def __init__(self, name, folder):
        self.folder = folder
        self.is_qwen = name.startswith("qwen")
        raw = tokenizers.Tokenizer.from_str(tokenizer_json())
        raw.add_special_tokens(SPECIAL)
        self.tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=raw)
        self.template = TEMPLATE.replace("MARK", QWEN_MARK if self.is_qwen else "<image>")
        pad, start, end, image, *_, video = map(raw.token_to_id, SPECIAL)
        if self.is_qwen:
            ids = {"image_token_id": pad, "video_token_id": video}
            ids |= {"vision_start_token_id": start, "vision_end_token_id": end}
            size = {"shortest_edge": 6 * 144, "longest_edge": 90 * 144}
            self.images = transformers.Qwen2VLImageProcessorPil(patch_size=6, size=size)
        else:
            ids = {"image_token_id": image, "scale_factor": 2, "pad_token_id": 0}
            sizes = {"size": {"longest_edge": 70}, "max_image_size": {"longest_edge": 24}}
            self.images = transformers.Idefics3ImageProcessorPil(**sizes)
        text, vision = json.loads(json.dumps(MODELS[name]))
        config = transformers.AutoConfig.for_model(name, text_config=text, vision_config=vision, **ids)
        self.model = randomise(
            transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
        )
        for weight in self.model.parameters():
            if weight.ndim > 3:
                weight.normal_(0, weight[0].numel() ** -0.5)
        save(self.model, folder)
        raw.save(str(folder / "tokenizer.json"))
        self.images.save_pretrained(folder)
        (folder / "chat_template.jinja").write_text(self.template)

    def inputs(self, pictures, question):
        content = [*[{"type": "image"}] * len(pictures), {"type": "text", "text": question}]
        messages = [{"role": "user", "content": content}]
        text = self.tokenizer.apply_chat_template(messages, chat_template=self.template, tokenize=False)
        if not self.is_qwen:
            processor = transformers.Idefics3Processor(self.images, self.tokenizer, image_seq_len=9)
            return processor(text=text, images=[pictures], return_tensors="pt")
        inputs = self.images(pictures, return_tensors="pt")
        counts = [*(inputs["image_grid_thw"].prod(-1) // 4).tolist(), 0]
        pieces = zip(text.split(SPECIAL[0]), counts, strict=True)
        text = "".join(piece + SPECIAL[0] * count for piece, count in pieces)
        return {**inputs, "input_ids": torch.tensor([self.tokenizer.encode(text)])}


def logprobs_of_answer(model, inputs, answer):
    """The log-probabilities from which each of the answer's tokens was chosen."""
    ids = torch.cat([inputs["input_ids"], torch.tensor([answer[:-1]], dtype=torch.long)], 1)
    given = {key: value for key, value in inputs.items() if key.startswith(("pixel", "image_grid"))}
    if "image_grid_thw" in given:
        given["mm_token_type_ids"] = (ids == model.config.image_token_id).int()
    logits = model(input_ids=ids, **given, use_cache=False, logits_to_keep=len(answer)).logits[0]
    return logits.float().log_softmax(-1).numpy()
