#include "text/tokenizer/frame.h"

#include "base/json_read.h"
#include "text/tokenizer/component.h"

enum { FRAME_MAX_TOKENS = 256 }; /* on each side */

typedef struct {
    const lexicon *words;
    token_frames *frames;
    bool has_template;
} reader;

/* One template, as it is read. */
typedef struct {
    token_frame *frame;
    size_t wanted, texts; /* how many texts it should place, and has placed */
    bool in_second_type;
} layout;

static status read_id(const reader *r, const json_t *number, const char *name, int32_t *out,
                      diag *err)
{
    int64_t id;
    if (!json_whole(number, &id) || id != (int32_t)id || !lexicon_roles(r->words, (int32_t)id))
        return diag_set(err, ERR_BAD_MODEL, "\"%.80s\" has an id that no token has", name);
    *out = (int32_t)id;
    return OK;
}

static void note_type(layout *l, const json_t *item)
{
    double type = json_number_value(json_member(item, "type_id"));
    if (type != 1 && (type != 0 || l->in_second_type))
        l->frame->flaw = "its type ids are not 0 and then 1";
    l->in_second_type = type != 0;
}

static void place_text(layout *l, const json_t *item)
{
    note_type(l, item);
    if (!json_member_is(item, "id", l->texts++ ? "B" : "A"))
        l->frame->flaw = "its texts are not A and then B";
    l->frame->first_type_texts += !l->in_second_type;
}

static status place_special(const reader *r, layout *l, const json_t *specials, const json_t *item,
                            diag *err)
{
    const char *name = json_member_text(item, "id");
    const json_t *ids = name ? json_member(json_member(specials, name), "ids") : NULL;
    if (!json_is_array(ids))
        return diag_set(err, ERR_BAD_MODEL, "special_tokens lacks \"%.80s\"", name ? name : "");
    token_frame *f = l->frame;
    token_list *side = !l->texts ? &f->before : l->texts < l->wanted ? &f->between : &f->after;
    if (side->n + json_array_size(ids) > FRAME_MAX_TOKENS)
        return diag_set(err, ERR_BAD_MODEL, "it adds more than %d tokens", FRAME_MAX_TOKENS);
    note_type(l, item);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        vec_push(side, 0);
        TRY(read_id(r, json_array_get(ids, i), name, &side->at[side->n - 1], err));
        f->first_type_tokens += !l->in_second_type;
    }
    return OK;
}

static status read_layout(const reader *r, const json_t *json, const char *key, layout l, diag *err)
{
    *l.frame = (token_frame){0};
    size_t i;
    const json_t *item;
    json_array_foreach (json_member(json, key), i, item) {
        if (json_member(item, "Sequence"))
            place_text(&l, json_member(item, "Sequence"));
        else
            TRY(place_special(r, &l, json_member(json, "special_tokens"),
                              json_member(item, "SpecialToken"), err));
    }
    return l.texts == l.wanted ? OK
                               : diag_set(err, ERR_BAD_MODEL, "%s must hold the text once", key);
}

static status begin_template(reader *r, diag *err)
{
    if (r->has_template)
        return diag_set(err, ERR_BAD_MODEL, "a second template is not supported");
    r->has_template = true;
    return OK;
}

static status read_template(const json_t *json, void *context, diag *err)
{
    reader *r = context;
    token_frames *f = r->frames;
    TRY(begin_template(r, err));
    TRY(read_layout(r, json, "single", (layout){.frame = &f->single, .wanted = 1}, err));
    diag ignored; /* most models are never given a pair */
    if (read_layout(r, json, "pair", (layout){.frame = &f->pair, .wanted = 2}, &ignored) != OK)
        f->pair.flaw = "it is missing or malformed";
    return OK;
}

