#include "app/cli/log/case_file.h"

#include "app/cli/progress.h"
#include "app/report/case/order.h"
#include "app/report/case/page.h"
#include "audit/archive/place.h"
#include "audit/store/store.h"
#include "base/file.h"
#include "base/note.h"
#include "base/number.h"
#include "library/flags/check_flags.h"

enum { CASE_MAX_MIB = 64 };

typedef struct {
    const args *args;
    selection *chosen;
    case_steps steps;
    case_page page;
    diag first_failure; /* of the worst kind; else its code is OK */
} case_file;

/* ---- Replaying ---- */

static replayed replayed_of(const replay_result *r, bool is_trusted)
{
    switch (replay_standing_of(r)) {
    case REPLAY_MATCHED:
        return is_trusted ? (replayed){TONE_GOOD, "verified; replay matched", NULL}
                          : (replayed){TONE_UNSURE, "replay matched; no trust file", NULL};
    case REPLAY_MISMATCHED:
        return (replayed){TONE_BAD, "replay did not match", str_copy(replay_first_reason(r).at)};
    case REPLAY_UNCHECKED:
        return (replayed){TONE_UNSURE, "replay not possible here",
                          str_copy(replay_first_reason(r).at)};
    case REPLAY_EXEMPT:
        break;
    }
    return is_trusted ? (replayed){TONE_GOOD, "verified; not replayable", NULL}
                      : (replayed){TONE_UNSURE, "not replayable; no trust file", NULL};
}

/* Two sources may hold one id. Each copy then gets the worse verdict. */
static void take_result(void *user, const replay_summary *so_far, const replay_result *r)
{
    case_file *c = user;
    vec_foreach (case_step, e, &c->steps) {
        if (!r->receipt || !e->id || strcmp(e->id, r->id) != 0)
            continue;
        replayed now = replayed_of(r, args_has(c->args, "trust"));
        bool is_worse = !e->replay.verdict || now.tone > e->replay.tone;
        free(is_worse ? e->replay.why : now.why);
        e->replay = is_worse ? now : e->replay;
    }
    c->page.matched += replay_standing_of(r) == REPLAY_MATCHED;
    c->page.mismatched += r->receipt && replay_standing_of(r) == REPLAY_MISMATCHED;
    progress_update("replaying", so_far->counts.results, so_far->expected);
}

static bool show_progress(void *user, size_t done, size_t total)
{
    (void)user;
    progress_update("tokens", done, total);
    return true;
}

static status replay(case_file *c, diag *err)
{
    replay_session session = {
        .host = {.on_result = take_result, .user = c, .watcher.on_progress = show_progress}};
    status s = replay_session_from_args(c->args, &progress_of_models, &session, err);
    if (s == OK)
        s = replay_session_run(&session, err);
    progress_end();
    if (s == OK && replay_session_conclude(&session, &c->page.replay_ending) == OK)
        c->page.replay_ending.code = OK;
    c->page.was_replayed = true;
    replay_session_close(&session);
    return s;
}

/* ---- The page ---- */

static status tell_steps(case_file *c, story *told, diag *err)
{
    vec_foreach (const case_step, e, &c->steps) {
        step_gist gist;
        diag why = e->unlisted ? *e->unlisted : (diag){0};
        if (e->unlisted || story_tell(told, e->place, e->replay, &gist, &why) != OK) {
            story_withhold(told, e->id, &why, &gist);
            if (why.code == ERR_CHECK_FAILED ? !c->page.failed : c->first_failure.code == OK)
                c->first_failure = why;
            ++*(why.code == ERR_CHECK_FAILED ? &c->page.failed : &c->page.unchecked);
        }
        vec_push(&c->page.steps, gist);
        if (told->sheet->out.n > (size_t)CASE_MAX_MIB << 20)
            return diag_set(
                err, ERR_BAD_INPUT,
                "a case file holds at most %d MiB, and step %zu passes that; select fewer "
                "steps, or leave out --report%s",
                CASE_MAX_MIB, told->steps, told->prompts ? " or --exact-prompt" : "");
    }
    return OK;
}

