/* `serve`: opens the parts, waits for a signal, and closes them. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "app/cli/anchor_flags.h"
#include "app/cli/command.h"
#include "app/cli/lookout.h"
#include "app/cli/progress.h"
#include "app/cli/vllm/command_line.h"
#include "app/cli/vllm/hub_flags.h"
#include "app/cli/vllm/table.h"
#include "app/cli/wakeup.h"
#include "app/server/checkpoint_drop.h"
#include "app/server/housekeeping.h"
#include "app/server/http/address.h"
#include "base/env.h"
#include "library/flags/engine_flags.h"
#include "library/flags/expectation_flags.h"
#include "library/flags/selection_flags.h"
#include "library/flags/service_flags.h"

static const double LEAST_SECONDS = 0.01, MOST_SECONDS = 30 * 24 * 3600;
enum { MOST_REQUESTS = 1 << 20 };

static const flag serve_flags[] = {
    {.name = "host", .value = "ADDRESS", .help = "where to listen (default: 127.0.0.1)"},
    {.name = "port", .value = "N", .help = "0 picks one (default: 8000)"},
    {.name = "api-keys",
     .value = "FILE",
     .help = "one NAME KEY or NAME sha256:HEX a line; read again when it changes"},
    {.name = "api-key",
     .value = "KEY",
     .help = "one or more keys, in place of that file (default: $VLLM_API_KEY)",
     .repeats = true},
    {.name = "ssl-certfile",
     .value = "FILE",
     .help = "serve HTTPS, with this PEM certificate and its chain"},
    {.name = "ssl-keyfile", .value = "FILE", .help = "its private key (default: in the same file)"},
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
     .help = "how often to drop or anchor one, if the log has grown (default: 10)"},
    {.name = "seed",
     .value = "N",
     .help = "requests with no seed get theirs from this, in turn (default: at random)"},
    {.name = "gpu-memory-utilization",
     .value = "X",
     .help = "size the KV cache to stay within this share of a GPU's memory, such as 0.5"},
    {.name = "config", .value = "FILE", .help = "more flags, as a YAML mapping"},
    {.name = "help-vllm", .help = "list what becomes of each of vLLM's flags"},
    {0},
};

static const flag serve_limit_flags[] = {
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
     .help = "for a TLS handshake, for a request's head, and for its body (default: 30)"},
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

typedef struct {
    const char *checkpoint_folder; /* or NULL */
    anchor_plan anchoring;
    http_address address;
    server_config parts;
    server *server;
    housekeeping *house;
    lookout lookout;
} serving;

static void on_hangup(int number)
{
    (void)number;
    housekeeping_reread();
}

/* ---- Opening ---- */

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

static status open_keys(const args *a, api_keys **out, diag *err)
{
    const char *file = args_text(a, "api-keys"), *variable = env_text("VLLM_API_KEY");
    size_t n = args_count(a, "api-key");
    if (file && n)
        return diag_set(err, ERR_BAD_INPUT, "give --api-keys or --api-key, not both");
    if (file)
        return api_keys_open(file, out, err);
    if (!n)
        return variable ? api_keys_from_list(&variable, 1, out, err) : OK;
    const char **keys = mem_new(n, sizeof *keys);
    for (size_t i = 0; i < n; i++)
        keys[i] = args_nth(a, "api-key", i);
    status s = api_keys_from_list(keys, n, out, err);
    free(keys);
    return s;
}

static status open_tls(const args *a, tls_identity **out, diag *err)
{
    const char *certificate = args_text(a, "ssl-certfile"), *key = args_text(a, "ssl-keyfile");
    if (key && !certificate)
        return diag_set(err, ERR_BAD_INPUT, "--ssl-keyfile needs --ssl-certfile");
    if (certificate && tls_identity_open(certificate, key ? key : certificate, out, err) != OK)
        return diag_prefix(err, "cannot serve TLS from --ssl-certfile and --ssl-keyfile");
    return OK;
}

