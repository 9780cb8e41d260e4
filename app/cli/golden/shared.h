/* What the `golden` commands share. */
#pragma once

#include "app/cli/command.h"
#include "replay/golden/file.h"

extern const command golden_record_command, golden_check_command, golden_promote_command;

extern const flag golden_file_flags[];   /* --golden */
extern const flag golden_report_flags[]; /* --json, --junit and --markdown */

/* The golden file of the suite that the first operand names, and its path, which the caller frees
 * along with it whatever this returns. */
status golden_file_from_args(const args *a, char **path, golden_file *out, diag *err);

/* Prints the report and writes the files that the flags ask for. Returns the report's status. */
status golden_report_show(const args *a, json_t *report, diag *err);
