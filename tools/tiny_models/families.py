"""The config of a tiny model of each family that generates."""

from dataclasses import dataclass
from typing import Any

from .files import Json
from .text import END_OF_TEXT, END_OF_TURN, START_OF_TURN, TOKENIZER_SIZE


@dataclass(frozen=True)
class Family:
    architecture: str
    dtype: str
    settings: Json
    shards: int = 1
    template_file: bool = False
    outer: str = ""  # the architecture of a model that holds it beside a vision tower

    @property
    def is_qwen3_5(self) -> bool:
        """Those have XML_TEMPLATE, and no generation config."""
        return self.architecture.startswith("Qwen3_5")


def model_type(architecture: str) -> str:
    return architecture.lower().replace("moe", "_moe").replace("gptoss", "gpt_oss")


COMMON: Json = {
    "hidden_act": "silu",
    "hidden_size": 128,
    "intermediate_size": 320,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "vocab_size": TOKENIZER_SIZE,
    "bos_token_id": START_OF_TURN,
    "eos_token_id": END_OF_TURN,
}

GEMMA: Json = {
    "hidden_activation": "gelu_pytorch_tanh",
    "head_dim": 64,
    "num_key_value_heads": 1,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": True,
}

GEMMA_4: Json = {
    **GEMMA,
    "num_key_value_heads": 2,
    "layer_types": ["sliding_attention", "full_attention"],
    "final_logit_softcapping": 8.0,
    "hidden_size_per_layer_input": 0,
    "use_bidirectional_attention": "vision",
    "rope_parameters": {
        "full_attention": {
            "rope_type": "proportional",
            "rope_theta": 1000000.0,
            "partial_rotary_factor": 0.25,
        },
        "sliding_attention": {"rope_type": "default", "rope_theta": 10000.0},
    },
}

