/* Models of awkward sizes, split among devices, against the reference on one. */
#pragma once

#include "tests/engine/schedule/tiny.h"

enum { SPLIT_FORMATS = 6 };

/* That variant, with sizes that at least `n_shares` can split and few divide, and with its matrices
 * in one of the formats. The first is plain. */
tiny *awkward_model(int variant, int format, int32_t head_dim, int32_t n_shares);

/* Runs a few short jobs together, with look-ahead, on those devices. If they are `adapted`, all but
 * the first have an adapter. */
void expect_bits_of_one(const tiny *m, backend_options devices, bool adapted, const char *label);
