"""What tools/record-goldens runs."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.goldens import samples
from tests.goldens.kept import GOLDENS
from tests.goldens.models import GENERATING, POOLING, PROFILES, other_weights
from tests.goldens.samples import Desk
from tests.goldens.surface import observe, selftest
from tests.harness import REAL_MODEL, ROOT, Verbatim
from tools.tiny_models import write_model
from tools.tiny_models.adapters import write_portable_pair

# The cases of features.jsonl that become receipts.
SIGNED = {
    "portable-1": ["sampling-choices", "logprobs", "stop-string", "policy-variants"],
    "hopper-1": ["constraint-regex"],
    "ampere-1": ["greedy", "sampling-temperature"],
}


def unrecorded(goldens, scratch, part, suffix=""):
    """Where this release's own goes."""
    path = goldens / part / (Verbatim(scratch)("--version").ok().stdout.split()[1] + suffix)
    if path.exists():
        sys.exit(f"{path} is released, and is never recorded again; raise the version first.")
    path.parent.mkdir(exist_ok=True)
    return path


def nameless(scratch):
    """An environment in which records name neither this machine nor its user."""
    library, source = scratch / "odd_machine.so", ROOT / "tests/support/odd_machine.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", source, "-o", library], check=True)
    return {"LD_PRELOAD": library, "ODD_NAME": "sample"}


def lines_of(suite):
    return suite.read_text().splitlines(keepends=True)


def add_new_cases(verbatim, golden, words):
    rows = verbatim("golden", "check", *words, "--json").json()["cases"]
    if moved := [row["custom_id"] for row in rows if row["status"] not in ("pass", "new")]:
        sys.exit(f"{golden} is released, and these cases no longer give it: {', '.join(moved)}")
    if new := [row["custom_id"] for row in rows if row["status"] == "new"]:
        print(verbatim("golden", "check", *words, "--update", *new).ok().stdout, end="")


def record_expected(goldens, scratch):
    verbatim = Verbatim(scratch)

    def record(suite, name, profiles, model):
        for profile in profiles:
            golden = goldens / "expected" / f"{suite}.{name}.{profile}.golden.jsonl"
            words = [goldens / f"{suite}.jsonl", "-m", model, "--golden", golden, "--device=cpu"]
            words += ["--policies", goldens / "policies.json"]
            if golden.exists():
                add_new_cases(verbatim, golden, words)
            else:
                fixed = ["--arithmetic", profile, "--template-date", "2026-01-01"]
                print(verbatim("golden", "record", *words, *fixed).ok().stdout, end="")

    for suite, name, profiles in GENERATING + POOLING:
        record(suite, name, profiles, write_model(scratch / name, name))
    record("families", "lora", PROFILES, write_portable_pair(scratch / "lora", scratch / "default"))
    record("real", "smollm2", PROFILES, REAL_MODEL)


def sign(desk, model, profile, lines, *flags):
    """Into the store that is kept. Returns the receipts' ids."""
    command = ("run", "-m", model, "--device=cpu", "--arithmetic", profile, "--no-model-archive")
    answers = desk(*command, "--input", "-", "--store=store", *flags, stdin="".join(lines))
    return [answer["id"] for answer in answers.json_lines()]


def record_receipts(goldens, scratch):
    kept, desk = unrecorded(goldens, scratch, "receipts"), Desk(scratch, nameless(scratch))
    model, policies = write_model(scratch / "default"), ("--policies", goldens / "policies.json")
    cases = {json.loads(line)["custom_id"]: line for line in lines_of(goldens / "features.jsonl")}
    for profile, names in SIGNED.items():
        ids = sign(desk, model, profile, map(cases.get, names), *policies)
        if profile == PROFILES[0]:
            desk.save("checkpoint", "log", "checkpoint", "--store=store")
    held, erased = ids
    desk("log", "hold", held, "--reason", "a sample of a hold", "--store=store")
    desk("log", "erase", erased, "--reason", "a sample of an erasure", "--store=store")
    desk.save("trust.jsonl", "log", "key", "--store=store")
    desk("log", "export", "--all", "-o", "bundle", "--checkpoint=checkpoint", "--store=store")
    return desk.keep(kept)


def record_families(goldens, scratch):
    """This and the next go inside the release's receipts, so they follow them."""
    kept = unrecorded(goldens, scratch, "receipts", "/families")
    desk, lines = Desk(scratch, nameless(scratch)), lines_of(goldens / "signed.jsonl")
    for _, name, profiles in GENERATING:
        model = write_model(scratch / name, name)
        for profile in profiles:
            sign(desk, model, profile, lines if profile == PROFILES[0] else lines[-1:])
    desk.save("trust.jsonl", "log", "key", "--store=store")
    return desk.keep(kept)


def record_weights(goldens, scratch):
    kept = unrecorded(goldens, scratch, "receipts", "/weights")
    desk = Desk(scratch, nameless(scratch))
    for suite, model, profiles in other_weights(scratch):
        for profile in profiles:
            sign(desk, model, profile, lines_of(goldens / f"{suite}.jsonl")[-1:])
    desk.save("trust.jsonl", "log", "key", "--store=store")
    return desk.keep(kept)


def record_formats(goldens, scratch):
    kept, env = unrecorded(goldens, scratch, "formats"), nameless(scratch)
    samples.record(samples.save_basics, scratch / "basics", kept, env)
    for name, save in samples.FOLDERS.items():
        samples.record(save, scratch / name, kept / name, env)
    return kept


def record_surface(goldens, scratch):
    kept = unrecorded(goldens, scratch, "surface", ".txt")
    verbatim = Verbatim(scratch)
    names = observe(verbatim, write_model(scratch / "model")) | selftest(verbatim)
    kept.write_text("".join(f"{name}\n" for name in sorted(names)))
    return kept


def main():
    parts = {
        "expected": record_expected,
        "receipts": record_receipts,
        "families": record_families,
        "weights": record_weights,
        "formats": record_formats,
        "surface": record_surface,
    }
    parser = argparse.ArgumentParser("tools/record-goldens", description="Adds to the goldens.")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--into", type=Path, default=GOLDENS, help="a copy of goldens/")
    options = parser.parse_args()
    for name, part in parts.items():
        if options.only in (None, name):
            # Records name their model's folder, so it is not under a TMPDIR of one's own.
            with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
                if kept := part(options.into.resolve(), Path(scratch)):
                    print(f"Recorded {kept}.")


if __name__ == "__main__":
    main()
