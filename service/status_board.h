/* Where running servers say which policy file they have in force, for `policy status` and `policy
 * rollback`. Each has a folder in the store's serving/, which it locks for as long as it lives.
 * Nothing here is signed: the evidence is in the log. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/diag.h"

typedef struct status_board status_board;

/* Also clears away what dead servers left. */
status status_board_open(const char *store, status_board **out, diag *err);
void status_board_close(status_board *b); /* accepts NULL */

/* Replaces this server's JSON object. */
status status_board_post(status_board *b, span object, diag *err);

/* An array of the objects of the servers that are alive. The caller owns it. */
json_t *status_board_read(const char *store);
