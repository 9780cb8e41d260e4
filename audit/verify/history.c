#include "audit/verify/history.h"

#include "base/json_read.h"

struct open_admission {
    record admitted;
    content_state content;
};

history history_new(void)
{
    return (history){.open = json_object(),
                     .policies = json_object(),
                     .holds = json_object(),
                     .standing = json_object(),
                     .closed = json_object()};
}

void history_free(history *h)
{
    for (size_t i = 0; i < h->admissions.n; i++)
        record_free(&h->admissions.at[i].admitted);
    vec_free(&h->admissions);
    json_decref(h->open);
    json_decref(h->policies);
    json_decref(h->holds);
    json_decref(h->standing);
    json_decref(h->closed);
}

static status check_policy(history *h, const record *r, diag *err)
{
    const char *id = predicate_text(r->predicate, "policy", "id");
    const char *content = predicate_text(r->predicate, "policy", "digest");
    const char *known = json_member_text(h->policies, id);
    if (!known)
        json_object_set_new(h->policies, id, json_string(content));
    else if (strcmp(known, content) != 0)
        return diag_set(err, ERR_CHECK_FAILED, "the policy %s had other content earlier", id);
    return OK;
}

static status add_admitted(history *h, record *r, content_state content, diag *err)
{
    if (json_object_get(h->open, r->id))
        return diag_set(err, ERR_CHECK_FAILED, "%s was admitted twice: it is duplicated", r->id);
    status s = check_policy(h, r, err);
    json_object_set_new(h->open, r->id, json_integer((json_int_t)h->admissions.n));
    vec_push(&h->admissions, (struct open_admission){*r, content});
    *r = (record){0};
    return s;
}

static status add_result(history *h, const record *r, content_state content, audit_report *v,
                         diag *err)
{
    const json_t *position = json_object_get(h->open, r->id);
    if (!position) {
        count_content(v, CONTENT_DAMAGED);
        return diag_set(err, ERR_CHECK_FAILED,
                        "%s has no open `admitted` record: that is missing, or this result is "
                        "duplicated",
                        r->id);
    }
    struct open_admission *slot = &h->admissions.at[json_integer_value(position)], ended = *slot;
    *slot = h->admissions.at[--h->admissions.n];
    json_integer_set(json_object_get(h->open, slot->admitted.id), json_integer_value(position));
    json_object_del(h->open, r->id);
    count_content(v, MAX(content, ended.content));
    status s = record_check_result(r, &ended.admitted, err);
    record_free(&ended.admitted);
    return s;
}

static bool is_held(const history *h, const char *id)
{
    const char *name;
    json_t *listed;
    json_object_foreach (h->standing, name, listed)
        if (*id && json_object_get(listed, id))
            return true;
    return json_object_get(h->holds, id) != NULL;
}

static status add_standing_hold(history *h, const record *r, content_state selector, diag *err)
{
    const char *name = predicate_text(r->predicate, "hold", NULL);
    const char *action = predicate_text(r->predicate, "action", NULL);
    if (strcmp(action, "place") == 0 && !json_object_get(h->standing, name))
        json_object_set_new(h->standing, name,
                            selector == CONTENT_PRESENT ? json_pack("{sn}", "") : json_object());
    json_t *listed = json_object_get(h->standing, name), *id;
    size_t i;
    json_array_foreach (json_member(r->predicate, "receipts"), i, id)
        json_object_set(listed, json_span(id).at, json_true());
    if (strcmp(action, "release") != 0)
        return OK;
    bool kept = json_object_get(listed, "") != NULL;
    json_object_del(h->standing, name);
    return kept ? diag_set(err, ERR_CHECK_FAILED,
                           "it releases %s, but that hold's selector is still here", name)
                : OK;
}

static status add_hold_or_erasure(history *h, const record *r, diag *err)
{
    bool releases = json_member_is(r->predicate, "action", "release");
    const json_t *listed, *list = json_member(r->predicate, "receipts");
    size_t i;
    json_array_foreach (list, i, listed) {
        const char *id = json_span(listed).at;
        if (r->kind == RECORD_ERASURE && is_held(h, id))
            return diag_set(err, ERR_CHECK_FAILED, "it erases %s, which was under a hold", id);
        if (r->kind == RECORD_HOLD && releases)
            json_object_del(h->holds, id);
        else if (r->kind == RECORD_HOLD)
            json_object_set(h->holds, id, json_true());
    }
    return OK;
}