static char *title_of(const selection *s)
{
    buf title = {0};
    buf_add_text(&title, "Case file");
    for (size_t i = 0; i < s->where.n; i++)
        buf_printf(&title, "%s%s", i ? ", " : ": ", s->where.at[i]);
    return buf_release(&title);
}

static void describe_selection(case_file *c)
{
    const selection *s = c->chosen;
    table *notes = &c->page.notes;
    char *flags = selection_words(c->args);
    buf ids = {0};
    for (size_t i = 0; i < s->ids.n; i++)
        buf_printf(&ids, "%s%s", i ? ", " : "", s->ids.at[i]);
    table_add_pair(notes, "Records named", ids.at);
    table_add_pair(notes, "Records that match", flags && *flags ? flags : NULL);
    table_add_pair(notes, "Records", s->narrowed ? NULL : "all");
    for (size_t i = 0; i < s->paths.n; i++)
        table_add_pair(notes,
                       is_archive_url(s->paths.at[i]) ? "From the archive"
                       : is_store(s->paths.at[i])     ? "From the store"
                                                      : "From the bundle",
                       s->paths.at[i]);
    table_add_pair(notes, "Trust file",
                   args_has(c->args, "trust") ? args_text(c->args, "trust") : "none was given");
    table_add_pair(notes, "Timestamp authorities", args_text(c->args, "timestamp-ca"));
    table_add_pair(notes, "Witnesses", args_text(c->args, "witnesses"));
    free(flags);
    buf_free(&ids);
}

static status save(case_file *c, const story *told, diag *err)
{
    char *title = title_of(c->chosen);
    buf html = {0};
    c->page.title = title;
    describe_selection(c);
    case_page_write(&c->page, told, &html);
    status s = file_write(args_text(c->args, "report"), buf_span(&html), MODE_PRIVATE, err);
    if (s == OK)
        printf("Wrote %zu step%s to %s.\n", told->steps, plural(told->steps),
               args_text(c->args, "report"));
    buf_free(&html);
    free(title);
    return s;
}

/* A failed check outranks the rest, even a page that could not be written. */
static status conclude(const case_file *c, const story *told, const diag *saving, diag *err)
{
    const diag *endings[] = {saving, &c->first_failure, &c->page.replay_ending, &told->trouble};
    const diag *worst = saving;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (worst->code == OK ||
            (endings[i]->code == ERR_CHECK_FAILED && worst->code != ERR_CHECK_FAILED))
            worst = endings[i];
    if (saving->code != OK && worst != saving)
        note_printf("%s", saving->message);
    *err = *worst;
    return err->code;
}

status write_case_file(const args *a, selection *s, prompt_reader *prompts, dater *dates, diag *err)
{
    TRY(html_check_path(args_text(a, "report"), err));
    TRY(check_bundles_have_trust(a, s, err));
    case_file c = {.args = a, .chosen = s, .page.notes.columns = pair_columns};
    sheet paper = {.methods = &page_methods};
    story told = {.sheet = &paper,
                  .reader = s->reader,
                  .has_trust_file = args_has(a, "trust"),
                  .prompts = prompts,
                  .dater = dates,
                  .models = json_object(),
                  .policies = json_object()};
    status ended = case_steps_list(s, &c.steps, &c.page.unsearched, err);
    if (ended == OK && args_has(a, "replay"))
        ended = replay(&c, err);
    if (ended == OK && (ended = tell_steps(&c, &told, err)) == OK) {
        diag saving = {0};
        saving.code = save(&c, &told, &saving);
        ended = conclude(&c, &told, &saving, err);
    }
    case_steps_free(&c.steps);
    case_page_free(&c.page);
    story_free(&told);
    buf_free(&paper.out);
    return ended;
}
