"""Seeds for model files and grammars. Each is a list of the parts that its target takes."""

import base64
import json
import random
import struct

from tests.fuzz.audit_seeds import golden_openings
from tests.harness import ROOT
from tests.text.grammar.generators import random_grammar, random_regex, random_schema
from tests.text.jinja.cases import REQUEST, STATEMENTS
from tools import quantised_models
from tools.charsmap import charsmap, precompiled
from tools.tiny_models import CHAT_TEMPLATE, FAMILIES, config_of, pooled, tensors
from tools.tiny_models.adapters import PATTERNS, factors, projections

TEXT = "Hello, the é\u0301 日本 😀 it's 12  ab<end> a\tb\r\n zq ▁ba"


def header(named):
    entries, end = {"__metadata__": {"format": "pt"}}, 0
    for name, values in named:
        offsets = [end, end := end + 2 * values.size]
        entries[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": offsets}
    return entries


def small_parts(family):
    """Experts and DeltaNet at their least sizes, where the family has them."""
    least = dict.fromkeys(["num_experts", "num_local_experts", "num_experts_per_tok"], 2)
    least["global_head_dim"] = 32
    least |= dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size"], 4)
    least |= dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 1)
    least |= dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 32)
    parts = {key: value for key, value in least.items() if key in family.settings}
    return parts | ({"num_hidden_layers": 2} if family.outer else {})


def folders():
    sizes = {"hidden_size": 16, "intermediate_size": 8, "vocab_size": 8, "head_dim": 16}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    generation = {"eos_token_id": [1, 2], "do_sample": True, "temperature": 0.6, "top_k": 20}
    templates = [{"name": name, "template": "{{ tools }}"} for name in ("default", "tool_use")]
    settings = {"eos_token": {"content": "<end>"}, "bos_token": "a", "chat_template": templates}
    for family in reversed(FAMILIES.values()):
        config = config_of(family, **sizes | small_parts(family))
        named = list(tensors(config, 0))
        yield config, generation, settings, header(named)
    places = {name: f"{1 + i % 2}.safetensors" for i, (name, _) in enumerate(named)}
    config["layer_types"] = ["full_attention"]
    yield config, {}, {}, header(named[::2]), {"weight_map": places}, header(named[1::2])
    yield config, {}, {}, struct.pack("<Q", 2) + b"{}"


def adapters():
    sizes = {"hidden_size": 16, "intermediate_size": 8, "vocab_size": 8, "head_dim": 16}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    for family in map(FAMILIES.get, ["default", "phi3", "qwen3_5_moe"]):
        config = config_of(family, **sizes | small_parts(family))
        targets = sorted({path.rpartition(".")[2] for path in projections(config)})
        settings = {"peft_type": "LORA", "r": 2, "target_modules": targets, **PATTERNS}
        base, own = header(tensors(config, 0)), header(factors(config, settings, 0))
        yield config, base, settings | {"layers_to_transform": [0, 1]}, own
        yield config, base, settings | {"target_modules": ".*_proj.*", "exclude_modules": "x"}, own


def quantised():
    sizes = {"hidden_size": 16, "intermediate_size": 36, "vocab_size": 10, "head_dim": 16}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "torch_dtype": "bfloat16"}
    for i, layout in enumerate(quantised_models.LAYOUTS.values()):
        config = sizes | {"model_type": ["llama", "phi3"][i % 2]} | layout.config
        named = dict(quantised_models.tensors(config, layout))
        yield config, layout.modelopt_file or "", *quantised_models.safetensors(named)
    family = FAMILIES["qwen3_5_moe"]
    config = config_of(family, **sizes | small_parts(family))
    for layout in map(quantised_models.LAYOUTS.get, ["fp8-block", "gptq", "fp8-tensor"]):
        named = dict(quantised_models.tensors(config, layout))
        yield config | layout.config, "", *quantised_models.safetensors(named)
    fused = quantised_models.fuse_experts(named)
    yield config | layout.config, "", *quantised_models.safetensors(fused)
    yield from quantised_kin()


