#include "app/cli/anchor_flags.h"

#include "base/number.h"
#include "library/flags/selection_flags.h"
#include "library/flags/service_flags.h"

const flag anchor_flags[] = {
    {"timestamp-url", "URL", .help = "have checkpoints stamped by this RFC 3161 authority"},
    {"witnesses", "FILE", .help = "have them cosigned by the witnesses in this C2SP tlog-policy"},
    {"archive", "URL", .help = "upload records, content and models to s3://BUCKET/PREFIX, locked"},
    {"archive-retention", "PERIOD",
     .help = "for so long, as 2557d; it cannot be shortened (default: the bucket's, or 184d)"},
    {0},
};

/* Other units could be misread, and a lock is for good. */
static status read_period(const char *text, int64_t *seconds, diag *err)
{
    span rest = span_of(text);
    uint64_t days;
    if (!decimal_parse(span_take(&rest, "0123456789"), &days) || !span_is(rest, "d") || days < 1 ||
        days > ARCHIVE_MAX_DAYS)
        return diag_set(err, ERR_BAD_INPUT,
                        "--archive-retention takes days, from 1d to %dd, not \"%s\"",
                        ARCHIVE_MAX_DAYS, text);
    *seconds = (int64_t)days * 86400;
    return OK;
}

static status read_archive(const args *a, archive_plan **out, diag *err)
{
    key_options keys;
    if (!args_has(a, "archive"))
        return args_has(a, "archive-retention")
                   ? diag_set(err, ERR_BAD_INPUT, "--archive-retention needs --archive")
                   : OK;
    archive_plan *plan = *out = mem_new(1, sizeof *plan);
    plan->takes_models = !args_has(a, "no-model-archive");
    plan->model_archive = model_archive_from_args(a);
    TRY(archive_place_parse(args_text(a, "archive"), &plan->place, err));
    if (args_has(a, "archive-retention"))
        TRY(read_period(args_text(a, "archive-retention"), &plan->period, err));
    TRY(key_options_from_args(a, &keys, err));
    if (!keys.n_keys)
        return diag_set(err, ERR_BAD_INPUT,
                        "--archive needs " KEY_FLAGS
                        ": what is locked can be erased only by the loss of its key");
    /* An outage is for the rounds to report. */
    return archive_plan_check(plan, err) == ERR_BAD_INPUT ? ERR_BAD_INPUT : OK;
}

status anchor_plan_from_args(const args *a, anchor_plan *out, diag *err)
{
    *out = (anchor_plan){.timestamp_url = str_copy(args_text(a, "timestamp-url"))};
    if (args_has(a, "witnesses"))
        TRY(quorum_read(args_text(a, "witnesses"), &out->witnesses, err));
    TRY(anchor_plan_check(out, err));
    TRY(read_archive(a, &out->archive, err));
    return anchor_plan_is_empty(out) ? OK : store_folder_from_args(a, &out->folder, err);
}
