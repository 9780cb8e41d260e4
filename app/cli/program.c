/* The program as a whole, for main and for the man page. */
#include "app/cli/command.h"

static const command *const commands[] = {
    &run_command,      &serve_command,
    &pull_command,     &verify_command,
    &replay_command,   &whatif_command,
    &log_command,      &golden_command,
    &ab_command,       &policy_command,
    &grammar_command,  &bench_command,
    &selftest_command, NULL,
};

const command program_command = {
    .name = "verbatim",
    .summary = "Runs language models so that an answer never depends on load, and signs each one.",
    .usage = "COMMAND [FLAGS]\nCOMMAND --help\n--version",
    .details = "Exit status: 0 holds; 1 a check failed; 2 bad usage or input; 3 could not be done.",
    .examples = "verbatim run -m HuggingFaceTB/SmolLM2-135M-Instruct \"Why is the sky blue?\"\n"
                "verbatim verify\n"
                "verbatim replay --all",
    .subcommands = commands,
};