def quantised_kin():
    """Woven experts in both forms, and a matrix that gives keys and values."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": 10, "head_dim": 16}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    woven, layouts = quantised_models.WOVEN_MXFP4, quantised_models.LAYOUTS
    for name, layout, twin in [
        ("gpt_oss", woven, None),
        ("gpt_oss", woven, "bfloat16"),
        ("gemma4", layouts["modelopt-nvfp4"], None),
        ("gemma4", layouts["gptq"], None),
    ]:
        config = config_of(FAMILIES[name], **sizes | small_parts(FAMILIES[name]))
        named = dict(quantised_models.tensors(config, layout, twin))
        yield config | layout.config, "", *quantised_models.safetensors(named)


def pooling():
    sizes = {"hidden_size": 16, "intermediate_size": 8, "vocab_size": 8, "head_dim": 16}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 8}
    names = ["modules.json", "config_sentence_transformers.json", "sentence_bert_config.json"]
    names += ["1_Pooling/config.json", "2_Normalize/config.json"]
    for model in pooled.POOLED.values():
        config = model.config | sizes
        named = pooled.tensors(model, config, 0)
        yield config, header(named), *(model.files.get(name, "") for name in names)


def tokenizer(model, decoder, **steps):
    spellings = "<end> a b ab ba Ġ Ġa ▁ ▁b ▁ba <0x0A> <0xC3> <unk> ##a ##b e l 1 . zq".split()
    flags = {"lstrip": True, "rstrip": False, "single_word": True, "normalized": True}
    added = [
        {"id": 0, "content": "<end>", "special": True},
        {"id": len(spellings) - 1, "content": "zq", "special": False, **flags},
    ]
    vocab = {spelling: i for i, spelling in enumerate(spellings)}
    return {"added_tokens": added, "decoder": decoder, "model": model | {"vocab": vocab}, **steps}


def tokenizers():
    pairs = [["a", "b"], ["Ġ", "a"], ["▁", "b"], ["▁b", "a"]]
    bpe = {"type": "BPE", "merges": pairs, "ignore_merges": False}
    piece = bpe | {"merges": [" ".join(pair) for pair in pairs], "unk_token": "<unk>"}
    piece |= {"byte_fallback": True, "fuse_unk": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": True, "use_regex": True}
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": True}
    frame = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<end>"}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {"<end>": {"ids": [0]}},
    }

    def sequence(key, *steps):
        return {"type": "Sequence", key: steps}

    def replace(old, new):
        return {"type": "Replace", "pattern": {"String": old}, "content": new}

    def split(behavior, **pattern):
        return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": False}

    words = split("Isolated", Regex=r"(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s+(?!\S)|\s+")
    digits = {"type": "Digits", "individual_digits": True}
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    spaces = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]
    marks = sequence("normalizers", {"type": "Prepend", "prepend": "▁"}, replace(" ", "▁"))
    word_piece = {"type": "WordPiece", "unk_token": "<unk>", "continuing_subword_prefix": "##"}
    bert = dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True)
    files = [
        tokenizer(bpe, byte_level, pre_tokenizer=byte_level),
        tokenizer(
            bpe,
            byte_level,
            normalizer={"type": "NFC"},
            pre_tokenizer=sequence("pretokenizers", words, digits, byte_level),
            post_processor=sequence("processors", byte_level, frame),
        ),
        tokenizer(piece, sequence("decoders", *spaces), normalizer=marks, post_processor=frame),
        tokenizer(piece, metaspace, pre_tokenizer=metaspace),
        tokenizer(piece, metaspace, pre_tokenizer=split("Removed", String=" ")),
        tokenizer(piece, metaspace, pre_tokenizer=split("MergedWithPrevious", String=" ")),
        tokenizer(
            word_piece | {"max_input_chars_per_word": 100},
            {"type": "WordPiece", "prefix": "##", "cleanup": True},
            normalizer={"type": "BertNormalizer", **bert},
            pre_tokenizer={"type": "BertPreTokenizer"},
        ),
    ]
    unigram = tokenizer({"type": "Unigram", "unk_id": 12}, metaspace)
    scored = [[spelling, -i / 2] for spelling, i in unigram["model"]["vocab"].items()]
    unigram["model"]["vocab"] = scored
    table = precompiled(charsmap({"e": "ab", "\n": ""}))
    squeeze = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "▁"}
    trim = {"type": "Strip", "strip_left": True, "strip_right": True}
    ends = {"cls": ["<end>", 0], "sep": ["zq", 19]}
    pair = [*frame["single"], frame["single"][0], {"Sequence": {"id": "B", "type_id": 1}}]
    on_spaces = sequence("pretokenizers", {"type": "WhitespaceSplit"}, metaspace)
    files += [
        unigram | {"normalizer": normalizer, "pre_tokenizer": split, "post_processor": around}
        for normalizer, split, around in [
            (table, on_spaces, frame | {"pair": pair}),
            (sequence("normalizers", trim, squeeze), metaspace, {"type": "BertProcessing", **ends}),
            ({"type": "Lowercase"}, None, {"type": "RobertaProcessing", **ends}),
        ]
    ]
    # A third part is a charsmap's own bytes, which are easier to mutate than its base64.
    raw = (unigram, TEXT, charsmap({"e": "ab", "é": "e"}))
    return [*((file, TEXT) for file in files), raw]


def templates():
    lines = (ROOT / "tests/text/jinja/expressions.txt").read_text().splitlines()
    expressions = [f"{{{{ {line} }}}}" for line in lines if not line.startswith("#")]
    yield from ((source, REQUEST) for source in STATEMENTS + expressions)
    call = {"function": {"name": "f", "arguments": {"x": 1.5}}}
    messages = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "user", "content": TEXT},
    ]
    chat = {"messages": messages, "tools": [call], "bos_token": {"content": "<s>"}}
    yield CHAT_TEMPLATE, chat | {"kwargs": {"enable_thinking": True}}
    yield CHAT_TEMPLATE, chat | {"continue": True}


def schemas():
    r = random.Random(1)
    yield from ([random_schema(r, 2)] for _ in range(40))
    for name in ["date", "time", "uuid", "ipv4", "email"]:
        yield [{"type": "string", "format": name}]
    node = {"$anchor": "node", "type": "array", "items": {"$ref": "#/$defs/a~1b"}, "maxItems": 2}
    yield [{"$id": "urn:x", "$defs": {"a/b": node}, "anyOf": [{"$ref": "#node"}, {"const": 1.5}]}]
    yield [{"dependentSchemas": {"a": {"required": ["b"]}}, "unevaluatedProperties": False}]
    yield [{"type": "array", "items": {"enum": [1, "é"]}, "uniqueItems": True, "minContains": 2}]
    yield [{"type": "number", "minimum": -1e-5, "exclusiveMaximum": 1e21, "multipleOf": 0.25}]


def grammars():
    r = random.Random(1)
    for _ in range(20):
        yield [random_regex(r, 3)]
        yield [random_grammar(r)[0]]
    yield [r"(?i)(?P<n>\d{1,3}\.\S)|[^\x00-\u00ff\]-]+?\b\p{L}\U0001F600$"]
    yield ['# a list\nroot ::= item ("," item)* .\nitem ::= [^\\n\\x41-\\u00e9]+ | "\\"\\t" |\n']
    for content in golden_openings("job"):
        yield [base64.b64decode(json.loads(content)["grammar"])]
    yield [b"VBG\x01" + bytes([1, 1, 97, 2, 2, 4, 2, 2, 13, 0, 1, 0, 2, 2, 2, 1, 1])]
