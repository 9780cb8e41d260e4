/* What the `policy` commands share. */
#pragma once

#include "app/cli/command.h"

/* These two read a store's log, and what its running servers say. */
extern const command policy_status_command, policy_rollback_command;

extern const flag policy_file_flags[]; /* --policies */
extern const flag policy_json_flags[]; /* --json */
