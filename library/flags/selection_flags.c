#include "library/flags/selection_flags.h"

#include "audit/archive/place.h"
#include "base/clock.h"
#include "base/env.h"
#include "base/file.h"
#include "base/number.h"
#include "base/unicode/normal.h"

#define STORE_HELP "the store (default: $VERBATIM_STORE, or under $XDG_DATA_HOME)"
#define STORES_HELP                                                                                \
    "a store, or s3://...; may be repeated (default: $VERBATIM_STORE, or under $XDG_DATA_HOME)"
#define KEY_HELP "the P-256 key of encrypted content: a PEM file, or pkcs11:..."
#define KEY_STORE_HELP "where each receipt's own key is kept, apart from the store"

const flag store_flags[] = {
    {"store", "DIR", .help = STORE_HELP},
    {"content-key", "URI", .help = KEY_HELP},
    {"content-key-store", "DIR", .help = KEY_STORE_HELP},
    {0},
};

const flag stores_flags[] = {
    {"store", "DIR", STORES_HELP, .repeats = true},
    {"content-key", "URI", KEY_HELP "; may be repeated", .repeats = true},
    {"content-key-store", "DIR", KEY_STORE_HELP "; may be repeated", .repeats = true},
    {0},
};

const flag keyless_store_flags[] = {{"store", "DIR", .help = STORE_HELP}, {0}};
const flag keyless_stores_flags[] = {{"store", "DIR", STORES_HELP, .repeats = true}, {0}};

const flag trust_flags[] = {
    {"trust", "FILE", .help = "the keys to trust, as `verbatim log key` prints them"},
    {0},
};

const flag selection_flags[] = {
    {"since", "TIME", .help = "receipts from this time on: RFC 3339, a date (UTC), or an age (7d)"},
    {"until", "TIME", .help = "receipts before this time"},
    {"policy", "ID", .help = "receipts under this policy: NAME or NAME@VERSION"},
    {"model-digest", "DIGEST",
     .help = "receipts of this model or adapter: its digest, a prefix, or its name. A base's "
             "include those of all its adapters"},
    {"status", "STATUS", .help = "completed, cancelled, failed or interrupted"},
    {"caller", "NAME", .help = "receipts of the API key with this name"},
    {"kind", "KIND", .help = "receipt or event (default: both)"},
    {"event-type", "TYPE", .help = "events of this type"},
    {"where", "KEY=VALUE", .repeats = true,
     .help = "by user, safety_identifier, request_id, custom_id, prompt_version, trace_id, or a "
             "path in metadata; repeat a key for either value"},
    {0},
};

char *default_store_folder(void)
{
    if (env_text("VERBATIM_STORE"))
        return str_copy(env_text("VERBATIM_STORE"));
    if (env_text("XDG_DATA_HOME"))
        return str_format("%s/verbatim/store", env_text("XDG_DATA_HOME"));
    return env_text("HOME") ? str_format("%s/.local/share/verbatim/store", env_text("HOME")) : NULL;
}

status store_path_from_args(const args *a, char **out, diag *err)
{
    const char *named = args_text(a, "store");
    *out = !named ? default_store_folder() : *named ? str_copy(named) : NULL;
    if (*out)
        return OK;
    return diag_set(err, ERR_BAD_INPUT, "name the store's folder with --store or VERBATIM_STORE");
}

status store_folder_from_args(const args *a, char **out, diag *err)
{
    TRY(store_path_from_args(a, out, err));
    if (!is_archive_url(*out))
        return OK;
    diag_set(err, ERR_BAD_INPUT,
             "%s is an archive, and this needs a store's folder; --archive uploads a store, and "
             "`verbatim log restore` makes one again",
             *out);
    free(*out);
    *out = NULL;
    return ERR_BAD_INPUT;
}

status store_paths_from_args(const args *a, str_list *out, diag *err)
{
    char *first;
    TRY(store_path_from_args(a, &first, err));
    vec_push(out, first);
    for (size_t i = 1; args_nth(a, "store", i); i++)
        vec_push(out, str_copy(args_nth(a, "store", i)));
    return OK;
}

