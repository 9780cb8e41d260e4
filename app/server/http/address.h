/* The socket that a server listens on. */
#pragma once

#include <stdbool.h>

#include "base/diag.h"

typedef struct {
    int fd;        /* bound, and not yet listening */
    char url[128]; /* with the port that it really has */
} http_address;

/* Port 0 picks one. With `loopback_only`, any other host is ERR_CHECK_FAILED, and is never bound.
 * The caller closes out->fd unless it is -1, even after a failure. */
status http_address_bind(const char *host, int port, bool loopback_only, http_address *out,
                         diag *err);
