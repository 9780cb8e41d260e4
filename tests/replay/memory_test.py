"""--max-memory holds, and a model that does not fit is taken block by block or refused at once.
Peaks and limits are real ones, so sanitized builds cannot run these tests."""

import functools
import json
import random
import re
import resource
import shutil

import pytest

from tests.harness import SOAKING, write_json_lines
from tests.limits.harness import SLOW
from tools import quantised_models, random_checkpoint, tiny_models
from tools.tiny_models import tensor_files

FULL = pytest.mark.full
PROFILES = ["portable-1", "hopper-1", "ampere-1"]
WIDE = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 2}
MIB = 1 << 20
KINDS = {
    "dense": lambda folder: tiny_models.write_model(folder, num_attention_heads=8, **WIDE),
    "hybrid": lambda folder: tiny_models.write_model(folder, "qwen3_5", **WIDE),
    "experts": lambda folder: tiny_models.write_model(
        folder, "qwen3_5_moe", hidden_size=256, moe_intermediate_size=256, num_experts=32
    ),
    "quantised": lambda folder: quantised_models.write_model(folder, "int8", **WIDE),
}
QUESTION = {"prompt": "Is it covered?", "max_tokens": 3, "seed": 1}


def deepen(folder, size):
    """Repeats a model's two layers until its weights have that size."""
    path = folder / "model.safetensors"
    tensors = tensor_files.read(path)
    times = size // path.stat().st_size + 1
    for name in [name for name in tensors if ".layers." in name and "mtp" not in name]:
        before, layer, after = re.split(r"(?<=\.layers\.)(\d+)", name)
        tensors |= {f"{before}{int(layer) + 2 * i}{after}": tensors[name] for i in range(times)}
    path.unlink()
    tensor_files.write(path, tensors)
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    text["num_hidden_layers"] *= times
    if "layer_types" in text:
        text["layer_types"] *= times
    tiny_models.write_json(folder / "config.json", config)
    return folder


@pytest.fixture(scope="module")
def deep_models(tmp_path_factory):
    parent = tmp_path_factory.mktemp("deep")
    yield functools.cache(lambda kind: deepen(KINDS[kind](parent / kind), 180 * MIB))
    shutil.rmtree(parent)


def size_of(model):
    return sum(path.stat().st_size for path in model.glob("*.safetensors"))


def least_in(result):
    """The cap that a command's last words name."""
    return int(re.findall(r"--max-memory (\d+)M or more", result.fails(3).stderr)[-1]) * MIB


def within(verbatim, cap, *words):
    result, peak = verbatim.measured(*words, "--max-memory", cap)
    assert peak <= cap, f"{words[0]} took {peak // MIB} MiB of {cap // MIB}"
    return result


def at_the_least(verbatim, *words):
    """Runs a command with the cap that it names when it is given too little."""
    least = least_in(verbatim(*words, "--max-memory", "1M"))
    return within(verbatim, least, *words).ok(), least


def scoring(verbatim, model, count, length, *flags, **fields):
    draw = random.Random(length)
    body = {"max_tokens": 0, "echo": True, "logprobs": 5, **fields}
    bodies = [{"prompt": draw.choices(range(10, 400), k=length), **body} for _ in range(count)]
    requests = write_json_lines(verbatim.folder / "scoring.jsonl", bodies)
    return "run", "-m", model, "--input", requests, "--no-model-archive", *flags


@pytest.mark.parametrize(
    ("kind", "profile"),
    [
        pytest.param(kind, profile, marks=[SLOW] * (j != i % len(PROFILES)) + [FULL] * (i > 0))
        for i, kind in enumerate(KINDS)
        for j, profile in enumerate(PROFILES)
    ],
)
def test_receipts_and_goldens_hold_within_a_fraction_of_the_model(
    verbatim, deep_models, kind, profile
):
    model, cap = deep_models(kind), 60 * MIB
    assert size_of(model) > 2.8 * cap
    suite = write_json_lines(verbatim.folder / "x.jsonl", [{"custom_id": "a", **QUESTION}])
    made = ("-m", model, "--threads", 2, "--arithmetic", profile)
    verbatim("run", "--input", suite, "--no-model-archive", *made).ok()
    replayed = within(verbatim, cap, "replay", "--all", "--json", "--threads", 2)
    assert replayed.ok().json()["matched"] == 1
    verbatim("golden", "record", suite, *made).ok()
    assert "1 passed" in within(verbatim, cap, "golden", "check", suite, *made).ok().stdout


