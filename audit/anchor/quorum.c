#include "audit/anchor/quorum.h"

#include <jansson.h>

#include "base/file.h"
#include "base/number.h"

enum {
    MAX_NODES = QUORUM_MAX_WITNESSES + QUORUM_MAX_GROUPS,
    MAX_WORDS = 3 + MAX_NODES,
    WITNESS_MAX_NAME_BYTES = 255, /* so that every line fits in a note */
    KEY_OF_LOG = 1,
    KEY_ED25519 = 4,
    KEY_ML_DSA = 6,
    UNSET = -2,
    NONE = -1,
};

/* A witness or a group. Members come before their group. */
typedef struct {
    char *name;
    int witness, group; /* which it is, and the node that it is a member of; or NONE */
    size_t needed;
} node;

struct quorum {
    VEC(witness) witnesses;
    VEC(node) nodes;
    str_list logs;      /* verifier keys */
    json_t *known_keys; /* in hex, after the first word of their line */
    int top;            /* a node, NONE or UNSET */
};

void quorum_free(quorum *q)
{
    if (!q)
        return;
    vec_foreach (witness, w, &q->witnesses) {
        free(w->key_name);
        free(w->url);
    }
    vec_foreach (node, n, &q->nodes)
        free(n->name);
    vec_free(&q->witnesses);
    vec_free(&q->nodes);
    str_list_free(&q->logs);
    json_decref(q->known_keys);
    free(q);
}

/* ---- Lines ---- */

typedef struct {
    char *at[MAX_WORDS + 1];
    size_t n;
} words;

typedef struct {
    span name;
    buf hint, typed; /* the second is the type's byte and the key */
} vkey;

/* A URL that is out of its place may hold a password. */
static const char *quotable(const char *word)
{
    return strchr(word, '@') ? "...@..." : word;
}

static status read_vkey(quorum *q, const char *line_kind, const char *text, vkey *out, diag *err)
{
    const char *first = strchr(text, '+'), *second = first ? strchr(first + 1, '+') : NULL;
    if (!second || first == text ||
        !hex_decode(&out->hint, (span){first + 1, (size_t)(second - first - 1)}) ||
        out->hint.n != 4 || !base64_decode(&out->typed, span_of(second + 1)) || out->typed.n < 2)
        return diag_set(err, ERR_BAD_INPUT,
                        "\"%.120s\" is no verifier key, of the form NAME+ID+KEY", quotable(text));
    out->name = (span){text, (size_t)(first - text)};
    buf seen = {0};
    buf_add_text(&seen, line_kind);
    hex_encode(&seen, (span){out->typed.at + 1, out->typed.n - 1});
    bool is_new = !json_object_get(q->known_keys, seen.at);
    json_object_set(q->known_keys, seen.at, json_true());
    buf_free(&seen);
    return is_new ? OK : diag_set(err, ERR_BAD_INPUT, "an earlier %s has the same key", line_kind);
}

static int find_node(const quorum *q, const char *name)
{
    for (size_t i = 0; i < q->nodes.n; i++)
        if (strcmp(q->nodes.at[i].name, name) == 0)
            return (int)i;
    return NONE;
}

static status earlier_node(const quorum *q, const char *name, int *out, diag *err)
{
    if ((*out = find_node(q, name)) != NONE)
        return OK;
    return diag_set(err, ERR_BAD_INPUT, "no earlier line has a witness or group \"%.120s\"", name);
}

static status check_name(const quorum *q, const char *name, diag *err)
{
    if (strcmp(name, "none") == 0 || find_node(q, name) != NONE)
        return diag_set(err, ERR_BAD_INPUT, "the name \"%.120s\" is taken", name);
    return OK;
}

static status check_witness_key(const vkey *key, diag *err)
{
    int type = (uint8_t)key->typed.at[0];
    if (type != KEY_ML_DSA && (type != KEY_ED25519 || key->typed.n != 33))
        return diag_set(err, ERR_BAD_INPUT,
                        "the key has type %d%s and %zu bytes, but a witness's has type 4 and 32",
                        type, type == KEY_OF_LOG ? ", as a log's has," : "", key->typed.n - 1);
    if (key->name.n > WITNESS_MAX_NAME_BYTES)
        return diag_set(err, ERR_BAD_INPUT, "the key's name has more than %d bytes",
                        WITNESS_MAX_NAME_BYTES);
    buf named = {0};
    buf_add_span(&named, key->name);
    buf_add_char(&named, '\n');
    buf_add_span(&named, buf_span(&key->typed));
    digest d = sha256(buf_span(&named));
    buf_free(&named);
    if (memcmp(d.bytes, key->hint.at, key->hint.n) != 0)
        return diag_set(err, ERR_BAD_INPUT,
                        "the key's id does not fit its name and bytes; copy it again");
    return OK;
}

