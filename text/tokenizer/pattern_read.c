#include "base/unicode/characters.h"
#include "text/tokenizer/pattern_code.h"

enum { PATTERN_MAX_DEPTH = 64, PATTERN_MAX_COUNT = 65535, LONG_S = 0x17f, KELVIN_SIGN = 0x212a };

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define PUNCTUATION "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"

/* Each read_ function compiles the element at `at`. It returns false if that is not accepted, with
 * `at` on the syntax to quote. */
typedef struct {
    const char *at; /* ends in NUL */
    pattern *out;
    int depth;
    bool ignores_case;
} reader;

static bool take(reader *r, const char *text)
{
    bool there = strncmp(r->at, text, strlen(text)) == 0;
    r->at += there ? strlen(text) : 0;
    return there;
}

static int32_t take_character(reader *r)
{
    size_t n = 0;
    int32_t c = character_next((span){r->at, strnlen(r->at, 4)}, &n);
    r->at += n;
    return c;
}

/* Returns its place. */
static size_t emit(pattern *p, pattern_op op)
{
    vec_push(&p->code, (instruction){.op = op, .target = p->code.n + 1, .least = 1, .most = 1});
    return p->code.n - 1;
}

/* Lasts until the next instruction is emitted. */
static instruction *emit_take(pattern *p)
{
    size_t place = emit(p, OP_TAKE);
    return &p->code.at[place];
}

/* ---- Sets ---- */

static void add_range(character_set *set, int32_t low, int32_t high)
{
    vec_push(&set->ranges, (character_range){low, high});
}

/* Case is ignored only around ASCII letters, to which just two other characters fold. */
static void add_literal(const reader *r, character_set *set, int32_t c)
{
    add_range(set, c, c);
    if (!r->ignores_case || !char_in((char)c, LETTERS))
        return;
    add_range(set, c ^ ('a' - 'A'), c ^ ('a' - 'A'));
    if (char_in((char)c, "sS"))
        add_range(set, LONG_S, LONG_S);
    if (char_in((char)c, "kK"))
        add_range(set, KELVIN_SIGN, KELVIN_SIGN);
}

static void add_white_space(character_set *set)
{
    set->categories |= unicode_categories_named(span_of("Z"));
    add_range(set, '\t', '\r');
    add_range(set, 0x85, 0x85);
}

/* \s, \d, \D, or a general category such as \p{L} or \P{Lu}, if one comes next. */
static bool take_class_escape(reader *r, character_set *set)
{
    if (take(r, "\\s")) {
        add_white_space(set);
        return true;
    }
    const char *s = r->at;
    if (s[0] != '\\' || !char_in(s[1], "dDpP"))
        return false;
    span name = span_of("Nd");
    size_t length = 2;
    if (char_in(s[1], "pP")) {
        if (s[2] != '{')
            return false;
        name = (span){s + 3, strcspn(s + 3, "}")};
        length = name.n + 4;
    }
    uint32_t categories = unicode_categories_named(name);
    if (!categories || !s[length - 1])
        return false;
    set->categories |= char_in(s[1], "DP") ? ~categories : categories;
    r->at += length;
    return true;
}

/* One character, plain or escaped. */
static bool read_literal(reader *r, int32_t *c)
{
    static const char letters[] = "fnrt", controls[] = "\f\n\r\t";
    if (*r->at != '\\')
        return *r->at && (*c = take_character(r));
    if (char_in(r->at[1], letters))
        *c = (uint8_t)controls[strchr(letters, r->at[1]) - letters];
    else if (char_in(r->at[1], PUNCTUATION))
        *c = (uint8_t)r->at[1];
    else
        return false;
    r->at += 2;
    return true;
}

/* Some libraries nest and intersect classes. */
static bool read_class_literal(reader *r, int32_t *c)
{
    return *r->at != '[' && strncmp(r->at, "&&", 2) != 0 && read_literal(r, c);
}

