"""Requests to embed and to rerank, on tiny models. tests/accuracy checks the numbers."""

import base64
import copy
import hashlib
import json
import shutil
import struct

import openai
import pytest

from tests.app.server.harness import SHORT, Server
from tests.harness import Verbatim, predicate, write_json_lines, write_policies
from tests.request.openai_schemas import validator

EMBED, RERANK = "/v1/embeddings", "/v1/rerank"
TEXTS = ["the quick fox", "one more time", "a"]
RANK = {"query": "the fox", "documents": [*TEXTS, TEXTS[0]]}
LIMIT, WIDTH = 400, 96  # of the tiny BERT
CLS, SEP = 2, 3


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_models):
    """Its default route is for chats: it names their model, and sets what they may do."""
    program = Verbatim(tmp_path_factory.mktemp("pooled"))
    chat = tiny_models()
    policy = {
        "defaults": {"temperature": 0.5, "truncate_prompt_tokens": 4},
        "locked": ["temperature", "truncate_prompt_tokens"],
        "schema": {"type": "object"},
        "require": {"model_digest": program("pull", chat, "--json").ok().json()["model_digest"]},
    }
    policies = write_policies(program.folder / "policies.json", {"chat@1": policy}, "default")
    flags = ["--policies", policies, "--served-model-name", "chat"]
    for name, family in {"embed": "bert", "rank": "bert_reranker"}.items():
        flags += ["-m", tiny_models(family), "--served-model-name", name]
    with Server(program, chat, *flags) as running:
        yield running


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=server.url + "/v1", api_key="unused", max_retries=0) as opened:
        yield opened


def packed(values):
    return struct.pack(f"<{len(values)}f", *values)


def vectors(response):
    """As their bytes."""
    found = [item["embedding"] for item in response["data"]]
    return [base64.b64decode(v) if isinstance(v, str) else packed(v) for v in found]


def ids(server, path, body):
    return server(path, body | {"return_token_ids": True}).json()["prompt_token_ids"]


def test_every_form_of_input_and_of_output_gives_the_same_bits(server):
    whole = server(EMBED, {"input": TEXTS, "return_token_ids": True}).json()
    want, tokens = vectors(whole), whole["prompt_token_ids"]
    assert len(set(want)) == len(TEXTS) and len(want[0]) == 4 * WIDTH
    assert whole["usage"] == dict.fromkeys(["prompt_tokens", "total_tokens"], len(sum(tokens, [])))
    assert vectors(server(EMBED, {"input": TEXTS, "encoding_format": "base64"}).json()) == want
    assert vectors(server(EMBED, {"input": tokens}).json()) == want
    assert vectors(server(EMBED, {"input": TEXTS[1]}).json()) == want[1:2]
    assert vectors(server(EMBED, {"input": tokens[1]}).json()) == want[1:2]


def test_a_response_fits_openais_schema(server, shared):
    validator(shared)("CreateEmbeddingResponse", server(EMBED, {"input": TEXTS}).json())


def test_dimensions_cut_a_vector_before_it_is_normalised(client):
    whole, cut = (
        client.embeddings.create(model="embed", input=TEXTS[0], **more).data[0].embedding
        for more in ({}, {"dimensions": 8})
    )
    length = sum(value**2 for value in whole[:8]) ** 0.5
    assert cut == pytest.approx([value / length for value in whole[:8]], abs=1e-6)


def test_results_come_best_first_and_ties_by_index(server):
    results = server(RERANK, RANK).json()["results"]
    score = {result["index"]: result["relevance_score"] for result in results}
    assert score[0] == score[3] and len(set(score.values())) == 3
    assert list(score) == sorted(range(4), key=lambda i: (-score[i], i))
    assert [r["document"] for r in results] == [{"text": RANK["documents"][i]} for i in score]
    objects = [{"text": text} for text in RANK["documents"]]
    for path in ("/rerank", "/v2/rerank"):
        assert server(path, RANK | {"documents": objects}).json()["results"] == results
    best = server(RERANK, RANK | {"top_n": 2, "return_documents": False}).json()["results"]
    assert best == [{"index": i, "relevance_score": score[i]} for i in list(score)[:2]]


