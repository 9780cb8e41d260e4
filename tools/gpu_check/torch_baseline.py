"""The workloads of `verbatim bench`, in plain PyTorch on random bf16 weights, as a yardstick.

    torch_baseline.py SHAPE WORKLOAD...

It uses cuBLAS, PyTorch's fused attention and a CUDA graph, but no compiler and no paging, and it
decodes at one context length, the workload's mean. So it is a floor for a serving engine.
"""

import json
import re
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

try:
    import torch
    from torch.nn import functional
except ImportError:
    sys.exit("this Python has no PyTorch")

Tensor = Any


class Shape(NamedTuple):
    device: str
    layers: int
    hidden: int
    mlp: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int


SHAPES = {
    "qwen2.5-7b": Shape("cuda", 28, 3584, 18944, 28, 4, 128, 152064),
    "tiny": Shape("cpu", 2, 128, 320, 2, 1, 64, 500),  # to try this script where there is no GPU
}


class Model:
    def __init__(self, s: Shape) -> None:
        self.shape = s
        qkv = (s.heads + 2 * s.kv_heads) * s.head_dim
        sizes = [
            (qkv, s.hidden),
            (s.hidden, s.heads * s.head_dim),
            (2 * s.mlp, s.hidden),
            (s.hidden, s.mlp),
        ]
        self.layers = [[self.noise(*size) for size in sizes] for _ in range(s.layers)]
        self.embedding, self.head = self.noise(s.vocab, s.hidden), self.noise(s.vocab, s.hidden)
        self.gain, self.bias = 1 + self.noise(s.hidden), self.noise(qkv)

    def noise(self, *size: int) -> Tensor:
        return torch.randn(size, device=self.shape.device, dtype=torch.bfloat16) * size[-1] ** -0.5

    def norm(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, [self.shape.hidden], self.gain, 1e-6)

    def attend(self, qkv: Tensor, turn: Tensor, cache: Tensor) -> Tensor:
        s, (batch, rows, _) = self.shape, qkv.shape
        heads = qkv.view(batch, rows, -1, s.head_dim).transpose(1, 2)
        qk, v = heads.split([s.heads + s.kv_heads, s.kv_heads], 1)
        qk = torch.addcmul(qk * turn[0], qk.roll(s.head_dim // 2, -1), turn[1])
        q, k = qk.split([s.heads, s.kv_heads], 1)
        cache[0, :, :, -rows:], cache[1, :, :, -rows:] = k, v
        mixed = functional.scaled_dot_product_attention(
            q, cache[0], cache[1], is_causal=rows > 1, enable_gqa=True
        )
        return mixed.transpose(1, 2).reshape(batch, rows, -1)

    def step(self, batch: int, rows: int, context: int) -> Callable[[], Tensor]:
        s = self.shape
        tokens = torch.randint(s.vocab, (batch, rows), device=s.device)
        turn = self.noise(2, rows, s.head_dim) * s.head_dim**0.5
        caches = self.noise(s.layers, 2, batch, s.kv_heads, context, s.head_dim)

        def forward() -> Tensor:
            x = self.embedding[tokens]
            for index, (qkv, out, gate_up, down) in enumerate(self.layers):
                projected = functional.linear(self.norm(x), qkv, self.bias)
                x = x + functional.linear(self.attend(projected, turn, caches[index]), out)
                gate, up = functional.linear(self.norm(x), gate_up).chunk(2, -1)
                x = x + functional.linear(functional.silu(gate) * up, down)
            return functional.linear(self.norm(x[:, -1]), self.head).argmax(-1)

        return forward


def median_seconds(step: Callable[[], Tensor], on_gpu: bool) -> float:
    step()
    run = step
    if on_gpu:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        run = graph.replay
    times = []
    for _ in range(7):
        start = time.perf_counter()
        run()
        if on_gpu:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    shape = SHAPES[sys.argv[1]]
    if shape.device == "cuda" and not torch.cuda.is_available():
        sys.exit("this PyTorch sees no GPU")
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    model = Model(shape)
    for name in sys.argv[2:]:
        batch, prompt, new = [*map(int, re.split("[x+]", name)), 0][:3]
        rows = 1 if new else prompt
        seconds = median_seconds(model.step(batch, rows, prompt + new // 2), shape.device == "cuda")
        print(json.dumps({"name": name, "tokens_per_s": batch * rows / seconds}), flush=True)


if __name__ == "__main__":
    main()
