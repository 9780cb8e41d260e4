#!/usr/bin/env python3
"""An RFC 3161 authority to practise with: `openssl ts` behind HTTP, on loopback. One that the
operator runs proves nothing against the operator.

    timestamp_authority.py FOLDER PORT

It makes its keys in FOLDER. FOLDER/ca.pem is what `verbatim verify --timestamp-ca` takes.
"""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CONFIG = """
[req]
distinguished_name = req
[root]
basicConstraints = critical, CA:true
[signer]
extendedKeyUsage = critical, timeStamping
[tsa]
default_tsa = practice
[practice]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
ess_cert_id_alg = sha256
default_policy = 2.999.1
digests = sha256
"""


class Authority(ThreadingHTTPServer):
    def __init__(self, folder, port=0, name="practice"):
        self.folder = Path(folder)
        self.ca = self.folder / "ca.pem"
        self.lock = threading.Lock()
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "openssl.cnf").write_text(CONFIG)
        if not self.ca.exists():
            self.certify("ca", f"/CN={name} root", "-extensions root")
            self.certify("signer", f"/CN={name}", "-extensions signer -CA ca.pem -CAkey ca.key")
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"

    def openssl(self, *words, data=None):
        command = ["openssl", *words, "-config", "openssl.cnf"]
        with self.lock:
            return subprocess.run(
                command, input=data, cwd=self.folder, capture_output=True, check=True
            ).stdout

    def certify(self, file, subject, flags):
        new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30"
        files = f"-keyout {file}.key -out {file}.pem"
        self.openssl(*f"{new} {files} {flags}".split(), "-subj", subject)

    def answer(self, query):
        """The status and the body."""
        return 200, self.openssl("ts", "-reply", "-queryfile", "/dev/stdin", data=query)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        query = self.rfile.read(int(self.headers["Content-Length"]))
        is_query = self.headers["Content-Type"] == "application/timestamp-query"
        self.reply(*(self.server.answer(query) if is_query else (415, b"")))

    def do_GET(self):
        self.reply(200, b"")

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/timestamp-reply")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    Authority(sys.argv[1], int(sys.argv[2])).serve_forever()
