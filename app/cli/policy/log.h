/* The `policy` commands that read a store, and the flags that the others share with them. */
#pragma once

#include "app/cli/command.h"

extern const command policy_status_command, policy_rollback_command;

extern const flag policy_file_flags[]; /* --policies */
extern const flag policy_json_flags[]; /* --json */
