/* A step's row in the report (docs/reference/whatif.md#json). Every form of the report is made from
 * rows alone, so that shards' rows make the same. */
#pragma once

#include "app/eval/whatif/step.h"

/* For a step that was run or skipped. A changed one has `texts`, which is what the page shows. The
 * caller owns it. */
json_t *row_of(whatif_step *s, const whatif_change *change);

/* The reference of that name, as --where spells it, or the row's caller, prompt_version, policy,
 * model or kind; or NULL. */
const json_t *row_reference(const json_t *row, const char *key);

/* Appends them all, as "case=4711 step=triage". */
void row_add_references(buf *out, const json_t *row);

/* Appends "margin 0.41 at token 7", or as much of that as is known. */
void row_add_margin(buf *out, const json_t *row);
