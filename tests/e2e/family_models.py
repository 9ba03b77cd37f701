"""One or more small random models of every family, with settings that make each of its parts matter."""

import copy
import functools
import math

import torch
import transformers
from small_models import SIZES, edit_config, save

SMALL = {**SIZES, "hidden_size": 128, "intermediate_size": 128, "head_dim": 64, "pad_token_id": None}
ORIGINAL = "original_max_position_embeddings"
WINDOW = {"sliding_window": 24}
FOUR_SCALES = {"embedding_multiplier": 6.0, "residual_multiplier": 0.6, "logits_scaling": 2.0}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
DELTA = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
LATENT = {
    "head_dim": ...,
    "num_key_value_heads": 4,
    "q_lora_rank": 96,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 32,
    "v_head_dim": 64,
    "n_routed_experts": 8,
    "n_shared_experts": 2,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "routed_scaling_factor": 1.7,
}
GEMMA = {**WINDOW, "num_hidden_layers": 3, "query_pre_attn_scalar": 64}
GEMMA4 = {**WINDOW, "global_head_dim": 128, "final_logit_softcapping": 3.0, "vocab_size_per_layer_input": 320}
SLIDING, FULL = "sliding_attention", "full_attention"
MAMBA = {key: ... for key in ("intermediate_size", "num_attention_heads", "num_key_value_heads", "head_dim")}
ZAYA_ROPE = {"rope_type": "default", "rope_theta": 5e4, "partial_rotary_factor": 0.5}
ZAYA = {**EXPERTS, "num_experts_per_tok": 1, "router_hidden_size": 32, "num_hidden_layers": 3, "intermediate_size": ...}
ZAMBA = {
    "head_dim": ...,
    "num_key_value_heads": 4,
    "n_mamba_heads": 4,
    "adapter_rank": 32,
    "mamba_d_state": 32,
    "time_step_min": 0.2,
    "time_step_max": 0.9,
    "chunk_size": 32,
}


GRANITE = {**FOUR_SCALES, "attention_multiplier": 0.2, "head_dim": ..., "num_attention_heads": 2}
GRANITE_HYBRID = {
    **GRANITE,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", FULL, "linear_attention"],
    "position_embedding_type": "nope",
    "mamba_n_heads": 4,
    "mamba_d_state": 32,
    "mamba_chunk_size": 32,
}
LFM2 = {
    "head_dim": ...,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "num_hidden_layers": 3,
    "layer_types": ["conv", FULL, "conv"],
}
NEMOTRON = {
    "num_hidden_layers": ...,
    "mamba_num_heads": 6,
    "mamba_head_dim": 32,
    "n_groups": 2,
    "ssm_state_size": 32,
    "chunk_size": 32,
}
SIGMOID_EXPERTS = {
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "routed_scaling_factor": 1.7,
}


def yarn(**settings):
    return {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 16.0, ORIGINAL: 32, **settings}}


def long_rope(pairs):
    factors = {"short_factor": [1 + i / pairs for i in range(pairs)], "long_factor": [2.0 + i for i in range(pairs)]}
    return {"rope_type": "longrope", "rope_theta": 1e4, ORIGINAL: 64, **factors}


