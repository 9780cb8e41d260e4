"""Under the cap, a recurrent model's states bound the batch."""

import json

from tools.tiny_models import END_OF_TURN

# Each state takes 17 MiB.
LARGE = {"num_hidden_layers": 2, "linear_num_value_heads": 256, "hidden_size": 32}
SYSTEM = [*range(20, 43), END_OF_TURN]
REQUESTS = 30


def test_a_full_batch_leaves_room_for_the_system_prompts_snapshot(verbatim, tiny_models, tmp_path):
    model, stats = tiny_models("qwen3_5", **LARGE), tmp_path / "stats.json"
    bodies = [
        {"prompt": [*SYSTEM, 50 + i, END_OF_TURN, 9], "max_tokens": 2 + i % 3, "seed": i}
        | {"n": 1 + (i == 3), "logprobs": 0}
        for i in range(REQUESTS)
    ]
    crowded = verbatim.answers(model, bodies, "--stats", stats, "--threads", 2)
    counts = json.loads(stats.read_text())
    assert 4 <= counts["max_batch"] < REQUESTS / 2
    assert counts["cache_hit_tokens"] == len(SYSTEM) * (REQUESTS - 1)
    alone = verbatim.answers(model, bodies[3::13], "--max-batch", 1, "--snapshot-memory", 0)
    assert [a["choices"] for a in alone] == [a["choices"] for a in crowded[3::13]]


def test_a_batch_that_does_not_fit_is_named(verbatim, tiny_models):
    model = tiny_models("qwen3_5", **LARGE)
    done = verbatim("run", "-m", model, "--max-batch", 200, "--max-tokens", 1, "Hi").ok()
    assert "not --max-batch's 200" in done.stderr
