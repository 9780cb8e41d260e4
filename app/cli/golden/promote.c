/* `golden promote`: receipts from production become cases. */
#include <stdio.h>

#include "app/cli/golden/shared.h"
#include "base/number.h"
#include "library/flags/selection_flags.h"
#include "replay/golden/promote.h"

static status promote_selection(const args *a, promotion *p, diag *err)
{
    TRY(golden_file_from_args(a, &p->path, &p->expected, err));
    const char *suite_path = a->operands.at[0];
    TRY(promotion_read_suite(p, suite_path, err));
    args receipts = *a;
    receipts.operands.at++;
    receipts.operands.n--;
    TRY(selection_open(&receipts, &p->chosen, err));
    if (!p->chosen.narrowed && !p->chosen.has_bundle && !args_has(a, "all"))
        return diag_set(err, ERR_BAD_INPUT,
                        "name receipts by id, a bundle, a selection such as --where, or --all");
    TRY(promotion_run(p, err));
    printf("Added %zu case%s to %s", p->added, plural(p->added), suite_path);
    if (p->known)
        printf(", which had %zu already", p->known);
    puts(".");
    return OK;
}

static status promote(const args *a, diag *err)
{
    promotion p = {0};
    status s = promote_selection(a, &p, err);
    promotion_free(&p);
    return s;
}

const command golden_promote_command = {
    .name = "promote",
    .summary = "Adds receipts to a suite as cases, with their signed answers as the expected ones.",
    .usage = "SUITE ID... [FLAGS]\nSUITE --where KEY=VALUE [FLAGS]\nSUITE BUNDLE --trust FILE",
    .details = "It needs no model. A case has its receipt's id, seed, route and date, and not its\n"
               "user or metadata. The prompt and the answer are copied, and erasing the receipt\n"
               "does not reach them. Both files become readable by their owner alone.",
    .examples = "verbatim golden promote prompts.jsonl --where case=4711",
    .flags = {all_flags, golden_file_flags, selection_flags, stores_flags, trust_flags},
    .max_operands = -1,
    .run = promote,
};