status key_options_from_args(const args *a, key_options *out, diag *err)
{
    *out = (key_options){.n_keys = args_count(a, "content-key"),
                         .n_folders = args_count(a, "content-key-store")};
    if (MAX(out->n_keys, out->n_folders) > KEY_OPTIONS_MAX)
        return diag_set(err, ERR_BAD_INPUT, "give " KEY_FLAGS " at most %d times each",
                        KEY_OPTIONS_MAX);
    if (!out->n_keys != !out->n_folders)
        return diag_set(err, ERR_BAD_INPUT, "give both " KEY_FLAGS ", or neither");
    for (size_t i = 0; i < KEY_OPTIONS_MAX; i++) {
        out->keys[i] = args_nth(a, "content-key", i);
        out->folders[i] = args_nth(a, "content-key-store", i);
    }
    return OK;
}

static bool read_age(const char *text, int64_t *ms)
{
    static const char units[] = "smhdw";
    static const int64_t seconds[] = {1, 60, 3600, 86400, 604800};
    size_t n = strlen(text);
    const char *unit = n > 1 ? strchr(units, text[n - 1]) : NULL;
    uint64_t count;
    if (!unit || !decimal_parse((span){text, n - 1}, &count) || count > INT32_MAX)
        return false;
    *ms = (int64_t)count * seconds[unit - units] * 1000;
    return true;
}

static bool is_blank(const char *text)
{
    return !text[strspn(text, " \t\r\n")];
}

status args_time(const args *a, const char *name, int64_t *unix_ms, diag *err)
{
    const int64_t end_of_9999 = 253402300799999;
    const char *text = args_text(a, name);
    if (!text)
        return OK;
    if (is_blank(text))
        return diag_set(err, ERR_BAD_INPUT, "--%s \"%s\" has an empty value", name, text);
    if (read_age(text, unix_ms))
        *unix_ms = clock_unix_ms() - *unix_ms;
    else if (!time_parse(text, unix_ms))
        return diag_set(err, ERR_BAD_INPUT,
                        "--%s takes a time such as 2026-01-31T09:30:00Z, a date, or an age such as "
                        "90d, not \"%s\"",
                        name, text);
    *unix_ms = MIN(MAX(*unix_ms, 1), end_of_9999);
    return OK;
}

status args_duration(const args *a, const char *name, int64_t *ms, diag *err)
{
    const char *text = args_text(a, name);
    if (text && (!read_age(text, ms) || *ms == 0))
        return diag_set(err, ERR_BAD_INPUT,
                        "--%s takes a length of time such as 30s, 10m, 12h or 7d, not \"%s\"", name,
                        text);
    return OK;
}

status args_past_time(const args *a, const char *name, int64_t *unix_ms, diag *err)
{
    const char *text = args_text(a, name);
    if (!text)
        return OK;
    TRY(args_time(a, name, unix_ms, err));
    /* Someone who means six months would erase all but the last six minutes. */
    if (text[strlen(text) - 1] == 'm')
        return diag_set(err, ERR_BAD_INPUT,
                        "--%s %s could mean minutes or months, and erasure is for good; give days "
                        "(180d) or seconds (360s)",
                        name, text);
    if (*unix_ms > clock_unix_ms())
        return diag_set(err, ERR_BAD_INPUT, "--%s %s is in the future; it is now %s", name, text,
                        time_format(clock_unix_ms()).text);
    return OK;
}

/* As a shell's unset variable leaves one. */
static status check_not_empty(const args *a, diag *err)
{
    vec_foreach (const given_flag, given, &a->given) {
        const char *name = given->flag->name, *equals = strchr(given->value, '=');
        bool is_selector = flag_named((const flag *[]){selection_flags, NULL}, span_of(name));
        if ((is_selector || strcmp(name, "store") == 0) &&
            (is_blank(given->value) ||
             (strcmp(name, "where") == 0 && equals && is_blank(equals + 1)) ||
             (strcmp(name, "model-digest") == 0 && strcmp(given->value, "sha256:") == 0)))
            return diag_set(err, ERR_BAD_INPUT, "--%s \"%s\" has an empty value", name,
                            given->value);
    }
    for (size_t i = 0; i < a->operands.n; i++)
        if (is_blank(a->operands.at[i]))
            return diag_set(err, ERR_BAD_INPUT, "a receipt's id is empty");
    return OK;
}

static status check_status(const char *name, diag *err)
{
    static const char *const known[] = {"completed", "cancelled", "failed", "interrupted"};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (!name || strcmp(name, known[i]) == 0)
            return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "--status takes completed, cancelled, failed or interrupted, not \"%s\"", name);
}