static status add_witness(quorum *q, const words *w, vkey *key, diag *err)
{
    if (w->n != 3 && w->n != 4)
        return diag_set(err, ERR_BAD_INPUT, "write it as: witness NAME KEY [URL]");
    if (q->witnesses.n == QUORUM_MAX_WITNESSES)
        return diag_set(err, ERR_BAD_INPUT, "a file may have at most %d witnesses",
                        QUORUM_MAX_WITNESSES);
    TRY(check_name(q, w->at[1], err));
    TRY(read_vkey(q, "witness", w->at[2], key, err));
    TRY(check_witness_key(key, err));
    witness one = {.name = str_copy(w->at[1]),
                   .key_name = mem_copy(key->name.at, key->name.n),
                   .url = w->n == 4 ? str_copy(w->at[3]) : NULL,
                   .is_usable = key->typed.at[0] == KEY_ED25519};
    memcpy(one.hint, key->hint.at, sizeof one.hint);
    if (one.is_usable)
        memcpy(one.key.bytes, key->typed.at + 1, sizeof one.key.bytes);
    vec_push(&q->nodes, (node){one.name, (int)q->witnesses.n, NONE, 0});
    vec_push(&q->witnesses, one);
    return OK;
}

static status add_group(quorum *q, const words *w, diag *err)
{
    if (w->n < 4)
        return diag_set(err, ERR_BAD_INPUT, "write it as: group NAME all|any|NUMBER MEMBER...");
    if (q->nodes.n - q->witnesses.n == QUORUM_MAX_GROUPS)
        return diag_set(err, ERR_BAD_INPUT, "a file may have at most %d groups", QUORUM_MAX_GROUPS);
    TRY(check_name(q, w->at[1], err));
    uint64_t members = w->n - 3, needed = strcmp(w->at[2], "any") == 0 ? 1 : members;
    if (strcmp(w->at[2], "any") != 0 && strcmp(w->at[2], "all") != 0 &&
        (!decimal_parse(span_of(w->at[2]), &needed) || needed < 1 || needed > members))
        return diag_set(err, ERR_BAD_INPUT,
                        "the threshold is \"%.40s\", but must be all, any, or from 1 to %zu",
                        w->at[2], (size_t)members);
    for (size_t i = 3; i < w->n; i++) {
        int member;
        TRY(earlier_node(q, w->at[i], &member, err));
        if (q->nodes.at[member].group != NONE)
            return diag_set(err, ERR_BAD_INPUT,
                            "\"%.120s\" is a member already, and may count only once", w->at[i]);
        q->nodes.at[member].group = (int)q->nodes.n;
    }
    vec_push(&q->nodes, (node){str_copy(w->at[1]), NONE, NONE, needed});
    return OK;
}

static status add_log(quorum *q, const words *w, vkey *key, diag *err)
{
    if (w->n != 2 && w->n != 3)
        return diag_set(err, ERR_BAD_INPUT, "write it as: log KEY [URL]");
    TRY(read_vkey(q, "log", w->at[1], key, err));
    vec_push(&q->logs, str_copy(w->at[1]));
    return OK;
}

static status set_top(quorum *q, const words *w, diag *err)
{
    if (w->n != 2 || q->top != UNSET)
        return diag_set(err, ERR_BAD_INPUT, "a file has one such line, written as: quorum NAME");
    q->top = NONE;
    return strcmp(w->at[1], "none") == 0 ? OK : earlier_node(q, w->at[1], &q->top, err);
}

