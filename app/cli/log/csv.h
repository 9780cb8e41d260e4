/* `log list --csv`. */
#pragma once

#include "library/flags/selection_flags.h"

status print_csv(const args *a, selection *s, diag *err);
