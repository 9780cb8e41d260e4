/* Printing replay's results as they come, in bounded memory: lines for a person, or JSON. */
#pragma once

#include "replay/replay_result.h"

/* Set the first two members, and zero the rest. */
typedef struct {
    bool json;
    bool each; /* a line for every result, not only for those that need attention */

    buf last_excuse;
    str_list changes; /* differences in provenance, each once */
} replay_printer;

void replay_print_result(replay_printer *p, const replay_summary *so_far, const replay_result *r);
void replay_print_summary(replay_printer *p, const replay_summary *s);
void replay_printer_free(replay_printer *p); /* the contents */

/* Prints a report from shard_merge. */
void replay_print_merged(const json_t *report, bool as_json);
