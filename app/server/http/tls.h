/* A server's certificate and key, and sockets that speak TLS 1.2 or later with them. */
#pragma once

#include <event2/bufferevent.h>

#include "base/diag.h"

typedef struct ssl_ctx_st tls_identity;

enum { TLS_MAX_FILE_BYTES = 1 << 20 };

/* Both files are PEM, and may be one file. The certificate is followed by its chain. Failure is
 * ERR_BAD_INPUT, naming the file. */
status tls_identity_open(const char *certificate_path, const char *key_path, tls_identity **out,
                         diag *err);
void tls_identity_free(tls_identity *t);

/* Begins a handshake, whose success is a BEV_EVENT_CONNECTED. The socket owns `fd`; NULL if there
 * is no memory for one. */
struct bufferevent *tls_socket_new(tls_identity *t, struct event_base *base, int fd);

/* Tells the client that all was sent, so that it can tell an end from a cut. It never waits, and
 * does nothing on a plain socket. */
void tls_end_output(struct bufferevent *socket);