static status check_kind(const audit_filter *f, diag *err)
{
    if (f->kind && strcmp(f->kind, "receipt") != 0 && strcmp(f->kind, "event") != 0)
        return diag_set(err, ERR_BAD_INPUT, "--kind takes receipt or event, not \"%s\"", f->kind);
    if (!filter_takes_receipts(f) && !filter_takes_events(f))
        return diag_set(err, ERR_BAD_INPUT,
                        "these flags can select nothing: only an event has a type, and only a "
                        "receipt has a policy, a model and a status");
    return OK;
}

static status read_filter(const args *a, selection *s, diag *err)
{
    for (const char *condition; (condition = args_nth(a, "where", s->where.n));) {
        if (!strchr(condition, '=') || condition[0] == '=')
            return diag_set(err, ERR_BAD_INPUT, "--where takes KEY=VALUE, not \"%s\"", condition);
        vec_push(&s->where, condition);
    }
    s->filter = (audit_filter){.ids = s->ids.at,
                               .n_ids = s->ids.n,
                               .policy = args_text(a, "policy"),
                               .model = args_text(a, "model-digest"),
                               .status = args_text(a, "status"),
                               .caller = args_text(a, "caller"),
                               .kind = args_text(a, "kind"),
                               .event_type = args_text(a, "event-type"),
                               .where = s->where.at,
                               .n_where = s->where.n};
    s->narrowed = s->ids.n > 0;
    for (const flag *f = selection_flags; f->name; f++)
        s->narrowed |= args_has(a, f->name);
    TRY(check_kind(&s->filter, err));
    TRY(check_status(s->filter.status, err));
    TRY(args_time(a, "since", &s->filter.since_ms, err));
    TRY(args_time(a, "until", &s->filter.until_ms, err));
    if (s->filter.until_ms && s->filter.since_ms >= s->filter.until_ms)
        return diag_set(err, ERR_BAD_INPUT, "--since %s is not before --until %s",
                        args_text(a, "since"), args_text(a, "until"));
    return OK;
}

static status read_operands(const args *a, selection *s, diag *err)
{
    json_t *seen = json_object();
    status got = OK;
    for (size_t i = 0; got == OK && i < a->operands.n; i++) {
        const char *operand = a->operands.at[i];
        if (json_object_get(seen, operand))
            continue;
        json_object_set_nocheck(seen, operand, json_true());
        if (is_folder(operand))
            vec_push(&s->paths, str_copy(operand));
        else if (is_archive_url(operand))
            got = diag_set(err, ERR_BAD_INPUT, "name an archive as a store is named: --store %s",
                           operand);
        else if (strchr(operand, '/') || is_file(operand))
            got = diag_set(err, ERR_BAD_INPUT, "%s is neither a receipt's id nor a bundle's folder",
                           operand);
        else
            vec_push(&s->ids, operand);
    }
    json_decref(seen);
    s->has_bundle = s->paths.n > 0;
    return got;
}

status selection_open(const args *a, selection *out, diag *err)
{
    *out = (selection){0};
    TRY(check_not_empty(a, err));
    TRY(read_operands(a, out, err));
    TRY(read_filter(a, out, err));
    if (!out->has_bundle)
        TRY(store_paths_from_args(a, &out->paths, err));
    TRY(key_options_from_args(a, &out->keys, err));
    TRY(audit_reader_open((const char *const *)out->paths.at, out->paths.n, args_text(a, "trust"),
                          &out->reader, err));
    return audit_reader_use_keys(out->reader, &out->keys, err);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static char *shell_word(const char *flag_name, const char *value)
{
    buf composed = {0}, word = {0};
    nfc_add(&composed, span_of(value));
    buf_printf(&word, "--%s '", flag_name);
    for (size_t i = 0; i < composed.n; i++)
        if (composed.at[i] == '\'')
            buf_add_text(&word, "'\\''");
        else
            buf_add_char(&word, composed.at[i]);
    buf_add_char(&word, '\'');
    buf_free(&composed);
    return buf_release(&word);
}

char *selection_words(const args *a)
{
    str_list words = {0};
    for (const flag *f = selection_flags; f->name; f++)
        for (size_t i = 0; args_nth(a, f->name, i); i++)
            str_list_intern(&words, shell_word(f->name, args_nth(a, f->name, i)));
    if (words.n)
        qsort(words.at, words.n, sizeof *words.at, by_text);
    buf all = {0};
    for (size_t i = 0; i < words.n; i++)
        buf_printf(&all, "%s%s", i ? " " : "", words.at[i]);
    str_list_free(&words);
    return buf_release(&all);
}
