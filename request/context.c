#include "request/context.h"

#include <sodium.h>

#include "base/clock.h"
#include "base/format.h"
#include "base/json_field.h"
#include "base/json_write.h"
#include "base/mem.h"
#include "base/utf8.h"
#include "request/dialect/dialect.h"
#include "request/headers.h"

enum { CONTEXT_FORMAT = 2 }; /* 2 adds chat_template, and is written only with one */

static status copy_text(const json_t *object, const char *key, size_t limit, char **out, diag *err)
{
    const char *text = NULL;
    TRY(field_text(object, key, limit, &text, err));
    *out = str_copy(text);
    return OK;
}

/* A body and an encoded context spell these alike. */
static status read_references(const json_t *object, size_t limit, request_context *c, diag *err)
{
    const json_t *version = json_member(object, "prompt_version");
    span digits;
    if (json_long_number(version, &digits) && !strpbrk(digits.at, ".eE") && digits.n <= limit)
        c->prompt_version = str_copy(digits.at);
    else if (json_is_integer(version))
        c->prompt_version = str_format("%" JSON_INTEGER_FORMAT, json_integer_value(version));
    else
        TRY(copy_text(object, "prompt_version", limit, &c->prompt_version, err));
    TRY(copy_text(object, "user", limit, &c->user, err));
    TRY(copy_text(object, "request_id", limit, &c->request_id, err));
    TRY(copy_text(object, "route", limit, &c->route, err));
    TRY(field_typed(object, "metadata", JSON_OBJECT, &c->metadata, err));
    json_incref(c->metadata);
    c->safety_identifier = json_incref(json_member(object, "safety_identifier"));
    c->custom_id = json_incref(json_member(object, "custom_id"));
    return OK;
}

static status check_metadata(const json_t *metadata, diag *err)
{
    buf text = {0};
    jw_value(&text, NULL, metadata);
    size_t bytes = text.n;
    buf_free(&text);
    if (bytes <= API_MAX_METADATA_BYTES)
        return OK;
    return diag_field(err, "metadata", "metadata has %zu bytes; the limit is %d", bytes,
                      API_MAX_METADATA_BYTES);
}

static status join_metadata(const char *header, request_context *c, diag *err)
{
    json_t *joined = c->metadata ? json_copy(c->metadata) : json_object();
    json_decref(c->metadata);
    c->metadata = joined;
    TRY(metadata_header_join(header, joined, err));
    return check_metadata(joined, err) == OK ? OK : diag_prefix(err, "with " METADATA_HEADER);
}

static status add_arrival(const api_arrival *a, request_context *c, diag *err)
{
    if (a->route && c->route && strcmp(a->route, c->route) != 0)
        return diag_field(err, "route", "the body asks for route \"%s\", but it came by \"%s\"",
                          c->route, a->route);
    if (a->request_id)
        TRY(utf8_check("the request's id", span_of(a->request_id), err));
    if (a->request_id && strlen(a->request_id) > API_MAX_REFERENCE_BYTES)
        return diag_field(err, "request_id", "the request's id is longer than %d bytes",
                          API_MAX_REFERENCE_BYTES);
    if (!c->route)
        c->route = str_copy(a->route);
    if (!c->request_id)
        c->request_id = str_copy(a->request_id);
    if (a->custom_id) {
        json_decref(c->custom_id);
        c->custom_id = json_deep_copy(a->custom_id);
    }
    c->caller = str_copy(a->caller);
    c->trace_id = a->traceparent ? trace_id_of(a->traceparent) : NULL;
    return a->metadata ? join_metadata(a->metadata, c, err) : OK;
}

static status make_references(const json_t *body, const api_arrival *a, request_context *c,
                              diag *err)
{
    TRY(read_references(body, API_MAX_REFERENCE_BYTES, c, err));
    TRY(check_metadata(c->metadata, err));
    return add_arrival(a, c, err);
}

static status make(const json_t *body, const api_arrival *a, request_context *c, diag *err)
{
    TRY(make_references(body, a, c, err));
    c->limits = a->limits;
    c->dialect = a->dialect ? a->dialect : dialect_of_body(body);
    if (!a->dialect && !json_member(body, c->dialect->asks_in))
        return diag_field(err, "messages",
                          "a request needs messages or a prompt, or else input or a query");
    if (!c->user && c->dialect->user_in_metadata)
        TRY(field_within(copy_text(json_member(body, "metadata"), c->dialect->user_in_metadata,
                                   API_MAX_REFERENCE_BYTES, &c->user, err),
                         err, "metadata"));
    if (sodium_init() < 0)
        return diag_set(err, ERR_UNAVAILABLE, "there is no source of random numbers");
    uint64_t random[2];
    randombytes_buf(random, sizeof random);
    c->drawn_seed = a->fixed.has_seed ? (uint64_t)a->fixed.seed : random[0] >> 11;
    policy_query query = {c->route, c->caller, c->user,
                          a->fixed.has_seed ? c->drawn_seed : random[1]};
    TRY(policy_choose(a->policies, &query, &c->policy, err));
    if (!policy_template_clock(c->policy, &c->clock_ms))
        c->clock_ms = a->fixed.date_ms ? a->fixed.date_ms : clock_unix_ms();
    return OK;
}

