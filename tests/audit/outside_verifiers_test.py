"""OpenSSL with jq, and Go's sumdb, check a real bundle by the very commands that users get."""

import os
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

from tests import harness
from tests.audit.keys import key_in_file

GUIDE = (harness.ROOT / "docs/guides/outside-verifiers.md").read_text()
OPENSSL_COMMANDS, GO_COMMANDS = re.findall(r"```bash\n(.*?)```", GUIDE, re.S)
(GO_PROGRAM,) = re.findall(r"```go\n(.*?)```", GUIDE, re.S)


@pytest.fixture
def bundle(verbatim, audited, tmp_path):
    """Its checkpoint has a grant, which these tools must pass over."""
    folder = tmp_path / "bundle"
    verbatim("log", "anchor", "--root-key", key_in_file(tmp_path / "root.pem")).ok()
    verbatim("log", "export", audited.id(2), "-o", folder, "--checkpoint", audited.checkpoint).ok()
    return folder


def shell(commands, bundle, audited):
    env = {"TRUST": audited.trust, "HELD": audited.checkpoint, "TMPDIR": bundle.parent}
    return subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", commands],
        cwd=bundle,
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        check=False,
    )


def assert_each_change_is_refused(commands, bundle, audited, changes):
    """Each change is a file, and the text after which one letter of it is altered."""
    for path, after in changes:
        original = path.read_bytes()
        at = original.index(after) + len(after)
        letter = b"B" if original[at : at + 1] == b"A" else b"A"
        path.write_bytes(original[:at] + letter + original[at + 1 :])
        assert shell(commands, bundle, audited).returncode != 0, path
        path.write_bytes(original)


def shared_changes(bundle):
    proof = min((bundle / "proofs").iterdir())
    own_lines = (bundle / "checkpoint").read_bytes().split(b"\n")[:5]
    return [
        (bundle / "records" / f"{proof.name}.json", b'"sig":"'),
        (proof, f"index {proof.name}\n".encode()),
        (bundle / "checkpoint", b"\n".join(own_lines)[:-20]),
    ]


@pytest.mark.skipif(not (shutil.which("openssl") and shutil.which("jq")), reason="no openssl or jq")
@pytest.mark.full
def test_openssl_and_jq_verify_records_openings_checkpoint_and_proofs(bundle, audited):
    (by_hand,) = re.findall(r"\n\n(    t=.*?)\n\n", (bundle / "README.txt").read_text(), re.S)
    commands = textwrap.dedent(by_hand) + "\n" + OPENSSL_COMMANDS
    done = shell(commands, bundle, audited)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Signature Verified Successfully") == 5
    assert done.stdout.count("is in the log") == 4
    openings = sorted((bundle / "openings").iterdir())
    assert all(f"{path.name}: OK" in done.stdout for path in openings)
    changes = [*shared_changes(bundle), (openings[0], b"/v1\n")]
    assert_each_change_is_refused(commands, bundle, audited, changes)


@pytest.mark.skipif(
    not (shutil.which("go") and Path("/usr/share/gocode/src/golang.org/x/mod").exists()),
    reason="no golang-go or golang-golang-x-mod-dev",
)
@pytest.mark.full
def test_go_sumdb_verifies_the_checkpoint_and_both_kinds_of_proof(bundle, audited):
    (bundle / "check.go").write_text(GO_PROGRAM)
    done = shell(GO_COMMANDS, bundle, audited)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("is in the log") == 4
    assert "the log only grew, from 4 records to 9" in done.stdout
    changes = [*shared_changes(bundle), (bundle / "consistency/4", b"old 4\n")]
    assert_each_change_is_refused(GO_COMMANDS, bundle, audited, changes)


@pytest.mark.skipif(not shutil.which("openssl"), reason="no openssl")
def test_a_key_made_by_openssl_signs_and_the_stores_own_is_read_by_it(verbatim, audited, tmp_path):
    (own,) = verbatim.store.glob("key-*.pem")
    subprocess.run(["openssl", "pkey", "-noout", "-in", own], check=True)
    key = tmp_path / "new.pem"
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", key], check=True)
    verbatim("log", "rotate", "--signing-key", key).ok()
    verbatim("log", "hold", audited.id(0), "--reason", "appeal").ok()
    assert list(verbatim.store.glob("key-*.pem")) == [own]
    verbatim("verify").ok()
