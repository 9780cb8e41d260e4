#include "audit/verify/resume.h"

#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/format.h"
#include "base/json_read.h"
#include "base/json_write.h"

void verified_store_free(verified_store *s)
{
    vec_free(&s->logs);
    vec_free(&s->open);
    json_decref(s->history);
}

static bool read_count(const json_t *object, const char *name, int64_t *out)
{
    return json_whole(json_member(object, name), out) && *out >= 0;
}

static bool read_time(const json_t *object, const char *name, time_text *out)
{
    int64_t ms;
    if (!time_parse(json_span(json_member(object, name)).at, &ms))
        return false;
    *out = time_format(ms);
    return true;
}

static bool parse_store(const json_t *saved, verified_store *out)
{
    size_t i;
    const json_t *item;
    int64_t number, records = 0;
    *out = (verified_store){.history = json_incref(json_member(saved, "history"))};
    if (!read_time(saved, "verified_since", &out->since) ||
        !read_time(saved, "verified", &out->when) ||
        !read_time(saved, "last_record_time", &out->last_record_time) ||
        !read_count(saved, "records", &out->last) || !read_count(saved, "runs", &out->runs) ||
        !history_is_saved(out->history) || !json_is_array(json_member(saved, "open")))
        return false;
    json_array_foreach (json_member(saved, "logs"), i, item) {
        verified_log log;
        if (!identity_parse(json_span(json_member(item, "vkey")), &log.identity) ||
            !read_count(item, "size", &number) || number > out->last - records ||
            !digest_parse(json_span(json_member(item, "root")), &log.head.root))
            return false;
        records += number;
        log.head.size = (uint64_t)number;
        vec_push(&out->logs, log);
    }
    json_array_foreach (json_member(saved, "open"), i, item) {
        int64_t log;
        if (!read_count(item, "log", &log) || (size_t)log >= out->logs.n ||
            !read_count(item, "index", &number))
            return false;
        vec_push(&out->open, (record_place){log, (uint64_t)number});
    }
    return out->logs.n > 0;
}

static status check_file(const char *path, const json_t *file, diag *err)
{
    int64_t format;
    json_t *stores = json_member(file, "verified_stores"), *saved;
    bool sound = read_count(file, "format", &format) && format > 0;
    if (sound && format > RESUME_FORMAT)
        return format_too_new(err, ERR_BAD_INPUT, path, format, RESUME_FORMAT);
    sound &= json_is_object(stores);
    const char *name;
    json_object_foreach (stores, name, saved) {
        verified_store store;
        sound &= parse_store(saved, &store);
        verified_store_free(&store);
    }
    if (!sound)
        return diag_set(err, ERR_BAD_INPUT,
                        "%s is not a file that `verify --resume` wrote; name a new file, and every "
                        "record will be read",
                        path);
    return OK;
}

status resume_read(const char *path, json_t **stores, diag *err)
{
    struct stat found;
    json_t *file = NULL;
    status s = OK;
    if (stat(path, &found) == 0) {
        if ((s = json_parse_file(path, RESUME_MAX_BYTES, 0, &file, err)) == OK)
            s = check_file(path, file, err);
        else
            diag_prefix(err, "--resume takes a new file, or one that it wrote");
    } else { /* now, rather than after hours of reading */
        char *copy = str_copy(path);
        if (!*path || access(dirname(copy), W_OK) != 0)
            s = diag_errno(err, ERR_BAD_INPUT, "cannot write %s", path);
        free(copy);
    }
    *stores = s == OK && file ? json_incref(json_member(file, "verified_stores")) : json_object();
    json_decref(file);
    return s;
}

status resume_write(const char *path, json_t *stores, diag *err)
{
    buf text = {0};
    jw_object(&text, NULL);
    jw_int(&text, "format", RESUME_FORMAT);
    jw_value(&text, "verified_stores", stores);
    jw_object_end(&text);
    buf_add_char(&text, '\n');
    status s = file_write(path, buf_span(&text), MODE_PRIVATE, err);
    buf_free(&text);
    return s;
}

/* The caller owns it. */
static json_t *name_of_store(const char *store)
{
    char *real = realpath(store, NULL);
    json_t *name = json_string_lossy(span_of(real ? real : store));
    free(real);
    return name;
}

void resume_get(const json_t *stores, const char *store, verified_store *out)
{
    json_t *name = name_of_store(store);
    const json_t *saved = json_member(stores, json_span(name).at);
    *out = (verified_store){0};
    if (saved)
        parse_store(saved, out);
    json_decref(name);
}

void resume_put(json_t *stores, const char *store, const verified_store *s)
{
    json_t *name = name_of_store(store), *logs = json_array(), *open = json_array();
    vec_foreach (const verified_log, log, &s->logs) {
        buf vkey = {0};
        identity_write(&vkey, &log->identity);
        json_array_append_new(logs, json_pack("{ss sI ss}", "vkey", vkey.at, "size",
                                              (json_int_t)log->head.size, "root",
                                              digest_hex(log->head.root).text));
        buf_free(&vkey);
    }
    vec_foreach (const record_place, place, &s->open)
        json_array_append_new(open, json_pack("{sI sI}", "log", (json_int_t)place->log, "index",
                                              (json_int_t)place->index));
    json_object_set_new(stores, json_span(name).at,
                        json_pack("{ss ss ss sI sI so so sO}", "verified_since", s->since.text,
                                  "verified", s->when.text, "last_record_time",
                                  s->last_record_time.text, "records", (json_int_t)s->last, "runs",
                                  (json_int_t)s->runs, "logs", logs, "open", open, "history",
                                  s->history));
    json_decref(name);
}
