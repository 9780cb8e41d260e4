"""Seeds for what the program signs and saves. Each is a list of the parts that its target takes."""

import base64
import hashlib
import json

from tests.harness import ROOT

RELEASE = ROOT / "goldens/receipts/0.1.0"
BUNDLE = RELEASE / "bundle"
STATEMENTS = {
    int(path.stem): json.loads(base64.b64decode(json.loads(path.read_text())["payload"]))
    for path in BUNDLE.glob("records/*")
}
# The public key of forger.c, after the byte that says Ed25519.
FORGER_KEY = bytes.fromhex("013b6a27bcceb6a42d62a3a8d02a6f0d73653215771de243a63ac048a18b59da29")


def of_kind(kind):
    kept = [STATEMENTS[index] for index in sorted(STATEMENTS)]
    return [each for each in kept if each["predicateType"] == f"urn:verbatim:{kind}:v1"]


def openings_of(statement):
    """The name, salt and content of each that was not erased."""
    for subject in statement["subject"]:
        path = BUNDLE / "openings" / subject["digest"]["sha256"]
        if path.exists():
            yield subject["name"], *path.read_text().split("\n", 2)[1:]


def golden_openings(wanted):
    return [
        text for each in of_kind("result") for name, _, text in openings_of(each) if name == wanted
    ]


def log_of(indexes):
    """These records, numbered from 0, each after its openings."""
    written = set()
    for index in indexes:
        statement = STATEMENTS[index]
        for name, _, content in openings_of(statement):
            if name not in written:
                written.add(name)
                yield f"{name}\n{content}"
        predicate = dict(statement["predicate"])
        for link in {"index", "start", "admitted", "policy_file"} & predicate.keys():
            old = int(predicate[link])
            predicate[link] = str(indexes.index(old) if old in indexes else 0)
        subjects = [
            {"name": each["name"]} if each["name"] in written else each
            for each in statement["subject"]
        ]
        yield statement | {"subject": subjects, "predicate": predicate}


def event_statement():
    [start, *_] = of_kind("start")
    predicate = start["predicate"] | {"index": "1", "start": "0", "id": "event-1"}
    subjects = [{"name": "request"}, {"name": "context"}]
    kind = "urn:verbatim:event:v1"
    return start | {"subject": subjects, "predicateType": kind, "predicate": predicate}


def event_parts():
    body = {"type": "override", "data": {"to": "approve"}, "metadata": {"case": "4711"}}
    context = {"format": 1, "event_type": "override", "caller": "c", "metadata": body["metadata"]}
    openings = f"request\n{json.dumps(body)}", f"context\n{json.dumps(context)}"
    return *log_of([0]), *openings, event_statement()


def bundles():
    [erasure] = of_kind("erasure")
    for result in of_kind("result"):
        admitted = STATEMENTS[int(result["predicate"]["admitted"])]["predicate"]
        indexes = [admitted["start"], admitted["policy_file"], admitted["index"]]
        indexes.append(result["predicate"]["index"])
        if admitted["id"] in erasure["predicate"]["receipts"]:
            indexes.append(erasure["predicate"]["index"])
        parts = list(log_of(sorted(map(int, indexes))))
        yield parts
    references = '"user":"u","request_id":"r","prompt_version":"1","metadata":{"case":"4711"}'
    unknown = '"user":null,"request_id":null,"prompt_version":null,"metadata":null'
    first = list(log_of([0, 1, 3, 6]))
    yield [part.replace(unknown, references) if isinstance(part, str) else part for part in first]
    yield *first, "!0"
    yield event_parts()


def anchors():
    """The files in anchor/ are from one round with the outsiders of tests/audit/anchor."""
    names = ["witnesses", "checkpoint", "ca.pem", "stamp.tsr"]
    file, note, ca, stamp = ((ROOT / "tests/fuzz/anchor" / name).read_bytes() for name in names)
    stamped = ca, "409\n\n2\n", b"200\n\n" + note.split(b"\n\n")[1], "", stamp
    yield file, note, *stamped
    yield file.replace(b"all", b"1"), note.replace(b"\n6\n", b"\n7\n"), *stamped
    yield b"# none\nlog a+00000000+AQI=\n" + file.replace(b"quorum both", b"quorum none"), note


