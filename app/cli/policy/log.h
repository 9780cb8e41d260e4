/* The `policy` commands that read a store's log, and what its running servers say. */
#pragma once

#include "app/cli/command.h"

extern const command policy_status_command, policy_rollback_command;
