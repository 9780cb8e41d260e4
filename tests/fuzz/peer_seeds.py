"""Seeds for what servers answer. Each is a list of the parts that its target takes."""

import base64
import hashlib
import json

from tests.fuzz import audit_seeds, request_seeds
from tests.harness import ROOT
from tools.tiny_models import FAMILIES, config_of, pooled

COMMIT = "c" * 40


def answer(first_line, body="", headers=()):
    """As tests/fuzz/peer.h has it. Each item of a list gets a line, where it can be mutated."""
    if isinstance(body, list):
        body = "[\n" + "\n,\n".join(map(json.dumps, body)) + "\n]"
    head = "".join(f"{name}: {value}\n" for name, value in dict(headers).items())
    return f"{first_line}\n{head}\n{body if isinstance(body, str) else json.dumps(body)}"


def listed(name):
    if name.endswith(".safetensors"):  # the size is taken from the entry
        return {"type": "file", "path": name, "oid": f"@/{name}", "lfs": {"oid": f"@/{name}"}}
    return {"type": "file", "path": name, "oid": f"@/{name}"}


def repository(files, own_entries=()):
    """The answers that one pull needs. The listing has two pages."""
    entries = {name: listed(name) for name in files} | {e["path"]: e for e in own_entries}
    folders = sorted({name.partition("/")[0] for name in files if "/" in name} - {".."})
    top = [entry for name, entry in entries.items() if name.partition("/")[0] not in folders]
    top += [{"type": "directory", "path": folder} for folder in folders]
    yield answer("200 /revision/", {"sha": COMMIT})
    yield answer("200 /tree/", top[:2], {"Link": '<https://hub.example/?cursor=2>; rel="next"'})
    yield answer("200 ?cursor=2", top[2:])
    for folder in folders:
        yield answer(f"200 /{folder}", [e for n, e in entries.items() if n.startswith(folder)])
    yield from (answer(f"200 /{name}", body) for name, body in files.items())


def hubs():
    text = {"tokenizer.json": "{}", "generation_config.json": "{}", "tokenizer_config.json": "{}"}
    small = {"config.json": config_of(FAMILIES["default"]), **text}
    whole = small | {
        "model.safetensors": "weights",
        "additional_chat_templates/tool_use.jinja": "t",
    }
    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    split = {"model.safetensors.index.json": index, "1.safetensors": "a", "2.safetensors": "b"}
    adapter = {"peft_type": "LORA", "r": 2, "target_modules": ["q_proj"]}
    bert = pooled.POOLED["bert"]
    tree = {"format_version": 1, "files": {"generation_config.json": {}}}
    cache = "\ufeffhf_x\r\n", COMMIT, tree
    yield *cache, *repository(whole), *repository(whole)
    yield (
        "~/$HOME/${HOME}",
        COMMIT + "\n",
        "",
        *repository(small | split | {"hf_quant_config.json": {}}),
    )
    escape = {"model.safetensors.index.json": {"weight_map": {"a": "../1.safetensors"}}}
    yield *cache, *repository(small | escape | {"../1.safetensors": "a"})
    yield *cache, *repository({"adapter_config.json": adapter, "adapter_model.safetensors": "w"})
    yield *cache, *repository(whole | {"config.json": bert.config} | bert.files)

    in_git = {"path": "tokenizer.json", "size": 2, "oid": hashlib.sha1(b"blob 2\0{}").hexdigest()}
    troubles = [
        answer("429 /revision/", "", {"RateLimit": '"api"; r=0; t=55'}),
        answer("503 /tree/", "busy", {"Retry-After": 2, "Content-Type": "text/plain"}),
        answer("200! /model.safetensors", "wei"),
        answer("206 /model.safetensors", "ghts", {"Content-Range": "bytes 3-6/7"}),
    ]
    yield *cache, *troubles, *repository(whole, [in_git])
    for code, cause in (401, "GatedRepo"), (404, "RevisionNotFound"):
        yield *cache, answer(f"{code} /", "", {"X-Error-Code": cause, "X-Error-Message": "No."})


