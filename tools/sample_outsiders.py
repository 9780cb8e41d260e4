"""A timestamp authority and a witness on loopback, for the samples that a release records."""

import base64
import contextlib
import hashlib
import importlib
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

NAME = "witness.example"


def openssl(*words: str | Path) -> bytes:
    return subprocess.check_output(["openssl", *words])


def make_p256_key(path: Path) -> None:
    openssl("genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256", "-out", path)


@contextlib.contextmanager
def running(server: HTTPServer) -> Iterator[str]:
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def authority(folder: Path) -> HTTPServer:
    """Its certificate is folder/ca.pem."""
    sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))
    server: HTTPServer = importlib.import_module("timestamp_authority").Authority(folder)
    return server


def witness(folder: Path) -> tuple[HTTPServer, str]:
    """One that cosigns whatever it is sent; and its verifier key."""
    key, message = folder / "witness.pem", folder / "cosigned"
    openssl("genpkey", "-algorithm", "ed25519", "-out", key)
    typed = b"\x04" + openssl("pkey", "-in", key, "-pubout", "-outform", "DER")[-32:]
    hint = hashlib.sha256(f"{NAME}\n".encode() + typed).digest()[:4]

    class Cosigner(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            text = self.rfile.read(int(self.headers["Content-Length"])).split(b"\n\n")[1]
            now = int(time.time())
            message.write_bytes(b"cosignature/v1\ntime %d\n%s\n" % (now, text))
            signature = openssl("pkeyutl", "-sign", "-rawin", "-inkey", key, "-in", message)
            signed = base64.b64encode(hint + now.to_bytes(8, "big") + signature).decode()
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(f"\u2014 {NAME} {signed}\n".encode())

    vkey = f"{NAME}+{hint.hex()}+{base64.b64encode(typed).decode()}"
    return HTTPServer(("127.0.0.1", 0), Cosigner), vkey
