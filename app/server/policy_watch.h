/* Keeps a service's policies in step with their file, and says so in the log lines and on the
 * store's status board. One thread polls; any may read the state. */
#pragma once

#include "app/server/journal.h"
#include "service/service.h"

typedef struct policy_watch policy_watch;

/* The file at `path` must be in force already. Borrows `p`, `j` and `url`. */
status policy_watch_open(service *p, journal *j, const char *path, const char *store,
                         const char *url, policy_watch **out, diag *err);
void policy_watch_close(policy_watch *w); /* accepts NULL */

/* Takes the file once it has changed and then stayed the same for two polls, so that one being
 * written is not read half done. With `now`, it reads the file whatever it has seen. */
void policy_watch_poll(policy_watch *w, bool now);

/* Whether the file as it stands was refused. */
bool policy_watch_refused(const policy_watch *w);
