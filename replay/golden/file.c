#include "replay/golden/file.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/format.h"
#include "base/json_write.h"
#include "replay/golden/answer.h"
#include "request/json_lines.h"

enum { DATE_LENGTH = 10, DEFAULT_SEED = 1 };

bool template_date_read(const json_t *object, int64_t *unix_ms)
{
    const json_t *date = json_member(object, "template_date");
    if (!date)
        return true;
    return json_span(date).n == DATE_LENGTH && time_parse(json_span(date).at, unix_ms) &&
           *unix_ms >= 0 && span_starts_with(span_of(time_format(*unix_ms).text), json_span(date));
}

void template_date_write(json_t *object, int64_t unix_ms)
{
    json_object_set_new(object, "template_date",
                        json_stringn(time_format(unix_ms).text, DATE_LENGTH));
}

static json_t *child(json_t *parent, const char *key)
{
    if (!json_object_get(parent, key))
        json_object_set_new(parent, key, json_object());
    return json_object_get(parent, key);
}

void golden_file_put(golden_file *f, const char *id, json_t *answer)
{
    json_object_set(child(f->cases, id), json_member_text(answer, "policy"), answer);
}

void golden_file_note(golden_file *f, const json_t *runtime, bool all)
{
    json_t *note = json_deep_copy(runtime);
    if (!all && !answers_share(note, f->recorded_with, "executable"))
        json_object_set_new(note, "executable", json_null());
    json_decref(f->recorded_with);
    f->recorded_with = note;
}

void golden_file_name_model(golden_file *f, const char *label, const char *name,
                            const char *weights)
{
    if (!json_member(f->models, label))
        json_object_set_new(
            f->models, label,
            json_pack("{so, ss}", "name", json_string_lossy(span_of(name)), "weights", weights));
}

json_t *golden_file_model_of(const golden_file *f, const json_t *answer)
{
    const char *label = json_member_text(answer, "model"),
               *own = json_member_text(answer, "model_name");
    const json_t *noted = label ? json_member(f->models, label) : NULL;
    return json_pack("{ss?, ss?, ss?}", "name", own ? own : json_member_text(noted, "name"),
                     "digest", label, "weights", json_member_text(noted, "weights"));
}

/* ---- Reading ---- */

static status read_head(golden_file *f, const json_t *head, diag *err)
{
    int64_t format;
    if (!json_whole(json_member(head, "format"), &format) || format < 1)
        return diag_set(err, ERR_BAD_INPUT, "a golden file starts with a line that has its format");
    if (format > GOLDEN_FORMAT)
        return format_too_new(err, ERR_UNAVAILABLE, "it", format, GOLDEN_FORMAT);
    f->arithmetic = str_copy(json_member_text(head, "arithmetic"));
    if (!f->arithmetic || !json_decimal(json_member(head, "seed"), &f->seed) ||
        !json_member(head, "template_date") || !template_date_read(head, &f->date_ms))
        return diag_set(err, ERR_BAD_INPUT,
                        "it needs an arithmetic, a seed in quotes, and a template_date as "
                        "YYYY-MM-DD");
    f->recorded_with = json_incref(json_member(head, "recorded_with"));
    json_object_update(f->models, json_member(head, "models"));
    return OK;
}

static status read_half(golden_file *f, const char *id, json_t *half, diag *err)
{
    const char *under = json_member_text(half, "policy"), *name;
    int64_t date_ms;
    if (!id || !under)
        return diag_set(err, ERR_BAD_INPUT, "it needs a custom_id and a policy");
    if (!template_date_read(half, &date_ms))
        return diag_set(err, ERR_BAD_INPUT, "template_date must be a day, as YYYY-MM-DD");
    json_t *answer = child(child(f->cases, id), under), *value;
    json_object_foreach (half, name, value)
        if (strcmp(name, "policy") != 0 && json_object_get(answer, name))
            return diag_set(err, ERR_BAD_INPUT, "\"%s\" under %s is recorded twice", id, under);
    json_object_update(answer, half);
    return OK;
}

static status read_line(golden_file *f, const json_line *line, diag *err)
{
    if (line->error.code != OK) {
        *err = line->error;
        return err->code;
    }
    return f->arithmetic
               ? read_half(f, json_string_value(line->custom_id), (json_t *)line->parsed, err)
               : read_head(f, line->parsed, err);
}

