/* `golden promote`: receipts from production become cases. */
#include <stdio.h>

#include "app/cli/golden/golden.h"
#include "app/eval/golden/promote.h"
#include "app/eval/golden/suite.h"
#include "base/file.h"
#include "base/number.h"
#include "library/flags/selection_flags.h"

typedef struct {
    selection chosen;
    suite cases;
    buf text; /* the suite's */
    char *path;
    golden_file expected;
    size_t added, known;
} promotion;

static status read_suite(promotion *p, const char *path, diag *err)
{
    if (strcmp(path, "-") == 0)
        return diag_set(err, ERR_BAD_INPUT, "cases are added to a file, not to standard input");
    if (!is_file(path)) {
        p->cases.lines = json_object();
        return OK;
    }
    TRY(suite_read(path, &p->cases, err));
    TRY(file_read(path, SUITE_MAX_BYTES, &p->text, err));
    const char *start = skip_byte_order_mark(buf_span(&p->text)).at;
    if (start[strspn(start, " \t\r\n")] == '[')
        return diag_set(err, ERR_BAD_INPUT,
                        "%s is one JSON array, and cases can be added only to JSON Lines", path);
    if (*start && p->text.at[p->text.n - 1] != '\n')
        buf_add_char(&p->text, '\n');
    return OK;
}

static status add_receipt(void *context, const audit_listing *listing, diag *err)
{
    promotion *p = context;
    if (json_object_get(p->cases.lines, listing->id)) {
        p->known++;
        return OK;
    }
    if (json_object_size(p->cases.lines) == SUITE_MAX_CASES || p->text.n > SUITE_MAX_BYTES)
        return diag_set(err, ERR_BAD_INPUT, "a suite may have %d cases and %d MiB; select fewer",
                        SUITE_MAX_CASES, SUITE_MAX_BYTES >> 20);
    audit_receipt *receipt;
    TRY(audit_load(p->chosen.reader, listing->place, &receipt, err));
    buf line = {0};
    status s = golden_promote(receipt, &line, &p->expected, err);
    audit_receipt_free(receipt);
    buf_add_span(&p->text, buf_span(&line));
    buf_free(&line);
    json_object_set_new(p->cases.lines, listing->id, json_true());
    p->added++;
    return s;
}

static status promote_selection(const args *a, promotion *p, diag *err)
{
    TRY(golden_file_from_args(a, &p->path, &p->expected, err));
    const char *suite_path = a->operands.at[0];
    TRY(read_suite(p, suite_path, err));
    args receipts = *a;
    receipts.operands.at++;
    receipts.operands.n--;
    TRY(selection_open(&receipts, &p->chosen, err));
    if (!p->chosen.narrowed && !p->chosen.has_bundle && !args_has(a, "all"))
        return diag_set(err, ERR_BAD_INPUT,
                        "name receipts by id, a bundle, a selection such as --where, or --all");
    TRY(selection_each(&p->chosen, add_receipt, p, err));
    if (p->added + p->known == 0)
        return selection_no_match(&p->chosen, err);
    if (p->added) { /* in this order, a second try repairs a failure between the two */
        TRY(golden_file_write(&p->expected, p->path, MODE_PRIVATE, err));
        TRY(file_write(suite_path, buf_span(&p->text), MODE_PRIVATE, err));
    }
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
    selection_close(&p.chosen);
    golden_file_free(&p.expected);
    suite_free(&p.cases);
    buf_free(&p.text);
    free(p.path);
    return s;
}

static const flag promote_flags[] = {{"all", .help = "every receipt"}, {0}};

const command golden_promote_command = {
    .name = "promote",
    .summary = "Adds receipts to a suite as cases, with their signed answers as the expected ones.",
    .usage = "SUITE ID... [FLAGS]\nSUITE --where KEY=VALUE [FLAGS]\nSUITE BUNDLE --trust FILE",
    .details = "It needs no model. A case has its receipt's id, seed, route and date, and not its\n"
               "user or metadata. The prompt and the answer are copied, and erasing the receipt\n"
               "does not reach them. Both files become readable by their owner alone.",
    .examples = "verbatim golden promote prompts.jsonl --where case=4711",
    .flags = {promote_flags, golden_file_flags, selection_flags, stores_flags, trust_flags},
    .max_operands = -1,
    .run = promote,
};
