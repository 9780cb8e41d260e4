"""From rows of logits to choices, as docs/spec/arithmetic.md has it, and so from a job to its
trace."""

import base64
import hashlib
import json
import math
import struct

import numpy as np

from tests.kernels_invariant.specification import F32, F64, exp, log64, xxh64
from tests.kernels_invariant.specification_blocks import Forward, lifted

PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
ALPHABET = {chr(byte): byte for byte in PRINTABLE}
ALPHABET |= {chr(0x100 + i): byte for i, byte in enumerate(sorted({*range(256)} - {*PRINTABLE}))}
unbase = base64.b64decode


def tokens_of(folder, job):
    """Each one's bytes and whether it is special, under a ByteLevel decoder (tokens.md)."""
    file = json.loads((folder / "tokenizer.json").read_text())
    tokens = [(b"", False)] * job["architecture"]["vocab"]
    for spelling, number in file["model"]["vocab"].items():
        tokens[number] = bytes(ALPHABET[c] for c in spelling), False
    for added in file["added_tokens"]:
        tokens[added["id"]] = added["content"].encode(), added["special"]
    for respelled in job.get("respellings", []):
        tokens[respelled["token"]] = unbase(respelled["bytes"]), respelled["special"]
    return tokens


def whole(share):
    return (np.asarray(share, F32).astype(F64) * 2**40).astype(np.int64)


def row_hash(row):
    tiles = [xxh64(row[i : i + 1024] + F32(0), "<f4") for i in range(0, len(row), 1024)]
    return struct.pack("<Q", xxh64(tiles, "<u8")).hex()


def logprobs_digest(rows, tokens, alternatives):
    digest = hashlib.sha256()
    for row, token in zip(rows, tokens, strict=True) if alternatives >= 0 else []:
        total = int(whole(exp(row - row.max())).sum())
        logprobs = ((row - row.max()) - F32(log64(total * 2.0**-40))) + F32(0)
        ranked = np.argsort(-row, kind="stable").tolist()
        digest.update(struct.pack("<fi", logprobs[token], ranked.index(token) + 1))
        for other in ranked[:alternatives]:
            digest.update(struct.pack("<if", other, logprobs[other]))
    return f"sha256:{digest.hexdigest()}"


def draw(row, rules, mask, prompt, sample, output):
    """None if no token is left."""
    row, largest = row.copy(), np.finfo(F32).max
    for entry in rules["bias"]:
        row[entry["token"]] += F32(entry["bias"])
    for token in {*prompt, *output}:
        penalty, n = F32(rules["repetition_penalty"]), output.count(token)
        row[token] = row[token] / penalty if row[token] > 0 else row[token] * penalty
        if n:
            row[token] -= F32(rules["frequency_penalty"]) * F32(n)
            row[token] -= F32(rules["presence_penalty"])
    row = np.where(mask, np.clip(row, -largest, largest), F32(-np.inf))
    best = np.argsort(-row, kind="stable")[: rules["top_k"] or None]
    if not mask.any() or not rules["temperature"]:
        return int(best[0]) if mask.any() else None
    weights = whole(exp((row - row.max()) / F32(rules["temperature"])))
    weights[weights < whole(rules["min_p"])] = 0
    wanted = -(-int(weights[best].sum()) * int(whole(rules["top_p"])) >> 40)
    kept = np.sort(best[: np.searchsorted(weights[best].cumsum(), wanted) + 1])
    u = xxh64([int(rules["seed"]), xxh64(prompt, "<i4"), sample, len(output)], "<u8")
    point = u * int(weights[kept].sum()) >> 64
    return int(kept[np.searchsorted(weights[kept].cumsum(), point, side="right")])


def choice_entry(tokens, rows, finish, text=b"", stop_token=-1, stop_string=-1):
    return {
        "tokens": tokens,
        "hashes": "".join(map(row_hash, rows)),
        "text": base64.b64encode(text).decode(),
        "finish": finish,
        "stop_token": stop_token,
        "stop_string": stop_string,
    }


