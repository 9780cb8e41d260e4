"""A hub that never stops answering is given up on."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.limits.harness import LIMIT, bomb, cases

COMMIT = json.dumps({"sha": "a" * 40}).encode()
NEXT = {"Link": '</?cursor=1>; rel="next"'}


def answer(hub, status, headers, pieces):
    hub.send_response(status)
    for name, value in headers.items():
        hub.send_header(name, value)
    hub.end_headers()
    for piece in pieces:
        hub.wfile.write(piece)


def listing(page):
    return lambda hub: answer(hub, 200, NEXT, [COMMIT if "/revision/" in hub.path else page()])


# How the hub answers, and the words of the refusal.
HUBS = {
    "HTTP_MAX_BODY_BYTES": (
        lambda hub: answer(hub, 200, {}, iter(lambda: b" " * 65536, None)),
        LIMIT["HTTP_MAX_BODY_BYTES"],
    ),
    "MAX_HEADER_BYTES": (
        lambda hub: answer(hub, 200, {f"H{i}": "a" * 1024 for i in range(257)}, []),
        LIMIT["MAX_HEADER_BYTES"],
    ),
    "MAX_REDIRECTS": (lambda hub: answer(hub, 302, {"Location": hub.path}, []), "(10) redirects"),
    "MAX_WAIT_SECONDS": (lambda hub: answer(hub, 429, {"Retry-After": 601}, []), "wait of 601 s"),
    "HUB_MAX_PAGES": (listing(lambda: b"[]"), "100 pages"),
    "JSON_MAX_TREE_MIB": (
        listing(lambda: bomb(LIMIT["JSON_MAX_TREE_MIB"] // 50).encode()),
        "too many values",
    ),
}


@cases(HUBS, slow={"JSON_MAX_TREE_MIB", "HTTP_MAX_BODY_BYTES"})
def test_an_endless_answer_is_given_up(verbatim, tmp_path, name):
    serve, words = HUBS[name]
    handler = type("Hub", (BaseHTTPRequestHandler,), {"do_GET": serve, "log_message": print})
    verbatim.env = {k: v for k, v in verbatim.env.items() if not k.startswith("HF_")}
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as hub:
        hub.handle_error = lambda *_: None  # the client hangs up on purpose
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{hub.server_port}"
        env = {"HF_HOME": tmp_path, "HF_ENDPOINT": url, "no_proxy": "*"}
        result = verbatim("pull", "org/name", env=env)
        hub.shutdown()
    result.fails(3, words)