static bool read_class_member(reader *r, character_set *set)
{
    int32_t low, high;
    const char *start = r->at;
    bool whole_class = take_class_escape(r, set);
    if (!whole_class && !read_class_literal(r, &low))
        return false;
    if (*r->at != '-' || r->at[1] == ']') {
        if (!whole_class)
            add_literal(r, set, low);
        return true;
    }
    r->at++;
    if (whole_class || !read_class_literal(r, &high) || high < low) {
        r->at = start;
        return false;
    }
    add_range(set, low, high);
    return true;
}

static bool read_set(reader *r, character_set *set)
{
    int32_t c;
    if (take(r, "[")) {
        set->inverted = take(r, "^");
        while (*r->at != ']')
            if (!read_class_member(r, set))
                return false;
        return (set->categories || set->ranges.n) && take(r, "]");
    }
    if (take(r, ".")) {
        add_range(set, '\n', '\n');
        set->inverted = true;
    } else if (take(r, "\\S")) {
        add_white_space(set);
        set->inverted = true;
    } else if (!take_class_escape(r, set)) {
        if (char_in(*r->at, "^$*+?{") || !read_literal(r, &c))
            return false;
        add_literal(r, set, c);
    }
    return true;
}

/* ---- Repeats ---- */

static bool take_number(reader *r, uint32_t *out)
{
    const char *start = r->at;
    for (*out = 0; char_in(*r->at, "0123456789") && *out <= PATTERN_MAX_COUNT; r->at++)
        *out = 10 * *out + (uint32_t)(*r->at - '0');
    return r->at > start && *out <= PATTERN_MAX_COUNT;
}

/* {2}, {2,} or {1,3}. Some libraries read a + or ? after these as a second repeat. */
static bool read_count(reader *r, instruction *in)
{
    const char *start = r->at++;
    bool valid = take_number(r, &in->least);
    in->most = in->least;
    if (take(r, ",")) {
        in->most = PATTERN_UNBOUNDED;
        valid &= *r->at == '}' || take_number(r, &in->most);
    }
    if (valid && in->least <= in->most && take(r, "}") && !char_in(*r->at, "+?"))
        return true;
    r->at = start;
    return false;
}

static bool read_repeated_set(reader *r)
{
    instruction *in = emit_take(r->out);
    if (!read_set(r, &in->set))
        return false;
    if (!char_in(*r->at, "*+?"))
        return *r->at != '{' || read_count(r, in);
    in->least = *r->at == '+';
    in->most = *r->at++ == '?' ? 1 : PATTERN_UNBOUNDED;
    if (take(r, "?"))
        in->manner = TAKE_LAZY;
    else if (take(r, "+"))
        in->manner = TAKE_POSSESSIVE;
    return true;
}

/* ---- Groups ---- */

static bool read_alternatives(reader *r);

/* Makes the instruction at `place` lead to the next one that is emitted. */
static void lead_here(pattern *p, size_t place, pattern_op op)
{
    p->code.at[place].op = op;
    p->code.at[place].target = p->code.n;
}

static bool read_group_start(reader *r, pattern_op *op)
{
    if (strncmp(r->at, "(?i:", 4) == 0) { /* libraries differ on the case of anything else */
        r->ignores_case = true;
        return r->at[4 + strspn(r->at + 4, LETTERS "'|[]")] == ')' && take(r, "(?i:");
    }
    if (take(r, "(?="))
        *op = OP_AHEAD;
    else if (take(r, "(?!"))
        *op = OP_NOT_AHEAD;
    else
        return take(r, "(?:") || (r->at[1] != '?' && take(r, "("));
    return true;
}

/* A group may be optional. To repeat one would cost stack in step with the text, and perhaps
 * exponential time. */
static bool read_group(reader *r)
{
    size_t option = emit(r->out, OP_JUMP), look = emit(r->out, OP_JUMP);
    pattern_op op = OP_JUMP;
    if (r->depth++ == PATTERN_MAX_DEPTH || !read_group_start(r, &op) || !read_alternatives(r) ||
        *r->at != ')' || char_in(r->at[1], "*+{"))
        return false;
    r->at++;
    r->depth--;
    r->ignores_case = false; /* such a group holds no other */
    if (op != OP_JUMP) {
        emit(r->out, OP_MATCH);
        lead_here(r->out, look, op);
    }
    if (take(r, "?"))
        lead_here(r->out, option, OP_FORK);
    return true;
}

