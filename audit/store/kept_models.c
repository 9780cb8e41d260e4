#include "audit/store/kept_models.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"

#define DROPPED ".dropped"

typedef struct {
    chore *chore;
    const json_t *gone;
    char *folder;
    json_t *unneeded; /* by digest, as far as the records that were read show */
    int64_t cursor;   /* no record after it was read */
} survey;

/* A link is someone's own arrangement, and leads to files that other stores may need. */
static bool is_own_folder(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static status note_need(survey *s, const char *id, span envelope, diag *err)
{
    if (json_object_get(s->gone, id) || chore_is_erased(s->chore, id))
        return OK;
    record admitted;
    if (record_read(envelope, NULL, &admitted, err) != OK)
        return diag_prefix(err, "cannot tell which model %s needs", id);
    model_parts parts = model_parts_of(admitted.predicate);
    for (size_t i = 0; i < parts.n; i++)
        json_object_del(s->unneeded, predicate_text(parts.at[i], "digest", NULL));
    record_free(&admitted);
    return OK;
}

/* Short reads, so that it holds up no erasure. */
static status read_admissions(survey *s, int64_t *cursor, int64_t last, diag *err)
{
    enum { RECORDS_PER_QUERY = 1024 };
    sql *db = s->chore->db;
    while (*cursor < last && json_object_size(s->unneeded)) {
        int64_t stop = MIN(*cursor + RECORDS_PER_QUERY, last);
        sqlite3_stmt *q = sql_query(
            db,
            "SELECT id, envelope FROM records WHERE seq > ? AND seq <= ? AND +kind = 'admitted'",
            "ii", *cursor, stop);
        status got = OK;
        while (got == OK && json_object_size(s->unneeded) && sql_row(db, q))
            got = note_need(s, sql_text(q, 0), sql_span(q, 1), err);
        sql_stop(q);
        TRY(sql_check(db, got, err));
        *cursor = stop;
    }
    return sql_check(db, OK, err);
}

static status read_new_admissions(survey *s, diag *err)
{
    int64_t last = store_last_seq(s->chore->db);
    return read_admissions(s, &s->cursor, last, err);
}

/* Under the lock no writer can start, and none can admit. A rename is quick. */
static status set_aside(survey *s, diag *err)
{
    chore *c = s->chore;
    TRY(chore_begin(c, err));
    TRY(read_new_admissions(s, err));
    const char *label;
    json_t *name;
    json_object_foreach (s->unneeded, label, name) {
        if (presence_runs_model(c->folder, label))
            continue;
        path_text from = path_format("%s/%s", s->folder, json_string_value(name));
        path_text to = path_format("%s.%s" DROPPED, from.text, random_name_new().text);
        if (c->appender && rename(from.text, to.text) != 0)
            return diag_errno(err, ERR_UNAVAILABLE, "cannot remove %s", from.text);
        c->counts->models++;
    }
    return OK;
}

static status remove_set_aside(const survey *s, diag *err)
{
    str_list names = list_folder(s->folder);
    status removed = OK;
    for (size_t i = 0; removed == OK && i < names.n; i++) {
        const char *dot = strrchr(names.at[i], '.');
        if (dot && strcmp(dot, DROPPED) == 0)
            removed = remove_tree(path_format("%s/%s", s->folder, names.at[i]).text, err);
    }
    str_list_free(&names);
    return removed;
}

static status drop(survey *s, diag *err)
{
    str_list names = list_folder(s->folder);
    vec_foreach (char *, name, &names) {
        digest d;
        if (digest_parse(span_of(*name), &d) && strcmp(*name, digest_hex(d).text) == 0 &&
            !presence_runs_model(s->chore->folder, digest_label(d).text))
            json_object_set_new(s->unneeded, digest_label(d).text, json_string(*name));
    }
    str_list_free(&names);
    int64_t start = 0, expired = s->cursor;
    TRY(sql_finish(s->chore->db, read_new_admissions(s, err), err));
    TRY(sql_finish(s->chore->db, read_admissions(s, &start, expired, err), err));
    if (json_object_size(s->unneeded))
        TRY(chore_end(s->chore, set_aside(s, err), err));
    return s->chore->appender ? remove_set_aside(s, err) : OK;
}

status kept_models_drop_unneeded(chore *c, int64_t expired, const json_t *gone, diag *err)
{
    survey s = {c, gone, store_models_path(c->folder), json_object(), expired};
    status dropped = is_own_folder(s.folder) ? drop(&s, err) : OK;
    json_decref(s.unneeded);
    free(s.folder);
    return dropped;
}
