/* The anchors of a store or a bundle. Nothing here verifies them. */
#pragma once

#include "audit/store/anchors.h"
#include "audit/verify/source.h"

/* Gives the sizes of the anchors that date this record and all after it, the least first. */
status source_list_anchors(source *src, record_place from, anchor_sizes *out, diag *err);

/* Appends the sizes of those that date a record of the log as it was last read. They may repeat. A
 * bundle gives all that it has. */
status source_anchors_around(source *src, record_place place, anchor_sizes *out, diag *err);

/* Replaces `out`. */
status source_read_anchor(source *src, int64_t log, uint64_t size, anchor *out, diag *err);

/* Sorts them, and drops repeats. */
void anchor_sizes_tidy(anchor_sizes *sizes);