status context_make(const json_t *body, const api_arrival *arrival, request_context *out, diag *err)
{
    *out = (request_context){0};
    status s = make(body, arrival, out, err);
    if (s != OK)
        context_free(out);
    return s;
}

status context_make_references(const json_t *body, const api_arrival *arrival, request_context *out,
                               diag *err)
{
    *out = (request_context){0};
    status s = make_references(body, arrival, out, err);
    if (s != OK)
        context_free(out);
    return s;
}

void context_free(request_context *c)
{
    free(c->caller);
    free(c->user);
    free(c->request_id);
    free(c->trace_id);
    free(c->prompt_version);
    free(c->route);
    free(c->chat_template);
    json_decref(c->metadata);
    json_decref(c->safety_identifier);
    json_decref(c->custom_id);
    policy_release(c->policy);
    *c = (request_context){0};
}

void context_encode_references(const request_context *c, buf *out)
{
    jw_text(out, "caller", c->caller);
    jw_text(out, "user", c->user);
    jw_value(out, "safety_identifier", c->safety_identifier);
    jw_text(out, "request_id", c->request_id);
    if (c->trace_id)
        jw_text(out, "trace_id", c->trace_id);
    jw_value(out, "custom_id", c->custom_id);
    jw_text(out, "prompt_version", c->prompt_version);
    jw_value(out, "metadata", c->metadata);
}

void context_encode(const request_context *c, buf *out)
{
    buf_add_char(out, '{');
    jw_int(out, "format", c->chat_template ? CONTEXT_FORMAT : 1);
    jw_text(out, "endpoint", c->dialect->name);
    context_encode_references(c, out);
    jw_text(out, "route", c->route);
    jw_object(out, "policy");
    jw_text(out, "id", policy_id(c->policy));
    jw_raw(out, "content", policy_content(c->policy));
    jw_object_end(out);
    jw_decimal(out, "clock_ms", (uint64_t)c->clock_ms);
    jw_decimal(out, "drawn_seed", c->drawn_seed);
    jw_object(out, "limits");
    jw_int(out, "context", c->limits.context);
    jw_int(out, "max_tokens", c->limits.max_tokens);
    jw_object_end(out);
    if (c->chat_template)
        jw_text(out, "chat_template", c->chat_template);
    jw_object_end(out);
}

static status decode(const json_t *from, request_context *c, diag *err)
{
    const json_t *limits = json_member(from, "limits"), *entry = json_member(from, "policy");
    const char *id = "";
    uint64_t clock_ms;
    json_int_t format = json_integer_value(json_member(from, "format"));
    if (format > CONTEXT_FORMAT)
        return format_too_new(err, ERR_UNAVAILABLE, "it", format, CONTEXT_FORMAT);
    if (format < 1)
        return diag_set(err, ERR_BAD_INPUT, "it has no format");
    TRY(dialect_by_name(from, "endpoint", &c->dialect, err));
    if (!c->dialect || !json_decimal(json_member(from, "drawn_seed"), &c->drawn_seed) ||
        !json_decimal(json_member(from, "clock_ms"), &clock_ms) || clock_ms > INT64_MAX)
        return diag_set(err, ERR_BAD_INPUT, "it needs an endpoint, drawn_seed and clock_ms");
    c->clock_ms = (int64_t)clock_ms;
    TRY(read_references(from, SIZE_MAX, c, err));
    TRY(copy_text(from, "caller", SIZE_MAX, &c->caller, err));
    TRY(copy_text(from, "trace_id", SIZE_MAX, &c->trace_id, err));
    if (format >= 2)
        TRY(copy_text(from, "chat_template", SIZE_MAX, &c->chat_template, err));
    TRY(field_int(limits, "context", 0, INT32_MAX, &c->limits.context, err));
    TRY(field_int(limits, "max_tokens", 0, INT32_MAX, &c->limits.max_tokens, err));
    TRY(field_text(entry, "id", SIZE_MAX, &id, err));
    return field_within(policy_parse(id, json_member(entry, "content"), &c->policy, err), err,
                        "policy");
}

status context_decode(span text, request_context *out, diag *err)
{
    json_t *parsed;
    *out = (request_context){0};
    status s = json_parse(text, JSON_AS_SENT, &parsed, err);
    if (s == OK)
        s = decode(parsed, out, err);
    json_decref(parsed);
    if (s != OK)
        context_free(out);
    return field_within(s, err, "context");
}
