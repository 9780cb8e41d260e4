"""What transformers computes, in the form that tests/accuracy reads."""

import json
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

ACCURACY = Path(__file__).resolve().parent.parent / "tests" / "accuracy"
REFERENCES = ACCURACY / "references"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_FILES = ["*config.json", "tokenizer.json", "chat_template.jinja", "model*.safetensors*"]
GREEDY_TOKENS = 32


def real_model() -> Path:
    return Path(huggingface_hub.snapshot_download(REAL_MODEL, allow_patterns=MODEL_FILES))


def load(folder: Path, dtype: Any) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder)
    if config.model_type in ("gemma3", "mistral3"):  # their towers have no weights here
        config.vision_config.num_hidden_layers = 0
        whole = transformers.AutoModelForImageTextToText
        return whole.from_pretrained(folder, config=config, dtype=dtype).eval()
    if getattr(config, "quantization_config", {}).get("quant_method") == "mxfp4":
        plain = transformers.Mxfp4Config(dequantize=True)  # which gives bf16, exactly
        auto = transformers.AutoModelForCausalLM
        return auto.from_pretrained(folder, dtype=dtype, quantization_config=plain).to(dtype).eval()
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).eval()


def score(model: Any, tokens: list[int]) -> Any:
    """The logprob of each token after the first."""
    ids = torch.tensor(tokens)
    logprobs = model(ids[None], use_cache=False).logits[0, :-1].double().log_softmax(-1)
    return logprobs.gather(1, ids[1:, None])[:, 0]


def continue_greedily(model: Any, prompt: list[int]) -> dict[str, Any]:
    """It does not stop at EOS. A margin is the winner's lead over the next token."""
    case: dict[str, Any] = {"prompt": prompt, "tokens": [], "logprobs": [], "margins": []}
    cache, fresh = None, prompt
    for _ in range(GREEDY_TOKENS):
        step = model(torch.tensor([fresh]), past_key_values=cache, use_cache=True)
        best = step.logits[0, -1].double().log_softmax(-1).topk(2)
        cache, fresh = step.past_key_values, [int(best.indices[0])]
        case["tokens"] += fresh
        case["logprobs"].append(round(float(best.values[0]), 5))
        case["margins"].append(round(float(best.values[0] - best.values[1]), 4))
    return case


def write_reference(name: str, reference: dict[str, Any]) -> None:
    members = [f'"{key}":{json.dumps(v, separators=(",", ":"))}' for key, v in reference.items()]
    (REFERENCES / f"{name}.json").write_text("{\n" + ",\n".join(members) + "\n}\n")
