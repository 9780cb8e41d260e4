/* The server's log lines: one JSON object each, on stderr. A thread of its own writes them, so a
 * stalled pipe delays no request; past a bound, lines are dropped and counted. Any thread may call.
 */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"

typedef struct journal journal;

status journal_open(journal **out, diag *err);
void journal_close(journal *j); /* gives up on a pipe that stays full; accepts NULL */

/* An open object with the time and the event. Add members, and pass it to journal_write. */
buf journal_line(const char *event);
void journal_write(journal *j, buf *line); /* frees the line */

/* A line whose only other member is `message`. */
void journal_note(journal *j, const char *event, const char *message);

uint64_t journal_dropped(journal *j);
