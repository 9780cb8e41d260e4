#include "app/server/http/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/socket.h>

static bool is_loopback(const struct addrinfo *a)
{
    if (a->ai_family == AF_INET)
        return ntohl(((struct sockaddr_in *)a->ai_addr)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&((struct sockaddr_in6 *)a->ai_addr)->sin6_addr);
}

/* Where a name has both, more clients reach its IPv4 address. */
static const struct addrinfo *preferred(const struct addrinfo *found)
{
    for (const struct addrinfo *a = found; a; a = a->ai_next)
        if (a->ai_family == AF_INET)
            return a;
    return found;
}

static bool bind_and_name(const struct addrinfo *a, http_address *out)
{
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    char host[96], port[8];
    int on = 1;
    if (setsockopt(out->fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(out->fd, a->ai_addr, a->ai_addrlen) != 0 ||
        getsockname(out->fd, (struct sockaddr *)&bound, &size) != 0 ||
        getnameinfo((struct sockaddr *)&bound, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    snprintf(out->url, sizeof out->url, a->ai_family == AF_INET ? "http://%s:%s" : "http://[%s]:%s",
             host, port);
    return true;
}

status http_address_bind(const char *host, int port, bool loopback_only, http_address *out,
                         diag *err)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    *out = (http_address){.fd = -1};
    int failure = getaddrinfo(host, service, &hints, &found);
    if (failure)
        return diag_set(err, ERR_BAD_INPUT, "cannot listen on \"%s\": %s", host,
                        gai_strerror(failure));
    const struct addrinfo *a = preferred(found);
    status s = OK;
    if (loopback_only && !is_loopback(a)) {
        s = diag_set(err, ERR_CHECK_FAILED, "%s is not a loopback address", host);
    } else {
        out->fd = socket(a->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (out->fd < 0 || !bind_and_name(a, out))
            s = diag_errno(err, ERR_UNAVAILABLE, "cannot listen on %s, port %d", host, port);
    }
    freeaddrinfo(found);
    return s;
}