FAMILIES = {
    "default": Family(
        "Llama",
        "bfloat16",
        {"num_key_value_heads": 1, "rope_theta": 100000, "tie_word_embeddings": True},
    ),
    "llama2": Family(
        "Llama",
        "float16",
        {
            "num_attention_heads": 4,
            "intermediate_size": 344,
            "rope_scaling": {"type": "linear", "factor": 2.0},
        },
        shards=3,
    ),
    "llama3": Family(
        "Llama",
        "bfloat16",
        {
            "hidden_size": 256,
            "num_attention_heads": 4,
            "num_key_value_heads": 1,
            "tie_word_embeddings": True,
            "rope_theta": 500000.0,
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 256,
            },
        },
    ),
    "llama_biased": Family(
        "Llama",
        "float32",
        {
            "hidden_size": 72,
            "intermediate_size": 530,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "attention_bias": True,
            "mlp_bias": True,
        },
    ),
    "mistral": Family(
        "Mistral",
        "bfloat16",
        {
            "hidden_size": 192,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "sliding_window": 100,
        },
        shards=2,
    ),
    "qwen2": Family(
        "Qwen2",
        "bfloat16",
        {
            "hidden_size": 256,
            "intermediate_size": 576,
            "num_hidden_layers": 3,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "vocab_size": 544,
            "rms_norm_eps": 1e-6,
            "use_sliding_window": True,
            "sliding_window": 300,
            "max_window_layers": 1,
            "rope_theta": 1000000.0,
            "rope_scaling": {
                "type": "yarn",
                "factor": 4.0,
                "original_max_position_embeddings": 1024,
            },
        },
    ),
    "qwen3": Family(
        "Qwen3",
        "bfloat16",
        {
            "head_dim": 128,
            "num_key_value_heads": 1,
            "vocab_size": 512,
            "rms_norm_eps": 1e-6,
            "tie_word_embeddings": True,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1000000},
        },
        template_file=True,
    ),
    "smollm3": Family(
        "SmolLM3",
        "bfloat16",
        {
            "num_hidden_layers": 3,
            "num_key_value_heads": 1,
            "no_rope_layers": [1, 0, 1],
            "tie_word_embeddings": True,
            "pad_token_id": END_OF_TEXT,
        },
        template_file=True,
    ),
    "granite": Family(
        "Granite",
        "bfloat16",
        {
            "num_key_value_heads": 1,
            "tie_word_embeddings": True,
            "embedding_multiplier": 1.5,
            "attention_multiplier": 0.1,
            "residual_multiplier": 0.7,
            "logits_scaling": 1.25,
        },
    ),
    "phi3": Family(
        "Phi3",
        "bfloat16",
        {
            "hidden_size": 192,
            "intermediate_size": 328,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "sliding_window": 150,
            "pad_token_id": END_OF_TEXT,
        },
        shards=2,
    ),
    "qwen3_5": Family(
        "Qwen3_5",
        "bfloat16",
        {
            "num_hidden_layers": 3,
            "full_attention_interval": 2,
            "head_dim": 256,
            "num_key_value_heads": 1,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
            "vocab_size": 512,
            "rms_norm_eps": 1e-6,
            "eos_token_id": END_OF_TEXT,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 10000000,
                "partial_rotary_factor": 0.25,
                "mrope_section": [11, 11, 10],
                "mrope_interleaved": True,
            },
        },
        template_file=True,
        outer="Qwen3_5",
    ),
    "qwen3_5_moe": Family(
        "Qwen3_5Moe",
        "bfloat16",
        {
            "layer_types": ["linear_attention", "full_attention"],
            "head_dim": 128,
            "num_key_value_heads": 1,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 6,
            "linear_key_head_dim": 32,
            "linear_value_head_dim": 64,
            "num_experts": 8,
            "num_experts_per_tok": 3,
            "moe_intermediate_size": 64,
            "shared_expert_intermediate_size": 96,
            "rms_norm_eps": 1e-6,
            "eos_token_id": END_OF_TEXT,
            "tie_word_embeddings": True,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 100000,
                "factor": 4.0,
                "original_max_position_embeddings": 1024,
                "mrope_section": [6, 5, 5],
                "mrope_interleaved": True,
            },
        },
        template_file=True,
        outer="Qwen3_5Moe",
    ),
    "qwen3_moe": Family(
        "Qwen3Moe",
        "bfloat16",
        {
            "num_hidden_layers": 3,
            "mlp_only_layers": [1],
            "head_dim": 64,
            "num_key_value_heads": 1,
            "num_experts": 6,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 96,
            "norm_topk_prob": False,
            "rms_norm_eps": 1e-6,
            "rope_theta": 1000000.0,
        },
    ),
    "mixtral": Family(
        "Mixtral",
        "bfloat16",
        {
            "intermediate_size": 136,
            "num_key_value_heads": 1,
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
            "sliding_window": 200,
        },
        shards=2,
    ),
    "gemma3": Family(
        "Gemma3",
        "bfloat16",
        {
            **GEMMA,
            "num_hidden_layers": 3,
            "sliding_window": 100,
            "sliding_window_pattern": 2,
            "query_pre_attn_scalar": 80,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
        outer="Gemma3",
    ),
    "gemma4": Family(
        "Gemma4",
        "bfloat16",
        {
            **GEMMA_4,
            "sliding_window": 100,
            "global_head_dim": 512,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
        },
        template_file=True,
        outer="Gemma4",
    ),
    "gemma4_moe": Family(
        "Gemma4",
        "bfloat16",
        {
            **GEMMA_4,
            "intermediate_size": 96,
            "sliding_window": 150,
            "global_head_dim": 128,
            "attention_k_eq_v": False,
            "enable_moe_block": True,
            "num_experts": 6,
            "top_k_experts": 2,
            "moe_intermediate_size": 64,
        },
        template_file=True,
        outer="Gemma4",
    ),
    "gpt_oss": Family(
        "GptOss",
        "bfloat16",
        {
            "hidden_size": 160,
            "intermediate_size": 96,
            "head_dim": 64,
            "num_key_value_heads": 1,
            "attention_bias": True,
            "sliding_window": 128,
            "num_local_experts": 5,
            "num_experts_per_tok": 2,
            "swiglu_limit": 1.5,
            "rope_theta": 150000,
            "rope_scaling": {
                "rope_type": "yarn",
                "factor": 4.0,
                "original_max_position_embeddings": 1024,
                "truncate": False,
            },
        },
        shards=2,
        template_file=True,
    ),
    "ministral3": Family(
        "Ministral3",
        "bfloat16",
        {
            "head_dim": 128,
            "num_key_value_heads": 1,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 1000000.0,
                "factor": 32.0,
                "original_max_position_embeddings": 128,
                "mscale": 0.75,
                "mscale_all_dim": 1.0,
                "llama_4_scaling_beta": 0.1,
            },
        },
        template_file=True,
        outer="Mistral3",
    ),
}


def config_of(family: Family, **settings: Any) -> Json:
    has_text_type = family.outer == family.architecture
    config = {
        "architectures": [f"{family.architecture}ForCausalLM"],
        "model_type": model_type(family.architecture) + "_text" * has_text_type,
        "torch_dtype": family.dtype,
        **COMMON,
        **family.settings,
        **settings,
    }
    if "hidden_activation" in config:
        del config["hidden_act"]
    if not family.outer:
        return config
    del config["architectures"]
    return {
        "architectures": [f"{family.outer}ForConditionalGeneration"],
        "model_type": model_type(family.outer),
        "text_config": config,
    }
