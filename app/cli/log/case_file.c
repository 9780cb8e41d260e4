#include "app/cli/log/case_file.h"

#include "app/cli/progress.h"
#include "app/report/case/page.h"
#include "audit/archive/place.h"
#include "audit/store/store.h"
#include "base/clock.h"
#include "base/file.h"
#include "library/flags/check_flags.h"

enum { CASE_MAX_STEPS = 2000, CASE_MAX_MIB = 64 };

typedef struct {
    audit_place place;
    char *id;          /* NULL for a record that could not be listed */
    diag *unlisted;    /* why, or NULL */
    uint64_t admitted; /* the index of its first record */
    int64_t began_ms;
    replayed replay;
} entry;

typedef struct {
    const args *args;
    selection *chosen;
    VEC(entry) entries;
    case_page page;
    diag first_failure; /* of the worst kind; else its code is OK */
} case_file;

/* ---- The steps, in order ---- */

static entry entry_of(const audit_listing *l)
{
    entry e = {.place = l->place, .id = str_copy(l->id), .admitted = l->place.index};
    const char *admitted = json_member_text(l->predicate, "admitted_time");
    if (!l->is_event)
        json_decimal(json_member(l->predicate, "admitted"), &e.admitted);
    time_parse(admitted ? admitted : l->time, &e.began_ms);
    return e;
}

/* A record that cannot be read may be of this case, so it is a step, after the others. */
static status list_entries(case_file *c, audit_selection *cursor, diag *err)
{
    for (;;) {
        const audit_listing *next;
        diag why;
        status s = audit_selection_next(cursor, &next, &why);
        if (s == ERR_BAD_INPUT) {
            *err = why;
            return s;
        }
        if (s == OK && !next)
            return c->entries.n ? OK : selection_no_match(c->chosen, err);
        if (c->entries.n == CASE_MAX_STEPS)
            return diag_set(err, ERR_BAD_INPUT,
                            "a case file holds at most %d steps, and more are selected; narrow the "
                            "selection with --where, --since or --until",
                            CASE_MAX_STEPS);
        vec_push(&c->entries, s == OK ? entry_of(next)
                                      : (entry){.place.source = UINT32_MAX,
                                                .unlisted = mem_copy(&why, sizeof why),
                                                .admitted = c->entries.n,
                                                .began_ms = INT64_MAX});
    }
}

#define ORDER_BY(x, y)                                                                             \
    if ((x) != (y))                                                                                \
    return (x) < (y) ? -1 : 1

static int by_log(const void *a, const void *b)
{
    const entry *x = a, *y = b;
    ORDER_BY(x->place.source, y->place.source);
    ORDER_BY(x->place.log, y->place.log);
    ORDER_BY(x->admitted, y->admitted);
    return 0;
}

static int by_time(const void *a, const void *b)
{
    const entry *x = a, *y = b;
    ORDER_BY(x->began_ms, y->began_ms);
    return by_log(a, b);
}

/* As they began. Within a log that is its own order, whatever its clock did. */
static void sort_entries(case_file *c)
{
    entry *e = c->entries.at;
    qsort(e, c->entries.n, sizeof *e, by_log);
    for (size_t i = 1; i < c->entries.n; i++)
        if (e[i].place.source == e[i - 1].place.source && e[i].place.log == e[i - 1].place.log)
            e[i].began_ms = MAX(e[i].began_ms, e[i - 1].began_ms);
    qsort(e, c->entries.n, sizeof *e, by_time);
}

static status gather(case_file *c, diag *err)
{
    audit_selection *cursor = audit_select(c->chosen->reader, &c->chosen->filter);
    status s = list_entries(c, cursor, err);
    c->page.unsearched = audit_selection_unsearched(cursor);
    audit_selection_free(cursor);
    if (s == OK)
        sort_entries(c);
    return s;
}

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
    vec_foreach (entry, e, &c->entries) {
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
    vec_foreach (const entry, e, &c->entries) {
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
        printf("Wrote %zu step%s to %s.\n", told->steps, told->steps == 1 ? "" : "s",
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
        fprintf(stderr, "verbatim: %s\n", saving->message);
    *err = *worst;
    return err->code;
}

status write_case_file(const args *a, selection *s, prompt_reader *prompts, dater *dates, diag *err)
{
    TRY(html_check_path(args_text(a, "report"), err));
    TRY(check_bundles_have_trust(a, s, err));
    case_file c = {.args = a, .chosen = s, .page.notes.columns = pair_columns};
    sheet steps = {.methods = &page_methods};
    story told = {.sheet = &steps,
                  .reader = s->reader,
                  .has_trust_file = args_has(a, "trust"),
                  .prompts = prompts,
                  .dater = dates,
                  .models = json_object(),
                  .policies = json_object()};
    status ended = gather(&c, err);
    if (ended == OK && args_has(a, "replay"))
        ended = replay(&c, err);
    if (ended == OK && (ended = tell_steps(&c, &told, err)) == OK) {
        diag saving = {0};
        saving.code = save(&c, &told, &saving);
        ended = conclude(&c, &told, &saving, err);
    }
    vec_foreach (entry, e, &c.entries) {
        free(e->id);
        free(e->unlisted);
        free(e->replay.why);
    }
    vec_free(&c.entries);
    case_page_free(&c.page);
    story_free(&told);
    buf_free(&steps.out);
    return ended;
}
