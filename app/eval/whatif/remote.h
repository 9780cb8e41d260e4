/* Running steps again on a server, which keeps whatever it is sent. So a request goes without its
 * references, and to Verbatim with a mark by which its copy there can be found. */
#pragma once

#include "app/eval/whatif/step.h"

typedef struct remote_runner remote_runner;

/* Asks the server at `change->url` for its models and policies, and enters each of `names` in
 * `change` under its kind. Borrows `change`. Free *out whatever this returns. */
status remote_runner_open(whatif_change *change, const str_list *names, size_t load,
                          remote_runner **out, diag *err);
void remote_runner_free(remote_runner *r); /* accepts NULL */

/* Runs or skips each of steps[n]. */
status remote_run(remote_runner *r, whatif_step *const *steps, size_t n, batch_watcher watcher,
                  diag *err);