static status read_lines(golden_file *f, json_lines *input, diag *err)
{
    size_t bytes = 0;
    json_allowance room = {.mebibytes = JSON_MAX_TREE_MIB};
    for (json_line line; json_lines_next(input, &line);) {
        if ((bytes += line.body.n) > GOLDEN_MAX_BYTES)
            return diag_set(err, ERR_BAD_INPUT, "%s: a golden file may have %d MiB",
                            json_lines_name(input), GOLDEN_MAX_BYTES >> 20);
        if (json_allow(&room, line.body, err) != OK || read_line(f, &line, err) != OK)
            return diag_prefix(err, "%s, line %zu", json_lines_name(input), line.line);
    }
    const char *id, *under;
    json_t *answers, *answer;
    json_object_foreach (f->cases, id, answers)
        json_object_foreach (answers, under, answer)
            if (answer_check(answer, err) != OK)
                return diag_prefix(err, "%s: \"%s\" under %s", json_lines_name(input), id, under);
    return OK;
}

status golden_file_read(const char *path, golden_file *out, diag *err)
{
    *out = (golden_file){.seed = DEFAULT_SEED,
                         .date_ms = clock_unix_ms() / GOLDEN_DAY_MS * GOLDEN_DAY_MS,
                         .models = json_object(),
                         .cases = json_object()};
    if (access(path, F_OK) != 0)
        return OK;
    json_lines *input;
    TRY(json_lines_open(path, &input, err));
    status s = read_lines(out, input, err);
    json_lines_close(input);
    return s;
}

void golden_file_free(golden_file *f)
{
    free(f->arithmetic);
    json_decref(f->recorded_with);
    json_decref(f->models);
    json_decref(f->cases);
    *f = (golden_file){0};
}

/* ---- Writing ---- */

static void write_half(buf *out, const char *id, const json_t *answer, const char *const *members)
{
    jw_object(out, NULL);
    jw_text(out, "custom_id", id);
    for (; *members; members++)
        if (json_member(answer, *members))
            jw_value(out, *members, json_member(answer, *members));
    buf_add_text(out, "}\n");
}

static void write_case(buf *out, const char *id, json_t *answers)
{
    static const char *const readable[] = {"policy", "output", NULL};
    static const char *const exact[] = {
        "policy",        "policy_digest", "arithmetic",    "model",   "model_name", "base",
        "adapter",       "weights",       "request",       "prompt",  "job",        "template_date",
        "chat_template", "promoted_from", "prompt_tokens", "choices", NULL};
    const char **policies = sorted_keys(answers);
    for (const char **under = policies; *under; under++) {
        write_half(out, id, json_object_get(answers, *under), readable);
        write_half(out, id, json_object_get(answers, *under), exact);
    }
    free(policies);
}

/* Those that some answer still has. */
static void write_models(buf *out, const golden_file *f)
{
    json_t *used = json_object(), *answers, *answer;
    const char *id, *under;
    json_object_foreach (f->cases, id, answers)
        json_object_foreach (answers, under, answer) {
            const char *label = json_span(json_member(answer, "model")).at;
            if (json_member(f->models, label))
                json_object_set(used, label, json_member(f->models, label));
        }
    const char **labels = sorted_keys(used);
    jw_object(out, "models");
    for (const char **label = labels; *label; label++)
        jw_value(out, *label, json_member(used, *label));
    jw_object_end(out);
    free(labels);
    json_decref(used);
}

status golden_file_write(const golden_file *f, const char *path, mode_t mode, diag *err)
{
    buf text = {0};
    jw_object(&text, NULL);
    jw_int(&text, "format", GOLDEN_FORMAT);
    jw_text(&text, "arithmetic", f->arithmetic);
    jw_decimal(&text, "seed", f->seed);
    jw_span(&text, "template_date", (span){time_format(f->date_ms).text, DATE_LENGTH});
    jw_value(&text, "recorded_with", f->recorded_with);
    write_models(&text, f);
    buf_add_text(&text, "}\n");
    const char **ids = sorted_keys(f->cases);
    for (const char **id = ids; *id; id++)
        write_case(&text, *id, json_object_get(f->cases, *id));
    free(ids);
    json_allowance room = {.mebibytes = JSON_MAX_TREE_MIB};
    status s = text.n > GOLDEN_MAX_BYTES || json_allow(&room, buf_span(&text), err) != OK
                   ? diag_set(err, ERR_BAD_INPUT,
                              "%s would pass %d MiB, or %d MiB once parsed; split the suite", path,
                              GOLDEN_MAX_BYTES >> 20, JSON_MAX_TREE_MIB)
                   : file_write(path, buf_span(&text), mode & mode_like(path), err);
    buf_free(&text);
    return s;
}
