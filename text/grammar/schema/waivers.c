#include "text/grammar/schema/waivers.h"

#include "base/json_read.h"
#include "text/grammar/schema/keywords.h"

static void drop_guesses(waivers *w)
{
    vec_foreach (waiver, guess, &w->guesses)
        free(guess->reason);
    vec_free(&w->guesses);
}

static void drop_list(waivers *w)
{
    vec_foreach (waiver, each, &w->list) {
        free(each->reason);
        free(each->place);
    }
    vec_free(&w->list);
    json_decref(w->index);
    w->index = NULL;
}

void waivers_free(waivers *w)
{
    drop_list(w);
    drop_guesses(w);
    vec_free(&w->expenses);
}

typedef struct {
    const json_t *schema;
    char keyword[24]; /* no keyword is longer */
} index_key;

static index_key key_of(origin of)
{
    index_key key = {.schema = of.schema};
    memcpy(key.keyword, of.keyword, strnlen(of.keyword, sizeof key.keyword));
    return key;
}

static waiver *find(const waivers *w, origin of)
{
    index_key key = key_of(of);
    const json_t *place = json_object_getn(w->index, (const char *)&key, sizeof key);
    return place ? &w->list.at[json_integer_value(place)] : NULL;
}

waiver_extent waivers_extent(const waivers *w, origin of)
{
    const waiver *found = w->list.n ? find(w, of) : NULL;
    return found ? found->extent : NOT_WAIVED;
}

void waivers_raise(waivers *w, origin of, waiver_extent extent, const char *reason)
{
    waiver *found = find(w, of);
    if (found && found->extent >= extent)
        return;
    if (!found) {
        index_key key = key_of(of);
        w->index = w->index ? w->index : json_object();
        json_object_setn_new_nocheck(w->index, (const char *)&key, sizeof key,
                                     json_integer((json_int_t)w->list.n));
        vec_push(&w->list, (waiver){.of = of});
        found = &w->list.at[w->list.n - 1];
    }
    free(found->reason);
    found->reason = str_copy(reason);
    found->extent = extent;
    w->changed = true;
}

void waivers_add(waivers *w, origin of, const char *reason)
{
    if (strcmp(of.keyword, "oneOf") != 0 || waivers_extent(w, of) >= WAIVED_TO_ANY_OF) {
        waivers_raise(w, of, WAIVED_WHOLLY, reason);
        return;
    }
    char *told = str_format("it is enforced as \"anyOf\": %s", reason);
    waivers_raise(w, of, WAIVED_TO_ANY_OF, told);
    free(told);
}

void waivers_abandon(waivers *w, const char *reason)
{
    if (w->scope == SCOPE_NOTHING)
        return;
    drop_list(w);
    w->scope = SCOPE_NOTHING;
    w->changed = true;
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)w->root, name, value)
        if (keyword_number(name) >= 0 &&
            !(strcmp(name, "type") == 0 && span_is(json_span(value), "object")))
            waivers_raise(w, (origin){w->root, name}, WAIVED_WHOLLY, reason);
    vec_foreach (waiver, each, &w->list)
        each->place = str_copy("");
}

/* The type goes last, and the rest of the structure just before it. */
const char *waivers_suspect(const waivers *w, const json_t *schema)
{
    const char *name, *suspect = NULL;
    json_t *value;
    json_object_foreach ((json_t *)schema, name, value) {
        if (keyword_number(name) < 0 || waivers_extent(w, (origin){schema, name}) == WAIVED_WHOLLY)
            continue;
        if (!keyword_is_structure(name))
            return name;
        if (!suspect || strcmp(name, "type") != 0)
            suspect = name;
    }
    return suspect;
}

void waivers_apply(waivers *w, document *d)
{
    enum { ITEM_BYTES = 200 }; /* in the list, besides its place and reason */
    VEC(const json_t *) holders = {0};
    vec_foreach (waiver, each, &w->list) {
        vec_push(&holders, each->of.schema);
        if (each->place || !*w->room)
            continue;
        const char *place = document_place(d, each->of.schema) + strlen("#");
        *w->room -= MIN(*w->room, ITEM_BYTES + strlen(place) + strlen(each->reason));
        each->place = *w->room ? str_copy(place) : NULL;
    }
    if (holders.n)
        document_mark(d, holders.at, holders.n);
    vec_free(&holders);
}

bool waivers_end_try(waivers *w)
{
    if (!w->changed)
        vec_foreach (const waiver, guess, &w->guesses)
            waivers_raise(w, guess->of, WAIVED_WHOLLY, guess->reason);
    drop_guesses(w);
    vec_free(&w->expenses);
    bool changed = w->changed;
    w->changed = false;
    return changed;
}
