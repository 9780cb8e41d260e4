"""Another engine's server, on loopback, whose answers change with load."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CALM = ["The", " sky", " is", " blue"]
CROWDED = ["The", " sky", "</pre><script>", ', "so" blue']
CROWD = 3  # requests in flight, from which the wording changes
SECONDS = 0.03  # for each answer
MARGINS = [4.0, 2.0, 0.125, 1.0]


def choice_for(body, load):
    tokens = CROWDED if load >= CROWD else CALM
    text, best = "".join(tokens), -0.5 - (load >= CROWD) / 1024
    rows = [{token: best, "other": best - m} for token, m in zip(tokens, MARGINS, strict=True)]
    if "messages" in body:
        choice = {"message": {"role": "assistant", "content": text}}
        content = [
            {"token": token, "top_logprobs": [{"token": t, "logprob": p} for t, p in row.items()]}
            for token, row in zip(tokens, rows, strict=True)
        ]
        logprobs = {"content": content}
    else:
        choice, logprobs = {"text": text}, {"tokens": tokens, "top_logprobs": rows}
    return choice | {"finish_reason": "length", "logprobs": body.get("logprobs") and logprobs}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.reply(200, {"data": [{"id": "other"}]})

    def do_POST(self):
        engine = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with engine.lock:
            engine.bodies.append(body)
            engine.paths.append(self.path)
            engine.in_flight += 1
            engine.peak = max(engine.peak, engine.in_flight)
            failing = len(engine.bodies) > engine.fails_after
            load = engine.in_flight
        engine.slots.submit(time.sleep, engine.seconds_for(body)).result()
        with engine.lock:
            load = max(load, engine.in_flight)
            engine.in_flight -= 1
        if failing:
            self.reply(500, {"error": {"message": "out of memory\x1b[2J"}})
        else:
            usual = {"choices": [choice_for(body, load)], "usage": {"completion_tokens": 4}}
            self.reply(200, engine.override or usual | {"system_fingerprint": "other-1.2"})


class MockEngine(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.arm = f"url=http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.bodies, self.paths, self.in_flight, self.peak = [], [], 0, 0
        self.slots, self.seconds_for = ThreadPoolExecutor(64), lambda _: SECONDS
        self.fails_after, self.override = float("inf"), None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """The experiment hangs up on its other requests when one fails."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.slots.shutdown()
