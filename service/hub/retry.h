/* When to ask the hub again, and after how long, by huggingface_hub's rules. */
#pragma once

#include "base/http/client.h"
#include "service/hub/cache.h"

/* Whether the hub said that it is busy, or failing for now. */
bool hub_is_busy(const http_response *response);

/* Call it after a failure that `err` describes, the last of `failures` in a row. It waits and gives
 * true if another try is due. Otherwise it may add to `err` why there is none. */
bool retry_wait(const cached_repo *repo, const http_response *last, int failures, diag *err);
