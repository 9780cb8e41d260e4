/* `serve`: opens the parts, waits for a signal, and closes them. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "app/cli/command.h"
#include "app/cli/lookout.h"
#include "app/cli/progress.h"
#include "app/cli/serve/flags.h"
#include "app/cli/wakeup.h"
#include "app/server/checkpoint_drop.h"
#include "app/server/housekeeping.h"
#include "app/server/http/address.h"
#include "library/flags/engine_flags.h"
#include "library/flags/selection_flags.h"
#include "library/flags/service_flags.h"

typedef struct {
    serve_settings settings;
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

static status bind_address(const args *a, serving *v, diag *err)
{
    bool loopback_only = !v->parts.keys && !args_has(a, "allow-remote-without-keys");
    const char *host = v->settings.host;
    status s = http_address_bind(host, v->settings.port, loopback_only, &v->address, err);
    if (s != ERR_CHECK_FAILED)
        return s;
    return diag_set(err, ERR_BAD_INPUT,
                    "--host %s is not loopback, so other machines could use this server; give "
                    "--api-keys FILE, or --allow-remote-without-keys",
                    host);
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
    const char *folder = v->settings.checkpoint_folder;
    return folder ? checkpoint_drop(service_recorder(v->parts.service), folder, err) : OK;
}

/* What can be refused at once is, before the model loads. */
static status open_serving(const args *a, serving *v, diag *err)
{
    TRY(serve_settings_from_args(a, &v->settings, err));
    v->parts.limits = v->settings.limits;
    v->parts.model_root = args_text(a, "model");
    if (args_has(a, "api-keys"))
        TRY(api_keys_open(args_text(a, "api-keys"), &v->parts.keys, err));
    TRY(read_host_rules(a, &v->parts.hosts, err));
    TRY(bind_address(a, v, err));
    v->settings.service.keeps = KEEP_EVERY_MODEL;
    TRY(service_from_command(a, v->settings.service, &v->parts.service, err));
    TRY(drop_checkpoint(v, err));
    TRY(journal_open(&v->parts.journal, err));
    TRY(watch_policies(a, v, err));
    kept_model *kept = service_kept_model(v->parts.service);
    if (kept)
        TRY(model_watch_open(kept, v->parts.journal, &v->parts.kept_model, err));
    housekeeping_fit_connections(&v->parts);
    TRY(wakeup_start(err));
    TRY(housekeeping_start(&v->parts, v->settings.checkpoint_folder, v->settings.checkpoint_seconds,
                           &v->house, err));
    v->lookout = (lookout){.writer = service_recorder(v->parts.service),
                           .drain_seconds = v->settings.limits.drain_seconds,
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
    model_watch_close(v->parts.kept_model);
    service_close(v->parts.service);
    journal_close(v->parts.journal);
    api_keys_free(v->parts.keys);
    vec_free(&v->parts.hosts.allowed);
    if (v->address.fd >= 0)
        close(v->address.fd);
}

static status serve(const args *a, diag *err)
{
    sigaction(SIGHUP, &(struct sigaction){.sa_handler = on_hangup, .sa_flags = SA_RESTART}, NULL);
    serving v = {.address.fd = -1};
    status s = open_serving(a, &v, err);
    if (s == OK)
        serve_until_stopped(&v);
    lookout_note_closing(&v.lookout);
    housekeeping_close(v.house);
    if (s == OK)
        s = drop_checkpoint(&v, err);
    close_serving(&v);
    lookout_stop(&v.lookout);
    return s;
}

const command serve_command = {
    .name = "serve",
    .summary = "Serves a model over OpenAI's API, and signs a receipt for each answer.",
    .usage = "-m MODEL [FLAGS]",
    .details =
        "When it is ready, it prints `listening on URL`. Give clients URL/v1 as their base URL,\n"
        "or URL/routes/NAME/v1 for a route in --policies. Log lines go to stderr, as JSON.\n\n"
        "A changed policy file or key file takes effect within a second, or on SIGHUP.\n"
        "SIGTERM lets the requests in flight end; a second one stops at once.",
    .examples = "verbatim serve -m HuggingFaceTB/SmolLM2-135M-Instruct\n"
                "verbatim serve -m ./model --policies policies/example.json --api-keys keys.txt "
                "--host 0.0.0.0",
    .flags = {model_flags, serve_flags, serving_flags, serve_limit_flags, memory_flags, store_flags,
              recorder_flags, arithmetic_flags, engine_flags},
    .run = serve,
};
