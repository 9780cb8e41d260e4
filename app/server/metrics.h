/* What /metrics says (docs/reference/serving.md). No label's value comes from a request. Only the
 * event loop's thread may call. */
#pragma once

#include "app/server/prometheus.h"
#include "service/service.h"

/* Borrows the name. The caller frees the result with registry_free. */
registry *metrics_new(const char *model_name);

/* A request that was admitted, and has ended. */
void metrics_count_answer(registry *r, const service_summary *s);
void metrics_count_token_gap(registry *r, double gap);

/* `policy_name` may be NULL. */
void metrics_count_error(registry *r, const char *policy_name, const char *code);
void metrics_count_undelivered(registry *r);
void metrics_count_event(registry *r);

typedef struct {
    engine_stats engine;
    const policy_file *policies; /* or NULL */
    bool policies_refused;
    const request_memory *memory;
    size_t connections, requests;
    uint64_t dropped_log_lines;
} server_readings;

void metrics_write(registry *r, const server_readings *now, buf *out);