# Name: transformers' model type, and settings. A setting of `...` is left out.
MODELS = {
    "mistral": ("mistral", WINDOW),
    "mixtral": ("mixtral", {"num_local_experts": 4, "intermediate_size": 64}),
    "mistral3": ("ministral3", yarn(mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.5)),
    "qwen3moe": ("qwen3_moe", {**EXPERTS, "norm_topk_prob": True}),
    "qwen3moe-unnormalised": ("qwen3_moe", {**EXPERTS, "norm_topk_prob": False}),
    "qwen35": ("qwen3_5_text", DELTA),
    "qwen35moe": ("qwen3_5_moe_text", {**DELTA, **EXPERTS, "shared_expert_intermediate_size": 96}),
    "qwen3next": (
        "qwen3_next",
        {**DELTA, **EXPERTS, "shared_expert_intermediate_size": 96, "rope_parameters": ...},
    ),
    "deepseek2": (
        "deepseek_v2",
        {**LATENT, **yarn(mscale=0.707, mscale_all_dim=0.707), "q_lora_rank": None, "first_k_dense_replace": 1},
    ),
    "deepseek2-groups": (
        "deepseek_v2",
        {**LATENT, "topk_method": "group_limited_greedy", "n_group": 4, "topk_group": 2},
    ),
    "deepseek2-v3": (
        "deepseek_v3",
        {**LATENT, "first_k_dense_replace": 0, "n_group": 2, "topk_group": 1, "rope_interleave": False},
    ),
    "deepseek2-glm": ("glm4_moe_lite", LATENT),
    "glm4moe": ("glm4_moe", {**SIGMOID_EXPERTS, "use_qk_norm": True, "attention_bias": True}),
    "minimax-m2": ("minimax_m2", {"num_local_experts": 4, "num_experts_per_tok": 2, "rotary_dim": 32}),
    "smollm3": ("smollm3", {"num_hidden_layers": 4}),
    "granite": ("granite", GRANITE),
    "granite-4": (
        "granitemoehybrid",
        {
            **GRANITE,
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "shared_intermediate_size": 128,
            "layer_types": [FULL, FULL],
            "position_embedding_type": "rope",
        },
    ),
    "granitemoe": ("granitemoe", {**GRANITE, "num_local_experts": 4}),
    "granitemoe-shared": ("granitemoeshared", {**GRANITE, "num_local_experts": 4, "shared_intermediate_size": 96}),
    "granitehybrid": ("granitemoehybrid", {**GRANITE_HYBRID, "num_local_experts": 4, "shared_intermediate_size": 96}),
    "granitehybrid-dense": (
        "granitemoehybrid",
        {**GRANITE_HYBRID, "num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 128},
    ),
    # transformers lacks MiniCPM. It is Granite with these settings, and `saved` gives them MiniCPM's names.
    "minicpm": (
        "granite",
        {
            **FOUR_SCALES,
            "attention_multiplier": 64**-0.5,
            "head_dim": ...,
            "num_attention_heads": 2,
            "rope_parameters": long_rope(32),
        },
    ),
    "gemma2": ("gemma2", {**GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma2-scalar": ("gemma2", {**GEMMA, "query_pre_attn_scalar": 144}),
    "gemma3": (
        "gemma3_text",
        {
            **GEMMA,
            "layer_types": [SLIDING, FULL, SLIDING],
            "rope_parameters": {
                FULL: {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
                SLIDING: {"rope_type": "default", "rope_theta": 500.0},
            },
        },
    ),
    "gemma4": (
        "gemma4_text",
        {
            **GEMMA4,
            "num_hidden_layers": 4,
            "layer_types": [SLIDING, FULL, SLIDING, FULL],
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 32,
        },
    ),
    "gemma4-moe": (
        "gemma4_text",
        {
            **GEMMA4,
            "layer_types": [SLIDING, FULL],
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "enable_moe_block": True,
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 64,
        },
    ),
    "gemma4-unified": (
        "gemma4_unified_text",
        {**GEMMA4, "vocab_size_per_layer_input": ..., "layer_types": [SLIDING, FULL], "attention_k_eq_v": True},
    ),
    "phi3": (
        "phi3",
        {
            "head_dim": ...,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            ORIGINAL: 64,
            "rope_parameters": {**long_rope(24), "partial_rotary_factor": 0.75},
        },
    ),
    "phi3-window": ("phi3", {**WINDOW, "head_dim": ..., "num_attention_heads": 2}),
    "lfm2": ("lfm2", {**LFM2, "block_multiple_of": 32}),
    "lfm2moe": ("lfm2_moe", {**LFM2, **EXPERTS, "num_dense_layers": 1}),
    "gpt2": ("gpt2", {**MAMBA, "num_attention_heads": 2, "n_ctx": 512}),
    "mamba": ("mamba", {**MAMBA, "time_step_rank": 32}),
    "mamba-falcon": ("falcon_mamba", {**MAMBA, "time_step_rank": 32}),
    "mamba2": ("mamba2", {**MAMBA, "num_heads": 4, "head_dim": 64, "n_groups": 2, "state_size": 32, "chunk_size": 32}),
    "nemotron_h": ("nemotron_h", {**NEMOTRON, "layers_block_type": ["linear_attention", "mlp", FULL, "mlp"]}),
    "nemotron_h_moe": (
        "nemotron_h",
        {
            **NEMOTRON,
            **SIGMOID_EXPERTS,
            "layers_block_type": [FULL, "moe", "linear_attention"],
            "moe_shared_expert_intermediate_size": 96,
            "moe_latent_size": 64,
        },
    ),
    "zamba": (
        "zamba",
        {
            "head_dim": ...,
            "num_key_value_heads": 4,
            "num_hidden_layers": 3,
            "layers_block_type": ["hybrid", "linear_attention", "hybrid"],
            "mamba_dt_rank": 32,
        },
    ),
    "zamba2": (
        "zamba2",
        {
            **ZAMBA,
            "num_hidden_layers": 4,
            "layers_block_type": ["hybrid", "linear_attention", "hybrid", "hybrid"],
            "num_mem_blocks": 2,
            "mamba_ngroups": 2,
            "use_mem_rope": True,
            "use_shared_attention_adapter": True,
        },
    ),
    "zamba2-plain": ("zamba2", {**ZAMBA, "layers_block_type": ["linear_attention", "hybrid"]}),
    "zaya1": ("zaya", ZAYA),
    "zaya1-window": (
        "zaya",
        {
            **ZAYA,
            **WINDOW,
            "layer_types": ["hybrid_sliding", "hybrid", "hybrid_sliding"],
            "rope_parameters": {"hybrid": ZAYA_ROPE, "hybrid_sliding": {**ZAYA_ROPE, "rope_theta": 500.0}},
        },
    ),
}


def randomise(model):
    """Draws weights so that activations stay near 1 in size, and recurrent states last for tens of tokens."""
    torch.manual_seed(1)
    saved_buffers = [(name, each) for name, each in model.named_buffers() if name in model.state_dict()]
    for name, weight in [*model.named_parameters(), *saved_buffers]:
        if name.endswith("A_log"):
            weight.uniform_(-4, 0)
        elif name.endswith(("dt_bias", "dt_proj.bias", "dt_proj_bias")):
            weight.normal_(-1, 1)
        elif name.endswith(("correction_bias", "balancing_biases", "expert_bias")):
            weight.normal_(0, 0.05)
        elif weight.ndim == 1:
            weight.normal_(0 if name.endswith("bias") else 1, 0.3)
        elif "conv" in name and weight.ndim == 3:
            weight.normal_(0, weight[0].numel() ** -0.5)
        else:
            weight.normal_(0, weight.shape[-1] ** -0.5)
        if name.endswith(("q_norm.weight", "k_norm.weight")) and model.config.model_type.startswith("gemma4"):
            weight *= 0.35  # Gemma 4 does not scale its attention scores
        elif name.endswith("norm.weight") and model.config.model_type.startswith(
            ("gemma2", "gemma3", "qwen3_5", "qwen3_next")
        ):
            weight -= 0 if "linear_attn" in name else 1  # these classes store a norm's weight minus 1
        elif model.config.model_type.startswith("zamba") and any(
            part in name for part in ("q_proj", "adapter", ".linear.")
        ):
            weight *= 0.5  # Zamba2's scores have a greater scale, and its adapters add to them
        elif model.config.model_type.startswith("zamba") and "embed" in name:
            weight *= 12  # or the first mixer would swamp the embedding, and rounding errors would grow
    return model.eval()


def family_config(name, **changes):
    model_type, settings = MODELS[name]
    settings = {key: value for key, value in {**SMALL, **settings, **changes}.items() if value is not ...}
    return transformers.AutoConfig.for_model(model_type, **copy.deepcopy(settings))


def build_model(config):
    return randomise(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))


@functools.cache
def family_model(name):
    return build_model(family_config(name))


def saved(name, folder):
    model = family_model(name)
    save(model, folder)
    if name == "minicpm":
        config = model.config
        edit_config(
            folder,
            architectures=["MiniCPMForCausalLM"],
            model_type="minicpm",
            scale_emb=config.embedding_multiplier,
            scale_depth=config.residual_multiplier * math.sqrt(config.num_hidden_layers),
            dim_model_base=config.hidden_size / config.logits_scaling,
            **dict.fromkeys([*FOUR_SCALES, "attention_multiplier"], ...),
        )
    return folder
