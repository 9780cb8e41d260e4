"""`verbatim run --input`: files as people save them, bad lines, and pipes."""

import json
import os

import pytest

from tests.harness import Verbatim, write_json_lines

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
    (b"{", "invalid JSON"),
    (b'{"prompt": "caf\xe9"}', "not UTF-8"),
    (b"[" * 5000, "nests deeper"),
    (b"{}", "prompt"),
    (b'{"prompt": "a", "temperature": "hot"}', "temperature"),
    (b'{"prompt": "a", "typical_p": 0.5}', "typical_p"),
    (b'{"prompt": [500000]}', "token id"),
    (json.dumps({"prompt": [5] * 5000}).encode(), "context length"),
    (b'{"custom_id": 7, "body": "text"}', "body must be a JSON object"),
    (b'{"custom_id": "e", "url": "/v1/embeddings", "body": {}}', "/v1/embeddings"),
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
    assert [line["custom_id"] for line in output if "custom_id" in line] == [7, "e", "c"]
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


def test_each_line_of_a_pipe_is_answered_before_the_next_is_written(verbatim, tiny_model):
    with verbatim.start("run", "-m", tiny_model, "--input", "-", stdin=-1) as process:
        for line in LINES:
            process.stdin.write(line.encode() + b"\n\n")
            process.stdin.flush()
            assert "choices" in json.loads(process.stdout.readline())
        process.stdin.close()
    assert process.returncode == 0


def peak_memory(verbatim, *arguments):
    """In bytes, of one run that succeeds, whose output goes to a file."""
    with (verbatim.folder / "out").open("wb") as out:
        process = verbatim.start(*arguments, stdout=out, stderr=None)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0
    return usage.ru_maxrss * 1024


def test_many_requests_come_out_in_order_and_in_flat_memory(verbatim, tiny_model, soaking):
    peaks = []
    for count in (10_000, 100_000) if soaking else (600,):
        bodies = [
            {"custom_id": i, "prompt": [9], "max_tokens": 1 + i * 7 % 3} for i in range(count)
        ]
        requests = write_json_lines(verbatim.folder / "many.jsonl", bodies)
        run = peak_memory(verbatim, "run", "-m", tiny_model, "--input", requests, "--max-batch", 64)
        with (verbatim.folder / "out").open() as lines:
            assert [json.loads(line)["custom_id"] for line in lines] == list(range(count))
        peaks.append((run, peak_memory(verbatim, "replay", "--all", "--json")))
    assert all(large < small + (16 << 20) for small, large in zip(peaks[0], peaks[-1], strict=True))