/* cls A sep, and for a pair B sep after that. */
static status read_bert(const json_t *json, void *context, diag *err)
{
    reader *r = context;
    int32_t cls = 0, sep = 0;
    TRY(begin_template(r, err));
    TRY(read_id(r, json_array_get(json_member(json, "cls"), 1), "cls", &cls, err));
    TRY(read_id(r, json_array_get(json_member(json, "sep"), 1), "sep", &sep, err));
    token_frame *both[] = {&r->frames->single, &r->frames->pair};
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        vec_push(&both[i]->before, cls);
        vec_push(&both[i]->after, sep);
        both[i]->first_type_tokens = 2;
    }
    vec_push(&r->frames->pair.between, sep);
    return OK;
}

/* As BERT's, but with two separators between a pair, and one type for all. */
static status read_roberta(const json_t *json, void *context, diag *err)
{
    TRY(read_bert(json, context, err));
    token_frame *pair = &((reader *)context)->frames->pair;
    vec_push(&pair->between, pair->after.at[0]);
    pair->first_type_tokens = 4;
    pair->first_type_texts = 2;
    return OK;
}

status frames_read(const json_t *json, const lexicon *words, token_frames *out, diag *err)
{
    static const component_kind kinds[] = {
        {"BertProcessing", read_bert},
        {"ByteLevel", NULL},
        {"RobertaProcessing", read_roberta},
        {"TemplateProcessing", read_template},
        {0},
    };
    component_family family = {"post_processor", "processors", kinds};
    out->single.first_type_texts = out->pair.first_type_texts = 1;
    return component_read(&family, json, &(reader){.words = words, .frames = out}, err);
}

static void frame_free(token_frame *frame)
{
    vec_free(&frame->before);
    vec_free(&frame->between);
    vec_free(&frame->after);
}

void frames_free(token_frames *frames)
{
    frame_free(&frames->single);
    frame_free(&frames->pair);
}

/* The longer text loses tokens until both fit, or until each has half of the room. An odd token
 * goes to the longer, or of two equals to the second. */
static void share_room(size_t room, size_t *first, size_t *second)
{
    size_t *shorter = *first > *second ? second : first;
    size_t *longer = *first > *second ? first : second;
    *shorter = MIN(*shorter, room / 2);
    *longer = room - *shorter;
}

static void add_kept(token_list *out, const token_list *ids, size_t kept, cut_side cut)
{
    if (kept)
        vec_append(out, ids->at + (cut == CUT_LEFT ? ids->n - kept : 0), kept);
}

status frame_input(const token_frame *frame, const tokenizer_input *in, const token_list *first,
                   const token_list *second, encoded_input *out, diag *err)
{
    if (frame->flaw)
        return diag_set(err, ERR_BAD_INPUT, "the tokenizer's template for %s cannot be used: %s",
                        in->is_pair ? "a pair of texts" : "a text", frame->flaw);
    size_t added = frame->before.n + frame->between.n + frame->after.n;
    size_t n_first = first->n, n_second = second->n, full = added + n_first + n_second;
    if (in->cut != CUT_NOTHING && full > in->max_tokens) {
        size_t least = added + (n_first > 0) + (n_second > 0);
        if (in->max_tokens < least)
            return diag_set(err, ERR_BAD_INPUT,
                            "the text cannot be cut to %zu tokens: with the %zu that the tokenizer "
                            "adds, it needs at least %zu",
                            in->max_tokens, added, least);
        share_room(in->max_tokens - added, &n_first, &n_second);
    }
    vec_append(&out->ids, frame->before.at, frame->before.n);
    add_kept(&out->ids, first, n_first, in->cut);
    vec_append(&out->ids, frame->between.at, frame->between.n);
    add_kept(&out->ids, second, n_second, in->cut);
    vec_append(&out->ids, frame->after.at, frame->after.n);
    out->second_type = frame->first_type_tokens + (frame->first_type_texts > 0 ? n_first : 0) +
                       (frame->first_type_texts > 1 ? n_second : 0);
    return OK;
}
