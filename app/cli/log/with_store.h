/* What the `log` commands that change a store share. */
#pragma once

#include "app/cli/log/log.h"
#include "audit/store/upkeep.h"

typedef status upkeep_action(const args *a, const upkeep_options *o, diag *err);

/* `default_reason` is NULL where the user must give one. */
status with_store(const args *a, const char *name, const char *key_flag, const char *default_reason,
                  upkeep_action *action, diag *err);

/* Opens the selection, which must be narrowed and in the store, and appends its ids. A selection by
 * flags leaves out what is erased. *running counts the requests that it may select once they end.
 * Close `s` whatever this returns. */
status gather_ids(const args *a, const upkeep_options *o, selection *s, str_list *ids,
                  int64_t *running, diag *err);

extern const flag reason_flags[], log_key_flags[];

/* ERR_UNAVAILABLE if there are any such, since the command has then not done all that was asked. */
status check_none_running(int64_t running, diag *err);
/* For a selection that gave nothing: as above if any is running, and otherwise ERR_BAD_INPUT. */
status refuse_no_match(selection *s, int64_t running, diag *err);
