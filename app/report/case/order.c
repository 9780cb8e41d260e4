#include "app/report/case/order.h"

#include "base/clock.h"

enum { CASE_MAX_STEPS = 2000 };

static case_step step_of(const audit_listing *l)
{
    case_step e = {.place = l->place, .id = str_copy(l->id), .admitted = l->place.index};
    const char *admitted = json_member_text(l->predicate, "admitted_time");
    if (!l->is_event)
        json_decimal(json_member(l->predicate, "admitted"), &e.admitted);
    time_parse(admitted ? admitted : l->time, &e.began_ms);
    return e;
}

/* A record that cannot be read may be of this case, so it is a step, after the others. */
static status list_steps(selection *chosen, audit_selection *cursor, case_steps *out, diag *err)
{
    for (;;) {
        const audit_listing *next;
        diag why;
        status s = audit_selection_next(cursor, &next, &why);
        if (s == ERR_BAD_INPUT) {
            *err = why;
            return s;
        }
        if (s == OK && !next)
            return out->n ? OK : selection_no_match(chosen, err);
        if (out->n == CASE_MAX_STEPS)
            return diag_set(err, ERR_BAD_INPUT,
                            "a case file holds at most %d steps, and more are selected; narrow the "
                            "selection with --where, --since or --until",
                            CASE_MAX_STEPS);
        vec_push(out, s == OK ? step_of(next)
                              : (case_step){.place.source = UINT32_MAX,
                                            .unlisted = mem_copy(&why, sizeof why),
                                            .admitted = out->n,
                                            .began_ms = INT64_MAX});
    }
}

#define ORDER_BY(x, y)                                                                             \
    if ((x) != (y))                                                                                \
    return (x) < (y) ? -1 : 1

static int by_log(const void *a, const void *b)
{
    const case_step *x = a, *y = b;
    ORDER_BY(x->place.source, y->place.source);
    ORDER_BY(x->place.log, y->place.log);
    ORDER_BY(x->admitted, y->admitted);
    return 0;
}

static int by_time(const void *a, const void *b)
{
    const case_step *x = a, *y = b;
    ORDER_BY(x->began_ms, y->began_ms);
    return by_log(a, b);
}

/* As they began. Within a log that is its own order, whatever its clock did. */
static void sort_steps(case_steps *steps)
{
    case_step *e = steps->at;
    qsort(e, steps->n, sizeof *e, by_log);
    for (size_t i = 1; i < steps->n; i++)
        if (e[i].place.source == e[i - 1].place.source && e[i].place.log == e[i - 1].place.log)
            e[i].began_ms = MAX(e[i].began_ms, e[i - 1].began_ms);
    qsort(e, steps->n, sizeof *e, by_time);
}

status case_steps_list(selection *chosen, case_steps *out, uint64_t *unsearched, diag *err)
{
    audit_selection *cursor = audit_select(chosen->reader, &chosen->filter);
    status s = list_steps(chosen, cursor, out, err);
    *unsearched = audit_selection_unsearched(cursor);
    audit_selection_free(cursor);
    if (s == OK)
        sort_steps(out);
    return s;
}

void case_steps_free(case_steps *steps)
{
    vec_foreach (case_step, e, steps) {
        free(e->id);
        free(e->unlisted);
        free(e->replay.why);
    }
    vec_free(steps);
}
