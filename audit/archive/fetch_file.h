/* Getting a model back from an archive. */
#pragma once

#include "audit/archive/place.h"

/* Makes `models`/HEX/NAME hold the file with that key and digest, unless it does. ERR_UNAVAILABLE
 * if the archive lacks it, or has other bytes. Processes that fetch into one folder take turns. */
status archive_fetch_file(const archive_place *place, const char *key, digest wanted,
                          const char *models, diag *err);
