/* The end of a change of key, which store_rotate begins, and any later writer may finish. */
#pragma once

#include "audit/store/appender.h"

/* Inside a transaction: closes each retired log that has no open request, and records its last
 * checkpoint in the active one. */
status close_drained_logs(appender *a, diag *err);
