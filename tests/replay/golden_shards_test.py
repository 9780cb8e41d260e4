"""`--shard` for `golden check` and `replay`, their merges, and the launchers' script."""

import json
import os
import shutil
import subprocess

import pytest

from tests.harness import ROOT, TIME_LIMIT, Verbatim
from tests.replay.golden_harness import CHAT, Suite

SHARD = ROOT / "deploy/shards/shard"
# One long case and many short ones, so that equal counts would be far from equal work.
LENGTHS = [120, 60, 50, *[6] * 12]
CASES = {
    f"case-{i}": {"prompt": [10 + i], "max_tokens": n, "ignore_eos": True}
    for i, n in enumerate(LENGTHS)
}
SLURM = {"SLURM_PROCID": "{}", "SLURM_NTASKS": "2"}
KUBERNETES = {"JOB_COMPLETION_INDEX": "{}", "SHARD_COUNT": "2"}


class Work:
    """A command that can be sharded, and what it prints when it is not."""

    def __init__(self, verbatim, command, merge, rows):
        self.verbatim, self.command, self.merge_words, self.rows = verbatim, command, merge, rows
        self.whole = verbatim(*command, "--json")

    def shards(self, count, *flags):
        runs = [(*self.command, *flags, "--shard", f"{i}/{count}", "--json") for i in range(count)]
        return [self.verbatim(*words).json() for words in runs]

    def merge(self, parts, *flags):
        paths = [self.verbatim.folder / f"part-{i}.json" for i in range(len(parts))]
        for path, part in zip(paths, parts, strict=True):
            path.write_text(json.dumps(part))
        return self.verbatim(*self.merge_words, *paths, *flags)

    def assert_is_whole(self, merged):
        reports = [result.json() for result in (merged, self.whole)]
        if self.rows == "results":  # a replay prints them as they end
            for report in reports:
                report["results"].sort(key=lambda row: row["id"])
        assert (merged.status, reports[0]) == (self.whole.status, reports[1])

    def launch(self, folder, *launcher, **env):
        words = [*launcher, SHARD, folder, self.verbatim.program, *self.command]
        variables = {k: str(v) for k, v in {**self.verbatim.env, **env}.items()}
        subprocess.run(list(map(str, words)), env=variables, check=True, timeout=TIME_LIMIT)


def golden_work(verbatim, model):
    suite = Suite(verbatim, model)
    suite.route("extract@1", "extract@2")
    suite.write({**CASES, "routed": {**CHAT, "route": "extract"}, "gone": CHAT})
    suite.record()
    suite.write({**CASES, "routed": {**CHAT, "route": "extract"}, "new": CHAT, "case-3": CHAT})
    work = Work(verbatim, suite.words("check"), ["golden", "merge"], "cases")
    assert [work.whole.json()[n] for n in ("passed", "failed", "new", "vanished")] == [16, 1, 1, 1]
    return work


def replay_work(verbatim, model):
    bodies, stores = list(CASES.values()), []
    for half in (bodies[:7], bodies[7:]):
        stores += ["--store", verbatim.folder / f"store-{len(stores)}"]
        verbatim.answers(model, half, *stores[-2:])
    command = ["replay", "--all", *stores, "--threads", 1]
    work = Work(verbatim, command, ["replay", "--merge"], "results")
    assert work.whole.ok().json()["matched"] == len(CASES)
    return work


@pytest.fixture(scope="module", params=[golden_work, replay_work])
def work(request, tmp_path_factory, tiny_model):
    made = request.param(Verbatim(tmp_path_factory.mktemp("shards")), tiny_model)
    made.parts = made.shards(3)
    return made


def test_under_mpirun_sharded_results_equal_unsharded_ones(work, tmp_path):
    if not shutil.which("mpirun"):
        pytest.skip("mpirun is not installed")
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    local = ["--host", "127.0.0.1:3", "--mca", "oob_tcp_if_include", "lo", "--bind-to", "none"]
    work.launch(tmp_path, "mpirun", *as_root, *local, "--oversubscribe", "-n", 3)
    parts = sorted(tmp_path.glob("*.json"))
    assert [part.name for part in parts] == ["0.json", "1.json", "2.json"]
    work.assert_is_whole(work.verbatim(*work.merge_words, *parts, "--json"))


