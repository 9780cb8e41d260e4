/* Answering a check's items through a server, as replay/golden/local.h does on an engine. */
#pragma once

#include "app/eval/client.h"
#include "replay/golden/check.h"

typedef struct {
    client *client;
    size_t load;
    const char *evidence; /* the folder for each request and its signed response */
    mode_t evidence_mode;
    const char *trust_file; /* or NULL, which leaves signatures unchecked */
} golden_server;

/* The policies and routes in force, as they are for the client's key; or NULL if they cannot be
 * had, as through some gateways. The caller releases the file. */
policy_file *golden_server_policies(const client *c);

status golden_run_remote(golden_check *c, const golden_server *server, diag *err);
