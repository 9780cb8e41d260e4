#include "app/eval/ab/loopback.h"

#include <unistd.h>

#include "app/eval/client.h"
#include "app/server/http/address.h"
#include "app/server/server.h"

/* Its only client is the experiment, which no limit should hold back. */
enum { PATIENCE_SECONDS = 24 * 60 * 60 };

struct ab_loopback {
    http_address address;
    server *server;
};

status ab_loopback_start(service *p, ab_loopback **out, diag *err)
{
    ab_loopback *l = *out = mem_new(1, sizeof *l);
    server_config config = {.service = p, .limits = server_default_limits};
    config.limits.http.connections = config.limits.queue = 2 * CLIENT_MAX_LOAD;
    config.limits.http.idle_seconds = config.limits.request_seconds = PATIENCE_SECONDS;
    config.limits.drain_seconds = 0;
    TRY(http_address_bind("127.0.0.1", 0, true, &l->address, err));
    return server_start(&config, &l->address.fd, &l->server, err);
}

const char *ab_loopback_url(const ab_loopback *l)
{
    return l->address.url;
}

void ab_loopback_stop(ab_loopback *l)
{
    if (!l)
        return;
    server_stop(l->server);
    if (l->address.fd >= 0)
        close(l->address.fd);
    free(l);
}
