/* GBNF, the grammar notation of llama.cpp. A grammar is its rule named "root". */
#include "base/file.h"
#include "text/grammar/parts.h"
#include "text/grammar/scanner.h"

typedef struct {
    span name;
    size_t first_use;
    uint32_t rule;
    bool defined;
} symbol;

typedef struct {
    scanner s;
    json_t *numbers; /* of the symbols, by name */
    VEC(symbol) symbols;
} reader;

static void skip_blanks(scanner *s)
{
    for (bool comment = false; !scan_done(s); s->at++) {
        int c = scan_peek(s);
        comment = c == '#' || (comment && c != '\n' && c != '\r');
        if (!comment && c != ' ' && c != '\t' && c != '\n' && c != '\r')
            return;
    }
}

static span read_name(scanner *s)
{
    span name = {s->text.at + s->at, 0};
    for (int c; c = scan_peek(s), c == '-' || c == '_' || (c >= '0' && c <= '9') ||
                                      ((c | 32) >= 'a' && (c | 32) <= 'z');
         s->at++)
        name.n++;
    return name;
}

/* A rule's body may take several lines, and ends where the next rule's head begins. */
static bool at_rule_head(scanner s)
{
    bool named = read_name(&s).n > 0;
    skip_blanks(&s);
    return named && scan_take(&s, "::=");
}

static symbol *symbol_for(reader *r, span name)
{
    json_t *number = json_object_getn(r->numbers, name.at, name.n);
    if (number)
        return &r->symbols.at[json_integer_value(number)];
    json_object_setn_new(r->numbers, name.at, name.n, json_integer((json_int_t)r->symbols.n));
    uint32_t id = builder_rule(r->s.b, FORM_UNLIMITED).id;
    list_push(r->s.b, &r->symbols, (symbol){name, r->s.at - MIN(r->s.at, name.n), id, false});
    return &r->symbols.at[r->symbols.n - 1];
}

static uint32_t read_char(scanner *s)
{
    if (!scan_take(s, "\\"))
        return scan_char(s);
    uint32_t c = scan_char(s);
    if (c == 'x' || c == 'u' || c == 'U') {
        int digits = c == 'x' ? 2 : c == 'u' ? 4 : 8;
        return scan_hex(s, digits, digits);
    }
    if (c == 't' || c == 'n' || c == 'r')
        return c == 't' ? '\t' : c == 'n' ? '\n' : '\r';
    if (c == 0 || c > 127 || !strchr("\\\"'[]^-/", (int)c))
        scan_fail(s, "this escape is not supported");
    return c;
}

static grammar_part read_literal(scanner *s)
{
    word_list chars = {0};
    while (!scan_done(s) && scan_peek(s) != '"')
        list_push(s->b, &chars, part_char(s->b, read_char(s)));
    scan_expect(s, "\"");
    return grammar_sequence(s->b, chars.at, chars.n);
}

static grammar_part read_class(scanner *s)
{
    bool inverted = scan_take(s, "^");
    range_list members = {0};
    while (!scan_done(s) && scan_peek(s) != ']') {
        uint32_t low = read_char(s), high = low;
        bool dash = scan_take(s, "-");
        if (dash && scan_peek(s) == ']')
            ranges_add(&members, '-', '-');
        else if (dash)
            high = read_char(s);
        if (high < low)
            scan_fail(s, "the range is out of order");
        ranges_add(&members, low, high);
    }
    scan_expect(s, "]");
    if (inverted)
        ranges_invert(&members);
    return part_new(s->b, PART_SET, builder_set(s->b, &members));
}

static grammar_part read_alternatives(reader *r);

static grammar_part read_item(reader *r)
{
    scanner *s = &r->s;
    if (scan_take(s, "\""))
        return read_literal(s);
    if (scan_take(s, "["))
        return read_class(s);
    if (scan_take(s, "."))
        return part_new(s->b, PART_SET, builder_range(s->b, 0, LAST_CHAR));
    if (scan_take(s, "(") && scan_enter(s)) {
        grammar_part inside = read_alternatives(r);
        s->depth--;
        scan_expect(s, ")");
        return inside;
    }
    span name = read_name(s);
    if (name.n == 0)
        scan_fail(s, scan_peek(s) == '<' ? "references to tokens are not supported"
                                         : "expected a literal, a class, a group or a rule's name");
    return part_new(s->b, PART_CALL, symbol_for(r, name)->rule);
}

/* After the opening brace. */
static grammar_part read_counts(scanner *s, grammar_part item)
{
    uint32_t min = 0, max = GRAMMAR_UNBOUNDED;
    skip_blanks(s);
    bool counted = scan_count(s, &min);
    skip_blanks(s);
    if (scan_take(s, ",")) {
        skip_blanks(s);
        counted |= scan_count(s, &max);
        skip_blanks(s);
    } else {
        max = min;
    }
    if (!counted || min > max)
        scan_fail(s, "expected {n}, {min,} or {min,max}");
    scan_expect(s, "}");
    return grammar_repeat(s->b, item, min, max);
}

static grammar_part read_repetitions(scanner *s, grammar_part item)
{
    for (;;) {
        skip_blanks(s);
        if (scan_take(s, "*"))
            item = grammar_repeat(s->b, item, 0, GRAMMAR_UNBOUNDED);
        else if (scan_take(s, "+"))
            item = grammar_repeat(s->b, item, 1, GRAMMAR_UNBOUNDED);
        else if (scan_take(s, "?"))
            item = grammar_repeat(s->b, item, 0, 1);
        else if (scan_take(s, "{"))
            item = read_counts(s, item);
        else
            return item;
    }
}

static grammar_part read_alternatives(reader *r)
{
    scanner *s = &r->s;
    word_list choices = {0};
    do {
        word_list items = {0};
        skip_blanks(s);
        while (!scan_done(s) && scan_peek(s) != '|' && scan_peek(s) != ')' && !at_rule_head(*s))
            list_push(s->b, &items, read_repetitions(s, read_item(r)));
        list_push(s->b, &choices, grammar_sequence(s->b, items.at, items.n));
    } while (scan_take(s, "|"));
    return grammar_choice(s->b, choices.at, choices.n);
}

static void fail_on(reader *r, const symbol *which, const char *problem)
{
    char *message =
        str_format("the rule %.*s %s", (int)MIN(which->name.n, 80), which->name.at, problem);
    scan_fail(&r->s, message);
    free(message);
}

static void read_rule(reader *r)
{
    scanner *s = &r->s;
    if (!at_rule_head(*s))
        scan_fail(s, "expected a rule, as in root ::= \"text\"");
    symbol *head = symbol_for(r, read_name(s));
    if (head->defined)
        fail_on(r, head, "is defined twice");
    head->defined = true;
    rule body = builder_rule_at(s->b, head->rule);
    skip_blanks(s);
    scan_expect(s, "::=");
    part_lay(s->b, &s->b->graph, read_alternatives(r), body.start, body.end);
}

grammar_part grammar_gbnf(grammar_builder *b, span text)
{
    reader r = {.s = scanner_for(b, skip_byte_order_mark(text)), .numbers = json_object()};
    uint32_t root = symbol_for(&r, span_of("root"))->rule;
    for (skip_blanks(&r.s); !scan_done(&r.s);)
        read_rule(&r);
    for (size_t i = 0; i < r.symbols.n && !builder_failed(b); i++) {
        r.s.at = r.symbols.at[i].first_use;
        if (!r.symbols.at[i].defined)
            fail_on(&r, &r.symbols.at[i], "is not defined");
    }
    json_decref(r.numbers);
    return part_new(b, PART_CALL, root);
}
