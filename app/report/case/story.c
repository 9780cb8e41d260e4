#include "app/report/case/story.h"

#include "app/report/case/dialogue.h"
#include "app/report/case/retrieval.h"
#include "audit/record/record.h"
#include "audit/verify/erasure.h"
#include "base/clock.h"
#include "base/json_field.h"
#include "base/json_write.h"
#include "request/body.h"
#include "request/dialect/dialect.h"

enum { NAME_CHARACTERS = 128, DIGEST_SHOWN = 19 };

/* A step that has verified. */
typedef struct {
    story *story;
    sheet *sheet;
    const audit_receipt *receipt;
    json_t *erasure; /* or NULL */
    json_t *event;   /* an event's body, or NULL */
    exchange said;   /* empty unless it is a request that could be read */
    diag unreadable; /* why it is none of those three */
    existence existed;
    step_gist *gist;
} step;

void story_free(story *s)
{
    threads_free(s->earlier);
    json_decref(s->models);
    json_decref(s->policies);
}

/* ---- Facts ---- */

static void write_fact(const step *t, const char *name, const char *value)
{
    if (value && *value)
        t->sheet->methods->fact(t->sheet, name, span_of(value));
}

static void add_time(buf *out, const char *text)
{
    int64_t unix_ms;
    if (!time_parse(text, &unix_ms)) {
        buf_add_text(out, text);
        return;
    }
    time_text utc = time_format(unix_ms);
    buf_printf(out, "%.10s %.8s", utc.text, utc.text + 11);
}

static void write_model(const step *t)
{
    const char *name = predicate_text(t->receipt->predicate, "model", "name");
    const char *whole = predicate_text(t->receipt->predicate, "model", "digest");
    json_t *manifest = NULL;
    diag ignored;
    if (!*name && json_parse(t->receipt->manifest, 0, &manifest, &ignored) == OK) {
        name = predicate_text(manifest, "model", "folder");
        name = strrchr(name, '/') ? strrchr(name, '/') + 1 : name;
    }
    /* A page lists the whole digests at its end. */
    char *text = str_format("%s%s%.*s", name, *name ? ", " : "",
                            t->story->models ? DIGEST_SHOWN : (int)strlen(whole), whole);
    write_fact(t, "Model", text);
    model_parts parts = model_parts_of(t->receipt->predicate);
    for (size_t i = 0; parts.n > 1 && i < parts.n; i++)
        write_fact(t, i ? "Adapter" : "Base", predicate_text(parts.at[i], "digest", NULL));
    const char *given = json_member_text(t->receipt->predicate, "chat_template");
    if (given)
        write_fact(t, "Template", given);
    json_object_set_new(t->story->models, whole, json_string(name));
    free(text);
    json_decref(manifest);
}

static void write_policy(const step *t)
{
    write_fact(t, "Policy", predicate_text(t->receipt->predicate, "policy", "id"));
    const policy *p = t->said.context.policy;
    if (!p || !t->story->policies)
        return;
    char *key = str_format("%s, %s", policy_id(p), digest_label(policy_digest(p)).text);
    json_object_set(t->story->policies, key, (json_t *)policy_resolved(p));
    free(key);
}

static void add_pair(buf *out, const char *key, const json_t *value)
{
    buf_printf(out, "%s%s=", out->n ? ", " : "", key);
    json_add_plain(out, value);
}

static void write_pairs(const step *t, const char *name, buf *pairs)
{
    if (pairs->n)
        t->sheet->methods->fact(t->sheet, name, buf_span(pairs));
    buf_free(pairs);
}

static void write_references(const step *t)
{
    json_t *context, *value;
    diag erased;
    if (json_parse(t->receipt->context, JSON_AS_SENT, &context, &erased) != OK)
        return;
    write_fact(t, "Caller", json_member_text(context, "caller"));
    json_t *references = context_references(context);
    buf pairs = {0};
    const char *key;
    json_object_foreach (references, key, value)
        add_pair(&pairs, key, value);
    if ((value = json_member(context, "prompt_version")))
        add_pair(&pairs, "prompt_version", value);
    write_pairs(t, "References", &pairs);
    json_decref(references);
    json_decref(context);
}

