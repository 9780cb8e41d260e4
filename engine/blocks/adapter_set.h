/* An engine's adapters, on one share's device: for each matrix that any of them adapts, what all
 * add. A share holds all of each A, and its own rows of each B. */
#pragma once

#include "engine/blocks/adapter.h"
#include "engine/blocks/weights.h"

typedef struct adapter_set adapter_set;

/* Checks the adapters against `w`, which is not yet described. A gated matrix that one of them
 * adapts becomes a plain one in w's list, so that is of no use after the set is freed. Borrows `w`,
 * and the adapters until they are loaded. Free *out also after a failure. */
status adapter_set_new(adapter_list given, model_weights *w, adapter_set **out, diag *err);
void adapter_set_free(adapter_set *set);

/* That loading takes on the table's device. */
size_t adapter_set_bytes(const adapter_set *set, const kernel_table *t);
/* `whole` is the model of which `w` is a share, or else `w`. */
status adapter_set_load(adapter_set *set, const model_weights *whole, const kernel_table *t,
                        diag *err);

/* Its place in the list, or NO_ADAPTER. Any thread may ask. */
int32_t adapter_set_find(const adapter_set *set, digest wanted);

/* Lays out what a step needs, which is nothing where there are no adapters. */
void adapter_set_lay_out(const adapter_set *set, const kernel_table *t, pass_adapters *out,
                         region *memory);
/* Gives `p` that block's matrices. */
void adapter_set_enter(const adapter_set *set, size_t block, pass_adapters *p);
