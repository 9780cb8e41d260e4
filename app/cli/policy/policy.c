#include "app/cli/policy/shared.h"

static const command *const subcommands[] = {&policy_check_command,    &policy_show_command,
                                             &policy_diff_command,     &policy_status_command,
                                             &policy_rollback_command, NULL};

const command policy_command = {
    .name = "policy",
    .summary = "Checks, compares and rolls back files of sampling policies.",
    .usage = "COMMAND [FLAGS]",
    .examples = "verbatim policy check policies/example.json\n"
                "verbatim policy show policies/example.json extraction\n"
                "verbatim policy diff deployed.json policies.json",
    .subcommands = subcommands,
};
