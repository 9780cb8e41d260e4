"""Prepares a folder for the fuzz targets: the tiny model, and each one's seeds and dictionary.

    python -m tests.fuzz.seeds FOLDER

Seeds come from goldens/, from other tests' cases, and from faults/, which keeps each input that
once showed a fault. A dictionary has the short strings in the sources of the target's parsers.
"""

import json
import re
import shutil
import sys
from pathlib import Path

from tests.fuzz import audit_seeds, model_seeds, peer_seeds, request_seeds
from tests.harness import ROOT
from tests.request.odd_models import add_tokens
from tests.request.scripts import TAGS
from tools.tiny_models import write_model

# For each target: what makes its seeds, and the sources that hold its words.
TARGETS = {
    "adapter": (model_seeds.adapters, "service/adapter"),
    "anchor": (audit_seeds.anchors, "audit/anchor/quorum.c"),
    "archive": (audit_seeds.archives, "audit/archive"),
    "bucket": (peer_seeds.buckets, "audit/archive"),
    "bundle": (audit_seeds.bundles, "audit/record audit/verify request/context.c"),
    "checkpoint": (audit_seeds.checkpoints, "audit/log audit/record audit/verify/trust.c"),
    "client": (peer_seeds.servers, "app/eval/client.c app/eval/golden app/eval/whatif"),
    "event": (request_seeds.events, "request/context.c audit/record/condition.c"),
    "flags": (request_seeds.command_lines, "library/flags app/cli/ab app/eval/ab/arm.c"),
    "grammar": (model_seeds.grammars, "text/grammar"),
    "http": (request_seeds.connections, "app/server/http"),
    "hub": (peer_seeds.hubs, "service/hub engine/model/folder.c engine/model/folder.h"),
    "keys": (audit_seeds.keys, "audit/keys/p256.c audit/verify/later_erasure.c audit/record"),
    "policy": (request_seeds.policy_files, "request/policy"),
    "pooling": (model_seeds.pooling, "engine/model/pooling_files.c engine/model/families/bert.c"),
    "quantised": (model_seeds.quantised, "engine/model/quantisation.c engine/model/module.c"),
    "replay": (audit_seeds.bundles, "engine/job replay request/policy"),
    "request": (request_seeds.requests, "request request/dialect request/policy"),
    "safetensors": (model_seeds.folders, "engine/model base/dtype.h"),
    "saved": (audit_seeds.saved_files, "app/eval request request/dialect"),
    "schema": (model_seeds.schemas, "text/grammar/schema"),
    "suite": (request_seeds.suites, "replay/golden app/eval/golden request/json_lines.c"),
    "template": (model_seeds.templates, "text/jinja"),
    "tokenizer": (model_seeds.tokenizers, "text/tokenizer engine/decode/vocab"),
}


def words_in(sources):
    found = set()
    for source in map(ROOT.joinpath, sources.split()):
        assert source.exists(), source
        for path in [source] if source.is_file() else source.rglob("*.[ch]"):
            for literal in re.findall(r'"((?:[^"\\\n]|\\.)*)"', path.read_text()):
                if re.fullmatch(r"(\w+, ?)+\w*", literal):
                    found.update(re.findall(r"\w+", literal))
                elif re.fullmatch(r"[!#$&-\[\]-~]{1,40}", literal) and literal[-2:] != ".h":
                    found.add(literal)
    return sorted(found)


def encode(part):
    """Text and bytes stand as they are, and anything else is one line of JSON."""
    if not isinstance(part, str | bytes):
        part = json.dumps(part, ensure_ascii=False, separators=(",", ":"))
    return part.encode() if isinstance(part, str) else part


def prepare(folder):
    write_model(folder / "model")
    write_model(folder / "caller", vocab_size=576)
    add_tokens(folder / "caller", special=request_seeds.FORMAT_TOKENS, without=TAGS)
    write_model(folder / "embedder", "bert")
    write_model(folder / "reranker", "bert_reranker")
    shutil.copy(ROOT / "tests/fuzz/archive/segment", folder)
    for target, (make_seeds, sources) in TARGETS.items():
        (folder / target / "seeds").mkdir(parents=True)
        seeds = [b"\f".join(map(encode, parts)) for parts in make_seeds()]
        seeds += map(Path.read_bytes, sorted(ROOT.glob(f"tests/fuzz/faults/{target}-*")))
        for number, seed in enumerate(seeds):
            (folder / target / f"seeds/{number:04}").write_bytes(seed)
        words = words_in(sources)
        (folder / target / "words.json").write_text(json.dumps(words))
        (folder / target / "dictionary").write_text("".join(f'"{word}"\n' for word in words))


if __name__ == "__main__":
    prepare(Path(sys.argv[1]))
