/* Bringing one file from the hub into the cache. */
#pragma once

#include "service/hub/remote.h"

/* Makes `snapshot`/`name` hold the bytes that the hub lists, downloading what the cache lacks.
 * Bytes that arrive with another digest are ERR_CHECK_FAILED, and are not kept. */
status download_file(const remote *hub, const char *snapshot, const char *name, diag *err);
