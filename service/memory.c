#include "service/memory.h"

#include "base/device/cpu.h"

enum { LEAST_BOUND = 256 << 20 };

static size_t default_bound(const model_set *models)
{
    const device_group *first = engine_backend(models->at[0].loaded.engine)->group;
    bool on_cpu = first->at[0]->kind == DEVICE_CPU;
    size_t left = on_cpu ? group_free_bytes(first) * (size_t)first->n : cpu_reservable_memory() / 2;
    for (size_t i = 1; on_cpu && i < models->bases.n; i++) {
        const device_group *g = engine_backend(models->bases.at[i].engine)->group;
        for (int share = 0; share < g->n; share++)
            left -= MIN(g->at[share]->allocated, left);
    }
    /* A cache that the user sized may be reserved far beyond what it will use. */
    size_t usable = cpu_usable_memory(), least = MIN(usable, cpu_reservable_memory()) / 8;
    return MAX(MIN(left, usable / 3), MAX(least, LEAST_BOUND));
}

size_t memory_for_backlogs(const request_memory *m)
{
    return m->bound / 8;
}

request_memory request_memory_new(const model_set *models, size_t bound)
{
    request_memory m = {.bound = bound ? bound : default_bound(models)};
    m.held = quota_new(m.bound / 3, QUOTA_LEAVING_ROOM);
    m.working = quota_new(m.bound - m.bound / 3 - memory_for_backlogs(&m), QUOTA_LEAVING_ROOM);
    for (size_t i = 0; i < models->n; i++) {
        const front_end *f = models->at[i].loaded.front;
        for (int32_t token = 0; token < f->model.vocab; token++)
            m.longest_token = MAX(m.longest_token, vocab_bytes(f->vocab, token).n);
    }
    return m;
}

void request_memory_free(request_memory *m)
{
    quota_free(m->held);
    quota_free(m->working);
}

static status check_fits(const request_memory *m, const quota *in, size_t bytes, const char *what,
                         const char *remedy, diag *err)
{
    if (bytes <= quota_most_for_one(in))
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "%s may take %zu MiB of memory, and one caller can have %zu for that, out of "
                    "the %zu of --max-request-memory; %s",
                    what, bytes >> 20, quota_most_for_one(in) >> 20, m->bound >> 20, remedy);
}

status memory_lease_reading(const request_memory *m, span body, reading_kind kind,
                            const atomic_bool *gives_up, portion *lease, diag *err)
{
    reading_size size = reading_footprint(body, kind, m->longest_token);
    lease->from = m->working;
    TRY(check_fits(m, m->working, size.at_once, "reading this request", "send less text", err));
    if (size.most &&
        !portion_await(lease, MIN(size.most, quota_most_for_one(m->working)), gives_up))
        return diag_set(err, ERR_UNAVAILABLE, "the request was cancelled before it was read");
    return OK;
}

size_t memory_for_response(const api_request *r, size_t length)
{
    return length + 2 * length / job_choices(&r->job); /* a choice's lists are made apart */
}

status memory_check_request(const request_memory *m, const api_request *r, int32_t batch,
                            size_t opening_bytes, size_t *held, diag *err)
{
    const char *remedy = "lower n, max_tokens or the number of logprobs, or send fewer prompts";
    *held = running_footprint(r, batch) + 2 * opening_bytes;
    TRY(check_fits(m, m->held, *held, "running this request", remedy, err));
    TRY(check_fits(m, m->working, receipt_footprint(r, NULL), "its receipt", remedy, err));
    /* Where nobody asked for `max_tokens`, the answer is likely to be far shorter. */
    size_t length = response_length_roughly(r, r->delivery.open_ended ? &(outcome){0} : NULL);
    return check_fits(m, m->working, memory_for_response(r, length), "its response", remedy, err);
}
