/* A command of the program, as data: main parses its flags, prints its help and reports its error.
 * Results go to stdout; progress and notes go to stderr. */
#pragma once

#include <stdio.h>

#include "library/flags/flags.h"

typedef struct command command;
struct command {
    const char *name;
    const char *summary;  /* one line, for lists */
    const char *usage;    /* what follows the name; one form a line */
    const char *details;  /* paragraphs for --help, or NULL */
    const char *examples; /* lines for --help */
    const flag *flags[MAX_FLAG_LISTS];
    int max_operands; /* -1 for any number */

    /* If it is set, it turns the command line into the words that are parsed against `flags`. */
    status (*translate)(const flag *const *flags, int argc, char **argv, str_list *out, diag *err);

    /* The status becomes the exit status. main prints the message, unless it is empty. */
    status (*run)(const args *a, diag *err);

    /* In place of `run`: a list that ends in NULL. */
    const command *const *subcommands;
};

extern const flag all_flags[], json_flags[]; /* --all and --json, where no more need be said */

/* The columns of the terminal at `fd`; 0 for a pipe or a file. */
size_t terminal_width(int fd);

/* Writes `out` to stdout, and empties it. */
void print_and_clear(buf *out);

/* Prints the help for `c`, which the user reaches by typing `path`. */
void command_help(const command *c, const char *path, FILE *out);

extern const command program_command; /* the rest are its subcommands */
extern const command run_command, serve_command, pull_command, verify_command, replay_command,
    log_command, golden_command, ab_command, policy_command, grammar_command, bench_command,
    selftest_command, whatif_command;
