#include "text/grammar/schema/document.h"

#include "base/hash.h"
#include "base/json_pointer.h"

typedef struct site {
    const struct site *parent;
    span key; /* in the parent; NULL for an array's item */
    size_t index;
    const char *base; /* the URI that references here start from */
} site;

typedef enum { A_SCHEMA, NAMED_SCHEMAS, DATA } role;

static memo *site_of(const document *d, const json_t *value)
{
    return MEMO(d->b, (uintptr_t)d->targets, (uintptr_t)value);
}

/* URIs, by RFC 3986. */

static size_t scheme_length(const char *uri)
{
    size_t n = strcspn(uri, ":/?#");
    return uri[n] == ':' ? n + 1 : 0;
}

static size_t origin_length(const char *uri)
{
    size_t n = scheme_length(uri);
    return strncmp(uri + n, "//", 2) == 0 ? n + 2 + strcspn(uri + n + 2, "/?#") : n;
}

static void drop_last_segment(buf *uri, size_t path_start)
{
    size_t n = uri->n;
    while (n > path_start && uri->at[n - 1] != '/')
        n--;
    buf_truncate(uri, n);
}

/* `reference`, without its fragment, made absolute. */
static const char *resolve(grammar_builder *b, const char *base, const char *reference)
{
    const char *end = reference + strcspn(reference, "#");
    if (end == reference)
        return base;
    size_t path_start = origin_length(base), kept = strcspn(base, "?");
    if (scheme_length(reference))
        kept = 0;
    else if (*reference == '/')
        kept = reference[1] == '/' ? scheme_length(base) : path_start;
    buf uri = {0};
    buf_add(&uri, base, kept);
    if (kept == path_start && path_start > scheme_length(base) && *reference != '/')
        buf_add_char(&uri, '/');
    drop_last_segment(&uri, MIN(path_start, kept));
    for (span segment; reference < end; reference += segment.n) {
        segment = (span){reference, strcspn(reference, "/#")};
        segment.n += reference[segment.n] == '/';
        if (span_is(segment, "../") && uri.n > path_start + 1) {
            buf_truncate(&uri, uri.n - 1);
            drop_last_segment(&uri, path_start);
        } else if (!span_is(segment, "./")) {
            buf_add_span(&uri, segment);
        }
    }
    const char *result = builder_copy(b, uri.at, uri.n);
    buf_free(&uri);
    return result;
}

/* Indexing. */

static void add_target(document *d, const char *uri, const char *anchor, const json_t *schema)
{
    char *name = anchor ? str_format("%s#%s", uri, anchor) : str_copy(uri);
    if (builder_spend(d->b, strlen(name)) && !json_object_get(d->targets, name))
        json_object_set_nocheck(d->targets, name, (json_t *)schema);
    free(name);
}

static void add_names(document *d, const json_t *schema, site *at)
{
    const char *id = json_member_text(schema, "$id");
    if (!id && (d->edition == 4 || !at->parent))
        id = json_member_text(schema, "id");
    if (id && (d->edition > 7 || !at->parent || !json_object_get(schema, "$ref"))) {
        const char *fragment = strchr(id, '#');
        at->base = resolve(d->b, at->base, id);
        add_target(d, at->base, fragment && fragment[1] ? fragment + 1 : NULL, schema);
    }
    if (!at->parent)
        add_target(d, at->base, NULL, schema);
    static const char *const anchors[] = {"$anchor", "$dynamicAnchor"};
    for (size_t i = 0; i < COUNT_OF(anchors); i++)
        if (json_member_text(schema, anchors[i]))
            add_target(d, at->base, json_member_text(schema, anchors[i]), schema);
}

static role role_under(role parent, span key)
{
    static const char *const data[] = {"const", "default", "enum", "example", "examples"};
    static const char *const named[] = {"$defs",      "definitions",      "dependencies",
                                        "properties", "dependentSchemas", "patternProperties"};
    if (parent != A_SCHEMA)
        return parent == DATA ? DATA : A_SCHEMA;
    for (size_t i = 0; i < COUNT_OF(data); i++)
        if (span_is(key, data[i]))
            return DATA;
    for (size_t i = 0; i < COUNT_OF(named); i++)
        if (span_is(key, named[i]))
            return NAMED_SCHEMAS;
    return A_SCHEMA;
}

static void index_value(document *d, const json_t *value, site here, role r, int depth,
                        size_t *seen)
{
    if (++*seen > SCHEMA_MAX_VALUES)
        builder_fail(d->b, "the schema has more than the limit of %d values", SCHEMA_MAX_VALUES);
    if (depth > JSON_MAX_DEPTH)
        builder_fail(d->b, "the schema nests deeper than the limit of %d", JSON_MAX_DEPTH);
    if (builder_failed(d->b) || !(json_is_object(value) || json_is_array(value)))
        return;
    site *at = builder_copy(d->b, &here, sizeof here);
    site_of(d, value)->pointer = at;
    if (r == A_SCHEMA && json_is_object(value))
        add_names(d, value, at);
    if (json_member_text(value, "$ref"))
        vec_push(&d->referrers, value);
    span key;
    json_t *inside;
    json_object_keylen_foreach ((json_t *)value, key.at, key.n, inside)
        index_value(d, inside, (site){at, key, 0, at->base}, role_under(r, key), depth + 1, seen);
    for (size_t i = 0; i < json_array_size(value); i++)
        index_value(d, json_array_get(value, i), (site){at, {0}, i, at->base}, r, depth + 1, seen);
}