def test_a_named_prompt_goes_before_the_text(server):
    named = {"input": "a fox", "prompt_name": "query"}
    written = {"input": "Find the answer: a fox"}
    assert ids(server, EMBED, named) == ids(server, EMBED, written)
    # This model's mean leaves a named prompt out.
    assert vectors(server(EMBED, named).json()) != vectors(server(EMBED, written).json())


def test_the_default_prompt_and_lower_case_are_the_models(verbatim, tiny_models):
    bare = {"prompt_name": "document"}
    bodies = [{"input": "ÉA Fox"}, bare | {"input": "find the answer: éa fox"}]
    bodies += [bare | {"input": "éa fox"}, bare | {"input": " éa fox"}]
    found = [vectors(r)[0] for r in verbatim.answers(tiny_models("xlm_roberta"), bodies)]
    assert found[0] == found[1] and len(set(found)) == 3


def test_a_document_cannot_forge_a_separator(server):
    (tokens,) = ids(server, RERANK, {"query": "a [SEP]", "documents": ["[CLS] b [SEP] c"]})
    assert (tokens.count(CLS), tokens.count(SEP)) == (1, 2)


def test_text_that_is_too_long_is_refused_unless_it_is_to_be_cut(server):
    fits, long = "a " * (LIMIT - 2), "a " * (LIMIT - 2) + "b"
    error = server(EMBED, {"input": [fits, long]}).error(400, "context_length_exceeded")
    assert error["param"] == "input[1]"
    assert f"{LIMIT + 1} tokens, and the limit is {LIMIT}" in error["message"]
    cut = {"input": long, "truncate_prompt_tokens": -1}
    assert ids(server, EMBED, cut) == ids(server, EMBED, {"input": fits})
    short = {"input": "a b c", "truncate_prompt_tokens": 4}
    assert ids(server, EMBED, short) == ids(server, EMBED, {"input": "a b"})
    assert ids(server, EMBED, short | {"input": [5, 6, 7, 8, 9]}) == [[5, 6, 7, 8]]
    huge = server(EMBED, {"input": "a " * 50_000}).error(400, "context_length_exceeded")
    assert "100000 bytes" in huge["message"]
    assert ids(server, EMBED, {"input": " " * 100_000}) == [[CLS, SEP]]


def test_a_large_text_is_judged_by_all_of_it_unless_its_start_is_too_long(server):
    sparse = " " * 600_000 + "a " * (LIMIT - 2)
    assert len(ids(server, EMBED, {"input": sparse})[0]) == LIMIT
    assert ids(server, EMBED, {"input": "é" * 300_000 + " a"}) == ids(
        server, EMBED, {"input": "é" * 300 + " a"}
    )
    server(EMBED, {"input": sparse + "a " * 9}).error(400, "context_length_exceeded")


def test_the_longer_text_of_a_pair_is_cut(server):
    pair = {"query": "a b", "documents": ["c", "d " * 600]}
    error = server(RERANK, pair).error(400, "context_length_exceeded")
    assert error["param"] == "documents[1]" and "605 tokens" in error["message"]
    cut = ids(server, RERANK, pair | {"truncate_prompt_tokens": 8})
    assert cut == ids(server, RERANK, pair | {"documents": ["c", "d d d"]})


@pytest.mark.parametrize(
    "side, direction, kept",
    [("left", "Right", "b c"), (None, "Left", "b c"), ("right", "Left", "a b")],
)
def test_a_tokenizer_may_ask_to_lose_the_start(verbatim, tiny_models, side, direction, kept):
    model = shutil.copytree(tiny_models("bert"), verbatim.folder / "model")
    for name, change in {
        "tokenizer_config.json": {"truncation_side": side} if side else {},
        "tokenizer.json": {"truncation": {"direction": direction}},
    }.items():
        (model / name).write_text(json.dumps(json.loads((model / name).read_text()) | change))
    bodies = [{"input": "a b c", "truncate_prompt_tokens": 4}, {"input": kept}]
    cut, whole = map(vectors, verbatim.answers(model, bodies))
    assert cut == whole


