"""Files of witnesses, URLs and flags that cannot work."""

import json

from tests.audit.outsiders import made_up_key

A, B = (f"witness {name} {made_up_key(name, name)}\n" for name in "ab")
BAD_FILES = {
    "has no line `quorum": A,
    "line 3: a file has one such line": f"{A}quorum a\nquorum a",
    'line 1: no earlier line has a witness or group "a"': f"quorum a\n{A}",
    "line 2: an earlier witness has the same key": f"{A}witness c {made_up_key('c', 'a')}",
    'line 2: the name "a" is taken': A + B.replace("witness b", "witness a"),
    'line 2: "a" is a member already': f"{A}group g 2 a a",
    "from 1 to 2": f"{A}{B}group g 3 a b",
    "as a log's has": f"witness a {made_up_key('a', kind=1)}",
    "does not fit its name": A.replace(" a+", " c+"),
    "is no verifier key": "witness a https://a.example",
    "needs ML-DSA keys": f"witness a {made_up_key('a', kind=6, size=1312)}\nquorum a",
    "which any log meets": f"{A}quorum none",
    "line 1: it begins with": json.dumps({"witnesses": []}),
}


def test_files_and_flags_that_cannot_work_are_refused_by_name(
    verbatim, audited, authority, tmp_path
):
    path = tmp_path / "witnesses"
    for why, text in BAD_FILES.items():
        path.write_text(text)
        verbatim("verify", "--witnesses", path).fails(2, path, why)
    path.write_bytes(f"\ufeff# ours\n\n\t{A}quorum  a".replace("\n", "\r\n").encode())
    verbatim("verify", "--witnesses", path).fails(1)
    verbatim("log", "anchor", "--witnesses", path).fails(2, "have a URL")
    verbatim("log", "anchor").fails(2, "--timestamp-url")
    verbatim("log", "anchor", "--timestamp-url", "file:///stamp").fails(2, "https://")
    verbatim("log", "anchor", "--timestamp-url", authority.url, "--store", path.parent).fails(
        2, "no store"
    )
    verbatim("verify", "--timestamp-ca", path).fails(2, path, "PEM")
    verbatim("verify", "--anchored-since", "3d").fails(2, "goes with")
    verbatim("verify", "--witnesses", path, "--max-anchor-delay", "5").fails(2, "10m")
    (response := tmp_path / "response").write_text(json.dumps(audited.responses[0]))
    verbatim("verify", response, "--witnesses", path).fails(2, "bundle")


def test_a_misplaced_password_is_not_shown(verbatim, refusing, tmp_path):
    url = refusing.replace("//", "//me:a/secret@")
    refused = [verbatim("log", "anchor", "--timestamp-url", url).fails(2, "%2F")]
    for text in (f"{A.strip()} {url}\nquorum a", f"witness a {url}", f"{A}{url}"):
        (tmp_path / "witnesses").write_text(text)
        refused.append(verbatim("log", "anchor", "--witnesses", tmp_path / "witnesses").fails(2))
    assert not any("secret" in each.stderr for each in refused)
