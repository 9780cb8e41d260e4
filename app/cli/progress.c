#include "app/cli/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "app/cli/command.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/note.h"
#include "base/number.h"
#include "base/utf8.h"
#include "library/flags/selection_flags.h"

static const double first_bar_after = 0.3, bar_every = 0.1, line_every = 5; /* seconds */
enum { BAR_CELLS = 20 };

typedef enum { PROGRESS_ITEMS, PROGRESS_BYTES } progress_unit;

static struct {
    double started, shown_at; /* clock_seconds; `started` is 0 between tasks */
    uint64_t first_done;
    bool shown;
} task;

/* The terminal's columns, or 0 if stderr is no terminal that can redraw a line. */
static size_t bar_width(void)
{
    const char *term = getenv("TERM");
    return term && strcmp(term, "dumb") == 0 ? 0 : terminal_width(STDERR_FILENO);
}

/* Not through the stream, which would show it as text. */
static void wipe_line(void)
{
    write_all(STDERR_FILENO, span_of("\r\033[K"));
}

static void add_amount(buf *line, progress_unit unit, uint64_t amount)
{
    if (unit == PROGRESS_ITEMS)
        buf_printf(line, "%" PRIu64, amount);
    else if (amount < 1000000000)
        buf_printf(line, "%.1f MB", (double)amount / 1e6);
    else
        buf_printf(line, "%.2f GB", (double)amount / 1e9);
}

static void add_bar(buf *line, double share)
{
    buf_add_char(line, '[');
    for (int cell = 1; cell <= BAR_CELLS; cell++)
        buf_add_char(line, cell <= share * BAR_CELLS ? '#' : ' ');
    buf_add_text(line, "] ");
}

static void add_counts(buf *line, progress_unit unit, uint64_t done, uint64_t total)
{
    add_amount(line, unit, done);
    if (!total)
        return;
    buf_add_text(line, " of ");
    add_amount(line, unit, total);
    if (done > task.first_done && done < total) {
        double rate = (double)(done - task.first_done) / (task.shown_at - task.started);
        uint64_t left = (uint64_t)((double)(total - done) / rate) + 1;
        if (left < 3600)
            buf_printf(line, ", %d", (int)(left / 60));
        else
            buf_printf(line, ", %" PRIu64 ":%02d", left / 3600, (int)(left / 60 % 60));
        buf_printf(line, ":%02d left", (int)(left % 60));
    }
}

static void show(const char *label, progress_unit unit, uint64_t done, uint64_t total)
{
    size_t width = bar_width();
    buf line = {0};
    if (width && total)
        add_bar(&line, (double)done / (double)total);
    buf_printf(&line, "%s: ", label);
    add_counts(&line, unit, done, total);
    if (width) { /* a line that wraps could not be redrawn */
        wipe_line();
        fprintf(stderr, "%.*s", (int)utf8_valid_prefix(line.at, MIN(line.n, width - 1)), line.at);
    } else {
        fprintf(stderr, "%s\n", line.at);
    }
    buf_free(&line);
    task.shown = true;
}

static void update(const char *label, progress_unit unit, uint64_t done, uint64_t total)
{
    double now = clock_seconds();
    if (task.started == 0 || done < task.first_done) {
        task.started = task.shown_at = now;
        task.first_done = done;
    }
    if (total && done >= total) {
        if (task.shown && !bar_width())
            show(label, unit, done, total);
        progress_end();
        return;
    }
    double waited = now - task.shown_at;
    if (waited < bar_every || now - task.started < first_bar_after)
        return;
    if (waited >= line_every || bar_width()) {
        task.shown_at = now;
        show(label, unit, done, total);
    }
}

void progress_update(const char *label, uint64_t done, uint64_t total)
{
    update(label, PROGRESS_ITEMS, done, total);
}

void progress_clear(void)
{
    if (task.shown && bar_width())
        wipe_line();
    task.shown = false;
}

void progress_end(void)
{
    progress_clear();
    task.started = 0;
}

void progress_estimate(size_t count, const char *noun, size_t tokens, double seconds)
{
    double amount = seconds < 100 ? MAX(seconds, 2) : seconds / (seconds < 6000 ? 60 : 3600);
    progress_clear();
    note_printf("%zu %s%s, with about %zu tokens, should take about %.*f %s", count, noun,
                plural(count), tokens, seconds >= 6000, amount,
                seconds < 100    ? "seconds"
                : seconds < 6000 ? "minutes"
                                 : "hours");
}

static void report_file(void *user, const char *action, const char *file, uint64_t done,
                        uint64_t total)
{
    (void)user;
    char label[MODEL_MAX_NAME + 32];
    snprintf(label, sizeof label, "%s %s", action, file);
    update(label, PROGRESS_BYTES, done, total);
}

static void print_note(void *user, const char *text)
{
    (void)user;
    progress_clear();
    note_printf("%s", text);
}

const model_progress progress_of_models = {.report = report_file, .note = print_note};

status model_from_name(const char *name, const known_models *known, model_location *out, diag *err)
{
    status s =
        model_locate(name, &(model_lookup){known, .progress = &progress_of_models}, out, err);
    progress_end();
    return s;
}

status model_from_args(const args *a, known_models known, model_location *out, diag *err)
{
    char *store = default_store_folder();
    known.store = store;
    status s = model_from_name(args_text(a, "model"), &known, out, err);
    free(store);
    return s;
}

status service_from_command(const args *a, service_config config, service **out, diag *err)
{
    config.progress = &progress_of_models;
    status s = service_from_args(a, config, out, err);
    progress_end();
    return s;
}
