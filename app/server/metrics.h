/* What /metrics says (docs/reference/serving.md). No label's value comes from a request. Only the
 * event loop's thread may call. */
#pragma once

#include "app/server/anchor_timer.h"
#include "app/server/prometheus.h"
#include "service/service.h"

/* The meter of what is the whole server's, which has a model's name only if there is but one. It
 * borrows from `models`. The caller frees its registry. */
meter metrics_new(const model_set *models);

/* A request that was admitted, and has ended. */
void metrics_count_answer(meter whole, const service_summary *s);

/* Each name may be NULL. */
void metrics_count_token_gap(meter whole, const char *model_name, double gap);
void metrics_count_error(meter whole, const char *model_name, const char *policy_name,
                         const char *code);
void metrics_count_undelivered(meter whole, const char *model_name);

void metrics_count_event(meter whole);

typedef struct {
    const model_set *models;
    const policy_file *policies; /* or NULL */
    bool policies_refused;
    const request_memory *memory;
    size_t connections, requests;
    uint64_t dropped_log_lines;
    duty_reading duties[N_DUTIES];
} server_readings;

void metrics_write(meter whole, const server_readings *now, buf *out);
