#include "replay/holds_and_erasure.h"

#include <inttypes.h>

#include "base/note.h"

static status gather(selection *s, const upkeep_options *o, str_list *ids, int64_t *running,
                     diag *err)
{
    if (s->has_bundle || !s->narrowed)
        return diag_set(err, ERR_BAD_INPUT,
                        "name the receipts: by id, or with a flag such as --where");
    TRY(store_recover(o, s->ids.n ? NULL : &s->filter, running, err));
    size_t adapted = 0;
    for (const audit_listing *receipt; (receipt = selection_next(s, err));) {
        if (!s->ids.n && receipt->erased)
            continue;
        vec_push(ids, str_copy(receipt->id));
        adapted += filter_names_base(&s->filter, receipt->predicate);
    }
    if (err->code == OK && adapted)
        note_printf("a base's --model-digest selects its adapters' receipts too: %zu of these %zu",
                    adapted, ids->n);
    return err->code;
}

status check_none_running(int64_t running, diag *err)
{
    if (running == 0)
        return OK;
    return diag_set(err, ERR_UNAVAILABLE,
                    "requests that match are still running (%" PRId64 "), and have no receipt yet; "
                    "run this again when they have ended",
                    running);
}

static status refuse_no_match(selection *s, int64_t running, diag *err)
{
    TRY(check_none_running(running, err));
    return selection_no_match(s, err);
}

/* ---- Holds ---- */

static bool is_by_reference(const selection *s)
{
    return !s->ids.n && filter_has_references(&s->filter);
}

static status place(selection *s, const char *words, const upkeep_options *o, str_list *found,
                    hold_outcome *out, diag *err)
{
    int64_t running = 0;
    TRY(gather(s, o, found, &running, err));
    const char *const *ids = (const char *const *)found->at;
    bool stands = is_by_reference(s);
    if (running && !stands)
        note_printf("requests that are still running (%" PRId64 ") are not held", running);
    if (found->n == 0 && !(running && stands))
        return refuse_no_match(s, running, err);
    if (!stands)
        return store_hold(o, ids, found->n, false, &out->counts, err);
    return store_hold_standing(o, &s->filter, words, ids, found->n, &out->placed, &out->counts,
                               err);
}

status selection_hold(selection *s, const char *words, const upkeep_options *o, hold_outcome *out,
                      diag *err)
{
    str_list found = {0};
    status held = place(s, words, o, &found, out, err);
    str_list_free(&found);
    return held;
}

/* A release by reference, even a repeated one, ends no hold that someone placed by id. */
static status release(selection *s, const char *words, const upkeep_options *o, str_list *found,
                      upkeep_counts *counts, diag *err)
{
    int64_t running = 0;
    size_t released = 0;
    TRY(gather(s, o, found, &running, err));
    const char *const *ids = (const char *const *)found->at;
    if (is_by_reference(s))
        TRY(store_release_standing(o, words, ids, found->n, &released, counts, err));
    if (released)
        return OK;
    if (found->n == 0)
        return selection_no_match(s, err);
    TRY(is_by_reference(s) ? store_release_old(o, ids, found->n, counts, err)
                           : store_hold(o, ids, found->n, true, counts, err));
    if (counts->changed == 0 && counts->held)
        return diag_set(
            err, ERR_UNAVAILABLE,
            "nothing was released: a hold that was placed in another way covers %" PRIu64
            " of these; `verbatim log hold --list` shows it",
            counts->held);
    return OK;
}

status selection_release(selection *s, const char *words, const upkeep_options *o,
                         hold_outcome *out, diag *err)
{
    str_list found = {0};
    status released = release(s, words, o, &found, &out->counts, err);
    str_list_free(&found);
    return released;
}

status hold_release_named(const char *name, const upkeep_options *o, hold_outcome *out, diag *err)
{
    size_t released = 0;
    TRY(store_release_standing(o, name, NULL, 0, &released, &out->counts, err));
    out->by_name = true;
    return released ? OK : diag_set(err, ERR_BAD_INPUT, "no hold %s stands", name);
}

/* ---- Erasure ---- */

status selection_erase(selection *s, const upkeep_options *o, erasure_outcome *out, diag *err)
{
    TRY(gather(s, o, &out->ids, &out->running, err));
    /* The receipts of an erasure that a reader held up match no longer. */
    bool finishes = out->ids.n == 0 && !o->dry_run && store_erasure_is_unfinished(o->folder);
    if (out->ids.n == 0 && !finishes)
        return refuse_no_match(s, out->running, err);
    TRY(store_erase(o, (const char *const *)out->ids.at, out->ids.n,
                    s->ids.n ? 0 : s->filter.until_ms, &out->counts, err));
    if (finishes)
        note_printf("no receipt matches now, and an earlier erasure is finished");
    return OK;
}
