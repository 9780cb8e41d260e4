#include "audit/store/reindex.h"

#include <inttypes.h>

#include "audit/store/scrub.h"
#include "base/note.h"

static status fill_some(appender *a, bool anew, int64_t *left, diag *err)
{
    enum { RUNS_PER_TRANSACTION = 8 };
    TRY(append_begin(a, err));
    if (anew)
        index_drop(a->db);
    return index_catch_up(a->db, NULL, RUNS_PER_TRANSACTION, left, err);
}

static status fill(appender *a, bool anew, diag *err)
{
    for (int64_t left = 1; left > 0; anew = false) {
        TRY(append_end(a, fill_some(a, anew, &left, err), err));
        chore_pause();
    }
    return OK;
}

status index_fill_at_start(appender *a, diag *err)
{
    index_state state;
    sql_run(a->db, "BEGIN", "");
    TRY(sql_finish(a->db, index_read_state(a->db, &state, err), err));
    a->memo.key = state.key;
    int64_t backlog = state.last / RUN_RECORDS - state.runs;
    if (backlog > STRETCH_RUNS)
        note_printf("%" PRId64
                    " of the store's records are not in its search index yet, so searches "
                    "read them; `verbatim log index` adds them, beside running writers",
                    backlog * RUN_RECORDS);
    return backlog > 0 && backlog <= STRETCH_RUNS ? fill(a, false, err) : OK;
}

static status index_all(chore *c, bool anew, int64_t *records, diag *err)
{
    TRY(fill(c->appender, anew, err));
    *records = store_last_seq(c->db);
    TRY(sql_finish(c->db, OK, err));
    /* The old index may have had references that were erased. */
    return anew ? scrub_finish(c, err) : OK;
}

status store_index(const upkeep_options *o, bool anew, int64_t *records, diag *err)
{
    chore c;
    upkeep_counts none;
    status s = chore_open(o, &none, &c, err);
    if (s == OK)
        s = index_all(&c, anew, records, err);
    chore_close(&c);
    return s;
}
