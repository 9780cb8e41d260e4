#include <signal.h>
#include <stdio.h>

#include "app/cli/command.h"
#include "app/cli/streams.h"
#include "base/device/cpu.h"
#include "base/note.h"
#include "base/version.h"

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

static status parse(const command *c, int argc, char **argv, args *a, diag *err)
{
    if (c->subcommands && argc && argv[0][0] != '-')
        return diag_set(err, ERR_BAD_INPUT, "unknown command \"%s\"", argv[0]);
    TRY(parse_flags(c, argc, argv, a, err));
    if (!a->wants_help && c->max_operands >= 0 && a->operands.n > (size_t)c->max_operands)
        return diag_set(err, ERR_BAD_INPUT, "unexpected argument \"%s\"",
                        a->operands.at[c->max_operands]);
    return OK;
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
    status s = parse(c, argc, argv, &a, err);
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
    return s;
}

static void tell(const char *text)
{
    fprintf(stderr, "verbatim: %s\n", text);
}

int main(int argc, char **argv)
{
    /* A closed pipe or a file size limit is an error to report, with every receipt written. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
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
