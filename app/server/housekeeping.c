#include "app/server/housekeeping.h"

#include <stdatomic.h>
#include <sys/resource.h>

#include "app/server/checkpoint_drop.h"
#include "app/server/ticker.h"
#include "base/clock.h"

enum { SPARE_FILES = 192 }; /* for the store, a GPU's driver, and connections being turned away */

struct housekeeping {
    const server_config *parts;
    const char *checkpoint_folder;
    double checkpoint_seconds, dropped_at;
    ticker *ticker;
};

static atomic_bool keys_asked, policies_asked;

void housekeeping_fit_connections(server_config *parts)
{
    int32_t *connections = &parts->limits.http.connections;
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
    journal_note(parts->journal, "warning", note);
    free(note);
}

void housekeeping_reread(void)
{
    keys_asked = policies_asked = true;
}

void housekeeping_poll_keys(const housekeeping *h)
{
    api_keys *keys = h->parts->keys;
    if (!keys || !(atomic_exchange(&keys_asked, false) || api_keys_changed(keys)))
        return;
    diag err;
    bool taken = api_keys_reload(keys, &err) == OK;
    size_t n = api_keys_count(keys);
    char *message =
        str_format("%s; %zu key%s in force", taken ? "the API keys were read again" : err.message,
                   n, n == 1 ? " is" : "s are");
    journal_note(h->parts->journal, taken ? "keys_in_force" : "keys_refused", message);
    free(message);
}

static void keep_house(void *self)
{
    housekeeping *h = self;
    bool reload = atomic_exchange(&policies_asked, false);
    if (h->parts->policies)
        policy_watch_poll(h->parts->policies, reload);
    if (!h->checkpoint_folder || clock_seconds() - h->dropped_at < h->checkpoint_seconds)
        return;
    h->dropped_at = clock_seconds();
    diag err;
    if (checkpoint_drop(service_lookup(h->parts->service), h->checkpoint_folder, &err) != OK)
        journal_note(h->parts->journal, "error", err.message);
}

status housekeeping_start(const server_config *parts, const char *checkpoint_folder,
                          double checkpoint_seconds, housekeeping **out, diag *err)
{
    housekeeping *h = *out = mem_new(1, sizeof *h);
    *h =
        (housekeeping){parts, checkpoint_folder, checkpoint_seconds, .dropped_at = clock_seconds()};
    return ticker_start("housekeeping", HOUSEKEEPING_POLL_MS / 1e3, keep_house, h, &h->ticker, err);
}

void housekeeping_end(housekeeping *h)
{
    ticker_end(h->ticker);
}

void housekeeping_close(housekeeping *h)
{
    if (h)
        ticker_close(h->ticker);
    free(h);
}
