#include "audit/verify/bundle.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "audit/record/envelope.h"
#include "base/file.h"
#include "base/format.h"
#include "base/json_read.h"
#include "base/number.h"

path_text bundle_record_path(const char *folder, uint64_t index)
{
    return path_format("%s/records/%" PRIu64 ".json", folder, index);
}

path_text bundle_proof_path(const char *folder, proof_kind kind, uint64_t number)
{
    return path_format("%s/%s/%" PRIu64, folder, kind == PROOF_INCLUSION ? "proofs" : "consistency",
                       number);
}

path_text bundle_opening_path(const char *folder, digest d)
{
    return path_format("%s/openings/%s", folder, digest_hex(d).text);
}

path_text bundle_anchor_path(const char *folder, uint64_t size, const char *ending)
{
    return path_format("%s/anchors/%" PRIu64 "%s", folder, size, ending);
}

static bool has_records(const char *folder)
{
    return is_folder(path_format("%s/records", folder).text);
}

static bool holds_a_log(const char *folder)
{
    return has_records(folder) || is_file(path_format("%s/checkpoint", folder).text);
}

static str_list find_log_folders(const char *path)
{
    str_list folders = {0}, names = list_folder(path);
    if (holds_a_log(path))
        vec_push(&folders, str_copy(path));
    for (size_t i = 0; i < names.n; i++) {
        path_text folder = path_format("%s/%s", path, names.at[i]);
        if (span_starts_with(span_of(names.at[i]), span_of("log-")) && holds_a_log(folder.text))
            vec_push(&folders, str_copy(folder.text));
    }
    str_list_free(&names);
    return folders;
}

bool is_bundle(const char *path)
{
    str_list folders = find_log_folders(path);
    /* That file is all that a later layout is sure to have. */
    bool found = folders.n > 0 || is_file(path_format("%s/format", path).text);
    str_list_free(&folders);
    return found;
}

bool has_bundled_records(const char *path)
{
    str_list folders = find_log_folders(path);
    bool found = false;
    for (size_t i = 0; i < folders.n; i++)
        found |= has_records(folders.at[i]);
    str_list_free(&folders);
    return found;
}

status bundle_read_part(const char *path, size_t limit, buf *out, diag *err)
{
    if (!is_file(path))
        return diag_set(err, ERR_CHECK_FAILED, "%s is missing", path);
    return file_read(path, limit, out, err) == OK ? OK : (err->code = ERR_CHECK_FAILED);
}

const char *bundle_folder_of(const source *src, int64_t log)
{
    return ((const bundle_files *)src->self)->folders.at[log];
}

static status refresh(source *src, diag *err)
{
    (void)src, (void)err; /* a bundle does not grow */
    return OK;
}

static status next(source *src, receipt_hint *hint, source_cursor *cursor, record_place *out,
                   bool *found, diag *err)
{
    (void)hint, (void)err;
    const bundle_files *files = src->self;
    if ((*found = (size_t)cursor->at < files->places.n))
        *out = files->places.at[cursor->at++];
    return OK;
}

static status envelope(source *src, record_place place, buf *out, diag *err)
{
    return bundle_read_part(bundle_record_path(bundle_folder_of(src, place.log), place.index).text,
                            ENVELOPE_MAX_BYTES, out, err);
}

static void index_record(bundle_files *files, const record *r, size_t position)
{
    if (kind_is_step(r->kind))
        json_object_set_new(files->receipts, r->id, json_integer((json_int_t)position));
    const json_t *id,
        *ids = r->kind == RECORD_ERASURE ? json_member(r->predicate, "receipts") : NULL;
    size_t i;
    json_array_foreach (ids, i, id)
        json_object_set_new(files->erasures, json_span(id).at, json_integer((json_int_t)position));
}

static void make_index(source *src)
{
    bundle_files *files = src->self;
    files->receipts = json_object();
    files->erasures = json_object();
    for (size_t i = 0; i < files->places.n; i++) {
        diag ignored;
        record r = {0};
        if (source_read_unverified(src, files->places.at[i], &r, &ignored) == OK)
            index_record(files, &r, i);
        else
            files->n_unreadable++;
        record_free(&r);
    }
}

static status find(source *src, record_kind kind, const char *id, record_place *out, bool *found,
                   diag *err)
{
    bundle_files *files = src->self;
    if (!files->receipts)
        make_index(src);
    const json_t *position =
        json_object_get(kind == RECORD_RESULT ? files->receipts : files->erasures, id);
    if ((*found = position != NULL))
        *out = files->places.at[json_integer_value(position)];
    else if (kind == RECORD_RESULT && files->n_unreadable)
        return diag_set(err, ERR_CHECK_FAILED,
                        "%s is not among the readable records of %s; run `verbatim verify` on it",
                        id, src->path);
    return OK;
}

static status fetch_opening(source *src, record_place owner, const subject *s, buf *out,
                            bool *found, diag *err)
{
    path_text path = bundle_opening_path(bundle_folder_of(src, owner.log), s->digest);
    *found = is_file(path.text);
    return *found ? bundle_read_part(path.text, OPENING_MAX_BYTES, out, err) : OK;
}