static bool read_sequence(reader *r)
{
    while (*r->at && !char_in(*r->at, "|)"))
        if (!(*r->at == '(' ? read_group(r) : read_repeated_set(r)))
            return false;
    return true;
}

/* Each one but the last ends in a jump to the end of the next. */
static bool read_alternatives(reader *r)
{
    size_t fork = emit(r->out, OP_JUMP);
    if (!read_sequence(r))
        return false;
    while (take(r, "|")) {
        size_t leave = emit(r->out, OP_JUMP);
        lead_here(r->out, fork, OP_FORK);
        fork = emit(r->out, OP_JUMP);
        if (!read_sequence(r))
            return false;
        lead_here(r->out, leave, OP_JUMP);
    }
    return true;
}

/* ---- Finishing ---- */

static void may_go_on_as(instruction *in, const instruction *next)
{
    in->may_be_empty |= next->may_be_empty;
    for (size_t byte = 0; byte < COUNT_OF(in->may_begin); byte++)
        in->may_begin[byte] |= next->may_begin[byte];
}

static void summarize_take(instruction *in)
{
    const character_set *set = &in->set;
    bool past_ascii = set->inverted || set->categories || set->flags;
    vec_foreach (const character_range, range, &set->ranges)
        past_ascii |= range->high >= 0x80;
    for (int32_t c = 0; c < 0x80; c++) {
        in->may_begin[c] = in->takes_ascii[c] = character_set_has(set, c);
        in->may_begin[0x80 + c] = past_ascii;
    }
    if (in->least == 0)
        may_go_on_as(in, in + 1);
}

/* Backwards, since what an instruction can match depends on those after it. */
static void finish(pattern *p)
{
    emit(p, OP_MATCH);
    for (size_t place = p->code.n; place--;) {
        instruction *in = &p->code.at[place];
        if (in->op == OP_TAKE) {
            summarize_take(in);
        } else if (in->op == OP_MATCH) {
            in->may_be_empty = true;
            memset(in->may_begin, true, sizeof in->may_begin);
        } else {
            if (p->code.at[in->target].op == OP_JUMP)
                in->target = p->code.at[in->target].target;
            may_go_on_as(in, &p->code.at[in->target]);
            if (in->op == OP_FORK)
                may_go_on_as(in, in + 1);
        }
    }
}

static status compile(const char *source, bool literal, pattern *p, diag *err)
{
    reader r = {.at = source, .out = p};
    while (literal && *r.at)
        add_literal(&r, &emit_take(p)->set, take_character(&r));
    if (!read_alternatives(&r) || *r.at)
        return *r.at ? diag_set(err, ERR_BAD_MODEL,
                                "the regex syntax at \"%.12s\" is not supported", r.at)
                     : diag_set(err, ERR_BAD_MODEL, "the regex leaves a group or a class open");
    finish(p);
    if (p->code.at[0].may_be_empty)
        return diag_set(err, ERR_BAD_MODEL, "a pattern that matches empty text is not supported");
    return OK;
}

status pattern_new(span source, bool literal, pattern **out, diag *err)
{
    *out = mem_new(1, sizeof **out);
    if (source.n > PATTERN_MAX_BYTES || memchr(source.at, '\0', source.n))
        return diag_set(err, ERR_BAD_MODEL, "the pattern holds NUL, or more than %d bytes",
                        PATTERN_MAX_BYTES);
    char *text = mem_copy(source.at, source.n);
    status s = compile(text, literal, *out, err);
    free(text);
    return s;
}

pattern *pattern_of_digits(bool individual)
{
    pattern *p = mem_new(1, sizeof *p);
    instruction *in = emit_take(p);
    in->set.flags = UNICODE_STEP_DIGIT;
    in->most = individual ? 1 : PATTERN_UNBOUNDED;
    finish(p);
    return p;
}

void pattern_free(pattern *p)
{
    if (!p)
        return;
    vec_foreach (instruction, in, &p->code)
        vec_free(&in->set.ranges);
    vec_free(&p->code);
    free(p);
}
