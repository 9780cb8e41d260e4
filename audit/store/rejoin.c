/* Putting a store and its key table in step again, after one of them was lost and an older copy
 * took its place. Each then has every erasure that either had. */
#include "audit/store/requests.h"
#include "audit/store/scrub.h"

enum { OWNERS_PER_QUERY = 4096 };

/* What the table has erased, and the store has not. */
typedef struct {
    str_list holds, receipts;
} missed_erasures;

static bool is_standing(const chore *c, const char *name)
{
    vec_foreach (const standing_hold, h, &c->standing.holds)
        if (strcmp(h->id, name) == 0)
            return true;
    return false;
}

static void note_if_missed(const chore *c, const char *owner, missed_erasures *out)
{
    record_place place;
    str_list *list = is_standing(c, owner) ? &out->holds
                     : store_find_receipt(c->db, owner, &place) && !chore_is_erased(c, owner)
                         ? &out->receipts
                         : NULL;
    if (list && binding_key_is_erased(c->db, owner))
        vec_push(list, str_copy(owner));
}

static status find_missed(chore *c, missed_erasures *out, diag *err)
{
    TRY(standing_refresh_ids(c->db, &c->standing, err));
    char after[RECEIPT_ID_MAX_BYTES + 1] = "";
    status s = OK;
    for (bool more = true; more;) {
        str_list owners = {0};
        s = key_table_list_erased(c->appender->keys.table, after, OWNERS_PER_QUERY, &owners, err);
        vec_foreach (char *, owner, &owners)
            note_if_missed(c, *owner, out);
        more = s == OK && owners.n == OWNERS_PER_QUERY &&
               snprintf(after, sizeof after, "%s", owners.at[owners.n - 1]) < (int)sizeof after;
        str_list_free(&owners);
    }
    return s;
}

/* The `start` record names the command, so the log shows that this was done. */
static status record_rejoining(chore *c, diag *err)
{
    TRY(chore_begin(c, err));
    TRY(append_start(c->appender, err));
    return requests_recover(c->appender, err);
}

static status accept_table(chore *c, missed_erasures *missed, diag *err)
{
    TRY(chore_end(c, record_rejoining(c, err), err));
    TRY(scrub_finish(c, err));
    return sql_finish(c->db, find_missed(c, missed, err), err);
}

/* No key goes while a hold stands, so the lost store had released any that this one still has. */
static status erase_missed(const upkeep_options *o, const missed_erasures *missed,
                           upkeep_counts *counts, diag *err)
{
    const char *const *ids = (const char *const *)missed->receipts.at;
    size_t released, n = missed->receipts.n;
    vec_foreach (char *const, name, &missed->holds)
        TRY(store_release_standing(o, *name, NULL, 0, &released, counts, err));
    if (n == 0)
        return OK;
    TRY(store_hold(o, ids, n, true, counts, err));
    return store_erase(o, ids, n, 0, counts, err);
}

status store_rejoin(const upkeep_options *o, upkeep_counts *counts, diag *err)
{
    *counts = (upkeep_counts){0};
    TRY(store_require(o->folder, err));
    appender_options options = {o->folder, o->signing_key, o->manifest, .keys = o->keys,
                                .key_use = KEYS_REJOIN};
    chore c = {o->folder, .counts = counts};
    missed_erasures missed = {0};
    TRY(appender_open(&options, &c.appender, err));
    c.db = c.appender->db;
    status s = c.appender->keys.table
                   ? accept_table(&c, &missed, err)
                   : diag_set(err, ERR_BAD_INPUT, "%s has no content key", o->folder);
    chore_close(&c);
    if (s == OK)
        s = erase_missed(o, &missed, counts, err);
    str_list_free(&missed.holds);
    str_list_free(&missed.receipts);
    return s;
}