/* Whether a member of a request is among those that have no place of their own. */
static bool is_setting(const char *key, const json_t *value)
{
    return !json_is_null(value) &&
           !word_listed("messages, prompt, input, query, documents, tools, metadata, user, "
                        "request_id, custom_id, safety_identifier, prompt_version",
                        span_of(key));
}

static bool fits_a_line(const json_t *value)
{
    return !data_has_rows(value, 0) && json_span(value).n <= NAME_CHARACTERS;
}

static void write_existence(const step *t)
{
    buf text = {0};
    for (outsider who = 0; who < N_OUTSIDERS; who++) {
        int64_t by_ms = t->existed.by_ms[who], delay_ms = t->existed.delay_ms[who];
        if (!t->existed.is_asked[who])
            continue;
        buf_add_text(&text, text.n ? "; " : "");
        if (by_ms == NEVER_MS) {
            buf_printf(&text, "no %s covers it yet", outsider_proofs[who]);
            continue;
        }
        add_time(&text, time_format(ROUND_UP(by_ms, 1000)).text);
        buf_printf(&text, ", by a %s", outsider_proofs[who]);
        if (delay_ms)
            buf_printf(&text, ", which is %s after its stated time", duration_text(delay_ms).text);
    }
    write_fact(t, "Existed by", text.at);
    buf_free(&text);
}

static void write_facts(const step *t)
{
    const audit_receipt *r = t->receipt;
    add_time(&t->gist->time, predicate_text(r->admitted, "time", NULL));
    write_fact(t, "Time (UTC)", t->gist->time.at);
    write_existence(t);
    if (!r->is_event) {
        write_model(t);
        write_policy(t);
    }
    write_references(t);
    buf settings = {0};
    const char *key;
    json_t *value;
    json_object_foreach (t->said.body, key, value)
        if (json_object_get(t->said.request, key) && is_setting(key, value) && fits_a_line(value))
            add_pair(&settings, key, value);
    write_pairs(t, "Settings", &settings);
    write_fact(t, r->is_event ? "Event" : "Receipt", r->id);
}

/* ---- Each kind of step ---- */

static void write_erasure(const step *t)
{
    buf time = {0};
    add_time(&time, predicate_text(t->erasure, "time", NULL));
    sheet_remark(t->sheet, true,
                 "Its content and references were erased, %s. The signed record of the step "
                 "remains%s.",
                 json_member_is(t->erasure, "cause", "retention")
                     ? "at the end of their retention period"
                     : "on request",
                 t->receipt->is_event ? "" : ", but it can no longer be replayed");
    json_t *account = json_pack(
        "{ss sO* sO* sO*}", "When (UTC)", buf_span(&time).at, "By", json_member(t->erasure, "who"),
        "User number", json_member(t->erasure, "uid"), "Why", json_member(t->erasure, "why"));
    sheet_value(t->sheet, BOX_STATED, "The erasure, as it was signed", span_of(""), account);
    t->gist->notice = "erased";
    json_decref(account);
    buf_free(&time);
}

static void write_event(const step *t)
{
    const json_t *data = json_member(t->event, "data");
    buf type = {0};
    add_excerpt(&type, json_span(json_member(t->event, "type")), NAME_CHARACTERS);
    sheet_remark(
        t->sheet, false,
        "This is the caller's own statement. No model ran. The signature shows that it was "
        "said, not that it is true.");
    sheet_value(t->sheet, BOX_STATED, "The caller states", buf_span(&type), data);
    add_excerpt(&t->gist->asked, buf_span(&type), GIST_CHARACTERS);
    gist_of_value(&t->gist->answered, data);
    buf_free(&type);
}

static void write_unreadable(const step *t)
{
    sheet_remark(t->sheet, true,
                 "This release cannot lay this step out, so here it is as it is kept.");
    sheet_text(t->sheet, BOX_FOLDED, "Why not", span_of(""), span_of(t->unreadable.message));
    sheet_text_or_data(t->sheet, BOX_ASKED, "Request", span_of(""), t->receipt->request);
    if (t->receipt->output.n)
        sheet_text_or_data(t->sheet, BOX_ANSWERED, "Output", span_of(""), t->receipt->output);
}

