#include "app/cli/serve/flags.h"

#include "library/flags/service_flags.h"

static const double LEAST_SECONDS = 0.01, MOST_SECONDS = 30 * 24 * 3600;
enum { MOST_REQUESTS = 1 << 20 };

const flag serve_flags[] = {
    {.name = "host", .value = "ADDRESS", .help = "where to listen (default: 127.0.0.1)"},
    {.name = "port", .value = "N", .help = "0 picks one (default: 8000)"},
    {.name = "api-keys",
     .value = "FILE",
     .help = "one NAME KEY or NAME sha256:HEX a line; read again when it changes"},
    {.name = "allow-remote-without-keys",
     .help = "let anyone who can reach a --host other than loopback use the server"},
    {.name = "allow-host",
     .value = "NAME",
     .help = "with no keys, also take this name, or any for *, as a request's Host or Origin; "
             "may be repeated",
     .repeats = true},
    {.name = "checkpoint-dir",
     .value = "DIR",
     .help = "drop the log's checkpoints there, each as a new file"},
    {.name = "checkpoint-every",
     .value = "SECONDS",
     .help = "how often, if the log has grown (default: 10)"},
    {0},
};

const flag serve_limit_flags[] = {
    {.name = "max-body-bytes", .value = "N", .help = "of a request (default, and at most: 32 MiB)"},
    {.name = "max-held-bytes",
     .value = "N",
     .help = "of all request bodies at once; more get a 429 (default: 1 GiB)"},
    {.name = "max-connections", .value = "N", .help = "more get a 503 (default: 4096)"},
    {.name = "max-queue",
     .value = "N",
     .help = "sequences in flight beyond --max-batch; more get a 429 (default: 1024)"},
    {.name = "max-backlog-bytes",
     .value = "N",
     .help = "how far a stream's reader may fall behind (default: 8 MiB)"},
    {.name = "max-unread-bytes",
     .value = "N",
     .help = "of all responses at once; then the stalest readers are dropped (default: 512 MiB)"},
    {.name = "request-timeout",
     .value = "SECONDS",
     .help = "then a request is cancelled (default: 600)"},
    {.name = "read-timeout",
     .value = "SECONDS",
     .help = "for a request's head, and again for its body (default: 30)"},
    {.name = "write-timeout",
     .value = "SECONDS",
     .help = "for a client that does not read (default: 60)"},
    {.name = "idle-timeout",
     .value = "SECONDS",
     .help = "for a connection with no request (default: 75)"},
    {.name = "drain-timeout",
     .value = "SECONDS",
     .help = "for requests in flight after SIGTERM (default: 25)"},
    {0},
};

static status read_seconds(const args *a, const char *name, double *out, diag *err)
{
    return args_real(a, name, LEAST_SECONDS, MOST_SECONDS, out, err);
}

static status read_limits(const args *a, server_limits *l, diag *err)
{
    *l = server_default_limits;
    TRY(args_int(a, "max-body-bytes", 1, API_MAX_BODY_BYTES, &l->http.body_bytes, err));
    TRY(args_int(a, "max-held-bytes", l->http.body_bytes, INT32_MAX, &l->held_bytes, err));
    TRY(args_int(a, "max-connections", 1, MOST_REQUESTS, &l->http.connections, err));
    TRY(args_int(a, "max-queue", 0, MOST_REQUESTS, &l->queue, err));
    TRY(args_int(a, "max-backlog-bytes", 1 << 16, INT32_MAX, &l->http.backlog_bytes, err));
    TRY(args_int(a, "max-unread-bytes", 1 << 16, INT32_MAX, &l->http.unread_bytes, err));
    TRY(read_seconds(a, "request-timeout", &l->request_seconds, err));
    TRY(read_seconds(a, "read-timeout", &l->http.read_seconds, err));
    TRY(read_seconds(a, "write-timeout", &l->http.write_seconds, err));
    TRY(read_seconds(a, "idle-timeout", &l->http.idle_seconds, err));
    return args_real(a, "drain-timeout", 0, MOST_SECONDS, &l->drain_seconds, err);
}

status serve_settings_from_args(const args *a, serve_settings *out, diag *err)
{
    *out = (serve_settings){.host = args_has(a, "host") ? args_text(a, "host") : "127.0.0.1",
                            .port = 8000,
                            .checkpoint_folder = args_text(a, "checkpoint-dir"),
                            .checkpoint_seconds = 10};
    if (args_has(a, "checkpoint-every") && !out->checkpoint_folder)
        return diag_set(err, ERR_BAD_INPUT, "--checkpoint-every needs --checkpoint-dir");
    TRY(args_int(a, "port", 0, UINT16_MAX, &out->port, err));
    TRY(read_seconds(a, "checkpoint-every", &out->checkpoint_seconds, err));
    TRY(serving_from_args(a, &out->service, err));
    return read_limits(a, &out->limits, err);
}
