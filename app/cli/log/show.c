#include "app/cli/log/case_file.h"

#include <unistd.h>

#include "app/cli/progress.h"
#include "app/report/case/story.h"
#include "base/hash.h"
#include "base/json_write.h"
#include "library/flags/check_flags.h"
#include "library/flags/engine_flags.h"

/* As the JSON that it is; or, if it is none, as a string. */
static void add_content(buf *out, const char *key, span content)
{
    json_t *value;
    diag not_json;
    if (json_parse(content, JSON_AS_SENT, &value, &not_json) == OK || content.n == 0)
        jw_value(out, key, value);
    else
        jw_span(out, key, content);
    json_decref(value);
}

static void write_json(const audit_listing *l, const audit_receipt *r, const existence *existed,
                       buf *out)
{
    buf envelope = {0};
    base64_encode(&envelope, r->envelope);
    jw_object(out, NULL);
    jw_text(out, "id", r->id);
    jw_text(out, "kind", r->is_event ? "event" : "receipt");
    jw_text(out, "time", l->time);
    if (existed)
        existed_by_write_json(out, "existed_by", existed->is_asked, existed->by_ms);
    jw_text(out, "status", r->is_event ? NULL : r->status);
    jw_text(out, "policy", r->is_event ? NULL : l->policy);
    jw_text(out, "model_digest", r->is_event ? NULL : l->model_digest);
    jw_bool(out, "erased", r->obstacle == RECEIPT_ERASED);
    jw_text(out, "not_replayable", r->obstacle ? receipt_obstacle_text(r->obstacle) : NULL);
    jw_value(out, "predicate", r->predicate);
    add_content(out, "request", r->request);
    add_content(out, "context", r->context);
    add_content(out, "output", r->output);
    add_content(out, "manifest", r->manifest);
    jw_text(out, "receipt", envelope.at);
    jw_object_end(out);
    buf_add_char(out, '\n');
    buf_free(&envelope);
}

static status show_json(selection *s, dater *dates, diag *err)
{
    size_t count = 0;
    for (const audit_listing *listed; (listed = selection_next(s, err)); count++) {
        audit_receipt *receipt;
        buf out = {0};
        TRY(audit_load(s->reader, listed->place, &receipt, err));
        existence existed;
        status dated = dates ? dater_date(dates, listed->place, receipt, &existed, err) : OK;
        if (dated == OK)
            write_json(listed, receipt, dates ? &existed : NULL, &out);
        print_and_clear(&out);
        audit_receipt_free(receipt);
        TRY(dated);
    }
    return err->code != OK || count ? err->code : selection_no_match(s, err);
}

static status tell_each(selection *s, story *told, diag *err)
{
    for (const audit_listing *listed; (listed = selection_next(s, err));) {
        step_gist gist;
        TRY(story_tell(told, listed->place, (replayed){0}, &gist, err));
        print_and_clear(&told->sheet->out);
        step_gist_free(&gist);
    }
    TRY(err->code);
    *err = told->trouble;
    return told->steps ? err->code : selection_no_match(s, err);
}

static status show_text(const args *a, selection *s, prompt_reader *prompts, dater *dates,
                        diag *err)
{
    sheet terminal = {.methods = &terminal_methods, .width = terminal_width(STDOUT_FILENO)};
    story told = {.sheet = &terminal,
                  .reader = s->reader,
                  .has_trust_file = args_has(a, "trust"),
                  .prompts = prompts,
                  .dater = dates};
    status ended = tell_each(s, &told, err);
    story_free(&told);
    return ended;
}

static status keep_request(selection *s, buf *request, diag *err)
{
    for (const audit_listing *listed; (listed = selection_next(s, err));) {
        if (request->n)
            return diag_set(err, ERR_BAD_INPUT,
                            "--request-bytes takes one receipt; name it by its id");
        audit_receipt *receipt;
        TRY(audit_load(s->reader, listed->place, &receipt, err));
        buf_add_span(request, receipt->request);
        audit_receipt_free(receipt);
        if (!request->n)
            return diag_set(err, ERR_UNAVAILABLE, "the request of %s is not kept", listed->id);
    }
    return err->code != OK || request->n ? err->code : selection_no_match(s, err);
}