static status bind_address(const args *a, int32_t port, serving *v, diag *err)
{
    bool loopback_only =
        !api_keys_keep_strangers_out(v->parts.keys) && !args_has(a, "allow-remote-without-keys");
    const char *host = args_has(a, "host") ? args_text(a, "host") : "127.0.0.1";
    status s = http_address_bind(v->parts.tls ? "https" : "http", host, port, loopback_only,
                                 &v->address, err);
    if (s != ERR_CHECK_FAILED)
        return s;
    return diag_set(err, ERR_BAD_INPUT,
                    "--host %s is not loopback, so other machines could use this server; %s, or "
                    "--allow-remote-without-keys",
                    host,
                    v->parts.keys ? "a key is short or easy to guess, so draw one at random"
                                  : "give --api-key KEY, --api-keys FILE");
}

static status read_host_rules(const args *a, host_rules *rules, diag *err)
{
    rules->any_host = args_has(a, "allow-remote-without-keys");
    for (const char *name; (name = args_nth(a, "allow-host", rules->allowed.n));) {
        if (!*name || (strpbrk(name, "/:") && strchr(name, ':') == strrchr(name, ':')))
            return diag_set(err, ERR_BAD_INPUT,
                            "--allow-host is \"%s\", but must be a name with no scheme or port",
                            name);
        vec_push(&rules->allowed, name);
    }
    return OK;
}

static status watch_policies(const args *a, serving *v, diag *err)
{
    const char *path = args_text(a, "policies");
    char *store;
    if (!path)
        return OK;
    TRY(store_folder_from_args(a, &store, err));
    status s = policy_watch_open(v->parts.service, v->parts.journal, path, store, v->address.url,
                                 &v->parts.policies, err);
    free(store);
    return s;
}

static status drop_checkpoint(const serving *v, diag *err)
{
    const char *folder = v->checkpoint_folder;
    return folder ? checkpoint_drop(service_lookup(v->parts.service), folder, err) : OK;
}

/* What can be refused at once is, before the model loads. */
static status open_serving(const args *a, serving *v, diag *err)
{
    int32_t port = 8000;
    double checkpoint_seconds = 10;
    service_config config = {.keeps = KEEP_EVERY_MODEL};
    v->checkpoint_folder = args_text(a, "checkpoint-dir");
    TRY(anchor_plan_from_args(a, &v->anchoring, err));
    bool anchors = !anchor_plan_is_empty(&v->anchoring);
    if (args_has(a, "checkpoint-every") && !v->checkpoint_folder && !anchors)
        return diag_set(
            err, ERR_BAD_INPUT,
            "--checkpoint-every needs --checkpoint-dir, --timestamp-url, --witnesses or --archive");
    TRY(args_int(a, "port", 0, UINT16_MAX, &port, err));
    TRY(read_seconds(a, "checkpoint-every", &checkpoint_seconds, err));
    TRY(serving_from_args(a, &config, err));
    TRY(args_real(a, "gpu-memory-utilization", 0.001, 1, &config.engine.gpu_share, err));
    if (args_has(a, "seed") && args_has(a, "default-seed"))
        return diag_set(err, ERR_BAD_INPUT,
                        "--seed gives each request another seed, and --default-seed gives all the "
                        "same; choose one");
    uint64_t seed = 0;
    TRY(args_u64(a, "seed", &seed, err));
    config.seed = args_has(a, "seed") ? &seed : NULL;
    TRY(read_limits(a, &v->parts.limits, err));
    TRY(open_keys(a, &v->parts.keys, err));
    TRY(open_tls(a, &v->parts.tls, err));
    TRY(read_host_rules(a, &v->parts.hosts, err));
    TRY(bind_address(a, port, v, err));
    TRY(service_from_command(a, config, &v->parts.service, err));
    TRY(drop_checkpoint(v, err));
    TRY(journal_open(&v->parts.journal, err));
    TRY(watch_policies(a, v, err));
    TRY(model_watch_open(service_models(v->parts.service), v->parts.journal, &v->parts.kept_models,
                         err));
    housekeeping_fit_connections(&v->parts);
    TRY(wakeup_start(err));
    TRY(housekeeping_start(&v->parts, v->checkpoint_folder, checkpoint_seconds, &v->house, err));
    if (anchors)
        TRY(anchor_timer_start(&v->anchoring, checkpoint_seconds, v->parts.journal,
                               &v->parts.anchors, err));
    v->lookout = (lookout){.writer = service_recorder(v->parts.service),
                           .drain_seconds = v->parts.limits.drain_seconds,
                           .as_json = true};
    TRY(lookout_start(&v->lookout, err));
    return server_start(&v->parts, &v->address.fd, &v->server, err);
}