int document_edition(grammar_builder *b, const json_t *root)
{
    static const struct {
        const char *mark;
        int edition;
    } editions[] = {
        {"draft-04", 4}, {"draft-05", 4}, {"draft-06", 6}, {"draft-07", 7}, {"2019-09", 2019}};
    const char *uri = json_member_text(root, "$schema");
    for (size_t i = 0; uri && i < COUNT_OF(editions); i++)
        if (strstr(uri, editions[i].mark))
            return editions[i].edition;
    if (!uri || !strstr(uri, "json-schema.org/draft-0"))
        return 2020;
    builder_fail(b, "only drafts 4 to 2020-12 are supported");
    return 4;
}

document document_open(grammar_builder *b, const json_t *root, int edition)
{
    document d = {.b = b, .edition = edition, .targets = json_object()};
    size_t seen = 0;
    index_value(&d, root, (site){.base = ""}, A_SCHEMA, 0, &seen);
    return d;
}

void document_close(document *d)
{
    json_decref(d->targets);
    vec_free(&d->referrers);
}

/* References. */

static void add_percent_decoded(buf *out, const char *text)
{
    for (; *text; text++) {
        if (*text == '%' && text[1] && text[2] && hex_decode(out, (span){text + 1, 2}))
            text += 2;
        else
            buf_add_char(out, *text);
    }
}

static const json_t *find_target(const document *d, const json_t *schema)
{
    const char *reference = json_member_text(schema, "$ref");
    const site *at = site_of(d, schema)->pointer;
    if (!reference || !at || !builder_spend(d->b, strlen(reference) + strlen(at->base)))
        return NULL;
    const char *uri = resolve(d->b, at->base, reference), *hash = strchr(reference, '#');
    buf fragment = {0};
    add_percent_decoded(&fragment, hash ? hash + 1 : "");
    const json_t *target;
    if (fragment.n == 0 || *fragment.at == '/') {
        target = json_pointed(json_object_get(d->targets, uri), buf_span(&fragment));
    } else {
        char *name = str_format("%s#%s", uri, fragment.at);
        target = json_object_get(d->targets, name);
        free(name);
    }
    buf_free(&fragment);
    return target;
}

const json_t *document_follow(const document *d, const json_t *schema)
{
    const char *reference = json_member_text(schema, "$ref");
    const json_t *target = find_target(d, schema);
    if (!reference)
        builder_fail(d->b, "it must be a string");
    else if (!target)
        builder_fail(d->b, "\"%.200s\" is not in this schema, and nothing is fetched", reference);
    return target;
}

static void add_place(buf *out, const site *at)
{
    if (!at || !at->parent) {
        buf_add_char(out, '#');
        return;
    }
    add_place(out, at->parent);
    buf_add_char(out, '/');
    if (!at->key.at)
        buf_printf(out, "%zu", at->index);
    for (size_t i = 0; i < at->key.n; i++) {
        char c = at->key.at[i];
        if (c == '~' || c == '/')
            buf_add_text(out, c == '~' ? "~0" : "~1");
        else
            buf_add_char(out, c);
    }
}

const char *document_place(const document *d, const json_t *value)
{
    buf place = {0};
    add_place(&place, site_of(d, value)->pointer);
    const char *text = builder_copy(d->b, place.at, place.n);
    buf_free(&place);
    return text;
}

/* Marks. */

typedef struct referrer {
    const site *at;
    const struct referrer *next;
} referrer;

/* `known` if it is marked. `pointer` is the first of its referrers. */
static memo *mark_of(const document *d, const site *at)
{
    return MEMO(d->b, (uintptr_t)at);
}

void document_mark(document *d, const json_t *const *objects, size_t n)
{
    for (size_t i = 0; i < d->referrers.n && !builder_failed(d->b); i++) {
        memo *target = mark_of(d, site_of(d, find_target(d, d->referrers.at[i]))->pointer);
        referrer r = {site_of(d, d->referrers.at[i])->pointer, target->pointer};
        target->pointer = builder_copy(d->b, &r, sizeof r);
    }
    VEC(const site *) todo = {0};
    for (size_t i = 0; i < n; i++)
        vec_push(&todo, site_of(d, objects[i])->pointer);
    while (todo.n) {
        const site *at = todo.at[--todo.n];
        memo *m = at ? mark_of(d, at) : NULL;
        if (!m || m->known)
            continue;
        m->known = true;
        vec_push(&todo, at->parent);
        for (const referrer *r = m->pointer; r; r = r->next)
            vec_push(&todo, r->at);
    }
    vec_free(&todo);
}

bool document_is_marked(const document *d, const json_t *object)
{
    return mark_of(d, site_of(d, object)->pointer)->known;
}
