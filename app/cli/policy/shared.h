/* What the `policy` commands share. */
#pragma once

#include "app/cli/command.h"

extern const command policy_check_command, policy_show_command, policy_diff_command,
    policy_status_command, policy_rollback_command;

extern const flag policy_file_flags[]; /* --policies */