/* A member that many steps repeat, such as the tools. */
static void write_once(const step *t, box_kind kind, const char *label, const json_t *value)
{
    if (!value)
        return;
    size_t first = threads_first_with(t->story->earlier, t->story->steps, label, value);
    if (first == t->story->steps)
        sheet_value(t->sheet, kind, label, span_of(""), value);
    else
        sheet_remark(t->sheet, false, "%s: as in step %zu.", label, first);
}

static void write_long_settings(const step *t)
{
    json_t *others = json_object(), *value;
    const char *key;
    json_object_foreach (t->said.body, key, value)
        if (is_setting(key, value) &&
            !(json_object_get(t->said.request, key) && fits_a_line(value)))
            json_object_set(others, key, value);
    write_once(t, BOX_FOLDED, "Further settings", json_object_size(others) ? others : NULL);
    json_decref(others);
    const char *cut = "truncate_prompt_tokens";
    if (json_member(t->said.request, cut) || policy_setting(t->said.context.policy, cut))
        sheet_remark(
            t->sheet, false,
            "Text that was too long could be cut here, so the model may not have been given "
            "all of it.");
}

/* A schema is for programmers, so it stays one line of JSON. */
static void write_tools(const step *t)
{
    json_t *list = json_array(), *tool;
    size_t i;
    json_array_foreach (json_member(t->said.request, "tools"), i, tool) {
        json_t *shown =
            json_copy(json_member(tool, "function") ? json_member(tool, "function") : tool);
        buf schema = {0};
        if (json_member(shown, "parameters")) {
            jw_value(&schema, NULL, json_member(shown, "parameters"));
            json_set_span(shown, "parameters", buf_span(&schema));
        }
        json_array_append_new(list, shown);
        buf_free(&schema);
    }
    write_once(t, BOX_FOLDED, "Tools offered to the model", json_array_size(list) ? list : NULL);
    json_decref(list);
}

static void write_generation(const step *t)
{
    const exchange *e = &t->said;
    write_tools(t);
    if (e->context.dialect->converses)
        t->gist->notice = write_messages(t->sheet, t->story->earlier, t->story->steps, e);
    else
        write_prompts(t->sheet, e);
    write_once(t, BOX_ASKED, "Documents given to the model", json_member(e->request, "documents"));
    write_answers(t->sheet, e);

    if (e->asked.n)
        gist_of_speech(&t->gist->asked, &e->asked.at[e->asked.n - 1]);
    if (e->answers.n)
        gist_of_speech(&t->gist->answered, &e->answers.at[0]);
}

static void write_retrieval(const step *t)
{
    bool ranks = t->said.context.dialect == &rerank_dialect;
    (ranks ? write_ranking : write_embedding)(t->sheet, &t->said, t->gist);
}

static void write_ending(const step *t)
{
    static const char *const endings[][2] = {
        {"cancelled", "The request was cancelled: its client went away, it ran out of time, or the "
                      "server stopped."},
        {"failed", "The request failed while the model ran."},
        {"interrupted", "The request was interrupted: its process ended before it could record a "
                        "result. No answer is kept, though part of one may have been delivered."},
    };
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        if (strcmp(t->receipt->status, endings[i][0]) != 0)
            continue;
        sheet_remark(t->sheet, true, "%s", endings[i][1]);
        t->gist->notice = endings[i][0];
    }
    if (t->receipt->obstacle == RECEIPT_FAST_MODE)
        sheet_remark(t->sheet, false, "It ran in fast mode, so it cannot be replayed exactly.");
}

static void write_exact(const step *t)
{
    diag why;
    if (write_exact_prompts(t->sheet, t->story->prompts, t->receipt, &why) == OK)
        return;
    sheet_text(t->sheet, BOX_FOLDED, "The exact prompt cannot be shown", span_of(""),
               span_of(why.message));
    if (t->story->trouble.code == OK)
        diag_set(&t->story->trouble, why.code == ERR_CHECK_FAILED ? why.code : ERR_UNAVAILABLE,
                 "the exact prompt of step %zu cannot be shown: %s", t->story->steps, why.message);
}

typedef struct {
    const char *title;
    void (*write)(const step *t);
} step_kind;

