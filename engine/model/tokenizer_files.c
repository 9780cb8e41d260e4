#include "engine/model/tokenizer_files.h"

#include "base/json_read.h"
#include "engine/model/added_tokens.h"
#include "engine/model/tokenizer_class.h"

/* In the order in which new ones take ids. */
static const char *const standard_names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                             "pad_token", "cls_token", "mask_token"};

bool tokenizer_files_reads(const json_t *config, extra_file which)
{
    if (which == EXTRA_PROCESSOR_TEMPLATE) /* Mistral Small 3.1 has its template only there */
        return json_member_is(config, "processor_class", "PixtralProcessor") &&
               !json_member(config, "chat_template");
    return is_template_file(which) || !json_member(config, "added_tokens_decoder");
}

/* ---- Templates ---- */

/* The config holds one template, or a list of {name, template}, or an object of them. */
static const char *configured_template(const json_t *config, const char *name)
{
    const json_t *entry = json_member(config, "chat_template");
    if (json_is_object(entry))
        return json_member_text(entry, name);
    const char *found = strcmp(name, "default") == 0 ? json_string_value(entry) : NULL;
    for (size_t i = 0; i < json_array_size(entry); i++)
        if (json_member_is(json_array_get(entry, i), "name", name))
            found = json_member_text(json_array_get(entry, i), "template");
    return found;
}

/* What a request without and with tools gets; NULL for none. */
typedef struct {
    const char *plain, *with_tools;
} template_pair;

static template_pair choose_templates(const tokenizer_files *f)
{
    template_pair t = {json_string_value(f->extras[EXTRA_DEFAULT_TEMPLATE]),
                       json_string_value(f->extras[EXTRA_TOOL_TEMPLATE])};
    if (!t.plain)
        t.plain = f->template_file;
    if (!t.plain && !t.with_tools) /* any file replaces the config's whole list */
        t.with_tools = configured_template(f->config, "tool_use");
    if (!t.plain)
        t.plain = configured_template(f->config, "default");
    if (!t.plain)
        t.plain = json_member_text(f->extras[EXTRA_PROCESSOR_TEMPLATE], "chat_template");
    if (!t.with_tools)
        t.with_tools = t.plain;
    return t;
}

static json_t *list_templates(template_pair t)
{
    json_t *list = json_array();
    if (t.plain)
        json_array_append_new(list, json_pack("{ss ss}", "name", "default", "template", t.plain));
    if (t.with_tools != t.plain)
        json_array_append_new(list,
                              json_pack("{ss ss}", "name", "tool_use", "template", t.with_tools));
    return list;
}

/* ---- Special tokens ---- */

static bool is_token_name(const char *key)
{
    const char *suffix = strrchr(key, '_');
    return suffix && strcmp(suffix, "_token") == 0;
}

static void name_tokens(json_t *named, const json_t *from, bool any_key, bool replaces)
{
    const char *key;
    json_t *token;
    json_object_foreach ((json_t *)from, key, token)
        if ((any_key || is_token_name(key)) && token_content(token) &&
            (replaces || !json_object_get(named, key)))
            json_object_set(named, key, token);
}

static bool has_token(const json_t *tokenizer, const char *content)
{
    const json_t *added = json_member(tokenizer, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++)
        if (json_member_is(json_array_get(added, i), "content", content))
            return true;
    const json_t *vocab = json_member(json_member(tokenizer, "model"), "vocab");
    for (size_t i = 0; i < json_array_size(vocab); i++) /* Unigram's is a list */
        if (span_is(json_span(json_array_get(json_array_get(vocab, i), 0)), content))
            return true;
    return json_member(vocab, content) != NULL;
}

/* special_tokens_map.json wins for the standard names, even with a null, and the config for others.
 */
static json_t *named_tokens(const tokenizer_files *f, tokenizer_class kind)
{
    const json_t *map = f->extras[EXTRA_SPECIAL_TOKENS];
    json_t *named = json_object(), *others = json_object();
    name_tokens(others, map, false, true);
    name_tokens(others, f->config, false, true);
    for (size_t i = 0; i < COUNT_OF(standard_names); i++) {
        const char *name = standard_names[i], *fallback = tokenizer_class_default(kind, name);
        json_t *token = json_object_get(json_object_get(map, name) ? map : f->config, name);
        if (token_content(token))
            json_object_set(named, name, token);
        else if (!token && fallback && has_token(f->tokenizer, fallback))
            json_object_set_new(named, name, json_string(fallback));
        json_object_del(others, name);
    }
    json_object_update(named, others);
    json_decref(others);
    name_tokens(named, json_member(f->config, "model_specific_special_tokens"), true, false);
    name_tokens(named, json_member(f->config, "extra_special_tokens"), true, true);
    name_tokens(named, json_member(map, "extra_special_tokens"), true, true);
    return named;
}

status tokenizer_files_merge(const tokenizer_files *files, tokenizer_reading *out, diag *err)
{
    tokenizer_class kind = tokenizer_class_of(files->model_config, files->config, files->tokenizer);
    json_t *named = named_tokens(files, kind), *value;
    const char *key;
    *out = (tokenizer_reading){0};
    status s = added_tokens_complete(files, named, &out->added_tokens, err);
    if (s == OK) {
        out->config = json_object();
        json_object_foreach ((json_t *)files->config, key, value)
            if (!is_token_name(key))
                json_object_set(out->config, key, value);
        name_tokens(out->config, named, false, true);
        json_object_set(out->config, "extra_special_tokens", named);
        json_object_set_new(out->config, "chat_template", list_templates(choose_templates(files)));
    }
    json_decref(named);
    return s;
}

/* ---- Which files count ---- */

static bool can_be_seen(const char *name, template_pair t)
{
    return strcmp(name, "eos_token") == 0 || strcmp(name, "bos_token") == 0 ||
           (t.plain && strstr(t.plain, name)) || (t.with_tools && strstr(t.with_tools, name));
}

/* All that the files decide, as a value to compare; NULL if they are refused. A class's default
 * names are left out, so a file that says the same as they do still counts. */
static json_t *effect_of(const tokenizer_files *f)
{
    template_pair t = choose_templates(f);
    json_t *named = named_tokens(f, CLASS_GENERIC), *seen = json_object(), *token, *added = NULL;
    const char *name;
    json_object_foreach (named, name, token)
        if (can_be_seen(name, t))
            json_object_set_new(seen, name, json_string(token_content(token)));
    diag refusal; /* tokenizer_files_merge reports it */
    bool refused = f->tokenizer && added_tokens_complete(f, named, &added, &refusal) != OK;
    json_t *effect = refused ? NULL : json_pack("[s? s? O O?]", t.plain, t.with_tools, seen, added);
    json_decref(added);
    json_decref(seen);
    json_decref(named);
    return effect;
}

void tokenizer_files_drop_idle(tokenizer_files *files)
{
    json_t *with_all = effect_of(files);
    for (extra_file which = 0; with_all && which < N_EXTRA_FILES; which++) {
        json_t *file = files->extras[which];
        if (!file)
            continue;
        files->extras[which] = NULL;
        json_t *without = effect_of(files);
        if (json_equal(with_all, without))
            json_decref(file);
        else
            files->extras[which] = file;
        json_decref(without);
    }
    json_decref(with_all);
}