def archives():
    """archive/segment is the first of a store with a policy, a stamp, holds and an erasure, as
    `log anchor --archive` wrote it. archive/page is SeaweedFS's."""
    segment, page = ((ROOT / "tests/fuzz/archive" / n).read_bytes() for n in ("segment", "page"))
    _, name, _, entries = segment[:-32].split(b"\n", 3)
    model = hashlib.sha256(b"1" * 64 + b"  config.json\n").hexdigest()
    fields = f"models/{model}/config.json".encode(), b"1" * 64
    yield name, b"F\2" + b"".join(len(field).to_bytes(4) + field for field in fields) + entries
    yield name, entries[:3000]
    yield "", segment[:200]
    yield "", page


def checkpoints():
    yield [b"\x28\xb5\x2f\xfd\x20\x05\x29\x00\x00hello"]  # a zstd frame
    yield ["\x010123456789abcdefrcpt-1\0" + "box " * 40]
    for name in ["checkpoint", "proofs/0", "proofs/21", "consistency/10", "records/0.json"]:
        yield [(BUNDLE / name).read_bytes()]
    note, trust = (RELEASE / "checkpoint").read_text(), (RELEASE / "trust.jsonl").read_text()
    yield ["\ufeff" + note.replace("\n", "\r\n")]
    yield ["fuzz\n" + note.split("\n\n")[0].split("\n", 1)[1] + "\nan extension\n"]
    yield [trust + json.dumps(json.loads(trust) | {"until": note})]
    for name in ["granted", "root.jsonl"]:  # from `log checkpoint` and `log key`, with a root key
        yield [(ROOT / "tests/fuzz/anchor" / name).read_bytes()]
    yield ["\x02a term 1\x01\x05\x01b term 2\x7f"]  # a cell of the search index
    log = {"vkey": json.loads(trust)["vkey"], "size": 3, "root": "ab" * 32}
    history = {"policies": {"p@1": "x"}, "holds": {"a": True}, "standing": {"h": {}}, "closed": {}}
    store = {"verified": "2026-01-31", "last_record_time": "2026-01-30", "records": 3, "runs": 0}
    store["verified_since"] = store["verified"]
    store |= {"logs": [log], "open": [{"log": 0, "index": 2}], "history": history}
    yield [{"format": 1, "verified_stores": {"/no store": store}}]
    zeros = base64.b64encode(bytes.fromhex("302e020100300506032b657004220420") + bytes(32)).decode()
    yield [f"-----BEGIN PRIVATE KEY-----\n{zeros}\n-----END PRIVATE KEY-----\n"]


def keys():
    """The private key is the number 1."""
    der = "3041020100301306072a8648ce3d020106082a8648ce3d030107042730250201010420" + f"{1:064x}"
    text = base64.b64encode(bytes.fromhex(der)).decode()
    key = f"-----BEGIN PRIVATE KEY-----\n{text}\n-----END PRIVATE KEY-----\n"
    reason = f'verbatim/reason/v1\n{"0" * 64}\n{{"reason":"asked"}}'
    named = {"name": "reason", "digest": {"sha256": hashlib.sha256(reason.encode()).hexdigest()}}
    [erasure] = of_kind("erasure")

    def erased_by(origin):
        predicate = erasure["predicate"] | {"origin": origin, "receipts": ["erased"]}
        return erasure | {"subject": [named], "predicate": predicate}

    key_id = hashlib.sha256(b"next\n" + FORGER_KEY).hexdigest()[:8]
    closing = {"origin": "fuzz", "index": "1", "start": "0", "time": erasure["predicate"]["time"]}
    closing["successor"] = f"next+{key_id}+{base64.b64encode(FORGER_KEY).decode()}"
    handover = erasure | {"predicateType": "urn:verbatim:close:v1", "predicate": closing}
    for origin in "fuzz", "next":
        yield key, erased_by(origin), reason, handover, "", *log_of([0])
    for which, size in enumerate([71, 65, *[40] * 8]):
        yield key, erased_by("next"), reason, handover, str(which) + "\4" * size, "", *log_of([0])


