"""The tiny models' tokenizer and chat templates."""

from .files import Json

TOKENIZER_SIZE = 500
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]  # added, but not special
END_OF_TEXT, START_OF_TURN, END_OF_TURN = range(3)

# Every prefix of each becomes a token, until the vocabulary is full. Some prefixes end inside a
# character, and some tokens cross JSON's punctuation, as in real vocabularies.
WORDS = (
    '\n\n|    |":|",|{"|"}| "|é|日本|😀|user|assistant|system|true|false|null|name|arguments|Hello'
    "| the| of| and| to| in| is| that| for| it| with| as| was| on| be| at| by| this| have| from"
    "| or| one| not| what| all| we| when| you| can| there| use| each| which| how| will| up| about"
    "| many| then| some| make| like| time| look| two| more| write| go| see| number| way| could"
    "| people| water| call| find| long| down| day| get| come| part| over| new| sound| take| only"
    "| little| work| know| place| year| live| back| give| most| very| after| thing| just| good"
).split("|")

CHAT_TEMPLATE = r"""{%- if tools %}
    {{- '<|im_start|>system\nTools:\n' }}
    {%- for tool in tools %}
        {{- tool | tojson ~ '\n' }}
    {%- endfor %}
    {{- 'Call one like this:\n<tool_call>\n{"name": NAME, "arguments": OBJECT}\n</tool_call>' }}
    {{- '<|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
    {{- '<|im_start|>' ~ message.role ~ '\n' ~ (message.content or '') }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\n{"name": ' ~ call.function.name | tojson }}
        {{- ', "arguments": ' ~ call.function.arguments | tojson ~ '}\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
    {%- if enable_thinking is defined %}
        {{- '<think>\n' if enable_thinking else '<think>\n\n</think>\n\n' }}
    {%- endif %}
{%- endif %}
"""

# As Qwen3.6's: it reasons unless told not to, forgets earlier turns' reasoning, and calls in XML.
XML_TEMPLATE = r"""{%- if tools %}
    {{- '<|im_start|>system\nTools:\n' }}
    {%- for tool in tools %}
        {{- tool | tojson ~ '\n' }}
    {%- endfor %}
    {{- 'Call one like this:\n<tool_call>\n<function=NAME>\n<parameter=KEY>\nVALUE\n' }}
    {{- '</parameter>\n</function>\n</tool_call><|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
    {{- '<|im_start|>' ~ message.role ~ '\n' }}
    {%- set asked_since = messages[loop.index:] | selectattr('role', 'eq', 'user') | list %}
    {%- if message.role == 'assistant' and (preserve_thinking or not asked_since) %}
        {{- '<think>\n' ~ (message.reasoning_content or '') | trim ~ '\n</think>\n\n' }}
    {%- endif %}
    {{- message.content or '' }}
    {%- for call in message.tool_calls or [] %}
        {{- '\n' if not loop.first else '\n\n' if message.content else '' }}
        {{- '<tool_call>\n<function=' ~ call.function.name ~ '>\n' }}
        {%- for key, value in call.function.arguments | items %}
            {{- '<parameter=' ~ key ~ '>\n' ~ (value if value is string else value | tojson) }}
            {{- '\n</parameter>\n' }}
        {%- endfor %}
        {{- '</function>\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n<think>\n' }}
    {{- '\n</think>\n\n' if enable_thinking is false else '' }}
{%- endif %}
"""


def byte_alphabet() -> list[str]:
    """Byte-level BPE's spelling of each byte: itself if printable, else the next from U+0100."""
    hidden = [b for b in range(256) if b <= 0x20 or 0x7F <= b <= 0xA0 or b == 0xAD]
    return [chr(256 + hidden.index(b) if b in hidden else b) for b in range(256)]


def tokenizer() -> Json:
    alphabet = byte_alphabet()
    tokens = SPECIAL_TOKENS + alphabet
    merges = []
    for word in WORDS:
        spelled = "".join(alphabet[b] for b in word.encode())
        for n in range(2, len(spelled) + 1):
            if spelled[:n] not in tokens and len(tokens) < TOKENIZER_SIZE - len(MARKERS):
                tokens.append(spelled[:n])
                merges.append([spelled[: n - 1], spelled[n - 1]])
    assert len(tokens) + len(MARKERS) == TOKENIZER_SIZE
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": text, **plain, "special": text in SPECIAL_TOKENS}
            for i, text in [*enumerate(SPECIAL_TOKENS), *enumerate(MARKERS, len(tokens))]
        ],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": None,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {t: i for i, t in enumerate(tokens)}, "merges": merges},
    }