def test_a_decoders_score_passes_over_padding_at_the_end(verbatim, tiny_models):
    body = {"query": "a", "documents": ["b", ""], "return_token_ids": True}
    (plain,) = verbatim.answers(tiny_models("qwen3_reranker"), [body])
    pair, alone = plain["prompt_token_ids"]
    (padded,) = verbatim.answers(tiny_models("qwen3_reranker", pad_token_id=pair[-1]), [body])
    assert padded["prompt_token_ids"] == [pair[:-1], alone[:-2]]


def test_a_text_with_nothing_after_a_prompt_that_is_not_pooled_is_refused(
    verbatim, tiny_models, tmp_path
):
    model = shutil.copytree(tiny_models("mistral_embedding"), tmp_path / "model")
    pooling = model / "1_Pooling/config.json"
    pooling.write_text(json.dumps(json.loads(pooling.read_text()) | {"include_prompt": False}))
    tokenizer = model / "tokenizer.json"  # which would add a last token
    tokenizer.write_text(json.dumps(json.loads(tokenizer.read_text()) | {"post_processor": None}))
    body = json.dumps({"input": "", "prompt_name": "query"})
    refused = verbatim("run", "-m", model, "--input", "-", stdin=body)
    refused.fails(2, "no tokens after the model's prompt")


REFUSED = [
    (EMBED, {"input": []}, "input", "must be a string"),
    (EMBED, {"input": {"text": "a"}}, "input", "must be a string"),
    (EMBED, {"input": ["a", [5]]}, "input[1]", "must be a string"),
    (EMBED, {"input": [[5], "a"]}, "input[1]", "must be a list"),
    (EMBED, {"input": [[5], []]}, "input[1]", "no tokens"),
    (EMBED, {"input": [5, 10**6]}, "input", "item 1 is not a token id"),
    (EMBED, {"input": ["a"] * 2049}, "input", "2048"),
    (EMBED, {"input": "a", "dimensions": WIDTH + 1}, "dimensions", f"1 to {WIDTH}"),
    (EMBED, {"input": "a", "encoding_format": "int8"}, "encoding_format", "float, base64"),
    (EMBED, {"input": "a", "prompt_name": "x"}, "prompt_name", "query, document"),
    (EMBED, {"input": [5], "prompt_name": "query"}, "prompt_name", "is for text"),
    (EMBED, {"input": "a", "truncate_prompt_tokens": 0}, "truncate_prompt_tokens", "no prompt"),
    (EMBED, {"input": "a", "truncate_prompt_tokens": 401}, "truncate_prompt_tokens", "to 400"),
    (EMBED, {"input": "a", "stream": True}, "stream", "not supported"),
    (EMBED, {"input": "a", "seed": 1}, "seed", "does not belong in an embeddings request"),
    (EMBED, {"input": "a", "top_n": 1}, "top_n", "unknown"),
    (RERANK, {"documents": ["a"]}, "query", "must be a string"),
    (RERANK, RANK | {"documents": "a"}, "documents", "must be a list"),
    (RERANK, RANK | {"documents": []}, "documents", "from 1 to 2048"),
    (RERANK, RANK | {"documents": [{"text": "a", "title": "b"}]}, "documents[0]", "only `text`"),
    (RERANK, RANK | {"top_n": -1}, "top_n", "whole number"),
    (RERANK, RANK | {"max_tokens_per_doc": 9}, "max_tokens_per_doc", "truncate_prompt_tokens"),
    (EMBED, {"input": "a", "model": "chat"}, "model", "this one generates text"),
    (EMBED, {"input": "a", "model": "rank"}, "model", "it takes `query` (/v1/rerank)"),
    (RERANK, RANK | {"model": "embed"}, "model", "it takes `input` (/v1/embeddings)"),
]