/* A terminal is never sent a caller's control characters. */
static status show_request(selection *s, diag *err)
{
    buf request = {0}, safe = {0};
    status kept = keep_request(s, &request, err);
    if (kept == OK && isatty(STDOUT_FILENO))
        terminal_text(&safe, buf_span(&request), true);
    if (kept == OK)
        print_and_clear(safe.n ? &safe : &request);
    buf_free(&request);
    return kept;
}

static status show_steps(const args *a, selection *s, dater *dates, diag *err)
{
    if (args_has(a, "request-bytes"))
        return show_request(s, err);
    if (args_has(a, "json"))
        return show_json(s, dates, err);
    str_list folders = {0};
    bool is_exact = args_has(a, "exact-prompt");
    status ended = is_exact ? model_places_from_args(a, &progress_of_models, &folders, err) : OK;
    progress_end();
    prompt_reader prompts = {
        .places = {(const char *const *)folders.at, folders.n, model_archive_from_args(a)}};
    if (ended == OK)
        ended = (args_has(a, "report") ? write_case_file
                                       : show_text)(a, s, is_exact ? &prompts : NULL, dates, err);
    prompt_reader_free(&prompts);
    str_list_free(&folders);
    return ended;
}

static status show(const args *a, selection *s, diag *err)
{
    anchor_options options;
    dater *dates;
    TRY(anchor_options_from_args(a, &options, err));
    TRY(dater_open(&options, s->reader, &dates, err));
    status ended = show_steps(a, s, dates, err);
    if (ended == OK && dates)
        ended = dater_conclude(dates, err);
    dater_free(dates);
    return ended;
}

static const flag show_flags[] = {
    {"report", "FILE", .help = "write the case file: an HTML page, for reading and printing"},
    {"replay", .help = "with --report, replay each step too, and give its verdict"},
    {"exact-prompt",
     .help = "add each prompt as the model was given it; it needs the model's files"},
    {"request-bytes", .help = "print only one receipt's request, byte for byte"},
    {0},
};

static status check_flags(const args *a, diag *err)
{
    static const char *const rivals[][2] = {{"request-bytes", "json"},
                                            {"request-bytes", "report"},
                                            {"request-bytes", "timestamp-ca"},
                                            {"request-bytes", "witnesses"},
                                            {"report", "json"},
                                            {"exact-prompt", "json"},
                                            {"exact-prompt", "request-bytes"}};
    for (size_t i = 0; i < COUNT_OF(rivals); i++)
        if (args_has(a, rivals[i][0]) && args_has(a, rivals[i][1]))
            return diag_set(err, ERR_BAD_INPUT, "give --%s or --%s, not both", rivals[i][0],
                            rivals[i][1]);
    if (args_has(a, "replay") && !args_has(a, "report"))
        return diag_set(err, ERR_BAD_INPUT,
                        "--replay goes with --report; for verdicts alone, use `verbatim replay`");
    vec_foreach (const given_flag, given, &a->given) {
        span name = span_of(given->flag->name);
        bool is_place = flag_named((const flag *[MAX_FLAG_LISTS]){model_place_flags}, name);
        if (flag_named((const flag *[MAX_FLAG_LISTS]){engine_flags, sweep_flags}, name) ||
            (is_place && !args_has(a, "exact-prompt")))
            if (!args_has(a, "replay"))
                return diag_set(err, ERR_BAD_INPUT, "--%s goes with --replay%s", name.at,
                                is_place ? " or --exact-prompt" : "");
    }
    return OK;
}

static status run_show(const args *a, diag *err)
{
    TRY(check_flags(a, err));
    return with_selection(a, a->operands.n == 0, show, err);
}

const command log_show_command = {
    .name = "show",
    .summary = "Verifies receipts and events, and shows what was asked and answered.",
    .usage = "ID... [FLAGS]\nBUNDLE --trust FILE [FLAGS]\n--where KEY=VALUE [FLAGS]",
    .details =
        "Each conversation is shown once: a later turn has only what is new. With --json, "
        "each\nreceipt or event is one line.\n\n"
        "Status 1 means that a record did not verify, or did not replay as it was recorded.\n"
        "Status 3 means that something could not be checked. The case file says which.",
    .examples = "verbatim log show --where case=4711\n"
                "verbatim log show case-4711 --trust trust.jsonl --report case.html --replay\n"
                "verbatim log show case-4711 --trust trust.jsonl --json",
    .flags = {stores_flags, trust_flags, selection_flags, all_flags, json_flags, show_flags,
              outsider_flags, model_place_flags, sweep_flags, engine_flags},
    .max_operands = -1,
    .run = run_show,
};