class Output:
    """A choice's tokens so far, and what follows from them. `language` lists the texts of the job's
    grammar, whose bytes are not read."""

    def __init__(self, job, vocabulary, language):
        self.job, self.vocabulary, self.language, self.tokens = job, vocabulary, language, []

    def text(self, n=None):
        own = (self.vocabulary[token] for token in self.tokens[:n])
        return b"".join(text for text, special in own if self.job["keep_special"] or not special)

    def reasoning(self):
        """The tokens inside it, and those after it, which are None while it is open."""
        rules, tokens = self.job["reasoning"], self.tokens
        opens = not rules["open"] and tokens[:1] == [rules["start_token"]]
        if rules["end_token"] < 0 or not (rules["open"] or opens):
            return [], tokens
        inside = tokens[opens:]
        if rules["end_token"] not in inside:
            return inside, None
        return [], inside[inside.index(rules["end_token"]) + 1 :]

    def rests(self):
        """What the grammar allows after the bytes that it has read."""
        read = b"".join(self.vocabulary[token][0] for token in self.reasoning()[1])
        read = unbase(self.job.get("grammar_prefix", "")) + read
        return [text.removeprefix(read) for text in self.language if text.startswith(read)]

    def grammars_tokens(self):
        starts = {rest[:n] for rest in self.rests() for n in range(1, len(rest) + 1)}
        return np.array([text in starts and not special for text, special in self.vocabulary])

    def forced_by_text(self):
        rules, n = self.job.get("text_budget", {"end": ""}), len(self.tokens)
        if not rules["end"] or unbase(rules["end"]) in self.text():
            return None
        opened = [self.text(s).removeprefix(b" ") for s in range(n + 1)]
        s = next(
            (s for s in range(n + 1) if opened[s].startswith(unbase(rules["start"]))), math.inf
        )
        if n < s + rules["tokens"]:
            return None
        closing = rules["closing"]
        k = max(k for k in range(min(len(closing), n + 1)) if self.tokens[n - k :] == closing[:k])
        return (
            None if self.job["grammar"] and not self.grammars_tokens()[closing[k]] else closing[k]
        )

    def mask(self):
        job, (inside, after), ids = self.job, self.reasoning(), np.arange(len(self.vocabulary))
        stops, rules = job["stop"]["tokens"], job["reasoning"]
        if after is None and 0 <= rules["budget"] <= len(inside):
            return ids == rules["end_token"]
        if (forced := self.forced_by_text()) is not None:
            return ids == forced
        mask = ids >= 0
        if job["grammar"] and after is not None:
            mask = self.grammars_tokens()
            mask[stops] = b"" in self.rests()
            if not self.tokens and rules["end_token"] >= 0:
                mask |= ids == rules["start_token"]
        if len(self.tokens) < job["stop"]["min_tokens"] or (job["grammar"] and after is None):
            mask[stops] = False
        mask[job.get("banned", [])] = False
        return mask & np.isin(ids, job["sampling"]["allowed"] or ids)

    def end(self):
        """After its last token: how it ends, as choice_entry takes that; or None."""
        rules, before, text = self.job["stop"], self.text(-1), self.text()
        if self.tokens[-1] in rules["tokens"]:
            return {"finish": "stop", "text": before, "stop_token": self.tokens[-1]}
        strings = [*map(unbase, rules["strings"])] * (len(self.tokens) > rules["min_tokens"])
        for cut in range(len(before) + 1, len(text) + 1):
            if found := max((s for s in strings if text[:cut].endswith(s)), key=len, default=None):
                kept = text[: cut if rules["keep_string"] else cut - len(found)]
                return {"finish": "stop", "text": kept, "stop_string": strings.index(found)}
        if self.job["grammar"] and self.reasoning()[1] and not any(self.rests()):
            return {"finish": "stop", "text": text}
        return (
            {"finish": "length", "text": text} if len(self.tokens) == rules["max_tokens"] else None
        )


class Run:
    """`guesses` are tokens that each choice may have. They only save passes."""

    def __init__(self, job, files, profile, language=(), guesses=()):
        self.job, self.files, self.profile, self.language = job, files, profile, language
        self.architecture = (lifted if job["version"] == 1 else dict)(job["architecture"])
        self.guesses = dict(enumerate(guesses))

    def forward(self, *sequence):
        return Forward(self.architecture, self.files, self.profile, *sequence)

    def choice(self, prompt, sample, guess):
        """Its entry in the trace, and its rows."""
        output = Output(self.job, tokens_of(self.files.folder, self.job), self.language)
        tokens, rows, logits, end = output.tokens, [], [], None
        while end is None:
            n = len(tokens)
            if n >= len(logits) or tokens != guess[:n]:
                guess = guess if tokens == guess[:n] else tokens.copy()
                forward = self.forward(prompt + guess)
                logits = forward.logits(len(prompt) - 1)
            is_sound = not forward.flagged[: len(prompt) + n].any() and np.isfinite(logits[n]).all()
            asked = logits[n], self.job["sampling"], output.mask(), prompt, sample, tokens
            if not is_sound or (token := draw(*asked)) is None:
                return choice_entry(tokens, rows, "failed", output.text()), rows
            tokens.append(token)
            rows.append(logits[n])
            end = output.end()
        return choice_entry(tokens, rows, **end), rows

    def pooled(self):
        """Each prompt's values, or None."""
        rules, prompts = self.job.get("pooling", {}), self.job["prompts"]
        parts = rules.get("second_parts") or map(len, prompts)
        return [self.forward(*both).pooled(**rules) for both in zip(prompts, parts, strict=True)]

    def choices(self):
        job = self.job
        if self.architecture["head"]["type"] != "logits":
            for values in self.pooled():
                ending = ([], "failed") if values is None else ([values], "stop")
                yield choice_entry([], *ending), []
            return
        for number in range(len(job["prompts"]) * job["samples"]):
            prompt, sample = divmod(number, job["samples"])
            yield self.choice(job["prompts"][prompt], sample, self.guesses.get(number, []))

    def trace(self):
        job, choices = self.job, [*self.choices()]
        prompts = job["prompts"] if job["prompt_logprobs"] >= 0 else []
        scored = [(self.forward(prompt[:-1]).logits(0), prompt[1:]) for prompt in prompts]
        return {
            "version": 1,
            "choices": [entry for entry, _ in choices],
            "choice_logprobs": [
                logprobs_digest(rows, entry["tokens"], job["logprobs"]) for entry, rows in choices
            ],
            "prompt_hashes": ["".join(map(row_hash, rows)) for rows, _ in scored],
            "prompt_logprobs": [logprobs_digest(*each, job["prompt_logprobs"]) for each in scored],
        }