static step_kind kind_of(const step *t)
{
    const api_dialect *dialect = t->said.context.dialect;
    if (t->erasure)
        return (step_kind){t->receipt->is_event ? "Event" : "Request", write_erasure};
    if (t->event)
        return (step_kind){"Event", write_event};
    if (!dialect)
        return (step_kind){t->receipt->is_event ? "Event" : "Request", write_unreadable};
    if (dialect == &embeddings_dialect)
        return (step_kind){"Embedding", write_retrieval};
    if (dialect == &rerank_dialect)
        return (step_kind){"Ranking", write_retrieval};
    return (step_kind){dialect->converses ? "Conversation" : "Completion", write_generation};
}

/* ---- Steps ---- */

static void begin(story *s, const step_gist *g)
{
    if (!s->earlier)
        s->earlier = threads_new();
    s->sheet->methods->begin_step(s->sheet, ++s->steps, g->title, g->tone, g->verdict);
}

static void write_step(const step *t, replayed replay)
{
    const audit_receipt *r = t->receipt;
    step_kind kind = kind_of(t);
    bool is_trusted = t->story->has_trust_file;
    *t->gist = (step_gist){.title = kind.title,
                           .verdict = is_trusted ? "verified" : "intact; no trust file",
                           .tone = is_trusted ? TONE_GOOD : TONE_UNSURE,
                           .is_event = r->is_event,
                           .is_erased = t->erasure != NULL};
    if (replay.verdict) {
        t->gist->verdict = replay.verdict;
        t->gist->tone = replay.tone;
    }
    begin(t->story, t->gist);
    write_facts(t);
    if (replay.why) {
        sheet_remark(
            t->sheet, true, "%s",
            replay.tone == TONE_BAD
                ? "This step is as it was signed, but running it again did not confirm it. "
                  "Do not rely on it."
                : "This step could not be replayed in full.");
        sheet_text(t->sheet, BOX_ASKED, "What the replay found", span_of(""), span_of(replay.why));
    }
    kind.write(t);
    write_ending(t);
    if (t->said.body)
        write_long_settings(t);
    if (t->story->prompts && r->job.n && !t->erasure)
        write_exact(t);
    t->sheet->methods->end_step(t->sheet);
}

/* The limits on a body come first, since its digits take more room than its numbers. */
static void read_event(span request, json_t **out, diag *unreadable)
{
    if (body_parse(request, out, unreadable) != OK)
        return;
    json_decref(*out);
    json_parse(request, JSON_AS_SENT | JSON_KEEP_DIGITS, out, unreadable);
}

status story_tell(story *s, audit_place place, replayed replay, step_gist *out, diag *err)
{
    audit_receipt *r;
    *out = (step_gist){0};
    TRY(audit_load(s->reader, place, &r, err));
    step t = {.story = s, .sheet = s->sheet, .receipt = r, .gist = out};
    status verified = OK;
    if (r->obstacle == RECEIPT_ERASED)
        verified = audit_load_erasure(s->reader, place, r->id, &t.erasure, err);
    else if (r->is_event)
        read_event(r->request, &t.event, &t.unreadable);
    else
        exchange_read(r->request, r->context, r->output, &t.said, &t.unreadable);
    if (verified == OK && s->dater)
        verified = dater_date(s->dater, place, r, &t.existed, err);
    if (verified == OK)
        write_step(&t, replay);
    json_decref(t.erasure);
    json_decref(t.event);
    exchange_free(&t.said);
    audit_receipt_free(r);
    return verified;
}

void story_withhold(story *s, const char *id, const diag *why, step_gist *out)
{
    bool failed = why->code == ERR_CHECK_FAILED;
    *out = (step_gist){.title = "Not shown",
                       .verdict = failed ? "does not verify" : "could not be verified",
                       .tone = failed ? TONE_BAD : TONE_UNSURE};
    begin(s, out);
    if (id)
        s->sheet->methods->fact(s->sheet, "Claims to be", span_of(id));
    sheet_remark(s->sheet, true,
                 "This record %s, so nothing of it is shown. Its place among the steps is not "
                 "certain either.",
                 out->verdict);
    sheet_text(s->sheet, BOX_ASKED, "What the check found", span_of(""), span_of(why->message));
    s->sheet->methods->end_step(s->sheet);
}
