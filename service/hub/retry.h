/* When to ask the hub again, and after how long, by huggingface_hub's rules. */
#pragma once

#include "base/http/client.h"
#include "service/hub/cache.h"

/* How one request ended. A plain value. */
typedef struct {
    int code;        /* the response's, or 0 if none came */
    bool was_cut;    /* the connection failed, which another may not */
    int64_t seconds; /* that the hub asks to be left alone for; -1 if it does not say */
} attempt;

attempt attempt_from(const http_response *response);

/* Whether the hub said that it is busy, or failing for now. */
bool attempt_met_busy_hub(const attempt *a);

/* Call it after a failure that `err` describes, the last of `failures` in a row. It waits and gives
 * true if another try is due. Otherwise it may add to `err` why there is none. */
bool retry_wait(const cached_repo *repo, const attempt *last, int failures, diag *err);
