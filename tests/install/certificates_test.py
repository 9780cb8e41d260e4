"""A wheel's libcurl was built on another system, so the program finds this one's certificates."""

import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests import harness

# In a mount namespace of its own, /etc/ssl holds only the file $0, under the name $1.
ELSEWHERE = 'mount -t tmpfs none /etc/ssl && cp "$0" "/etc/ssl/$1" && shift && exec "$@"'


def test_the_bundle_is_found_where_another_system_keeps_it(verbatim, tmp_path):
    trial = ["unshare", "-rm", "mount", "-t", "tmpfs", "none", "/etc/ssl"]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("this machine gives no mount namespace")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext".split()
    make += ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(make, check=True, capture_output=True)
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.socket = context.wrap_socket(hub.socket, server_side=True)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        unshare = harness.Verbatim(tmp_path, "unshare")
        unshare.env |= dict.fromkeys(
            ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "SSL_CERT_DIR", "HF_TOKEN"]
        )
        unshare.env |= {"HF_ENDPOINT": f"https://127.0.0.1:{hub.server_port}", "no_proxy": "*"}
        unshare.env |= {"HF_HOME": tmp_path, "HF_HUB_CACHE": None, "HF_HUB_OFFLINE": None}
        for name, is_trusted in ("other.pem", False), ("ca-bundle.pem", True):
            pull = verbatim.program, "pull", "org/name"
            done = unshare("-rm", "sh", "-c", ELSEWHERE, certificate, name, *pull)
            assert bool(asked) == is_trusted, done.stderr
        hub.shutdown()