@pytest.mark.parametrize("variables", [SLURM, KUBERNETES])
def test_the_script_reads_the_variables_of_slurm_and_kubernetes(work, tmp_path, variables):
    for index in range(2):
        work.launch(tmp_path, **{name: value.format(index) for name, value in variables.items()})
    work.assert_is_whole(work.verbatim(*work.merge_words, *tmp_path.glob("*.json"), "--json"))


def test_a_shard_with_no_report_fails_and_leaves_no_old_one(verbatim, tmp_path):
    (tmp_path / "0.json").write_text("from an earlier run")
    words = [SHARD, tmp_path, verbatim.program, "golden", "check", tmp_path / "none", "-m", "x"]
    done = subprocess.run(words, env={**os.environ, "SLURM_PROCID": "0", "SLURM_NTASKS": "2"})
    assert done.returncode == 2 and not list(tmp_path.glob("0.*"))


def test_shards_are_balanced_by_tokens(work):
    tokens = [part["shard"]["tokens"] for part in work.parts]
    assert sum(tokens) >= sum(LENGTHS) and max(tokens) < 1.2 * min(tokens)
    assert len(work.parts[0][work.rows]) < len(work.parts[2][work.rows]) / 2


def test_merging_fails_on_what_is_missing_or_repeated(work):
    first, second, third = work.parts
    rows = third[work.rows]
    name = rows[0].get("custom_id") or rows[0]["id"]
    work.assert_is_whole(work.merge([third, first, second], "--json"))
    work.merge([first, third]).fails(1, "shard 1/3 is missing")
    work.merge([first, second, third, second]).fails(1, "shard 1/3 again")
    work.merge([first, second, {**third, work.rows: rows[1:]}]).fails(1, name, "missing")
    work.merge([first, second, {**third, work.rows: [*rows, rows[0]]}]).fails(1, name, "repeated")
    other = {**third, "shard": {**third["shard"], "work": "sha256:0"}}
    work.merge([first, second, other]).fails(1, "other work")
    work.merge([work.whole.json()]).fails(2, "--shard")


def test_shards_of_different_runs_do_not_merge(work):
    flags = ["--level", "text"] if work.rows == "cases" else ["--sample", 9, "--seed", 1]
    others = work.shards(3, *flags)
    work.merge([*work.parts[:2], others[2]]).fails(1, "other work")
    merged = work.merge(others, "--json").json()
    assert len(merged[work.rows]) == (19 if work.rows == "cases" else 9)


def test_shards_that_checked_different_models_do_not_merge(verbatim, tiny_model):
    suite = Suite(verbatim, tiny_model)
    suite.record()
    old = Work(verbatim, suite.words("check"), ["golden", "merge"], "cases").shards(2)
    suite.change_the_template()
    work = Work(verbatim, suite.words("check"), ["golden", "merge"], "cases")
    work.merge([old[0], work.shards(2)[1]]).fails(1, "other work")


def test_an_empty_shard_passes_and_a_merged_replay_keeps_a_shards_failure(verbatim, tiny_model):
    model = shutil.copytree(tiny_model, verbatim.folder / "model")
    verbatim.answers(model, [CHAT], "--no-model-archive")
    work = Work(verbatim, ["replay", "--all"], ["replay", "--merge"], "results")
    verbatim(*work.command, "--shard", "1/2").ok()
    assert work.merge(work.shards(2)).ok().stdout == "1 matched, 0 mismatched, 0 skipped\n"
    shutil.rmtree(model)
    assert "unchecked" in work.merge(work.shards(2)).fails(3, "shard 0/2").stdout
    verbatim("replay", "--follow", "--shard", "0/2").fails(2, "--follow")
    verbatim("replay", "--sample", 2, "--shard", "0/2").fails(2, "--seed")