def responses():
    for result in of_kind("result")[:-1]:
        opened = {name: (salt, text) for name, salt, text in openings_of(result)}
        if "output" not in opened:
            continue
        signed = result | {"predicate": result["predicate"] | {"origin": "fuzz"}}
        audit = {"receipt": "@RECEIPT@", "salts": {"output": opened["output"][0]}}
        audit |= {key: result["predicate"][key] for key in ["id", "mode", "seed"]}
        head = {"id": audit["id"], "usage": {"completion_tokens": 2}}
        scores = {"tokens": ["a"], "top_logprobs": [{"a": -1, "b": -2}]}
        bits = {"fingerprint": "ab" * 32, "token_ids": [1], "prompt_token_ids": [2]}
        choices = json.loads(opened["output"][1])["choices"]
        choices = [each | bits | {"logprobs": scores} for each in choices]
        yield "response", head | {"choices": choices, "audit": audit}, signed
    copied = {name: {"salt": salt, "content": text} for name, (salt, text) in opened.items()}
    copied = {name: copied[name] for name in ("request", "context", "output")}
    yield "response", {"id": audit["id"], "envelope": "@ENVELOPE@", "openings": copied}, signed
    yield from (("response", each, signed) for each in parts(audit))
    event = event_statement() | {"subject": signed["subject"][:2]}
    event["predicate"]["origin"] = "fuzz"
    yield "response", {"id": "event-1", "audit": {"receipt": "@RECEIPT@"}}, event
    call = {"index": 0, "id": "c", "type": "function", "function": {"name": "f", "arguments": "{"}}
    scores = {"content": [{"token": "a", "top_logprobs": [{"logprob": -1}, {"logprob": -2}]}]}
    deltas = [{"role": "assistant", "reasoning": "r"}, {"content": "a", "tool_calls": [call]}]
    chunks = [head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    chunks[-1]["audit"] = audit
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    yield "response", f": a comment\n{events}data: [DONE]\n\n", signed
    yield "response", "\n".join(map(json.dumps, chunks)), signed
    yield "response", chunks, signed
    yield "response", {"choices": [{"index": 0, "message": deltas[1], "logprobs": scores}]}
    head |= {"audit": audit, "prompt_token_ids": [[2, 3], [4]]}
    data = [{"index": 0, "embedding": [0.5, -1e-7]}, {"index": 1, "embedding": "AACAPwAAAMA="}]
    yield "response", head | {"data": data}, signed
    results = [{"index": 1, "relevance_score": 0.25, "document": {"text": "é"}}]
    yield "response", head | {"results": [*results, {"index": 0, "relevance_score": None}]}, signed


def parts(audit):
    """A response and a message, whole and as events, with each kind of part."""
    audit = audit | {"finish_reason": "tool_calls", "arguments": ['{"x":[1]}']}
    name, arguments = audit["id"], audit["arguments"][0]
    thought, text = {"type": "reasoning_text", "text": "r"}, {"type": "output_text", "text": "1"}
    items = [
        {"id": f"rs_{name}_0", "type": "reasoning", "content": [thought]},
        {"id": f"msg_{name}_1", "type": "message", "role": "assistant"}
        | {"content": [text | {"parsed": 1}]},
        {"id": f"fc_{name}_2", "type": "function_call", "call_id": "c", "namespace": "n"}
        | {"name": "f", "arguments": arguments},
    ]
    items = [item | {"status": "completed"} for item in items]
    whole = {"id": name, "object": "response", "status": "completed", "output": items}
    events = [{"type": "created", "response": {"id": name, "status": "in_progress"}}]
    for i, (item, part) in enumerate(zip(items, [thought, text, None], strict=True)):
        at = {"output_index": i, "item_id": item["id"]}
        empty = {"status": "in_progress"} | ({"content": []} if part else {"arguments": ""})
        kind, said = (
            (part["type"], part["text"]) if part else ("function_call_arguments", arguments)
        )
        events.append(at | {"type": "output_item.added", "item": item | empty})
        events.append(at | {"type": f"{kind}.delta", "delta": said, "snapshot": said})
        events.append(at | {"type": f"{kind}.done", "text" if part else "arguments": said})
        events += [at | {"type": "content_part.done", "part": part}] * bool(part)
        events.append(at | {"type": "output_item.done", "item": item})
    events.append({"type": "completed", "response": whole | {"audit": audit}})
    yield whole | {"audit": audit}
    yield [event | {"type": f"response.{event['type']}"} for event in events]

    call = {"type": "tool_use", "id": "c", "name": "f", "input": {"x": [1]}}
    blocks = [{"type": "thinking", "thinking": "r", "signature": name}, call]
    head, stop = {"id": name, "type": "message", "role": "assistant"}, {"stop_reason": "tool_use"}
    whole = head | stop | {"content": blocks, "audit": audit}
    start, delta = {"type": "content_block_start"}, {"type": "content_block_delta"}
    yield whole
    yield [
        {"type": "message_start", "message": head},
        start | {"index": 0, "content_block": blocks[0] | {"thinking": "", "signature": ""}},
        delta | {"index": 0, "delta": {"type": "thinking_delta", "thinking": "r"}},
        delta | {"index": 0, "delta": {"type": "signature_delta", "signature": name}},
        {"type": "content_block_stop", "index": 0},
        start | {"index": 1, "content_block": call | {"input": {}}},
        delta | {"index": 1, "delta": {"type": "input_json_delta", "partial_json": arguments}},
        {"type": "input_json", "partial_json": arguments, "snapshot": call["input"]},
        {"type": "content_block_stop", "index": 1, "content_block": call},
        {"type": "message_delta", "delta": stop, "audit": audit},
        {"type": "message_stop", "message": whole},
    ]


def shard_report(index, key, row, name, status):
    shard = {"format": 1, "index": index, "count": 2, "work": "w", "total": 2, "places": [index]}
    counts = {"matched": 1, "mismatched": 1, "skipped_as": {"erased": 0}, "level": "bits"}
    return {key: [row], "shard": shard | {"names": [name], "status": status}} | counts


def shard_reports():
    token = {"token": 1, "text": "a"}
    first_diff = {"kind": "token", "choice": 0, "position": 7, "margin": 0.4, "recorded": token}
    case = {"policy": "p@1", "status": "fail", "cause": "model", "message": "m", "diff": "-a\n+b\n"}
    case |= {"first_diff": first_diff, "evidence": "e", "changes": [{"what": "model"}]}
    case["fields"] = [{"choice": 0, "path": "a", "recorded": 1, "computed": [2]}]
    result = {"result": "mismatched", "reasons": {"bits": "at token 7"}}
    cases = [(case | {"custom_id": name}, f"{name} under p@1") for name in "ab"]
    results = [(result | {"id": name}, name) for name in "ab"]
    for key, rows in [("cases", cases), ("results", results)]:
        yield "shards", *(shard_report(i, key, *row, i) for i, row in enumerate(rows))
        good = [(row | {"status": "pass", "result": "matched"}, name) for row, name in rows]
        yield "shards", *(shard_report(i, key, *row, 0) for i, row in enumerate(good))
    step = {"changed": True, "before": "yes", "after": {"/a": [1]}, "margin": 0.4, "kind": "rerank"}
    step |= {"references": {"k": {"l": 1}}, "first_diff": first_diff, "caveats": ["fast"]}
    step["texts"] = {"question": "Is it?", "before": "yes, it is", "after": "no, it is"}
    steps = [step | {"id": "a"}, {"id": "b", "skipped": "refused", "reason": "too long"}]
    about = {"change": {"generation": {"model": "m"}}, "by": [{"key": "k.l"}], "fields": ["/a"]}
    parts = (shard_report(i, "results", row, row["id"], 0) for i, row in enumerate(steps))
    yield "shards", *(part | about for part in parts)


def whatif_reports():
    texts = {"question": "q", "before": "a", "after": "b"}
    row = {"changed": True, "before": "approve", "after": ["refuse"], "margin": 0.4, "texts": texts}
    row |= {"first_diff": {"choice": 0, "position": 4}, "references": {"case": "4711"}}
    rows = [row | {"id": "a", "caveats": ["date"]}, {"id": "b", "skipped": "erased", "reason": "r"}]
    summary = {"change": {"url": True}, "fields": ["/a"], "by": [{"key": "case"}], "log": "pass"}
    parts = [shard_report(i, "results", row, row["id"], 0) for i, row in enumerate(rows)]
    yield "shards", *(part | summary for part in parts)


def arm_results(mode, texts):
    def answer(text):
        figures = {"completion_tokens": 2, "latency_ms": 2.5 * len(text), "batch": 3}
        bits = {"fingerprint": text, "tokens": list(text), "margins": [0.5] * len(text)}
        return {"prompt": 0, "text": text, "finish_reason": "length"} | figures | bits

    lines = [{"format": 1, "name": mode, "mode": mode, "policy": "p@1", "transport": "http"}]
    for load, count in [(0, 1), (1, 2), (4, 2), (8, 2)]:
        figures = {"load": load, "round": 0, "tokens_per_s": 9.5 + load, "peak_kv_bytes": 64}
        lines.append(figures | {"answers": [answer(text) for text in texts[:count]]})
    return "".join(json.dumps(line) + "\n" for line in lines)


def saved_files():
    yield from responses()
    yield from shard_reports()
    yield from whatif_reports()
    yield "ab", arm_results("invariant", ["ab", "ab"]), arm_results("fast", ["ab", "acd"])
