"""Writes a tokenizer.json's Precompiled normalizer, in the layout of text/tokenizer/charsmap.c."""

import base64
import struct


def charsmap(rules: dict[str, str]) -> bytes:
    """Each node of the trie has a block of 256 units: its value, and then its children."""
    units, blocks, texts = [256 << 10, *[0] * 511], {b"": 256}, b""
    for found, put in rules.items():
        key = found.encode()
        for end in range(1, len(key) + 1):
            node = blocks[key[: end - 1]] ^ key[end - 1]
            if key[:end] not in blocks:
                blocks[key[:end]] = len(units)
                units[node] = (node ^ len(units)) << 10 | key[end - 1]
                units += [0] * 256
        units[node] |= 1 << 8
        units[blocks[key]] = 1 << 31 | len(texts)
        texts += put.encode() + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + texts


def precompiled(blob: bytes) -> dict[str, str]:
    return {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(blob).decode()}
