#include "replay/selection.h"

#include <inttypes.h>

#include "base/note.h"

void selection_close(selection *s)
{
    audit_reader_free(s->reader);
    str_list_free(&s->paths);
    vec_free(&s->ids);
    vec_free(&s->where);
}

status selection_each(selection *s, receipt_visitor *visit, void *context, diag *err)
{
    audit_selection *receipts = audit_select(s->reader, &s->filter);
    const audit_listing *receipt;
    status got;
    while ((got = audit_selection_next(receipts, &receipt, err)) == OK && receipt &&
           (got = visit(context, receipt, err)) == OK)
        ;
    if (got == OK && !s->unsearched && (s->unsearched = audit_selection_unsearched(receipts))) {
        buf text = {0};
        describe_unsearched(&text, "", s->unsearched);
        note_printf("%s", text.at);
        buf_free(&text);
    }
    audit_selection_free(receipts);
    return got;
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
    diag_set(err, ERR_BAD_INPUT, "no receipt matches");
    for (size_t i = 0; i < s->where.n; i++) {
        char *key = mem_copy(s->where.at[i], strcspn(s->where.at[i], "="));
        if (!any_receipt_has(s, key))
            diag_set(err, ERR_BAD_INPUT, "no receipt matches, and none has the key \"%s\"", key);
        free(key);
    }
    return ERR_BAD_INPUT;
}
