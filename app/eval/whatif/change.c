#include "app/eval/whatif/change.h"

#include "base/file.h"
#include "base/http/client.h"
#include "base/json_write.h"
#include "request/repairs.h"

void change_free(whatif_change *c)
{
    for (size_t kind = 0; kind < HEAD_TYPES; kind++) {
        free(c->models[kind].name);
        model_location_free(&c->models[kind].at);
    }
    policy_file_release(c->policies);
    free(c->system);
    free(c->chat_template);
    vec_free(&c->fields);
}

status change_replace_model(whatif_change *c, head_type kind, const char *name,
                            const model_location *at, diag *err)
{
    if (c->models[kind].name)
        return diag_set(err, ERR_BAD_INPUT,
                        "%s and %s are both models for %s; give -m at most one of each kind",
                        c->models[kind].name, name, model_kind_names[kind]);
    c->models[kind] = (replacement){.name = str_copy(name),
                                    .at = at ? model_location_copy(at) : (model_location){0}};
    return OK;
}

status change_read_system(whatif_change *c, const char *path, diag *err)
{
    buf file = {0}, prompt = {0};
    status s = file_read_text(path, WHATIF_MAX_SYSTEM_BYTES, &file, err);
    span text = skip_byte_order_mark(buf_span(&file));
    for (size_t i = 0; s == OK && i < text.n; i++) {
        bool ends_line = char_in(text.at[i], "\r\n");
        i += text.at[i] == '\r' && text.at[i + 1] == '\n';
        if (!ends_line)
            buf_add_char(&prompt, text.at[i]);
        else if (i + 1 < text.n)
            buf_add_char(&prompt, '\n');
    }
    c->system = str_copy(buf_span(&prompt).at);
    buf_free(&file);
    buf_free(&prompt);
    return s;
}

bool change_reaches(const whatif_change *c, head_type kind, bool converses)
{
    bool replaces = false;
    for (size_t i = 0; i < HEAD_TYPES; i++)
        replaces |= c->models[i].name != NULL;
    bool rewords = c->system || c->chat_template;
    if (c->models[kind].name || (c->policies && kind == HEAD_LOGITS) || (rewords && converses))
        return true;
    return !replaces && !c->policies && !rewords;
}

/* Later system messages stay, since they often hold what was retrieved for the case. */
static json_t *with_system(const json_t *recorded, const char *system)
{
    json_t *messages = json_copy((json_t *)recorded), *first = json_array_get(recorded, 0);
    bool had_one = message_instructs(first);
    if (had_one)
        json_array_remove(messages, 0);
    if (*system) {
        json_t *lead = had_one ? json_copy(first) : json_pack("{ss}", "role", "system");
        json_set_span(lead, "content", span_of(system));
        json_array_insert_new(messages, 0, lead);
    }
    return messages;
}

json_t *change_request(const whatif_change *c, const json_t *request)
{
    json_t *changed = json_copy((json_t *)request), *messages = json_member(request, "messages");
    if (c->system && json_is_array(messages))
        json_object_set_new(changed, "messages", with_system(messages, c->system));
    return changed;
}

static void add_digest(json_t *to, const char *key, span content)
{
    json_object_set_new(to, key, json_string(digest_label(sha256(content)).text));
}

json_t *change_describe(const whatif_change *c)
{
    json_t *described = json_object();
    for (size_t kind = 0; kind < HEAD_TYPES; kind++) {
        const replacement *m = &c->models[kind];
        if (m->name)
            json_object_set_new(described, model_kind_names[kind],
                                json_pack("{so, ss*}", "model", json_string_lossy(span_of(m->name)),
                                          "digest", *m->digest.text ? m->digest.text : NULL));
    }
    if (c->policies)
        add_digest(described, "policies", policy_file_text(c->policies));
    if (c->system && *c->system)
        add_digest(described, "system", span_of(c->system));
    else if (c->system)
        json_object_set_new(described, "system", json_string("none, since its file is empty"));
    if (c->chat_template)
        add_digest(described, "chat_template", span_of(c->chat_template));
    char *url = c->url ? http_url_shown(c->url) : NULL;
    if (url)
        json_object_set_new(described, "url", json_string_lossy(span_of(url)));
    free(url);
    if (c->arithmetic)
        json_object_set_new(described, "arithmetic", json_string(c->arithmetic));
    return described;
}
