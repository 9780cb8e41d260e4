#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "app/cli/command.h"
#include "audit/archive/temp_folder.h"
#include "base/device/cpu.h"
#include "base/file.h"
#include "base/note.h"
#include "base/terminal.h"
#include "base/utf8.h"
#include "base/version.h"

/* ---- Streams on which other people's text stays text ---- */

typedef struct {
    int fd;
    char held[4]; /* the start of a character, or a carriage return, that the last write ended in */
    size_t n_held;
} guarded_stream;

static ssize_t write_guarded(void *self, const char *bytes, size_t n)
{
    guarded_stream *g = self;
    buf all = {0}, whole = {0}, shown = {0};
    buf_add(&all, g->held, g->n_held);
    buf_add(&all, bytes, n);
    bool ends_in_return = n && bytes[n - 1] == '\r';
    size_t taken = utf8_add_lossy(&whole, (span){all.at, all.n - ends_in_return}, ends_in_return);
    g->n_held = all.n - taken;
    memcpy(g->held, all.at + taken, g->n_held);
    terminal_text(&shown, buf_span(&whole), true);
    bool written = write_all(g->fd, buf_span(&shown));
    buf_free(&all);
    buf_free(&whole);
    buf_free(&shown);
    return written ? (ssize_t)n : 0;
}

static void guard(FILE **stream, guarded_stream *g, int buffering)
{
    FILE *guarded = fopencookie(g, "w", (cookie_io_functions_t){.write = write_guarded});
    if (!guarded)
        abort();
    setvbuf(guarded, NULL, buffering, 0);
    *stream = guarded;
}

/* Sends all that is written to stderr through terminal_text, and to stdout if it is a terminal. A
 * pipe or a file gets results as they are. */
static void guard_streams(void)
{
    static guarded_stream out = {.fd = STDOUT_FILENO}, errors = {.fd = STDERR_FILENO};
    if (isatty(STDOUT_FILENO))
        guard(&stdout, &out, _IOLBF);
    guard(&stderr, &errors, _IONBF);
}

/* ---- Finding the command ---- */

static const command *find_subcommand(const command *c, const char *name)
{
    for (const command *const *sub = c->subcommands; *sub; sub++)
        if (strcmp((*sub)->name, name) == 0)
            return *sub;
    return NULL;
}

/* Every command takes --store, so that a script can give them all the same one. */
static status parse_flags(const command *c, int argc, char **argv, args *a, diag *err)
{
    static const flag unused[] = {{.name = "store", .value = "DIR"}, {0}};
    const flag *lists[MAX_FLAG_LISTS];
    memcpy(lists, c->flags, sizeof lists);
    bool has_no_store = !flag_named(lists, span_of("store"));
    for (size_t i = 0; has_no_store && i < MAX_FLAG_LISTS; i++)
        if (!lists[i]) {
            lists[i] = unused;
            break;
        }
    TRY(args_parse(lists, argc, argv, a, err));
    if (has_no_store && args_has(a, "store"))
        note_printf("--store is ignored, since this command uses no store");
    return OK;
}

/* A stray word is not quoted, since it may be a key, or a URL with a password. */
static status parse(const command *c, int argc, char **argv, args *a, diag *err)
{
    if (c->subcommands && argc && argv[0][0] != '-')
        return diag_set(err, ERR_BAD_INPUT, "unknown command \"%s\"", argv[0]);
    TRY(parse_flags(c, argc, argv, a, err));
    if (a->wants_help || c->max_operands < 0 || a->operands.n <= (size_t)c->max_operands)
        return OK;
    int place = 0;
    while (argv[place] != a->operands.at[c->max_operands])
        place++;
    return diag_set(err, ERR_BAD_INPUT,
                    "unexpected argument: word %d after the command belongs to no flag, and text "
                    "with spaces needs quotes",
                    place + 1);
}

/* `path` holds the words that led to `c`. */
static status dispatch(const command *c, buf *path, int argc, char **argv, diag *err)
{
    const command *sub = c->subcommands && argc ? find_subcommand(c, argv[0]) : NULL;
    if (sub) {
        buf_printf(path, " %s", sub->name);
        return dispatch(sub, path, argc - 1, argv + 1, err);
    }
    args a = {0};
    str_list words = {0};
    status s = c->translate ? c->translate(c->flags, argc, argv, &words, err) : OK;
    if (s == OK)
        s = c->translate ? parse(c, (int)words.n, words.at, &a, err)
                         : parse(c, argc, argv, &a, err);
    if (s != OK) {
        diag cause = *err;
        diag_set(err, s, "%s; see `%s --help`", cause.message, path->at);
    } else if (a.wants_help) {
        command_help(c, path->at, stdout);
    } else if (c->run) {
        s = c->run(&a, err);
    } else {
        command_help(c, path->at, stderr);
        s = ERR_BAD_INPUT;
    }
    args_free(&a);
    str_list_free(&words);
    return s;
}

static void tell(const char *text)
{
    fprintf(stderr, "verbatim: %s\n", text);
}

static void tidy_and_end(int number)
{
    temp_folders_remove_all();
    raise(number);
    _exit(128 + number); /* a container's first process is deaf to that */
}

/* Only for signals that would end the program anyway. */
static void tidy_on_signals(void)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction had,
        action = {.sa_handler = tidy_and_end, .sa_flags = SA_RESETHAND | SA_NODEFER};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (sigaction(endings[i], NULL, &had) == 0 && had.sa_handler == SIG_DFL)
            sigaction(endings[i], &action, NULL);
}

int main(int argc, char **argv)
{
    /* A closed pipe or a file size limit is an error to report, with every receipt written. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    temp_folders_announce_to(tidy_on_signals);
    guard_streams();
    notes_go_to(tell);
    cpu_fit_heaps_to_limit();
    diag err = {0};
    buf path = {0};
    buf_add_text(&path, program_command.name);
    status s = OK;
    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        printf("verbatim %s (%s)\n", product_version, product_commit);
    else
        s = dispatch(&program_command, &path, argc - 1, argv + 1, &err);
    buf_free(&path);
    if (s == OK && (fflush(stdout) != 0 || ferror(stdout)))
        s = diag_errno(&err, ERR_UNAVAILABLE, "cannot write the output");
    if (s != OK && err.message[0]) {
        fflush(stdout);
        tell(err.message);
    }
    return status_exit_code(s);
}
