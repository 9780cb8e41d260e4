"""The families whose blocks the numpy copy of docs/spec/arithmetic.md arranges otherwise than
Llama's."""

import math

import numpy as np

from tests.kernels_invariant.specification import (
    F32,
    Model,
    gated_clamped,
    gated_gelu,
    log64,
    scale,
)


class Gemma3(Model):
    gate, plus_one = staticmethod(gated_gelu), True

    def slides(self, layer):
        return (layer + 1) % self.config["sliding_window_pattern"] != 0

    def enter(self, layer):
        """Takes the layer's heads and RoPE."""
        self.score_scale = 1 / math.sqrt(self.config["query_pre_attn_scalar"])
        full = {"rope_theta": 1e6} | self.config["rope_scaling"]
        self.rope = {"type": "default", "rope_theta": 1e4} if self.slides(layer) else full

    def feed_forward(self, at, x):
        return self.mlp(f"{at}.mlp", self.norm(f"{at}.pre_feedforward_layernorm", x))

    def last_rows(self, tokens):
        x, n = self.weights["model.embed_tokens.weight"][tokens], len(tokens)
        x = scale(x, math.sqrt(x.shape[1]))
        for layer in range(self.config["num_hidden_layers"]):
            self.enter(layer)
            at = f"model.layers.{layer}"
            h = self.norm(f"{at}.input_layernorm", x)
            window = self.config["sliding_window"] if self.slides(layer) else n
            y = self.attention(f"{at}.self_attn", h, self.rotations(n), window)
            x = x + self.norm(f"{at}.post_attention_layernorm", y)
            x = x + self.norm(f"{at}.post_feedforward_layernorm", self.feed_forward(at, x))
            x = x * self.weights.get(f"{at}.layer_scalar", F32(1))
        return self.norm("model.norm", x)


class Gemma4(Gemma3):
    plus_one, v_norm = False, True

    def slides(self, layer):
        return self.config["layer_types"][layer] == "sliding_attention"

    def enter(self, layer):
        self.score_scale = 1
        self.size = self.turned = self.config[
            "head_dim" if self.slides(layer) else "global_head_dim"
        ]
        self.rope = self.config["rope_parameters"][self.config["layer_types"][layer]]

    def feed_forward(self, at, x):
        beside = super().feed_forward(at, x)
        if not self.config.get("enable_moe_block"):
            return beside
        logits = self.product(
            f"{at}.router.proj", self.unit_norm(x) * self.weights[f"{at}.router.scale"]
        )
        y = self.routed(
            at,
            self.norm(f"{at}.pre_feedforward_layernorm_2", x),
            scale(logits, 1 / math.sqrt(x.shape[1])),
            self.config["top_k_experts"],
            self.weights[f"{at}.router.per_expert_scale"],
        )
        after = f"{at}.post_feedforward_layernorm"
        return self.norm(f"{after}_2", y) + self.norm(f"{after}_1", beside)


class GptOss(Model):
    router = "router"

    def gate(self, g, u):
        return gated_clamped(g, u, self.config["swiglu_limit"], 1.702)

    def slides(self, layer):
        return layer % 2 == 0


class Ministral(Model):
    def __init__(self, folder, profile):
        super().__init__(folder, profile)
        above, below = (
            0.1 * self.rope[key] * log64(self.rope["factor"]) + 1
            for key in ("mscale", "mscale_all_dim")
        )
        self.rope["attention_factor"] = above / below

    def grown(self, q):
        growth = self.rope["llama_4_scaling_beta"]
        spans = np.arange(q.shape[1]) // self.rope["original_max_position_embeddings"]
        return q * np.array([[growth * log64(n + 1.0) + 1] for n in spans], F32)


MODELS = {
    "gemma3": Gemma3,
    "gemma4": Gemma4,
    "gemma4_moe": Gemma4,
    "gpt_oss": GptOss,
    "ministral3": Ministral,
}
