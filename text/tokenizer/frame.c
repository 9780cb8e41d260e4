#include "text/tokenizer/frame.h"

#include "base/json_read.h"
#include "text/tokenizer/component.h"

enum { FRAME_MAX_TOKENS = 256 }; /* on each side */

typedef struct {
    const lexicon *words;
    token_frame *frame;
    int texts; /* how many times a template has placed the text */
} reader;

static status add_special(reader *r, const json_t *specials, const char *name, diag *err)
{
    const json_t *ids = name ? json_member(json_member(specials, name), "ids") : NULL, *number;
    if (!json_is_array(ids))
        return diag_set(err, ERR_BAD_MODEL, "special_tokens lacks \"%.80s\"", name ? name : "");
    token_list *side = r->texts ? &r->frame->after : &r->frame->before;
    if (side->n + json_array_size(ids) > FRAME_MAX_TOKENS)
        return diag_set(err, ERR_BAD_MODEL, "it adds more than %d tokens", FRAME_MAX_TOKENS);
    size_t i;
    json_array_foreach (ids, i, number) {
        int64_t id;
        if (!json_whole(number, &id) || id != (int32_t)id || !lexicon_roles(r->words, (int32_t)id))
            return diag_set(err, ERR_BAD_MODEL, "\"%.80s\" has an id that no token has", name);
        vec_push(side, (int32_t)id);
    }
    return OK;
}

static status read_template(const json_t *json, void *context, diag *err)
{
    reader *r = context;
    if (r->texts)
        return diag_set(err, ERR_BAD_MODEL, "a second template is not supported");
    size_t i;
    const json_t *item;
    json_array_foreach (json_member(json, "single"), i, item) {
        if (json_member(item, "Sequence"))
            r->texts++;
        else
            TRY(add_special(r, json_member(json, "special_tokens"),
                            json_member_text(json_member(item, "SpecialToken"), "id"), err));
    }
    return r->texts == 1 ? OK : diag_set(err, ERR_BAD_MODEL, "single must hold the text once");
}

status frame_read(const json_t *json, const lexicon *words, token_frame *out, diag *err)
{
    static const component_kind kinds[] = {
        {"ByteLevel", NULL},
        {"TemplateProcessing", read_template},
        {0},
    };
    component_family family = {"post_processor", "processors", kinds};
    return component_read(&family, json, &(reader){.words = words, .frame = out}, err);
}

void frame_free(token_frame *frame)
{
    vec_free(&frame->before);
    vec_free(&frame->after);
}
