#include "engine/decode/budget_watch.h"

#define NEVER SIZE_MAX

budget_watch budget_watch_for(const text_budget *rule)
{
    bool open = rule->end.n && !rule->start.n;
    return (budget_watch){.rule = rule, .opened_at = open ? 0 : NEVER, .closed_at = NEVER};
}

void budget_watch_free(budget_watch *w)
{
    buf_free(&w->text);
    vec_free(&w->ends);
}

void budget_watch_push(budget_watch *w, span text)
{
    span start = buf_span(&w->rule->start), end = buf_span(&w->rule->end);
    size_t searched = w->text.n - MIN(w->text.n, end.n);
    buf_add_span(&w->text, text);
    vec_push(&w->ends, w->text.n);
    span all = buf_span(&w->text);
    size_t space = *all.at == ' ';
    if (w->opened_at == NEVER && span_starts_with((span){all.at + space, all.n - space}, start))
        w->opened_at = w->ends.n;
    if (w->closed_at == NEVER && memmem(all.at + searched, all.n - searched, end.at, end.n))
        w->closed_at = w->ends.n;
}

void budget_watch_truncate(budget_watch *w, size_t length)
{
    if (length >= w->ends.n)
        return;
    buf_truncate(&w->text, length ? w->ends.at[length - 1] : 0);
    w->ends.n = length;
    w->opened_at = w->opened_at > length ? NEVER : w->opened_at;
    w->closed_at = w->closed_at > length ? NEVER : w->closed_at;
}

int32_t budget_watch_forced(const budget_watch *w, const token_list *output)
{
    const token_list *closing = &w->rule->closing;
    if (w->opened_at == NEVER || w->closed_at != NEVER ||
        output->n - w->opened_at < (size_t)w->rule->tokens)
        return -1;
    size_t done = MIN(closing->n - 1, output->n);
    while (done && memcmp(output->at + output->n - done, closing->at, done * sizeof *output->at))
        done--;
    return closing->at[done];
}
