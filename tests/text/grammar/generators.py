"""Random schemas, regular expressions and GBNF, for tests and as the fuzzer's seeds."""

LONGEST = 5  # of the texts that a random grammar lists
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
SCALARS = [None, True, False, 0, 1, 2, -3, 2.5, 10, "", "a", "b", "ab", "foo", "é\n"]
NAMES = ["a", "b", "foo"]


def random_value(r, depth=2):
    """Objects have one member at most, so that order plays no part."""
    kind = r.randrange(4) if depth else 0
    if kind == 2:
        return [random_value(r, depth - 1) for _ in range(r.randrange(4))]
    if kind == 3:
        return {r.choice([*NAMES, "x"]): random_value(r, depth - 1) for _ in range(r.randrange(2))}
    return r.choice(SCALARS)


def random_schema(r, depth):
    def sub():
        return random_schema(r, depth - 1)

    def inner():
        return {"$ref": "#"} if r.random() < 0.08 else sub()

    def several():
        return [sub() for _ in range(r.randint(2, 3))]

    leaves = {
        "type": lambda: r.sample(TYPES, r.randint(1, 3)),
        "enum": lambda: [random_value(r, 1) for _ in range(3)],
        "required": lambda: r.sample(NAMES, r.randint(1, 2)),
        "pattern": lambda: r.choice(["^a", "o+", "^[ab]{1,2}", "^(?!f)"]),
        "multipleOf": lambda: r.choice([2, 0.5, 5]),
        "dependentRequired": lambda: {"a": ["b"]},
        "minProperties": lambda: 1,
    }
    for name in ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]:
        leaves[name] = lambda: r.choice([0, 1, -3, 2.5])
    for name in ["minLength", "maxLength", "minItems", "maxItems", "maxProperties", "maxContains"]:
        leaves[name] = lambda: r.randrange(3)
    branches = {
        **dict.fromkeys(["not", "if", "then", "else"], sub),
        **dict.fromkeys(["items", "contains", "additionalProperties"], inner),
        **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], several),
        "properties": lambda: {name: inner() for name in r.sample(NAMES, 2)},
        "patternProperties": lambda: {r.choice(["^f", "a|x"]): inner()},
        "propertyNames": lambda: r.choice([{"maxLength": 1}, {"pattern": "^[af]"}]),
    }
    if r.random() < 0.08:
        return r.random() < 0.6
    makers = [r.choice([leaves, branches, branches]) if depth else leaves for _ in range(3)]
    picked = [r.choice(list(maker.items())) for maker in makers[: r.randint(1, 3)]]
    return {name: make() for name, make in picked}


def random_regex(r, depth):
    if depth == 0:
        return r.choice(["a", "b", "é", "[^a]", "[a-b]", ".", r"\w", "", "^", r"\Z"])
    x, y = random_regex(r, depth - 1), random_regex(r, r.randrange(depth))
    repeat = r.choice(["*", "+", "?", "{2}", "{1,3}", "{2,}", "*?"])
    return r.choice([x + y, x + y, f"(?:{x}|{y})", f"({x}){repeat}", f"(?={y}){x}", f"{x}(?!{y})"])


def joined(left, right):
    return {x + y for x in left for y in right if len(x + y) <= LONGEST}


def random_item(r):
    """Its GBNF, and its short texts given those of the rules."""
    name = r.choice(["root", "x", "y", '"a"', '"b"', '"é"', '""'])
    low, high = r.choice([(1, 1)] * 4 + [(0, 1), (0, 2), (2, 4), (1, None)])

    def texts(known):
        one, run, found = known.get(name, {name.strip('"')}), {""}, set()
        for count in range((high or LONGEST + 1) + 1):
            found |= run if count >= low else set()
            run = joined(run, one)
        return found

    return name + ("" if low == high else f"{{{low},{high or ''}}}"), texts


def random_grammar(r):
    rules = {
        name: [[random_item(r) for _ in range(r.randint(1, 3))] for _ in range(r.randint(1, 3))]
        for name in ["root", "x", "y"]
    }
    known, before = {name: set() for name in rules}, None
    while before != (before := sum(map(len, known.values()))):
        for name, choices in rules.items():
            for items in choices:
                found = {""}
                for _, texts in items:
                    found = joined(found, texts(known))
                known[name] |= found
    lines = [
        f"{name} ::= " + " | ".join(" ".join(text for text, _ in items) for items in choices)
        for name, choices in rules.items()
    ]
    return "\n".join(lines), known["root"]
