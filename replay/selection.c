#include "replay/selection.h"

#include <inttypes.h>

#include "base/note.h"
#include "base/number.h"

void selection_close(selection *s)
{
    audit_selection_free(s->cursor);
    audit_reader_free(s->reader);
    str_list_free(&s->paths);
    vec_free(&s->ids);
    vec_free(&s->where);
}

const audit_listing *selection_next(selection *s, diag *err)
{
    const audit_listing *receipt;
    if (!s->cursor)
        s->cursor = audit_select(s->reader, &s->filter);
    err->code = audit_selection_next(s->cursor, &receipt, err);
    if (err->code == OK && receipt)
        return receipt;
    if (err->code == OK && !s->unsearched &&
        (s->unsearched = audit_selection_unsearched(s->cursor))) {
        buf text = {0};
        describe_unsearched(&text, "", s->unsearched);
        note_printf("%s", text.at);
        buf_free(&text);
    }
    audit_selection_free(s->cursor);
    s->cursor = NULL;
    return NULL;
}

void describe_steps(buf *out, uint64_t count, uint64_t events)
{
    uint64_t receipts = count - events;
    if (receipts || !events)
        buf_printf(out, "%" PRIu64 " receipt%s", receipts, plural(receipts));
    if (events)
        buf_printf(out, "%s%" PRIu64 " event%s", receipts ? " and " : "", events, plural(events));
}

void describe_unsearched(buf *out, const char *lead, uint64_t count)
{
    if (count)
        buf_printf(out, "%serased receipts cannot be searched, and %" PRIu64 " %s in that time",
                   lead, count, count == 1 ? "lies" : "lie");
}

static bool any_receipt_has(selection *s, const char *key)
{
    audit_filter with_key = {.where = &key, .n_where = 1};
    audit_selection *receipts = audit_select(s->reader, &with_key);
    const audit_listing *receipt;
    diag unreadable;
    bool found = audit_selection_next(receipts, &receipt, &unreadable) != OK || receipt;
    audit_selection_free(receipts);
    return found;
}

status selection_no_match(selection *s, diag *err)
{
    const char *sought = filter_takes_receipts(&s->filter) ? "receipt" : "event";
    diag_set(err, ERR_BAD_INPUT, "no %s matches", sought);
    for (size_t i = 0; i < s->where.n; i++) {
        char *key = mem_copy(s->where.at[i], strcspn(s->where.at[i], "="));
        if (!any_receipt_has(s, key))
            diag_set(err, ERR_BAD_INPUT, "no %s matches, and none has the key \"%s\"", sought, key);
        free(key);
    }
    return ERR_BAD_INPUT;
}
