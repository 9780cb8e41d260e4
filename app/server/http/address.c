#include "app/server/http/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <strings.h>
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

static bool bind_and_name(const struct addrinfo *a, const char *scheme, http_address *out)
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
    snprintf(out->url, sizeof out->url, a->ai_family == AF_INET ? "%s://%s:%s" : "%s://[%s]:%s",
             scheme, host, port);
    return true;
}

status http_address_bind(const char *scheme, const char *host, int port, bool loopback_only,
                         http_address *out, diag *err)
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
        if (out->fd < 0 || !bind_and_name(a, scheme, out))
            s = diag_errno(err, ERR_UNAVAILABLE, "cannot listen on %s, port %d", host, port);
    }
    freeaddrinfo(found);
    return s;
}

/* ---- Names ---- */

/* The host in "HOST:PORT", with an IPv6 address out of its brackets. The caller frees it. */
static char *host_in(const char *authority)
{
    bool bracketed = *authority == '[';
    authority += bracketed;
    return mem_copy(authority, strcspn(authority, bracketed ? "]" : ":"));
}

static bool is_listed(const host_rules *rules, const char *host)
{
    for (size_t i = 0; i < rules->allowed.n; i++)
        if (strcasecmp(rules->allowed.at[i], host) == 0 || strcmp(rules->allowed.at[i], "*") == 0)
            return true;
    return false;
}

static bool has_last_label(const char *host, const char *label)
{
    const char *last_dot = strrchr(host, '.');
    return strcasecmp(last_dot ? last_dot + 1 : host, label) == 0;
}

static bool is_this_machine(const char *host)
{
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1)
        return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return has_last_label(host, "localhost") || strcmp(host, "::1") == 0;
}

/* Nobody can register an address, a name with no dot, such as a container's, or one in the reserved
 * domain of host.docker.internal. */
static bool is_public_name(const char *host)
{
    return strchr(host, '.') && inet_pton(AF_INET, host, &(struct in_addr){0}) != 1 &&
           !is_this_machine(host) && !has_last_label(host, "internal");
}

static status refuse(const char *header, const char *host, diag *err)
{
    return diag_set(err, ERR_BAD_INPUT,
                    "this server has no API keys, so it refuses the %s \"%.200s\", which may be a "
                    "web page's; start it with --api-keys FILE or --allow-host NAME",
                    header, host);
}

status host_check(const host_rules *rules, const http_message *request, diag *err)
{
    const char *authority =
        request->authority ? request->authority : http_message_header(request, "Host");
    const char *origin = http_message_header(request, "Origin");
    const char *past_scheme = origin ? strstr(origin, "://") : NULL;
    char *host = host_in(authority ? authority : "");
    char *page = past_scheme ? host_in(past_scheme + strlen("://")) : str_copy(origin);
    status s = OK;
    if (page && !is_this_machine(page) && !is_listed(rules, page))
        s = refuse("Origin", page, err);
    else if (!rules->any_host && is_public_name(host) && !is_listed(rules, host))
        s = refuse("Host", host, err);
    free(host);
    free(page);
    return s;
}
