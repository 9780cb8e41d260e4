/* What the parts of one round of uploading share. */
#pragma once

#include "audit/archive/ledger.h"

typedef struct {
    s3 *client;
    ledger ledger;
    int64_t period; /* of retention, in seconds */
    bool is_timed;  /* it is a server's, so another follows soon */

    /* Long work calls this often, so that new records do not wait for it. */
    status (*meanwhile)(void *user, diag *err);
    void *user;
} uploader;
