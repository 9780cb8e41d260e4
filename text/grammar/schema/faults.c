/* What becomes of a failure inside a schema. It is always given a keyword's name. Where there are
 * waivers, that keyword is waived and the work goes on, to find the next such. */
#include "text/grammar/schema/shape.h"

bool algebra_halted(const algebra *a)
{
    return a->stalled || builder_failed(a->b);
}

static void blame(algebra *a, origin cause)
{
    if (!builder_failed(a->b) || a->blamed || !cause.schema)
        return;
    a->blamed = true;
    const char *place = document_place(&a->document, cause.schema);
    if (cause.keyword)
        diag_prefix(&a->b->failure, "\"%s\" at %.300s", cause.keyword, place);
    else
        diag_prefix(&a->b->failure, "the schema at %.300s", place);
}

static memo *emptier_of(algebra *a, const json_t *schema)
{
    return MEMO(a->b, (uintptr_t)schema);
}

void algebra_note_result(algebra *a, origin keyword, const shape *s)
{
    if (!a->waivers || algebra_halted(a))
        return;
    if (keyword.schema == a->waivers->root ? s->cases[OBJECTS].n : !shape_is_empty(s))
        return;
    memo *m = emptier_of(a, keyword.schema);
    m->pointer = m->pointer ? m->pointer : keyword.keyword;
}

static void waive(algebra *a, origin cause)
{
    waivers *w = a->waivers;
    const char *reason = a->b->failure.message;
    if (cause.keyword) {
        waivers_add(w, cause, reason);
        return;
    }
    cause.keyword = emptier_of(a, cause.schema)->pointer;
    if (!cause.keyword)
        cause.keyword = waivers_suspect(w, cause.schema);
    if (cause.keyword)
        vec_push(&w->guesses, (waiver){.of = cause, .reason = str_copy(reason)});
}

attempt algebra_attempt(const algebra *a)
{
    return (attempt){a->b->work, a->billed, builder_failed(a->b)};
}

bool algebra_settle(algebra *a, attempt begun, origin cause)
{
    enum { LEAST_EXPENSE = 64 };
    if (a->waivers && cause.schema) {
        size_t own = a->b->work - begun.work - (a->billed - begun.billed);
        a->billed += own;
        if (own >= LEAST_EXPENSE)
            vec_push(&a->waivers->expenses, (expense){cause, own});
    }
    if (!builder_failed(a->b))
        return true;
    if (!a->waivers || begun.too_late || builder_exhausted(a->b)) {
        blame(a, cause);
        return false;
    }
    if (cause.schema)
        waive(a, cause);
    builder_recover(a->b);
    return false;
}

void algebra_refuse(algebra *a, origin cause, const char *why)
{
    attempt begun = algebra_attempt(a);
    builder_fail(a->b, "%s", why);
    algebra_settle(a, begun, cause);
}

bool algebra_waive_part(algebra *a, origin keyword, const char *why)
{
    if (!a->waivers || !keyword.schema || builder_failed(a->b))
        return false;
    if (!a->stalled)
        waivers_raise(a->waivers, keyword, WAIVED_IN_PART, why);
    return true;
}

waiver_extent algebra_waived(algebra *a, origin keyword)
{
    if (!a->waivers)
        return NOT_WAIVED;
    if (a->waivers->scope == SCOPE_STRUCTURE && !keyword_is_structure(keyword.keyword))
        waivers_raise(a->waivers, keyword, WAIVED_WHOLLY,
                      "the schemas are too large or tangled for more than their structure to be "
                      "enforced");
    return waivers_extent(a->waivers, keyword);
}

bool algebra_is_loose(const algebra *a, const json_t *schema)
{
    if (!a->waivers || !a->waivers->list.n || json_is_boolean(schema))
        return false;
    return !json_is_object(schema) || document_is_marked(&a->document, schema);
}
