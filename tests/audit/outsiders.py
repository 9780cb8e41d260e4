"""Real counterparts for anchors, on loopback: `openssl ts`, and the witness aics-witness."""

import base64
import contextlib
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import threading

import pytest

from tests.app.server.harness import wait_for
from tests.harness import BUILD_DIR

WITNESS = os.environ.get("VERBATIM_WITNESS", BUILD_DIR / "witness/bin/aics-witness")


@contextlib.contextmanager
def running(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


def made_up_key(name, number=0, kind=4, size=32):
    """A verifier key of the right form, whose private half nobody has."""
    key = bytes([kind]) + hashlib.shake_128(f"{number}".encode()).digest(size)
    hint = hashlib.sha256(f"{name}\n".encode() + key).hexdigest()[:8]
    return f"{name}+{hint}+{base64.b64encode(key).decode()}"


class Witness:
    def __init__(self, folder, name):
        if not shutil.which(WITNESS):
            pytest.skip("aics-witness is absent (tools/test --full installs it)")
        self.name, self.config, self.said = name, folder / "witness.json", folder / "said"
        made = [WITNESS, "init", "--config", self.config, "--name", f"{name}.example"]
        self.vkey = re.search(
            r"\S+\+\w{8}\+\S+", subprocess.check_output(made, text=True, stderr=subprocess.DEVNULL)
        )[0]
        serve = [WITNESS, "serve", "--config", self.config, "--listen", "127.0.0.1:0"]
        with self.said.open("w") as said:
            self.process = subprocess.Popen(serve, stdout=said, stderr=said)
        self.url = wait_for(lambda: re.search(r"listening on (\S+)", self.said.read_text()))[1]

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def learn(self, verbatim):
        """Gives it the keys of that store's logs."""
        config = json.loads(self.config.read_text())
        known = {log["origin"] for log in config["logs"]}
        for log in verbatim("log", "key", "--each-log").ok().json_lines():
            if log["origin"] not in known:
                config["logs"].append({"origin": log["origin"], "vkeys": [log["vkey"]]})
        self.config.write_text(json.dumps(config))
        before = self.said.read_text().count("reloaded")
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self.said.read_text().count("reloaded") > before)

    def line(self, url=None):
        return f"witness {self.name} {self.vkey} {url or self.url}\n"
