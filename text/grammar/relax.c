#include "text/grammar/relax.h"

#include "base/json_write.h"
#include "text/grammar/schema/emit.h"

/* What the tries in one scope may take before the next scope follows. */
static const struct {
    size_t work;
    int tries;
} budgets[] = {
    [SCOPE_ALL] = {(size_t)GRAMMAR_MAX_WORK * 5 / 2, 32},
    [SCOPE_STRUCTURE] = {GRAMMAR_MAX_WORK, 8},
};

struct relaxation {
    VEC(waivers *) schemas;
    size_t room;
    waiver_scope scope;
    size_t work; /* in this scope */
    int tries;
};

relaxation *relaxation_new(void)
{
    relaxation *r = mem_new(1, sizeof *r);
    r->room = SCHEMA_MAX_LISTED_BYTES;
    return r;
}

void relaxation_free(relaxation *r)
{
    if (!r)
        return;
    for (size_t i = 0; i < r->schemas.n; i++) {
        waivers_free(r->schemas.at[i]);
        free(r->schemas.at[i]);
    }
    vec_free(&r->schemas);
    free(r);
}

static waivers *find(const relaxation *r, const json_t *schema)
{
    for (size_t i = 0; i < r->schemas.n; i++)
        if (r->schemas.at[i]->root == schema)
            return r->schemas.at[i];
    return NULL;
}

static void narrow_scope(waivers *w, waiver_scope scope)
{
    if (scope == SCOPE_NOTHING)
        waivers_abandon(w, "the schemas are too large or tangled to be enforced");
    w->scope = MAX(w->scope, scope);
}

status grammar_object_relaxed(grammar_builder *b, relaxation *r, const json_t *schema,
                              object_notation as, grammar_part *out, diag *err)
{
    waivers *w = find(r, schema);
    if (!w) {
        w = mem_new(1, sizeof *w);
        *w = (waivers){.root = schema, .room = &r->room};
        narrow_scope(w, r->scope);
        vec_push(&r->schemas, w);
    }
    if (w->scope == SCOPE_NOTHING)
        return grammar_object(b, json_true(), as, out, err);
    b->recovers = true;
    status s = emit_schema(b, schema, &as, w, out, err);
    b->provisional |= w->changed;
    return s;
}

/* ---- Trying again ---- */

typedef struct {
    waivers *w;
    expense spent;
    size_t order;
} ranked_expense;

static int costlier_first(const void *left, const void *right)
{
    const ranked_expense *a = left, *b = right;
    if (a->spent.work != b->spent.work)
        return a->spent.work > b->spent.work ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

/* A limit on the whole is met wherever the work happens to be, so the keywords that took half of
 * it go. False if it was spent on what cannot be waived. */
static bool waive_costliest(relaxation *r, const grammar_builder *b)
{
    VEC(ranked_expense) all = {0};
    size_t total = 0, saved = 0;
    for (size_t i = 0; i < r->schemas.n; i++)
        vec_foreach (const expense, e, &r->schemas.at[i]->expenses) {
            ranked_expense ranked = {r->schemas.at[i], *e, all.n};
            vec_push(&all, ranked);
            total += e->work;
        }
    bool helps = all.n && total >= b->work / 8;
    if (helps)
        qsort(all.at, all.n, sizeof *all.at, costlier_first);
    for (size_t i = 0; helps && i < all.n && saved < total / 2; i++) {
        origin of = all.at[i].spent.of;
        of.keyword = of.keyword ? of.keyword : waivers_suspect(all.at[i].w, of.schema);
        if (of.keyword && all.at[i].w->scope != SCOPE_NOTHING)
            waivers_add(all.at[i].w, of, "the grammar would pass a limit on its size or its steps");
        saved += all.at[i].spent.work;
    }
    vec_free(&all);
    return helps;
}

bool relaxation_retry(relaxation *r, const grammar_builder *b)
{
    if (!r->schemas.n || r->scope == SCOPE_NOTHING)
        return false;
    if (builder_failed(b) && !(builder_exhausted(b) && waive_costliest(r, b)))
        return false;
    bool found = false;
    for (size_t i = 0; i < r->schemas.n; i++)
        found |= waivers_end_try(r->schemas.at[i]);
    r->work += b->work;
    r->tries++;
    if (found && r->work <= budgets[r->scope].work && r->tries < budgets[r->scope].tries)
        return true;
    r->scope++;
    r->work = 0;
    r->tries = 0;
    for (size_t i = 0; i < r->schemas.n; i++) {
        narrow_scope(r->schemas.at[i], r->scope);
        waivers_end_try(r->schemas.at[i]);
    }
    return true;
}

/* ---- The list ---- */

static void add_item(json_t *list, const char *keyword, const char *place, const char *reason)
{
    json_array_append_new(list, json_pack("{ss so so}", "keyword", keyword, "at",
                                          json_string_lossy(span_of(place)), "reason",
                                          json_string_lossy(span_of(reason))));
}

json_t *relaxation_list(const relaxation *r, const json_t *schema)
{
    const waivers *w = find(r, schema);
    json_t *list = json_array();
    size_t unlisted = 0;
    for (size_t i = 0; w && i < w->list.n; i++) {
        const waiver *each = &w->list.at[i];
        if (each->place)
            add_item(list, each->of.keyword, each->place, each->reason);
        unlisted += !each->place;
    }
    if (unlisted) {
        char *reason = str_format("there is no room to list %zu more", unlisted);
        add_item(list, "*", "", reason);
        free(reason);
    }
    return list;
}