@pytest.mark.parametrize("path, body, param, words", REFUSED)
def test_a_refusal_names_its_field(server, path, body, param, words):
    error = server(path, body).error(400)
    assert error["param"] == param and words in error["message"]


def test_a_policy_for_chats_is_named_and_changes_nothing(server, verbatim, tiny_models):
    served = server(EMBED, {"input": TEXTS, "stream": False, "metadata": {"case": "1"}}).json()
    assert predicate(served)["policy"]["id"] == "chat@1"
    assert vectors(served) == vectors(verbatim.answers(tiny_models("bert"), [{"input": TEXTS}])[0])


def test_a_policy_that_names_one_embedder_refuses_another(verbatim, tiny_models):
    named, other = tiny_models("bert"), tiny_models("xlm_roberta")
    digest = verbatim("pull", named, "--json").ok().json()["model_digest"]
    entry = {"p@1": {"require": {"model_digest": digest}}}
    policies = write_policies(verbatim.folder / "policies.json", entry, "default")
    with Server(verbatim, named, "-m", other, "--policies", policies) as server:
        assert server(EMBED, {"input": "a", "model": named.name}).json()["data"]
        error = server(EMBED, {"input": "a", "model": other.name}).error(400)
    assert "requires another model" in error["message"]


# ---- Saved responses ----


def verify(server, tmp_path, text):
    (saved := tmp_path / "saved.json").write_text(text)
    return server.verbatim("verify", saved, "--trust", server.verbatim.trust_file())


@pytest.mark.parametrize("form", [openai.omit, "float", "base64"])
@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # the client types base64 as a list
def test_what_the_client_saves_verifies(server, client, tmp_path, form):
    response = client.embeddings.create(model="embed", input=TEXTS, encoding_format=form)
    assert response.id == response.audit["id"]
    verify(server, tmp_path, response.model_dump_json(indent=2)).ok()


def nudge(holder, key):
    """By the least step."""
    (bits,) = struct.unpack("<I", packed([holder[key]]))
    (holder[key],) = struct.unpack("<f", struct.pack("<I", bits ^ 1))


def swap(items, key):
    items[0][key], items[1][key] = items[1][key], items[0][key]


EDITS = {
    EMBED: [
        lambda r: nudge(r["data"][2]["embedding"], WIDTH - 1),
        lambda r: r["data"][0]["embedding"].pop(),
        lambda r: swap(r["data"], "embedding"),
        lambda r: swap(r["data"], "index"),
        lambda r: r["data"].pop(),
        lambda r: r.update(results=[{"index": 0, "relevance_score": 1}]),
    ],
    RERANK: [
        lambda r: nudge(r["results"][3], "relevance_score"),
        lambda r: swap(r["results"], "index"),
        lambda r: r["results"].reverse(),
        lambda r: r["results"].pop(0),
        lambda r: r["results"][0]["document"].update(text="another"),
        lambda r: r["results"][0]["document"].update(title="another"),
    ],
}


@pytest.mark.parametrize("path, body", [(EMBED, {"input": TEXTS}), (RERANK, RANK)])
def test_an_edited_response_does_not_verify(server, tmp_path, path, body):
    response = server(path, body).json()
    verify(server, tmp_path, json.dumps(response)).ok()
    for edit in EDITS[path]:
        edit(edited := copy.deepcopy(response))
        verify(server, tmp_path, json.dumps(edited)).fails(1)


def spelled(score):
    """As docs/spec/audit-format.md has it. `repr` lays digits out in that way."""
    roundings = (float(f"{struct.unpack('<f', packed([score]))[0]:.{n}g}") for n in range(6, 10))
    return repr(next(r for r in roundings if packed([r]) == packed([score])))


