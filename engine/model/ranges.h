/* Gives any range of a list's tensors from sealed files. All its memory is taken at the start. One
 * thread at a time may call. */
#pragma once

#include "engine/model/pieces.h"
#include "engine/model/seals.h"

typedef struct ranges ranges;

/* The memory that ranges_new takes. Here and below, `uses` has an entry for each of the files'
 * tensors, by its number, and was made from `wanted`. */
size_t ranges_bytes(const shards *set, const tensor_uses *uses, const tensor_list *wanted);

/* Borrows `set`, `sealed` and the modules in `uses`, but no more of `uses`. Free *out even after a
 * failure. */
status ranges_new(const shards *set, seals *sealed, const tensor_uses *uses,
                  const tensor_list *wanted, ranges **out, diag *err);
void ranges_free(ranges *r);

/* As weight_source's `stream_some`. No byte reaches the sink before it is checked. */
status ranges_stream(ranges *r, const tensor_list *wanted, size_t first, size_t n,
                     weight_sink *sink, void *context, diag *err);
