/* The fast kernel set: the entries of a table that it replaces. Their results may depend on load.
 */
#pragma once

/* Bit i of a mask is fast_operations[i]. */
enum {
    FAST_MATMUL = 1 << 0,
    FAST_ATTENTION = 1 << 1,
    FAST_OPERATIONS = 2,
    FAST_ALL = (1 << FAST_OPERATIONS) - 1,
};

static const char *const fast_operations[FAST_OPERATIONS] = {"matmul", "attention"};
