/* `serve`: opens the parts, and waits for signals. Whatever may wait for the store is on other
 * threads: keeping house (the policy file and checkpoints), and stopping. */
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "app/cli/command.h"
#include "app/cli/progress.h"
#include "app/cli/serve/flags.h"
#include "app/cli/stuck_store.h"
#include "app/cli/wakeup.h"
#include "app/server/checkpoint_drop.h"
#include "app/server/http/address.h"
#include "base/clock.h"
#include "base/json_write.h"
#include "base/workers.h"
#include "library/flags/engine_flags.h"
#include "library/flags/selection_flags.h"
#include "library/flags/service_flags.h"

enum {
    POLL_MS = 200,
    SPARE_FILES = 192, /* for the store, a GPU's driver, and connections being turned away */
};

typedef struct {
    serve_settings settings;
    http_address address;
    server_config parts;
    server *server;
    workers *housekeeper, *stopper;
    sem_t alarm; /* ends the housekeeper's nap */
    store_vigil vigil;
    atomic_bool closed;
    diag ending;
} serving;

static atomic_bool keys_asked, policies_asked;

static void on_hangup(int number)
{
    (void)number;
    keys_asked = policies_asked = true; /* the next poll sees it */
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

static void fit_connections(serving *v)
{
    int32_t *connections = &v->parts.limits.http.connections;
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return;
    rlim_t wanted = (rlim_t)*connections + SPARE_FILES;
    files.rlim_cur = MAX(files.rlim_cur, MIN(wanted, files.rlim_max));
    setrlimit(RLIMIT_NOFILE, &files);
    if (files.rlim_cur >= wanted)
        return;
    *connections = MAX((int32_t)files.rlim_cur - SPARE_FILES, 1);
    char *note = str_format("the limit on open files allows only %d connections", *connections);
    journal_note(v->parts.journal, "warning", note);
    free(note);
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
    v->vigil.writer = service_recorder(v->parts.service);
    TRY(drop_checkpoint(v, err));
    TRY(journal_open(&v->parts.journal, err));
    TRY(watch_policies(a, v, err));
    kept_model *kept = service_kept_model(v->parts.service);
    if (kept)
        TRY(model_watch_open(kept, v->parts.journal, &v->parts.kept_model, err));
    fit_connections(v);
    TRY(wakeup_start(err));
    TRY(workers_start("housekeeping", 1, 1, &v->housekeeper, err));
    TRY(workers_start("stopping", 1, 1, &v->stopper, err));
    return server_start(&v->parts, &v->address.fd, &v->server, err);
}

/* ---- Running ---- */

static void reload_keys(const serving *v)
{
    diag err;
    bool taken = api_keys_reload(v->parts.keys, &err) == OK;
    size_t n = api_keys_count(v->parts.keys);
    char *message =
        str_format("%s; %zu key%s in force", taken ? "the API keys were read again" : err.message,
                   n, n == 1 ? " is" : "s are");
    journal_note(v->parts.journal, taken ? "keys_in_force" : "keys_refused", message);
    free(message);
}

static void nap(serving *v)
{
    struct timespec until = clock_deadline(CLOCK_MONOTONIC, POLL_MS / 1e3);
    sem_clockwait(&v->alarm, CLOCK_MONOTONIC, &until);
}

static void keep_house(void *self)
{
    serving *v = self;
    double dropped_at = clock_seconds();
    while (!stop_was_asked()) {
        nap(v);
        bool reload = atomic_exchange(&policies_asked, false);
        if (v->parts.policies)
            policy_watch_poll(v->parts.policies, reload);
        if (clock_seconds() - dropped_at < v->settings.checkpoint_seconds)
            continue;
        dropped_at = clock_seconds();
        diag err;
        if (drop_checkpoint(v, &err) != OK)
            journal_note(v->parts.journal, "error", err.message);
    }
}

/* ---- Stopping ---- */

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

static void stop_serving(void *self)
{
    serving *v = self;
    journal_note(v->parts.journal, "draining", "finishing the requests in flight");
    server_stop(v->server);
    vigil_note_closing(&v->vigil);
    workers_stop(v->housekeeper);
    v->ending.code = drop_checkpoint(v, &v->ending);
    close_serving(v);
    v->closed = true;
    wakeup_send();
}

static void leave_at_once(void)
{
    buf line = journal_line("error");
    jw_text(&line, "message", stuck_store_message);
    buf_add_text(&line, "}\n");
    leave_stuck_store(buf_span(&line));
}

static status run_serving(serving *v, diag *err)
{
    printf("listening on %s\n", v->address.url);
    fflush(stdout);
    workers_run(v->housekeeper, 0, keep_house, v);
    while (!stop_was_asked()) {
        wakeup_wait(-1, POLL_MS);
        if (v->parts.keys &&
            (atomic_exchange(&keys_asked, false) || api_keys_changed(v->parts.keys)))
            reload_keys(v);
    }
    double deadline = clock_seconds() + v->settings.limits.drain_seconds + LAST_WORDS_SECONDS;
    sem_post(&v->alarm);
    workers_run(v->stopper, 0, stop_serving, v);
    while (!v->closed) {
        wakeup_wait(-1, POLL_MS);
        if (!v->closed && clock_seconds() > deadline && vigil_finds_store_stuck(&v->vigil))
            leave_at_once();
    }
    *err = v->ending;
    return err->code;
}

static status serve(const args *a, diag *err)
{
    sigaction(SIGHUP, &(struct sigaction){.sa_handler = on_hangup, .sa_flags = SA_RESTART}, NULL);
    serving v = {.address.fd = -1, .vigil.lock = PTHREAD_MUTEX_INITIALIZER};
    sem_init(&v.alarm, 0, 0);
    status s = open_serving(a, &v, err);
    if (s == OK) {
        s = run_serving(&v, err);
    } else {
        workers_stop(v.housekeeper);
        close_serving(&v);
    }
    workers_stop(v.stopper);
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
