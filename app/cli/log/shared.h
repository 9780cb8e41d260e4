/* What the `log` commands share. */
#pragma once

#include "app/cli/command.h"
#include "audit/store/upkeep.h"
#include "library/flags/selection_flags.h"

extern const command log_list_command, log_show_command, log_export_command, log_erase_command,
    log_hold_command, log_expire_command, log_anchor_command;

/* Opens the selection, runs `action` on it and closes it. With `needs_choice`, a command line that
 * would select every receipt without saying --all is refused. */
typedef status selection_action(const args *a, selection *s, diag *err);
status with_selection(const args *a, bool needs_choice, selection_action *action, diag *err);

typedef status upkeep_action(const args *a, const upkeep_options *o, diag *err);

/* `default_reason` is NULL where the user must give one. */
status with_store(const args *a, const char *name, const char *key_flag, const char *default_reason,
                  upkeep_action *action, diag *err);

extern const flag reason_flags[], log_key_flags[];
extern const command log_encrypt_command, log_backup_keys_command;

/* Calls it with the folder of each store that --store names, or that an archive there holds. With
 * `only_one`, an archive of several is refused. */
typedef status store_reader(const args *a, const char *folder, void *user, diag *err);
status with_each_store(const args *a, bool only_one, store_reader *read, void *user, diag *err);

/* `log restore`, into the folder `to`. */
status restore_archive(const args *a, const char *url, const char *to, diag *err);
extern const command log_restore_command;

/* The manifest of a `start` record, for the command `name`. */
void write_command_manifest(buf *out, const char *name);
