/* A thread that calls one function over and over, with a rest before each call. */
#pragma once

#include "base/diag.h"

typedef struct ticker ticker;

/* `name` is as for workers_start. */
status ticker_start(const char *name, double rest_seconds, void (*tick)(void *user), void *user,
                    ticker **out, diag *err);

/* No call begins after either. The second also waits for one that is under way, and accepts NULL.
 */
void ticker_end(ticker *t);
void ticker_close(ticker *t);
