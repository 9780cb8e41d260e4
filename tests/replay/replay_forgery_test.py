"""Receipts that are validly signed and false."""

import base64
import copy
import hashlib

import pytest

from tests.harness import BUILD_DIR, Verbatim
from tests.replay.forgery import HASH_DIGITS, parts_of, replay, sign, verdicts

BODY = {"prompt": "Is the loan approved?", "max_tokens": 12, "seed": 5, "ignore_eos": True}


@pytest.fixture(scope="module")
def honest(tmp_path_factory, tiny_model):
    """The parts of true receipts: an answer, its first five tokens, and one with logprobs."""
    program = Verbatim(tmp_path_factory.mktemp("honest"))
    scored = {**BODY, "logprobs": 1, "echo": True, "n": 2}
    bodies = {"whole": BODY, "start": {**BODY, "max_tokens": 5}, "scored": scored}
    responses = program.answers(tiny_model, bodies.values())
    return {name: parts_of(program, each) for name, each in zip(bodies, responses, strict=True)}


@pytest.fixture
def parts(honest):
    return copy.deepcopy(honest["whole"])


def test_an_unchanged_copy_matches(verbatim, parts):
    assert verdicts(replay(verbatim, parts, 0)) == ["pass"] * 3


def test_a_token_that_the_model_did_not_produce(verbatim, parts):
    tokens = parts["trace"]["choices"][0]["tokens"]
    true_token, tokens[7] = tokens[7], (tokens[7] + 1) % 500
    parts["manifest"]["cuda"]["driver"] = "580.1"
    result = replay(verbatim, parts, 1)
    difference = result["first_diff"]
    assert verdicts(result) == ["fail", "unchecked", "pass"]
    assert (difference["kind"], difference["choice"], difference["position"]) == ("token", 0, 7)
    assert (difference["recorded"]["token"], difference["computed"]["token"]) == (
        tokens[7],
        true_token,
    )
    assert difference["margin"] > 0
    printed = verbatim("replay", result["id"]).fails(1).stdout
    assert all(word in printed for word in ("token 7", "margin", "cuda.driver", "580.1"))


def test_logits_that_the_model_did_not_produce(verbatim, parts):
    choice = parts["trace"]["choices"][0]
    hashes = choice["hashes"]
    choice["hashes"] = hashes[: 3 * HASH_DIGITS] + "0" * HASH_DIGITS + hashes[4 * HASH_DIGITS :]
    difference = replay(verbatim, parts, 1)["first_diff"]
    assert (difference["kind"], difference["position"]) == ("logits", 3)


def test_an_answer_from_other_weights_under_this_model_s_name(
    verbatim, parts, tiny_models, tmp_path
):
    other = Verbatim(tmp_path / "other")
    other.folder.mkdir()
    (response,) = other.answers(tiny_models(seed=1), [BODY])
    theirs = parts_of(other, response)
    parts |= {name: theirs[name] for name in ("trace", "output")}
    assert replay(verbatim, parts, 1)["first_diff"]["position"] == 0


def test_raw_text_that_is_not_its_tokens(verbatim, parts):
    parts["trace"]["choices"][0]["text"] = base64.b64encode(b"Approved").decode()
    parts["output"]["choices"][0]["text"] = "Approved"
    parts["manifest"]["front_end_revision"] = 0  # which excuses nothing here
    assert verdicts(replay(verbatim, parts, 1)) == ["pass", "fail", "pass"]


def test_a_delivered_text_that_is_not_its_tokens(verbatim, parts):
    parts["output"]["choices"][0]["text"] = "Approved"
    result = replay(verbatim, parts, 1)
    assert verdicts(result) == ["pass", "fail", "pass"] and "Approved" in result["reasons"]["text"]


@pytest.mark.parametrize("member", ["choice_logprobs", "prompt_logprobs"])
def test_logprobs_that_are_not_the_model_s(verbatim, honest, member):
    parts = copy.deepcopy(honest["scored"])
    parts["trace"][member][-1] = "sha256:" + hashlib.sha256(b"other").hexdigest()
    result = replay(verbatim, parts, 1)
    assert verdicts(result) == ["pass", "fail", "pass"] and "logprobs" in result["reasons"]["text"]


def test_a_scored_prompt_with_a_row_left_out(verbatim, honest):
    parts = copy.deepcopy(honest["scored"])
    parts["trace"]["prompt_hashes"][0] = parts["trace"]["prompt_hashes"][0][:-HASH_DIGITS]
    assert replay(verbatim, parts, 1)["first_diff"]["kind"] == "prompt"


@pytest.mark.parametrize("finish", ["length", "stop"])
def test_a_true_answer_cut_short(verbatim, honest, parts, finish):
    parts |= copy.deepcopy({name: honest["start"][name] for name in ("trace", "output", "fields")})
    parts["trace"]["choices"][0]["finish"] = parts["output"]["choices"][0]["finish_reason"] = finish
    parts["fields"]["finish_reasons"] = {finish: 1}
    result = replay(verbatim, parts, 1)
    assert (result["record"], result["bits"]) == ("pass", "fail")
    assert (result["first_diff"]["kind"], result["first_diff"]["position"]) == ("end", 5)
    assert "cut short" in result["reasons"]["bits"]


