"""Takes true receipts apart and signs false ones, with tests/service/forge.c."""

import json

from tests.harness import BUILD_DIR, Verbatim

HASH_DIGITS = 16


def forger(verbatim):
    return Verbatim(verbatim.folder, BUILD_DIR / "tests/service/forge")


def parts_of(verbatim, response):
    return forger(verbatim)(verbatim.store, response["id"]).ok().json()


def sign(verbatim, parts):
    compact = {"separators": (",", ":"), "ensure_ascii": False}
    texts = {k: v if k == "status" else json.dumps(v, **compact) for k, v in parts.items()}
    return forger(verbatim)(verbatim.store, stdin=json.dumps(texts)).ok().stdout.strip()


def replay(verbatim, parts, status):
    """The result for a receipt with these parts, which must verify, and give this status."""
    forged = sign(verbatim, parts)
    verbatim("verify").ok()
    return verbatim("replay", forged, "--json").fails(status).json()["results"][0]


def verdicts(result):
    return [result[name] for name in ("bits", "text", "request")]