static status add_line(quorum *q, char *line, vkey *key, diag *err)
{
    words w = {0};
    char *rest;
    for (char *word = strtok_r(line, " \t", &rest); word && w.n <= MAX_WORDS;
         word = strtok_r(NULL, " \t", &rest))
        w.at[w.n++] = word;
    if (w.n == 0 || w.at[0][0] == '#')
        return OK;
    if (strcmp(w.at[0], "witness") == 0)
        return add_witness(q, &w, key, err);
    if (strcmp(w.at[0], "group") == 0)
        return add_group(q, &w, err);
    if (strcmp(w.at[0], "log") == 0)
        return add_log(q, &w, key, err);
    if (strcmp(w.at[0], "quorum") == 0)
        return set_top(q, &w, err);
    return diag_set(err, ERR_BAD_INPUT,
                    "it begins with \"%.40s\", and not with witness, group, quorum, log or #",
                    quotable(w.at[0]));
}

static status read_line(quorum *q, span line, diag *err)
{
    line = span_trim(line, "\r");
    for (size_t i = 0; i < line.n; i++)
        if (((uint8_t)line.at[i] < ' ' && line.at[i] != '\t') || line.at[i] == 0x7f)
            return diag_set(err, ERR_BAD_INPUT, "it has the control character %#04x",
                            (unsigned)line.at[i]);
    char *copy = mem_copy(line.at, line.n);
    vkey key = {0};
    status s = add_line(q, copy, &key, err);
    buf_free(&key.hint);
    buf_free(&key.typed);
    free(copy);
    return s;
}

static status read_lines(quorum *q, span text, const char *name, diag *err)
{
    for (size_t start = 0, number = 1; start < text.n; number++) {
        const char *end = memchr(text.at + start, '\n', text.n - start);
        span line = {text.at + start, (end ? (size_t)(end - text.at) : text.n) - start};
        if (read_line(q, line, err) != OK)
            return diag_prefix(err, "%s, line %zu", name, number);
        start += line.n + 1;
    }
    if (q->top == UNSET)
        return diag_set(
            err, ERR_BAD_INPUT,
            "%s has no line `quorum NAME`, to name the witness or group that must cosign", name);
    int64_t times[QUORUM_MAX_WITNESSES];
    for (size_t i = 0; i < q->witnesses.n; i++)
        times[i] = q->witnesses.at[i].is_usable ? 1 : NEVER_MS;
    if (quorum_time(q, times) == NEVER_MS)
        return diag_set(err, ERR_BAD_INPUT,
                        "the quorum of %s needs ML-DSA keys, which this release cannot check; list "
                        "those witnesses' Ed25519 keys",
                        name);
    return OK;
}

status quorum_parse(span text, const char *name, quorum **out, diag *err)
{
    quorum *q = mem_new(1, sizeof *q);
    *q = (quorum){.known_keys = json_object(), .top = UNSET};
    status s = read_lines(q, skip_byte_order_mark(text), name, err);
    if (s != OK)
        quorum_free(q);
    *out = s == OK ? q : NULL;
    return s;
}

status quorum_read(const char *path, quorum **out, diag *err)
{
    buf text = {0};
    *out = NULL;
    status s = file_read_text(path, QUORUM_FILE_MAX_BYTES, &text, err);
    if (s == OK)
        s = quorum_parse(buf_span(&text), path, out, err);
    buf_free(&text);
    return s;
}

/* ---- Use ---- */

size_t quorum_count(const quorum *q)
{
    return q->witnesses.n;
}

const witness *quorum_witness(const quorum *q, size_t i)
{
    return &q->witnesses.at[i];
}

bool quorum_admits(const quorum *q, const log_identity *log)
{
    buf key = {0};
    identity_write(&key, log);
    bool found = q->logs.n == 0;
    for (size_t i = 0; i < q->logs.n; i++)
        found |= strcmp(q->logs.at[i], key.at) == 0;
    buf_free(&key);
    return found;
}

bool quorum_is_none(const quorum *q)
{
    return q->top == NONE;
}

int64_t quorum_time(const quorum *q, const int64_t *times)
{
    uint64_t of_node[MAX_NODES] = {0}, of_members[MAX_NODES] = {0};
    for (int i = 0; i <= q->top; i++) {
        const node *n = &q->nodes.at[i];
        size_t count = 0;
        for (int member = 0; member < i; member++)
            if (q->nodes.at[member].group == i)
                of_members[count++] = of_node[member];
        sort_numbers(of_members, count);
        of_node[i] = n->witness == NONE ? of_members[n->needed - 1] : (uint64_t)times[n->witness];
    }
    return q->top == NONE ? 0 : (int64_t)of_node[q->top];
}
