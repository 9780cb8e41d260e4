/* The references that a request brings in its headers (docs/reference/serving.md#references). */
#pragma once

#include <jansson.h>

#include "base/diag.h"

#define METADATA_HEADER "X-Verbatim-Metadata"

/* Adds the pairs of that header's value to the object `metadata`. One that it has already must have
 * the same text. */
status metadata_header_join(const char *header, json_t *metadata, diag *err);

/* The trace id of a W3C `traceparent`, which the caller frees; NULL unless all of it is valid. */
char *trace_id_of(const char *traceparent);
