#include "request/dialect/parts.h"

#include "base/json_write.h"
#include "request/dialect/openai.h"

static const buf *source_of(const message *m, part_kind kind, size_t call)
{
    return kind == PART_CALL   ? &m->calls.at[call].arguments
           : kind == PART_TEXT ? &m->content
                               : &m->reasoning;
}

span part_text(const parts_view *v, size_t index)
{
    const answer_part *p = &v->parts->list.at[index];
    return (span){buf_span(source_of(v->message, p->kind, p->call)).at + p->start,
                  p->end - p->start};
}

/* `text` ends its source. */
static void add(const parts_view *v, part_kind kind, size_t call, span text, const part_events *on)
{
    size_t n = v->parts->list.n, end = source_of(v->message, kind, call)->n;
    if (!n || v->parts->list.at[n - 1].kind != kind || v->parts->list.at[n - 1].call != call) {
        if (n && on)
            on->close(v, n - 1, false);
        vec_push(&v->parts->list, (answer_part){kind, call, end - text.n, end - text.n});
        if (on)
            on->open(v, n);
        n++;
    }
    v->parts->list.at[n - 1].end = end;
    if (text.n && on)
        on->extend(v, n - 1, text);
}

void parts_follow(const parts_view *v, const choice_delta *d, const part_events *on)
{
    if (d->reasoning.n)
        add(v, PART_REASONING, 0, d->reasoning, on);
    vec_foreach (const call_delta, c, &d->calls)
        if (!c->is_new)
            add(v, PART_CALL, c->index, c->arguments, on);
    if (d->content.n || (d->message->finish && !v->parts->list.n && !d->calls.n))
        add(v, PART_TEXT, 0, d->content, on);
    vec_foreach (const call_delta, c, &d->calls)
        if (c->is_new)
            add(v, PART_CALL, c->index, c->arguments, on);
    if (d->message->finish && on)
        on->close(v, v->parts->list.n - 1, true);
}

void parts_write_whole(const response_state *s, buf *out,
                       void (*write)(const parts_view *v, buf *out))
{
    delta_reader reader = delta_reader_for(s->request, 0);
    const choice_delta *whole = delta_read(&reader, s->outcome);
    answer_parts parts = {0};
    parts_view v = {s, whole->message, &parts, NULL};
    parts_follow(&v, whole, NULL);
    buf_add_char(out, '{');
    if (s->head.custom_id)
        jw_value(out, "custom_id", s->head.custom_id);
    write(&v, out);
    jw_object_end(out);
    vec_free(&parts.list);
    delta_reader_free(&reader);
}

bool parts_open_audit(const parts_view *v, buf *out)
{
    const response_state *s = v->state;
    if (!s->audit.n)
        return false;
    jw_object(out, "audit");
    jw_members(out, (span){s->audit.at + 1, s->audit.n - 2});
    openai_choice_members(out, s, &(choice_delta){.message = v->message});
    openai_prompt_ids(out, s->request, 0);
    if (s->request->delivery.unenforced.n)
        jw_raw(out, "unenforced", buf_span(&s->request->delivery.unenforced));
    return true;
}
