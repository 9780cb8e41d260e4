#include "app/eval/whatif/origin.h"

#include "audit/record/record.h"
#include "engine/job/job_encoding.h"
#include "request/request.h"

void origin_close(origin *o)
{
    loaded_model_close(&o->text);
    free(o->digest);
    free(o->source);
    *o = (origin){0};
}

static status open_text(void *into, const model_location *at, diag *err)
{
    return loaded_model_open_text(at, into, err);
}

static const front_end *front_for(origin *o, const audit_receipt *r, const model_places *places)
{
    const char *wanted = predicate_text(r->predicate, "model", "digest");
    if (!o->digest || strcmp(o->digest, wanted) != 0 ||
        (!o->text.front && strcmp(o->source, r->source) != 0)) {
        origin_close(o);
        *o = (origin){.digest = str_copy(wanted), .source = str_copy(r->source)};
        diag absent;
        receipt_model_search(r, places, open_text, &o->text, &absent);
    }
    return o->text.front;
}

static bool has_this_revision(const audit_receipt *r)
{
    json_t *manifest;
    diag unreadable;
    json_parse(r->manifest, 0, &manifest, &unreadable);
    bool same =
        json_integer_value(json_member(manifest, "front_end_revision")) == FRONT_END_REVISION;
    json_decref(manifest);
    return same;
}

bool origin_holds(origin *o, const whatif_step *s, const front_end *own, const model_places *places)
{
    const front_end *front = own ? own : front_for(o, s->receipt, places);
    if (!front)
        return has_this_revision(s->receipt);
    api_request again;
    buf field = {0};
    diag refused;
    bool holds = api_request_make(front, s->then.body, &s->then.context, &again, &refused) == OK &&
                 !job_difference(&s->job, &again.job, &field);
    api_request_free(&again);
    buf_free(&field);
    return holds;
}
