/* The socket that a server listens on, and the names by which it may be reached. */
#pragma once

#include <stdbool.h>

#include "app/server/http/parser.h"
#include "base/diag.h"

typedef struct {
    int fd;        /* bound, and not yet listening */
    char url[128]; /* with the port that it really has */
} http_address;

/* Port 0 picks one. With `loopback_only`, any other host is ERR_CHECK_FAILED, and is never bound.
 * The caller closes out->fd unless it is -1, even after a failure. */
status http_address_bind(const char *scheme, const char *host, int port, bool loopback_only,
                         http_address *out, diag *err);

/* All zeros allows only this machine's own pages and names. */
typedef struct {
    VEC(const char *) allowed; /* more names, for either header; "*" is every one */
    bool any_host;             /* other machines are meant to reach it, by whatever name */
} host_rules;

/* Keeps web pages from using a server that has no keys, through the browser of someone who can
 * reach it. A page's POST names the page in Origin. A page that has pointed its own DNS name at
 * this machine, so as to read what a GET gives, names itself in Host. Either is ERR_BAD_INPUT. */
status host_check(const host_rules *rules, const http_message *request, diag *err);
