"""`verbatim run --input`: files as people save them, bad lines, and pipes."""

import json
import subprocess

import pytest

from tests.harness import SOAKING, Verbatim, write_json_lines

BODIES = [
    {"prompt": 'He said "é\\", {[', "max_tokens": 4, "seed": 1},
    {"messages": [{"role": "user", "content": "日本"}], "max_tokens": 4, "seed": 2},
    {"prompt": [9, 8, 7], "max_tokens": 4, "seed": 3, "model": "not consulted", "stream": True},
]
LINES = [json.dumps(body, ensure_ascii=False) for body in BODIES]
BATCH = [{"custom_id": f"r{i}", "method": "POST", "body": body} for i, body in enumerate(BODIES)]

LAYOUTS = {
    "bom and crlf": "\ufeff" + "\r\n".join(LINES) + "\r\n",
    "bare cr": "\r".join(LINES),
    "blank lines, no last newline": "\n \n" + "\n\n\t\n".join(LINES),
    "joined files": "".join(f"\ufeff{line}\n" for line in LINES),
    "array": json.dumps(BODIES),
    "indented array": "\ufeff" + json.dumps(BODIES, indent=2).replace("\n", "\r\n") + "\r\n",
    "indented objects": "\n".join(json.dumps(body, indent=2) for body in BODIES),
    "batch": "\n".join(map(json.dumps, BATCH)),
    "indented batch": json.dumps(BATCH, indent=1),
}


@pytest.fixture(scope="module")
def clean_choices(tmp_path_factory, tiny_model):
    responses = Verbatim(tmp_path_factory.mktemp("clean")).answers(tiny_model, BODIES)
    return [response["choices"] for response in responses]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_like_the_clean_file(verbatim, tiny_model, clean_choices, layout):
    result = verbatim("run", "-m", tiny_model, "--input", "-", stdin=LAYOUTS[layout])
    assert [response["choices"] for response in result.ok().json_lines()] == clean_choices


BAD_LINES = [
    (b"[1, 2]", "must be a JSON object"),
    (b'{"prompt": "cut', "invalid JSON"),
    (b"{", "invalid JSON at column 1"),
    (b'{"custom_id": "latin", "body": {"prompt": "caf\xe9"}}', "not UTF-8"),
    (b'{"body": {"custom_id": 1, "prompt": "\\ud8"}, "custom_id": "half"}', "invalid escape"),
    (b'{"custom_id": "cut", "body": {"prompt": "a', "invalid JSON"),
    (b'{"custom_id": 12', "invalid JSON"),
    (b'{"prompt": "caf\xe9"}', "not UTF-8"),
    (b"[" * 5000, "nests deeper"),
    (b"{}", "prompt"),
    (b'{"prompt": "a", "temperature": "hot"}', "temperature"),
    (b'{"prompt": "a", "typical_p": 0.5}', "typical_p"),
    (b'{"prompt": [500000]}', "token id"),
    (json.dumps({"prompt": [5] * 5000}).encode(), "context length"),
    (b'{"custom_id": 7, "body": "text"}', "body must be a JSON object"),
    (b'{"custom_id": "e", "url": "/v1/moderations", "body": {}}', "/v1/moderations"),
    (b'{"custom_id": "c", "url": "/v1/chat/completions", "body": {"prompt": "a"}}', "prompt"),
    (b'{"prompt": "' + b"a" * (33 << 20) + b'"}', "limit of 32 MiB"),
]


def test_a_bad_line_costs_only_itself(verbatim, tiny_model, tmp_path, clean_choices):
    path = tmp_path / "mixed.jsonl"
    path.write_bytes(b"".join(bad + b"\r\n\n" + LINES[0].encode() + b"\n" for bad, _ in BAD_LINES))
    result = verbatim("run", "-m", tiny_model, "--input", path).fails(2)
    output = result.json_lines()
    assert len(output) == 2 * len(BAD_LINES)
    for i, (_, words) in enumerate(BAD_LINES):
        message = output[2 * i]["error"]["message"]
        assert message.startswith(f"line {3 * i + 1}: ") and words in message
        assert f"mixed.jsonl, {message}" in result.stderr
        assert output[2 * i + 1]["choices"] == clean_choices[0]
    named = [line["custom_id"] for line in output if "custom_id" in line]
    assert named == ["latin", "half", "cut", 7, "e", "c"]
    assert verbatim("replay", "--all", "--json").ok().json()["matched"] == len(BAD_LINES)