/* ---- Running ---- */

static void serve_until_stopped(serving *v)
{
    printf("listening on %s\n", v->address.url);
    fflush(stdout);
    while (!stop_was_asked()) {
        wakeup_wait(-1, HOUSEKEEPING_POLL_MS);
        housekeeping_poll_keys(v->house);
    }
    housekeeping_end(v->house);
    journal_note(v->parts.journal, "draining", "finishing the requests in flight");
    server_stop(v->server);
}

static void close_serving(serving *v)
{
    policy_watch_close(v->parts.policies);
    model_watch_close(v->parts.kept_models);
    service_close(v->parts.service);
    journal_close(v->parts.journal);
    anchor_plan_free(&v->anchoring);
    api_keys_free(v->parts.keys);
    tls_identity_free(v->parts.tls);
    vec_free(&v->parts.hosts.allowed);
    if (v->address.fd >= 0)
        close(v->address.fd);
}

static status serve_models(const args *a, diag *err)
{
    sigaction(SIGHUP, &(struct sigaction){.sa_handler = on_hangup, .sa_flags = SA_RESTART}, NULL);
    serving v = {.address.fd = -1};
    status s = open_serving(a, &v, err);
    if (s == OK)
        serve_until_stopped(&v);
    lookout_note_closing(&v.lookout);
    housekeeping_close(v.house);
    anchor_timer_stop(v.parts.anchors);
    if (s == OK)
        s = drop_checkpoint(&v, err);
    close_serving(&v);
    lookout_stop(&v.lookout);
    return s;
}

/* Each operand stands for a -m. */
static status serve(const args *a, diag *err)
{
    if (args_has(a, "help-vllm")) {
        buf table = {0};
        vllm_table_write(&table);
        print_and_clear(&table);
        return OK;
    }
    if (a->operands.n && args_has(a, "model")) /* it is not quoted, since it may be a stray key */
        return diag_set(err, ERR_BAD_INPUT,
                        "an argument belongs to no flag; give every model with -m, or none");
    if (!a->operands.n && !args_has(a, "model"))
        return diag_set(err, ERR_BAD_INPUT,
                        "name a model with -m, or before the flags: a folder, or org/name");
    const flag *model_flag = flag_named(serve_command.flags, span_of("model"));
    args all = {0};
    vec_append(&all.given, a->given.at, a->given.n);
    for (size_t i = 0; i < a->operands.n; i++)
        vec_push(&all.given, (given_flag){model_flag, a->operands.at[i]});
    char *revised;
    status s = hub_flags_apply(&all, &revised, err);
    if (s == OK)
        s = serve_models(&all, err);
    free(revised);
    args_free(&all);
    return s;
}

const command serve_command = {
    .name = "serve",
    .summary = "Serves models over OpenAI's and Anthropic's APIs, and signs each answer.",
    .usage = "MODEL... [FLAGS]\n-m MODEL [-m MODEL]... [FLAGS]",
    .details =
        "When it is ready, it prints `listening on URL`. Give clients URL/v1 as their base URL,\n"
        "or URL/routes/NAME/v1 for a route in --policies. Log lines go to stderr, as JSON.\n\n"
        "A request's `model` chooses among several. They share one store and one policy file,\n"
        "and every other flag applies to each.\n\n"
        "It also takes vLLM's flags and spellings. --help-vllm says which are honoured, which\n"
        "change nothing here, and which are refused.\n\n"
        "A changed policy file or key file takes effect within a second, or on SIGHUP.\n"
        "SIGTERM lets the requests in flight end; a second one stops at once.",
    .examples = "verbatim serve HuggingFaceTB/SmolLM2-135M-Instruct\n"
                "verbatim serve -m ./chat-model -m sentence-transformers/all-MiniLM-L6-v2\n"
                "verbatim serve -m ./model --policies policies/example.json --api-keys keys.txt "
                "--host 0.0.0.0",
    .flags = {several_models_flags, adapter_flags, template_flags, serve_flags, serving_flags,
              serve_limit_flags, memory_flags, store_flags, recorder_flags, arithmetic_flags,
              engine_flags, hub_flags, expectation_flags, anchor_flags},
    .translate = vllm_translate,
    .max_operands = -1,
    .run = serve,
};