static status proof(source *src, int64_t log, proof_kind kind, uint64_t number, hash_list *out,
                    diag *err)
{
    path_text path = bundle_proof_path(bundle_folder_of(src, log), kind, number);
    if (kind == PROOF_CONSISTENCY && !is_file(path.text))
        return diag_set(err, ERR_UNAVAILABLE,
                        "the bundle has no proof from the checkpoint of size %" PRIu64
                        "; have it exported with --checkpoint FILE",
                        number);
    buf text = {0};
    status s = bundle_read_part(path.text, 2 * NOTE_MAX_BYTES, &text, err);
    if (s == OK &&
        !proof_parse(buf_span(&text), kind, number, buf_span(&src->logs.at[log].note), out))
        s = diag_set(err, ERR_CHECK_FAILED,
                     "the proof %s is malformed, or is for another record or checkpoint",
                     path.text);
    buf_free(&text);
    return s;
}

static void close_bundle(source *src)
{
    bundle_files *files = src->self;
    str_list_free(&files->folders);
    vec_free(&files->places);
    json_decref(files->receipts);
    json_decref(files->erasures);
    free(files);
}

static bool read_index(const char *name, uint64_t *index)
{
    size_t digits = strspn(name, "0123456789");
    return decimal_parse((span){name, digits}, index) && (digits == 1 || name[0] != '0') &&
           strcmp(name + digits, ".json") == 0;
}

static status open_log(source *src, size_t log, diag *err)
{
    bundle_files *files = src->self;
    const char *folder = files->folders.at[log];
    buf note = {0};
    status s =
        bundle_read_part(path_format("%s/checkpoint", folder).text, NOTE_MAX_BYTES, &note, err);
    if (s == OK)
        s = source_set_log(src, log, NULL, buf_span(&note), err);
    buf_free(&note);
    str_list names = list_folder(path_format("%s/records", folder).text);
    for (size_t i = 0; s == OK && i < names.n; i++) {
        record_place place = {.log = (int64_t)log};
        if (read_index(names.at[i], &place.index))
            vec_push(&files->places, place);
        else
            s = diag_set(err, ERR_CHECK_FAILED, "%s/records/%s is not named for a record's index",
                         folder, names.at[i]);
    }
    if (s == OK && names.n == 0)
        s = diag_set(err, ERR_CHECK_FAILED, "the records of %s are missing", folder);
    str_list_free(&names);
    return s;
}

/* Whether anything reads this entry of a bundle's top folder. */
static bool is_part(const char *name)
{
    static const char *const parts[] = {"checkpoint",  "records", "proofs", "openings",
                                        "consistency", "anchors", "model",  "format"};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (strcmp(name, parts[i]) == 0)
            return true;
    return span_starts_with(span_of(name), span_of("log-"));
}

/* A bundle comes from someone else, and a link in it would make the reader open its own files. */
static status check_plain(const char *folder, int depth, diag *err)
{
    enum { DEEPEST_PART = 3 }; /* model/DIGEST/additional_chat_templates/NAME */
    str_list names = list_folder(folder);
    status s = OK;
    for (size_t i = 0; s == OK && i < names.n; i++) {
        if (depth == 0 && !is_part(names.at[i]))
            continue;
        path_text path = path_format("%s/%s", folder, names.at[i]);
        struct stat info;
        if (lstat(path.text, &info) != 0)
            s = diag_errno(err, ERR_UNAVAILABLE, "cannot read %s", path.text);
        else if (!S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode))
            s = diag_set(err, ERR_CHECK_FAILED,
                         "%s is %s, but a bundle holds only plain files and folders", path.text,
                         S_ISLNK(info.st_mode) ? "a link" : "a special file");
        else if (S_ISDIR(info.st_mode) && depth < DEEPEST_PART)
            s = check_plain(path.text, depth + 1, err);
    }
    str_list_free(&names);
    return s;
}

static status check_format(const char *bundle, diag *err)
{
    enum { MOST_BYTES = 16 };
    path_text path = path_format("%s/format", bundle);
    if (!is_file(path.text))
        return OK;
    buf text = {0};
    uint64_t format = 0;
    status s = bundle_read_part(path.text, MOST_BYTES, &text, err);
    span line = {buf_span(&text).at, strcspn(buf_span(&text).at, "\r\n")};
    if (s == OK && (!decimal_parse(line, &format) || format < 1))
        s = diag_set(err, ERR_CHECK_FAILED, "%s is damaged: it must hold a format's number",
                     path.text);
    if (s == OK && format > BUNDLE_FORMAT)
        s = format_too_new(err, ERR_UNAVAILABLE, bundle, (long long)format, BUNDLE_FORMAT);
    buf_free(&text);
    return s;
}

status bundle_source_open(source *src, diag *err)
{
    static const source_methods methods = {refresh,       next,  find,         envelope,
                                           fetch_opening, proof, close_bundle, .extent = NULL};
    bundle_files *files = mem_new(1, sizeof *files);
    src->methods = &methods;
    src->self = files;
    TRY(check_plain(src->path, 0, err));
    TRY(check_format(src->path, err));
    files->folders = find_log_folders(src->path);
    if (!files->folders.n)
        return diag_set(err, ERR_CHECK_FAILED, "the records of %s are missing", src->path);
    for (size_t log = 0; log < files->folders.n; log++)
        TRY(open_log(src, log, err));
    return OK;
}
