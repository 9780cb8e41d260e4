"""P-256 keys for tests: in a file, and in a SoftHSM2 token."""

import shutil
import subprocess
from pathlib import Path

import pytest

SOFTHSM = Path("/usr/lib/softhsm/libsofthsm2.so")
PIN = "8361-pin"


def key_in_file(path, curve="P-256"):
    options = ["-algorithm", "EC", "-pkeyopt", f"ec_paramgen_curve:{curve}"]
    subprocess.run(["openssl", "genpkey", "-quiet", *options, "-out", path], check=True)
    return path


def key_flags(key, folder):
    return ("--content-key", key, "--content-key-store", folder)


class Token:
    """A token that `verbatim` can reach, whose keys cannot leave it."""

    def __init__(self, verbatim):
        if not SOFTHSM.exists() or not shutil.which("pkcs11-tool"):
            pytest.skip("SoftHSM2 and OpenSC are not installed")
        folder = verbatim.folder / "hsm"
        (folder / "tokens").mkdir(parents=True)
        (folder / "conf").write_text(f"directories.tokendir = {folder}/tokens\n")
        verbatim.env["SOFTHSM2_CONF"] = folder / "conf"
        self.env = {"SOFTHSM2_CONF": folder / "conf"}
        self.pin_file = folder / "pin"
        self.pin_file.write_text(PIN + "\n")
        self.add_token("audit")

    def run(self, program, *words):
        subprocess.run(
            [shutil.which(program), *words], env=self.env, check=True, capture_output=True
        )

    def add_token(self, label):
        pins = ["--pin", PIN, "--so-pin", PIN]
        self.run("softhsm2-util", "--init-token", "--free", "--label", label, *pins)

    def new_key(self, label, uses=("sign", "derive")):
        """Returns its URI."""
        where = ["--module", SOFTHSM, "--token-label", "audit", "--pin", PIN]
        what = ["--key-type", "EC:prime256v1", *(f"--usage-{use}" for use in uses)]
        names = ["--label", label, "--id", label.encode().hex()]
        self.run("pkcs11-tool", *where, "--keypairgen", *what, *names)
        return f"pkcs11:token=audit;object={label}?module-path={SOFTHSM}&pin-source={self.pin_file}"