def buckets():
    segment = (ROOT / "tests/fuzz/archive/segment").read_bytes()
    key = f"p/stores/{segment.splitlines()[1].decode()}/000000000001"

    def page(inside):
        return f"<ListVersionsResult>{inside}</ListVersionsResult>"

    def version(name):
        size = f"<Size>{len(segment)}</Size>"
        return f"<Version><Key>{key}</Key><VersionId>{name}</VersionId>{size}</Version>"

    more = f"<IsTruncated>true</IsTruncated><NextKeyMarker>{key}</NextKeyMarker>"
    more += "<NextVersionIdMarker>later</NextVersionIdMarker>"
    lock = {
        "x-amz-object-lock-mode": "COMPLIANCE",
        "x-amz-object-lock-retain-until-date": "2030-01-31T09:30:00.000Z",
        "x-amz-object-lock-legal-hold": "ON",
    }
    enabled = "<ObjectLockEnabled>Enabled</ObjectLockEnabled><Days>2</Days><Years>1</Years>"
    refusal = "<Error><Code>NoSuchBucket</Code><Message>a &amp; b</Message></Error>"
    yield (
        "s3://evidence/a/b",
        answer("200 object-lock", enabled),
        answer("200 /put", "", {"x-amz-version-id": "1"}),
        answer("200 /look", "", lock),
        answer("403 retention", refusal),
        answer("200 /retain", "", lock),
        answer("200! /hash", "by"),
        answer("206 /hash", "tes"),
        answer(
            "200 folders", page("<CommonPrefixes><Prefix>p/folders/a/</Prefix></CommonPrefixes>")
        ),
    )
    yield (
        "s3://evidence/stores/0123456789abcdef",
        answer("301 object-lock", refusal, {"x-amz-bucket-region": "eu-west-1"}),
        answer("503 /put"),
        answer("412 /put"),
        answer("200 stores", page(version("later") + more)),
        answer("200 key-marker", page(version("sound"))),
        answer("200 versionId=later", "other bytes", lock),
        answer("200 models", page("")),
    )


def signed_response(request, text):
    """The answer to exactly these bytes. Its signature is not checked."""
    [result, *_] = audit_seeds.of_kind("result")
    choice = {"index": 0, "text": text, "finish_reason": "length"}
    contents = {"request": request, "output": {"choices": [choice]}}
    salt, subjects = "0" * 64, {each["name"]: each for each in result["subject"]}
    for name, content in contents.items():
        opening = f"verbatim/{name}/v1\n{salt}\n{json.dumps(content, separators=(',', ':'))}"
        subjects[name] = {
            "name": name,
            "digest": {"sha256": hashlib.sha256(opening.encode()).hexdigest()},
        }
    predicate = result["predicate"] | {"policy": {"id": "default@1", "digest": "sha256:" + salt}}
    statement = result | {"subject": list(subjects.values()), "predicate": predicate}
    envelope = json.loads((audit_seeds.BUNDLE / "records/0.json").read_text())
    envelope["payload"] = base64.b64encode(json.dumps(statement).encode()).decode()
    receipt = base64.b64encode(json.dumps(envelope, separators=(",", ":")).encode()).decode()
    scores = {"tokens": list(text), "top_logprobs": [{"a": -1, "b": -2}] * len(text)}
    bits = {"fingerprint": "ab" * 32, "token_ids": list(text.encode()), "prompt_token_ids": [2]}
    audit = {"receipt": receipt, "salts": dict.fromkeys(contents, salt)}
    return {
        "id": predicate["id"],
        "choices": [choice | bits | {"logprobs": scores}],
        "audit": audit,
    }


def servers():
    models = answer("200 /models", {"data": [{"id": "m", "kind": "generation", "digest": "d"}]})
    case = {"prompt": "a", "seed": 1}
    sent = case | {"model": "m", "user": "golden", "return_token_ids": True, "logprobs": 2}
    first, second = (answer("200 completions", signed_response(sent, t)) for t in ("ab", "ac"))
    suite = {"custom_id": "a", "body": case}
    refused = answer("400 completions", {"error": {"message": "No."}})
    yield suite, models, models, first, second
    yield suite, models, models, first, refused
    policies = answer("200 /policies", request_seeds.POLICIES)
    message = {"role": "assistant", "content": '{"a":[1]}'}
    scores = {"content": [{"token": "{", "bytes": [123], "top_logprobs": [{"logprob": -1}]}]}
    chat = {
        "choices": [{"index": 0, "message": message, "finish_reason": "stop", "logprobs": scores}]
    }
    for i, records in enumerate(audit_seeds.bundles()):
        given = [models, policies][: 1 + i % 2]
        yield "/a/0" * (i % 3 == 0), *given, answer("200 chat", chat), first, "", *records
