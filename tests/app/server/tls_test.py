"""The server over TLS, with certificates that each test run makes."""

import json
import shutil
import ssl
import subprocess

import pytest

from tests.app.server.harness import ENDLESS, SHORT, Server, begin_reply, encode, read_reply
from tests.harness import TIME_LIMIT

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="no openssl")
STREAM = SHORT | {"stream": True}


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """A root, an issuer and a leaf. chain.pem has the last two, as a server needs them."""
    folder = tmp_path_factory.mktemp("pki")

    def openssl(line):
        subprocess.run(["openssl", *line.split()], cwd=folder, check=True, capture_output=True)

    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    signs = "-addext keyUsage=keyCertSign"
    for name, more in [
        ("root", signs),
        ("issuer", f"-CA root.pem -CAkey root.key {signs}"),
        ("leaf", "-CA issuer.pem -CAkey issuer.key -addext subjectAltName=IP:127.0.0.1"),
    ]:
        openssl(f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}")
    openssl("pkey -in leaf.key -aes128 -passout pass:a-passphrase -out locked.key")
    chain = (folder / "leaf.pem").read_text() + (folder / "issuer.pem").read_text()
    (folder / "chain.pem").write_text(chain)
    (folder / "cut.pem").write_text(chain[:-100])
    (folder / "both.pem").write_text((folder / "leaf.key").read_text() + chain, newline="\r\n")
    (folder / "empty").touch()
    return folder


class Secure(Server):
    """Its connections trust only the root, and take a close with no notice for an error."""

    def connect(self, data=b"", window=None):
        connection = self.context.wrap_socket(
            super().connect(window=window), server_hostname="127.0.0.1", suppress_ragged_eofs=False
        )
        connection.sendall(data)
        return connection

    def plain(self, data=b""):
        return super().connect(data)


@pytest.fixture
def secure(verbatim, tiny_model, pki):
    def start(*flags, files=("chain.pem", "leaf.key")):
        named = zip(("--ssl-certfile", "--ssl-keyfile"), files, strict=False)
        server = Secure(verbatim, tiny_model, *(f"{f}={pki / name}" for f, name in named), *flags)
        server.context = ssl.create_default_context(cafile=pki / "root.pem")
        server.context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        return server

    return start


def until_closed(connection):
    with connection:
        data = b""
        try:
            while piece := connection.recv(1 << 16):
                data += piece
        except ConnectionResetError:
            pass
        return data


def test_answers_streams_and_large_bodies_pass_whole(secure):
    with secure() as server:
        assert server.url.startswith("https://")
        with server.connect() as kept:
            for _ in range(2):
                kept.sendall(encode("/v1/completions", SHORT | {"seed": 1}))
                text = read_reply(kept).json()["choices"][0]["text"]
        *chunks, end = server.complete(STREAM | {"seed": 1}).events()
        assert "".join(c["choices"][0]["text"] for c in chunks) == text and end == "[DONE]"

        event = {"type": "t", "data": list(range(200_000))}
        path = f"/v1/receipts/{server('/v1/events', event).json()['id']}/copy"
        with server.connect(encode(path), window=4096) as narrow:
            assert read_reply(narrow).json()["openings"]["request"]["content"] == json.dumps(event)

        old = encode("/v1/completions", STREAM).replace(b"HTTP/1.1", b"HTTP/1.0")
        assert until_closed(server.connect(old)).endswith(b"data: [DONE]\n\n")
        too_long = encode("/v1/completions", b"x" * 100_000, {"Content-Length": 1 << 30})
        server.raw(too_long).error(413, "request_too_large")
        assert b"HTTP" not in until_closed(server.plain(encode("/health")))
        server.context.maximum_version = ssl.TLSVersion.TLSv1_2
        assert server("/health").status == 200


def test_a_client_that_leaves_a_stream_cancels_it(secure):
    with secure(files=["both.pem"]) as server:
        with (
            server.start(ENDLESS | {"stream": True}) as connection,
            begin_reply(connection) as reply,
        ):
            assert reply.readline().startswith(b"data: ")
        server.wait_until_empty()
        assert server.receipts()[0]["status"] == "cancelled"


def test_a_slow_handshake_is_ended(secure):
    with secure("--read-timeout", 0.3, "--idle-timeout", 10 * TIME_LIMIT) as server:
        silent, halting = server.plain(), server.plain(b"\x16\x03\x01\x02\x00\x01")
        assert until_closed(silent) == until_closed(halting) == b""


def test_a_handshake_counts_as_a_connection_and_holds_up_no_stop(secure):
    patient = ("--read-timeout", 10 * TIME_LIMIT, "--drain-timeout", 10 * TIME_LIMIT)
    with secure("--max-connections", 2, *patient) as server:
        silent = server.plain()
        with server.connect(encode("/health")) as kept:
            assert read_reply(kept).status == 200
            server("/health").error(503, "too_many_connections")
    assert until_closed(silent) == b""


@pytest.mark.parametrize(
    "certificate, key, blamed",
    [
        ("absent", "leaf.key", "absent"),
        ("empty", "leaf.key", "empty holds no certificate"),
        ("leaf.key", "chain.pem", "leaf.key holds no certificate"),
        ("cut.pem", "leaf.key", "cut.pem holds a certificate that cannot be used"),
        ("chain.pem", None, "chain.pem holds no private key"),
        ("chain.pem", "root.key", "root.key is not the certificate's key"),
        ("chain.pem", "locked.key", "locked.key needs a passphrase"),
        (None, "leaf.key", "--ssl-keyfile needs --ssl-certfile"),
    ],
)
def test_a_bad_file_is_named_before_the_model_is_read(verbatim, pki, certificate, key, blamed):
    named = {"--ssl-certfile": certificate, "--ssl-keyfile": key}
    flags = [f"{flag}={pki / name}" for flag, name in named.items() if name]
    verbatim("serve", pki, "--port", 0, *flags).fails(2, blamed)