@FULL
def test_the_cap_holds_at_ten_times_the_receipts(verbatim, tiny_model):
    count = 20_000 if SOAKING else 250
    stats, report = verbatim.folder / "stats.json", verbatim.folder / "report.html"
    least = least_in(verbatim(*scoring(verbatim, tiny_model, count // 10, 40, "--max-memory", 1)))
    result = within(
        verbatim, least, *scoring(verbatim, tiny_model, count, 40, "--stats", stats)
    ).ok()
    passes = [int(n) for n in re.findall(r"(\d+) requests?, with", result.stderr)]
    assert json.loads(stats.read_text())["passes"] == len(passes) > 1
    assert sum(passes) == count and min(passes[:-1]) >= max(passes) - 1 > 4

    words = ("replay", "--all", "--json", "--attest", "--report", report)
    result, least = at_the_least(verbatim, *words)
    assert result.json()["matched"] == count
    assert within(verbatim, least + 24 * MIB, *words).ok().json()["matched"] == count


def test_the_cap_holds_however_many_cases_and_grammars(verbatim, tiny_model):
    def case(i):
        schema = {"type": "object", "properties": {f"k{i}": {"type": "string"}}}
        fields = {"structured_outputs": {"json": schema}} if i % 4 == 0 else {"n": 2}
        return {"custom_id": str(i), "prompt": f"Case {i}", "max_tokens": 12, **fields}

    count = 5000 if SOAKING else 200
    suite = write_json_lines(verbatim.folder / "x.jsonl", map(case, range(count)))
    verbatim("golden", "record", suite, "-m", tiny_model, "--arithmetic", "portable-1").ok()
    result, _ = at_the_least(verbatim, "golden", "check", suite, "-m", tiny_model)
    assert f"{count} passed" in result.stdout


def test_a_longer_prompt_names_the_cap_that_it_needs(verbatim, tiny_models):
    model = tiny_models(hidden_size=1024, head_dim=64, intermediate_size=64)
    _, for_short = at_the_least(verbatim, *scoring(verbatim, model, 1, 400))
    short = least_in(verbatim("replay", "--all", "--max-memory", "1M"))
    long = scoring(verbatim, model, 1, 4000)
    within(verbatim, least_in(within(verbatim, for_short, *long)), *long).ok()

    result = within(verbatim, short, "replay", "--all", "--json")
    assert [each["result"] for each in result.json()["results"]] == ["matched", "unchecked"]
    least = least_in(result)
    assert within(verbatim, least, "replay", "--all", "--json").ok().json()["matched"] == 2
    verbatim("replay", "--all", "--max-memory", least * 3 // 4).fails(3, "--max-memory")


@FULL
def test_the_cap_holds_while_a_large_tokenizer_is_read(verbatim, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    file = json.loads((model / "tokenizer.json").read_text())
    (model / "tokenizer.json").write_text(json.dumps(file | {"notes": [{}] * 400_000}))
    verbatim.answers(model, [QUESTION])
    assert at_the_least(verbatim, "replay", "--all")[1] > 80 * MIB


@FULL
def test_the_cap_holds_while_a_large_header_is_read(verbatim, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    path = model / "model.safetensors"
    whole = path.read_bytes()
    end = 8 + int.from_bytes(whole[:8], "little")
    notes = {"__metadata__": {str(i): "" for i in range(500_000)}}
    header = json.dumps(json.loads(whole[8:end]) | notes).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + whole[end:])
    verbatim.answers(model, [QUESTION])
    assert at_the_least(verbatim, "replay", "--all")[1] > 80 * MIB


@FULL
def test_the_cap_holds_while_a_request_of_many_values_is_read(verbatim, tiny_model):
    message = {"role": "user", "content": "Hi", "notes": [{}] * 200_000}
    path = write_json_lines(verbatim.folder / "x.jsonl", [{"messages": [message], "max_tokens": 1}])
    at_the_least(verbatim, "run", "-m", tiny_model, "--input", path)
    assert at_the_least(verbatim, "replay", "--all", "--json")[0].json()["matched"] == 1


def test_the_cap_holds_with_many_threads_and_a_large_vocabulary(verbatim, tiny_models):
    model = tiny_models(vocab_size=1 << 16, hidden_size=64, head_dim=64)
    at_the_least(verbatim, *scoring(verbatim, model, 1, 64, "--threads", 64))


def limited(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (size, size))}


def test_a_model_that_does_not_fit_is_refused_at_once_or_goes_block_by_block(verbatim, deep_models):
    model = deep_models("dense")
    small, flags = limited(size_of(model)), ("-m", model, "--threads", 2)
    suite = write_json_lines(verbatim.folder / "x.jsonl", [{"custom_id": "a", **QUESTION}])
    record = ("golden", "record", suite, "--arithmetic", "portable-1")
    generating = [("run", "Hi"), ("run", "--input", suite), ("serve", "--port", 0), record]
    for words in [*generating, ("bench",)]:
        result = verbatim(*words, *flags, **small)
        result.fails(3, "does not fit", f"has {size_of(model) // MIB} MiB", "block by block")
        assert "hashing" not in result.stderr and not verbatim.store.exists()

    verbatim(*record, *flags).ok()
    score = scoring(verbatim, model, 1, 8, "--threads", 2)
    for words in (score, ("replay", "--all", *flags), ("golden", "check", suite, *flags)):
        verbatim(*words, **small).fails(0, "will pass block by block")


def test_a_model_that_only_just_fits_still_generates(verbatim, deep_models):
    model = deep_models("dense")
    flags = ("--threads", 2, "--kv-tokens", 64, "--no-model-archive")
    verbatim.answers(model, [QUESTION], *flags, **limited(size_of(model) * 19 // 10))


@SLOW
@pytest.mark.parametrize("profile", PROFILES)
def test_a_model_of_3_gigabytes_replays_within_one(verbatim, profile):
    model = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    words = scoring(verbatim, model, 1, 2000, "--arithmetic", profile)
    verbatim.answers(model, [QUESTION], "--arithmetic", profile)
    within(verbatim, 1 << 30, *words).ok()
    assert within(verbatim, 1 << 30, "replay", "--all", "--json").ok().json()["matched"] == 2


@SLOW
def test_the_whole_27b_scores_and_replays_within_4_gigabytes(verbatim, shared, tmp_path):
    if shutil.disk_usage(tmp_path).free < 32e9:
        pytest.skip("the disk has no room for 31 GB of weights")
    source, model = shared("data/model-configs/Qwen3.6-27B-FP8"), tmp_path / "model"
    try:
        random_checkpoint.write_checkpoint(source, model)
        words = scoring(verbatim, model, 1, 200, "--arithmetic", "hopper-1")
        within(verbatim, 4 << 30, *words).ok()
        assert within(verbatim, 4 << 30, "replay", "--all", "--json").ok().json()["matched"] == 1
    finally:
        shutil.rmtree(model, ignore_errors=True)
