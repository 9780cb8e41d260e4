/* What the library's calls share: keeping apart from the host, and handing things back to it. */
#pragma once

#include "library/flags/json_options.h"
#include "library/verbatim.h"
#include "service/service.h"

struct verbatim_model {
    service *service;
};

typedef status call_task(args *options, void *context, diag *err);

/* Parses `options` against `lists`, runs the task, and returns as call_end does.
 *
 * Both run on a thread of their own, which the caller waits for. So the host's stack size and
 * floating-point mode cannot reach them, every thread that they start has signals blocked, and the
 * host's thread takes its signals as before. */
int call_run(const flag *const *lists, const char *options, call_task *task, void *context,
             char **error);

/* Returns the public status, and gives a failure's JSON to `error`. */
int call_end(status s, const diag *err, char **error);

/* Hands `text` to the host, or frees it if `to` is NULL. */
void call_give(char **to, char *text);