def test_the_specification_is_enough_to_rebuild_an_output(server, tmp_path):
    def digest(content):
        return f'"sha256:{hashlib.sha256(content).hexdigest()}"'

    def item(index, **members):
        return f'{{"index":{index}' + "".join(f',"{k}":{v}' for k, v in members.items()) + "}"

    def check(response, key, items):
        output = f'{{"{key}":[{",".join(items)}]}}'
        opening = f"verbatim/output/v1\n{response['audit']['salts']['output']}\n{output}"
        statement = json.loads(base64.b64decode(response["audit"]["receipt"]))["payload"]
        signed = {"sha256": hashlib.sha256(opening.encode()).hexdigest()}
        subjects = json.loads(base64.b64decode(statement))["subject"]
        assert {"name": "output", "digest": signed} in subjects
        said = verify(server, tmp_path, json.dumps(response)).ok().stdout
        assert "scores and documents" in said and "finish reasons" not in said

    embedded = server(EMBED, {"input": TEXTS}).json()
    check(embedded, "data", [item(i, embedding=digest(v)) for i, v in enumerate(vectors(embedded))])
    for shown in (True, False):
        documents = [f"é {i}" for i in range(60)]
        body = {"query": "a", "documents": documents, "top_n": 50, "return_documents": shown}
        ranked, items = server(RERANK, body).json(), []
        for r in ranked["results"]:
            more = {"document": digest(documents[r["index"]].encode())} if shown else {}
            items.append(item(r["index"], relevance_score=spelled(r["relevance_score"]), **more))
        check(ranked, "results", items)


# ---- run ----


def test_run_prints_a_texts_vector(verbatim, tiny_models):
    model = ("-m", tiny_models("bert"))
    plain = verbatim("run", *model, "-", stdin=TEXTS[0]).ok()
    whole = verbatim("run", *model, TEXTS[0], "--json", "--metadata", "case=1").ok().json()
    assert plain.json() == whole["data"][0]["embedding"] and "receipt rcpt-" in plain.stderr
    verbatim("run", *model, "a", "--temperature", 0).fails(2, "temperature does not belong")
    verbatim("run", *model, "a", "--system", "b").fails(2, "--system is for a chat")
    verbatim("run", "-m", tiny_models("bert_reranker"), "a").fails(2, "--input")


def test_a_file_takes_bodies_and_batch_lines_even_block_by_block(verbatim, tiny_models):
    lines = [RANK, {"custom_id": "b", "url": RERANK, "body": RANK}, SHORT, {"input": "a"}]
    requests = write_json_lines(verbatim.folder / "requests.jsonl", lines)
    command = ("run", "-m", tiny_models("bert_reranker"), "--input", requests)
    plain, batched, *refused = verbatim(*command).fails(2, "2 of 4").json_lines()
    assert batched["custom_id"] == "b" and batched["results"] == plain["results"]
    assert all("this one reranks documents" in line["error"]["message"] for line in refused)
    swept = verbatim(*command, "--max-memory", "1G").fails(2, "block by block").json_lines()
    assert swept[0]["results"] == plain["results"]


@pytest.mark.full
def test_refusing_a_huge_text_takes_little_more_memory_than_reading_it(verbatim, tiny_models):
    def peak(words, **more):
        body = {"input": "É " * (2 << 20), **more}
        (path := verbatim.folder / "huge.json").write_text(json.dumps(body, ensure_ascii=False))
        result, most = verbatim.measured("run", "-m", tiny_models("bert"), "--input", path)
        assert result.status == 2 and words in result.stdout
        return most

    assert peak("too long") < peak("dimensions", dimensions=0) + (16 << 20)


def test_vectors_count_against_the_memory_for_requests(verbatim, tiny_models):
    wide = tiny_models("bert_masked", hidden_size=1024, num_attention_heads=16, num_hidden_layers=1)
    bodies = [{"input": [[5]] * 2048}, {"input": [[5]] * 2, "dimensions": 8}]
    command = ("run", "-m", wide, "--input", "-", "--max-request-memory", "32M")
    result = verbatim(*command, stdin=json.dumps(bodies)).fails(2, "--max-request-memory")
    assert ["data" in line for line in result.json_lines()] == [False, True]