def test_an_answer_cut_short_along_with_its_job(verbatim, honest):
    parts = {**honest["start"], "request": honest["whole"]["request"]}
    result = replay(verbatim, parts, 1)
    assert verdicts(result) == ["pass", "pass", "fail"]
    assert "stop.max_tokens" in result["reasons"]["request"]


def test_a_cancelled_answer_passed_off_as_completed(verbatim, parts):
    parts["trace"]["choices"][0]["finish"] = "cancelled"
    assert "cancelled" in replay(verbatim, parts, 1)["reasons"]["record"]


def test_a_choice_left_out(verbatim, honest):
    parts = copy.deepcopy(honest["scored"])
    for member in (
        parts["trace"]["choices"],
        parts["trace"]["choice_logprobs"],
        parts["output"]["choices"],
    ):
        member.pop()
    assert "1 choices" in replay(verbatim, parts, 1)["reasons"]["bits"]


def test_an_innocent_request_beside_another_prompt(verbatim, parts, tmp_path):
    parts["request"]["prompt"] = "<script>alert(1)</script> Is it raining?"
    result = replay(verbatim, parts, 1)
    assert verdicts(result) == ["pass", "pass", "fail"]
    assert result["recorded_prompt"] == BODY["prompt"]
    assert result["requested_prompt"] == parts["request"]["prompt"]

    page = tmp_path / "report.html"
    assert BODY["prompt"] in verbatim("replay", "--all", "--report", page).fails(1).stdout
    assert result["id"] in page.read_text() and "alert(1)" in page.read_text()
    assert "<script" not in page.read_text()


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (("provenance", "policy", "id"), "reviewed@3", "policy"),
        (("provenance", "chat_template"), "sha256:" + "0" * 64, "chat template"),
        (("provenance", "model", "digest"), "sha256:" + "0" * 64, "manifest lists"),
        (("fields", "seed"), "6", "seed"),
        (("job", "samples"), 0, "the job"),
        (("job", "architecture", "rope", "theta"), 777.0, "architecture.rope.theta"),
        (("trace", "choices", 0, "tokens", 0), 2**31 - 1, "the model lacks"),
    ],
)
def test_other_false_claims(verbatim, parts, path, value, words):
    inside = parts
    for key in path[:-1]:
        inside = inside[key]
    inside[path[-1]] = value
    assert words in str(replay(verbatim, parts, 1)["reasons"])


def test_a_given_template_that_the_receipt_does_not_name(verbatim, parts):
    parts["context"] |= {"format": 2, "chat_template": "{{ messages }}"}
    assert "chat template" in replay(verbatim, parts, 1)["reasons"]["request"]


@pytest.mark.parametrize("part", ["request", "output"])
def test_a_difference_across_revisions_is_shown_and_never_matches(verbatim, parts, part):
    parts["manifest"]["front_end_revision"] = 0
    if part == "request":
        parts["request"]["prompt"] = "Is it raining?"
    else:
        parts["output"]["choices"][0]["text"] += "!"
    result = replay(verbatim, parts, 3)
    assert (result["result"], result["bits"]) == ("unchecked", "pass")
    assert "revision 0" in str(result["reasons"])
    assert verbatim("replay", "--all", "--json").fails(3).json()["matched"] == 0


@pytest.mark.parametrize(
    ("part", "member", "value", "words"),
    [
        ("job", "version", 3, "format 3"),
        ("trace", "experts", [], "experts"),
        ("provenance", "arithmetic", "portable-9", "portable-9"),
    ],
)
def test_a_later_release_s_receipt_is_refused_by_name(verbatim, parts, part, member, value, words):
    parts[part][member] = value
    assert words in str(replay(verbatim, parts, 3)["reasons"])


def test_a_fast_mode_receipt_is_never_counted_as_replayed(verbatim, parts):
    sign(verbatim, parts)
    parts["provenance"]["mode"] = "fast"
    assert replay(verbatim, parts, 3)["result"] == "fast"
    report = verbatim("replay", "--all", "--json").ok().json()
    assert (report["matched"], report["skipped_as"]["fast"]) == (1, 1)


def test_the_manifest_describes_the_program_and_its_settings(honest):
    manifest = honest["whole"]["manifest"]
    program = hashlib.sha256((BUILD_DIR / "verbatim").read_bytes()).hexdigest()
    assert manifest["executable"] == f"sha256:{program}"
    assert manifest["self_test"] == "pass" and manifest["configuration"]["max_batch"] > 1
    assert "model.safetensors" in manifest["model"]["files"] and manifest["unicode"]["categories"]
