#include "audit/record/envelope.h"

#include "base/mem.h"

#define PAYLOAD_TYPE "application/vnd.in-toto+json"

enum { BYTES_BESIDE_PAYLOAD = 256 };

static const char before_payload[] = "{\"payload\":\"";
static const char before_key_id[] =
    "\",\"payloadType\":\"" PAYLOAD_TYPE "\",\"signatures\":[{\"keyid\":\"";
static const char before_signature[] = "\",\"sig\":\"";
static const char ending[] = "\"}]}";

void envelope_signed_bytes(buf *out, const char *type, span payload)
{
    buf_printf(out, "DSSEv1 %zu %s %zu ", strlen(type), type, payload.n);
    buf_add_span(out, payload);
}

void envelope_write(buf *out, span payload, const signing_key *key)
{
    buf message = {0};
    uint8_t signature[SIGNATURE_BYTES];
    envelope_signed_bytes(&message, PAYLOAD_TYPE, payload);
    key_sign(key, buf_span(&message), signature);
    buf_free(&message);

    vec_reserve(out, out->n + 4 * CEIL_DIV(payload.n, 3) + BYTES_BESIDE_PAYLOAD);
    buf_add_text(out, before_payload);
    base64_encode(out, payload);
    buf_add_text(out, before_key_id);
    buf_add_text(out, key->public.id);
    buf_add_text(out, before_signature);
    base64_encode(out, (span){(const char *)signature, sizeof signature});
    buf_add_text(out, ending);
}

typedef struct {
    span payload, key_id, signature;
} envelope_parts;

/* Takes `before`, and then a value that runs up to a quote, off the front of `rest`. */
static bool take_value(span *rest, const char *before, span *value)
{
    if (!span_starts_with(*rest, span_of(before)))
        return false;
    const char *start = rest->at + strlen(before), *end = rest->at + rest->n;
    const char *quote = memchr(start, '"', (size_t)(end - start));
    if (!quote)
        return false;
    *value = (span){start, (size_t)(quote - start)};
    *rest = (span){quote, (size_t)(end - quote)};
    return true;
}

static bool split(span text, envelope_parts *parts)
{
    return text.n <= ENVELOPE_MAX_BYTES && take_value(&text, before_payload, &parts->payload) &&
           take_value(&text, before_key_id, &parts->key_id) &&
           take_value(&text, before_signature, &parts->signature) && span_is(text, ending);
}

span envelope_key_id(span envelope)
{
    envelope_parts parts;
    return split(envelope, &parts) ? parts.key_id : span_of("");
}

static bool signature_holds(span payload, span signature_text, const public_key *key)
{
    buf message = {0}, signature = {0};
    envelope_signed_bytes(&message, PAYLOAD_TYPE, payload);
    bool ok = base64_decode(&signature, signature_text) &&
              key_verify(key, buf_span(&message), buf_span(&signature));
    buf_free(&message);
    buf_free(&signature);
    return ok;
}

status envelope_open(span envelope, const public_key *key, buf *payload, diag *err)
{
    envelope_parts parts;
    size_t start = payload->n;
    if (!split(envelope, &parts) || !base64_decode(payload, parts.payload))
        return diag_set(err, ERR_CHECK_FAILED,
                        "the envelope is malformed, so it bears no signature");
    if (!key)
        return OK;
    if (!span_is(parts.key_id, key->id))
        return diag_set(err, ERR_CHECK_FAILED,
                        "the signature names another key than the log's (%s)", key->id);
    if (!signature_holds((span){payload->at + start, payload->n - start}, parts.signature, key))
        return diag_set(err, ERR_CHECK_FAILED,
                        "the signature does not match: the record was changed after signing");
    return OK;
}