def test_an_array_that_is_cut_short_is_reported(verbatim, tiny_model):
    result = verbatim("run", "-m", tiny_model, "--input", "-", stdin=f"[{LINES[0]},\n")
    answer, error = result.fails(2, "standard input, line 2", "not closed").json_lines()
    assert "choices" in answer and "error" in error


def test_a_receipt_keeps_the_bytes_of_the_body(verbatim, tiny_model, tmp_path):
    body = '{ "prompt" : "\\u0041" ,"max_tokens":1, "temperature": 0.50 }'
    lines = f'{{"body": {body} , "custom_id": "a"}}\n{{"custom_id": "b", "prompt": "\\u0042"}}'
    responses = verbatim("run", "-m", tiny_model, "--input", "-", stdin=lines).ok().json_lines()
    assert [response["custom_id"] for response in responses] == ["a", "b"]
    verbatim("log", "export", *(r["id"] for r in responses), "-o", tmp_path / "bundle").ok()
    contents = [p.read_text().split("\n", 2)[2] for p in (tmp_path / "bundle/openings").iterdir()]
    assert body in contents and '{"prompt":"\\u0042"}' in contents


def test_each_line_of_a_pipe_is_answered_before_the_next_has_arrived(verbatim, tiny_model):
    with verbatim.start("run", "-m", tiny_model, "--input", "-", stdin=subprocess.PIPE) as process:
        process.stdin.write(b"{")
        for line in LINES:
            process.stdin.write(line[1:].encode() + b"\n\n{")
            process.stdin.flush()
            assert "choices" in json.loads(process.stdout.readline())
        process.stdin.write(LINES[0][1:].encode())
        process.stdin.close()
        assert "choices" in json.loads(process.stdout.read())
    assert process.returncode == 0


def numbered(count):
    return [{"custom_id": i, "prompt": [9], "max_tokens": 1 + i * 7 % 3} for i in range(count)]


def test_more_requests_than_the_window_holds_come_out_in_order(verbatim, tiny_model):
    responses = verbatim.answers(tiny_model, numbered(600), "--max-batch", 64)
    assert [response["custom_id"] for response in responses] == list(range(600))
    assert verbatim("replay", "--all", "--json").ok().json()["matched"] == 600


@pytest.mark.skipif(not SOAKING, reason="tools/soak runs it")
def test_memory_is_flat_in_the_number_of_requests(verbatim, tiny_model, tmp_path):
    def mebibytes(*arguments):
        result, peak = verbatim.measured(*arguments, stdout=subprocess.DEVNULL)
        result.ok()
        return peak >> 20

    peaks = {}
    for count in (2_000, 20_000):
        requests = write_json_lines(tmp_path / "many.jsonl", numbered(count))
        running = mebibytes("run", "-m", tiny_model, "--input", requests, "--kv-tokens", 16384)
        peaks[count] = (running, mebibytes("replay", "--all", "--json", "--kv-tokens", 16384))
    print("MiB to run and to replay:", peaks)
    assert all(large < small + 10 for small, large in zip(*peaks.values(), strict=True))


def test_batch_output_has_the_lines_of_openais_batch_api(verbatim, tiny_model, tmp_path):
    body = {"prompt": "Hello", "max_tokens": 2, "seed": 1}
    asked = {"method": "POST", "url": "/v1/completions"}
    lines = [asked | {"custom_id": "good", "body": body}, asked | {"custom_id": "bad", "body": {}}]
    text = "".join(json.dumps(line) + "\n" for line in lines) + "{broken\n"
    run = ("run", "-m", tiny_model, "--batch-output")
    found = verbatim(*run, "--input", "-", stdin=text).fails(2).json_lines()
    assert [(f["custom_id"], f["response"]["status_code"], f["error"]) for f in found] == [
        ("good", 200, None),
        ("bad", 400, None),
        (None, 400, None),
    ]
    assert len({f["id"] for f in found}) == 3 and "error" in found[1]["response"]["body"]
    answer = found[0]["response"]["body"]
    assert found[0]["response"]["request_id"] == answer["id"]
    assert answer["choices"] == verbatim.answers(tiny_model, [body])[0]["choices"]
    (tmp_path / "saved.json").write_text(json.dumps(answer))
    verbatim("verify", tmp_path / "saved.json", "--trust", verbatim.trust_file()).ok()
    (tmp_path / "saved.json").write_text(json.dumps(found[0]))
    verbatim("verify", tmp_path / "saved.json").fails(2, "response.body")
    verbatim(*run, "Hello").fails(2, "goes with --input")