static const source_log *find_log(const source *src, const char *origin)
{
    for (size_t i = 0; i < src->logs.n; i++)
        if (strcmp(src->logs.at[i].identity.origin, origin) == 0)
            return &src->logs.at[i];
    return NULL;
}

static status add_close(history *h, const source *src, const record *r, diag *err)
{
    const json_t *successor = json_member(r->predicate, "successor");
    if (successor) {
        json_object_set(h->closed, r->origin, json_true());
        log_identity next;
        const source_log *found =
            identity_parse(json_span(successor), &next) ? find_log(src, next.origin) : NULL;
        if (!found || !key_equal(&found->identity.key, &next.key))
            return diag_set(err, ERR_CHECK_FAILED, "the log that follows, %s, is missing",
                            json_span(successor).at);
        return OK;
    }
    log_checkpoint last;
    span note = json_span(json_member(r->predicate, "closed"));
    const source_log *found = checkpoint_parse(note, &last) ? find_log(src, last.origin) : NULL;
    if (!found || !span_equal(note, buf_span(&found->note)))
        return diag_set(err, ERR_CHECK_FAILED,
                        "the earlier log %s is missing, or does not end where it was closed",
                        last.origin);
    return OK;
}

status history_add(history *h, const source *src, record *r, content_state content, audit_report *v,
                   diag *err)
{
    if (json_object_get(h->closed, r->origin))
        return diag_set(err, ERR_CHECK_FAILED, "it was appended after its log was closed");
    switch (r->kind) {
    case RECORD_ADMITTED:
        return add_admitted(h, r, content, err);
    case RECORD_RESULT:
        return add_result(h, r, content, v, err);
    case RECORD_EVENT:
        count_content(v, content);
        return record_check_ending(r, err);
    case RECORD_HOLD:
    case RECORD_ERASURE:
        return add_hold_or_erasure(h, r, err);
    case RECORD_STANDING_HOLD:
        return add_standing_hold(h, r, content, err);
    case RECORD_CLOSE:
        return add_close(h, src, r, err);
    default:
        return OK;
    }
}

status history_end(const history *h, audit_report *v, diag *err)
{
    v->open_requests += h->admissions.n;
    for (size_t i = 0; i < h->admissions.n; i++) {
        const record *r = &h->admissions.at[i].admitted;
        if (json_object_get(h->closed, r->origin))
            return diag_set(err, ERR_CHECK_FAILED,
                            "the result of %s is missing from the closed log %s", r->id, r->origin);
    }
    return OK;
}

record_place history_open_place(const history *h, const source *src, size_t which)
{
    const record *r = &h->admissions.at[which].admitted;
    const source_log *log = find_log(src, r->origin);
    return (record_place){log ? log - src->logs.at : -1, r->index};
}

json_t *history_save(const history *h)
{
    json_t *standing = json_deep_copy(h->standing), *listed;
    const char *name;
    json_object_foreach (standing, name, listed) /* a selector is not read again */
        json_object_del(listed, "");
    return json_pack("{sO sO so sO}", "policies", h->policies, "holds", h->holds, "standing",
                     standing, "closed", h->closed);
}

bool history_is_saved(const json_t *value)
{
    return json_is_object(json_member(value, "policies")) &&
           json_is_object(json_member(value, "holds")) &&
           json_is_object(json_member(value, "standing")) &&
           json_is_object(json_member(value, "closed"));
}

void history_restore(history *h, const json_t *saved)
{
    json_t *own = json_deep_copy(saved);
    json_object_update(h->policies, json_member(own, "policies"));
    json_object_update(h->holds, json_member(own, "holds"));
    json_object_update(h->standing, json_member(own, "standing"));
    json_object_update(h->closed, json_member(own, "closed"));
    json_decref(own);
}
