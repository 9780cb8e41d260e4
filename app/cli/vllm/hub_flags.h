/* The flags by which vLLM says where its model comes from. */
#pragma once

#include "library/flags/flags.h"

/* --revision, --download-dir, --tokenizer and --tokenizer-revision. */
extern const flag hub_flags[];

/* Puts the revision into the model's name, which then borrows from *name; the caller frees that. It
 * may set a variable, so no other thread may be running. */
status hub_flags_apply(args *a, char **name, diag *err);
