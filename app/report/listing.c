#include "app/report/listing.h"

#include "base/json_write.h"

const column brief_columns[] = {
    {.title = "Receipt"},
    {.title = "Time"},
    {.title = "Status"},
    {.title = "Policy"},
    {.title = "Model"},
    {.title = "References"},
    {0},
};

static void add_reference(buf *out, const char *key, span value)
{
    buf_printf(out, "%s%s=", out->n ? " " : "", key);
    terminal_text(out, value, false);
}

void add_brief_row(table *t, const audit_listing *receipt)
{
    enum { DIGITS_SHOWN = 12, SECONDS_END = 19 };
    const char *colon = strchr(receipt->model_digest, ':'), *key;
    table_add(t, receipt->id);
    table_printf(t, "%.*sZ", SECONDS_END, receipt->time);
    if (receipt->is_event)
        table_printf(t, "event%s%s", *receipt->event_type ? ": " : "", receipt->event_type);
    else
        table_add(t, receipt->status);
    table_add(t, receipt->policy);
    table_printf(t, "%.*s", DIGITS_SHOWN, colon ? colon + 1 : "");

    buf references = {0}, plain = {0};
    json_t *value;
    if (*receipt->caller)
        add_reference(&references, "caller", span_of(receipt->caller));
    json_object_foreach ((json_t *)receipt->references, key, value) {
        buf_truncate(&plain, 0);
        json_add_plain(&plain, value);
        add_reference(&references, key, buf_span(&plain));
    }
    table_add(t, receipt->erased ? "(erased)" : references.at);
    buf_free(&references);
    buf_free(&plain);
}
