/* A response carries its receipt and two salts, which is enough to rebuild two of its openings. */
#include "audit/record/envelope.h"
#include "audit/verify/scan.h"
#include "audit/verify/verify.h"
#include "base/file.h"
#include "base/json_read.h"
#include "base/json_write.h"

/* Who the trust file says may have signed a receipt. */
typedef struct {
    const trusted_log *entry; /* of the receipt's log, or of its root; or NULL */
    log_identity identity;
    bool is_named; /* by the envelope, as its key */
} signer;

static signer find_signer(const response_claim *claim, const trust_list *trust, span envelope,
                          const char *origin)
{
    signer s = {0};
    grant_list grants = grants_in_member(claim->audit, origin);
    s.entry = trust_resolve(trust, origin, &grants, &s.identity);
    s.is_named = s.entry && span_is(envelope_key_id(envelope), s.identity.key.id);
    return s;
}

static status check_trust(const trust_list *trust, const signer *by, const record *r, diag *err)
{
    if (trust->n == 0)
        return diag_set(err, ERR_UNAVAILABLE,
                        "a response is checked only against a trust file, since anyone can sign "
                        "one; get it from the operator (`verbatim log key`) and pass --trust FILE");
    const trusted_log *log = by->entry;
    if (!log)
        return trust_refuse(trust, r->origin, err);
    if (!by->is_named)
        return diag_set(err, ERR_CHECK_FAILED,
                        "the receipt is not signed with a key that the trust file has for %s",
                        r->origin);
    if (log->retired && r->index >= log->until.size)
        return diag_set(err, ERR_CHECK_FAILED, "the receipt was signed after its key was retired");
    if (log->retired)
        return diag_set(err, ERR_UNAVAILABLE,
                        "the key of %s is retired, and a response cannot show that it was signed "
                        "before that; ask for its bundle (`verbatim log export %s`), and compare "
                        "the response with what `verbatim log show` prints of that",
                        r->origin, r->id);
    return OK;
}

static bool opens(const response_claim *claim, const record *r, const char *name, span content)
{
    const subject *named = record_subject(r, name);
    span hex = json_span(json_member(json_member(claim->audit, "salts"), name));
    salt s;
    if (!named || hex.n != sizeof s.hex - 1)
        return false;
    memcpy(s.hex, hex.at, sizeof s.hex);
    salted_opening rebuilt = opening_salt((opening){name, content}, s);
    buf_free(&rebuilt.bytes);
    return digest_equal(rebuilt.subject.digest, named->digest);
}

/* Saving a body tends to add a byte-order mark, carriage returns or blanks around it, or to drop
 * its last newline. None of these can change what valid JSON says. */
static bool request_opens(const response_claim *claim, const record *r)
{
    span saved = span_trim(skip_byte_order_mark(*claim->request), " \t\r\n");
    buf plain = {0};
    for (size_t i = 0; i < saved.n; i++)
        if (saved.at[i] != '\r' || saved.at[i + 1] != '\n')
            buf_add_char(&plain, saved.at[i]);
    buf_add_char(&plain, '\n');
    span forms[] = {*claim->request, saved, buf_span(&plain), {plain.at, plain.n - 1}};
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(forms) && !found; i++)
        found = opens(claim, r, "request", forms[i]);
    buf_free(&plain);
    return found;
}

static status check_content(const response_claim *claim, const record *r, diag *err)
{
    static const struct {
        const char *shown, *name, *inner;
    } repeated[] = {{"id", "id", NULL},
                    {"policy", "policy", "id"},
                    {"mode", "mode", NULL},
                    {"arithmetic", "arithmetic", NULL},
                    {"model_digest", "model", "digest"},
                    {"seed", "seed", NULL}};
    if (!claim->is_event && !opens(claim, r, "output", claim->output))
        return diag_set(err, ERR_CHECK_FAILED,
                        "the response's text is not the output that was signed");
    if (claim->id && strcmp(claim->id, r->id) != 0)
        return diag_set(err, ERR_CHECK_FAILED, "the response's id is not the signed one, %s",
                        r->id);
    for (size_t i = 0; i < COUNT_OF(repeated); i++) {
        const json_t *shown = json_member(claim->audit, repeated[i].shown);
        const char *said = predicate_text(r->predicate, repeated[i].name, repeated[i].inner);
        if (shown && (*said || claim->is_event) && !span_is(json_span(shown), said))
            return diag_set(err, ERR_CHECK_FAILED,
                            "the response's audit.%s is not the signed one, %s", repeated[i].shown,
                            *said ? said : "which has none");
    }
    const json_t *adapter = json_member(claim->audit, "adapter_digest");
    if (adapter && !span_is(json_span(adapter), predicate_adapter(r->predicate)))
        return diag_set(err, ERR_CHECK_FAILED,
                        "the response's audit.adapter_digest is not the signed one");
    return OK;
}

/* The receipt holds only a digest, so another request cannot be told from another spelling. */
static status check_request(const response_claim *claim, const record *r, diag *err)
{
    if (!claim->request || request_opens(claim, r))
        return OK;
    return diag_set(err, ERR_CHECK_FAILED,
                    "the request file is not the request that was signed: their bytes differ, as "
                    "they do even for the same JSON if it is serialised again. Save the body as it "
                    "was sent (in OpenAI's Python client, with_raw_response gives it as "
                    "http_request.content), or have the operator run `verbatim log show %s "
                    "--request-bytes`",
                    r->id);
}

static status read_receipt(const response_claim *claim, const trust_list *trust, signer *by,
                           record *r, diag *err)
{
    buf envelope = {0};
    base64_decode(&envelope, json_span(json_member(claim->audit, "receipt")));
    status s = record_read(buf_span(&envelope), NULL, r, err);
    *by = s == OK ? find_signer(claim, trust, buf_span(&envelope), r->origin) : (signer){0};
    if (by->is_named) {
        record_free(r);
        s = record_read(buf_span(&envelope), &by->identity.key, r, err);
    }
    record_kind kind = claim->is_event ? RECORD_EVENT : RECORD_RESULT;
    if (s == OK && r->kind != kind)
        s = diag_set(err, ERR_CHECK_FAILED, "the record is no `%s`", record_kind_names[kind]);
    if (s == OK)
        s = record_check_ending(r, err);
    buf_free(&envelope);
    return s == OK ? OK : diag_prefix(err, "the response's receipt");
}

static void note_answer_limits(const response_claim *claim, audit_report *v)
{
    for (const char *const *each = claim->not_covered; each && *each; each++)
        audit_report_leave_out(v, *each);
    if (!claim->request)
        audit_report_leave_out(v, "which question it answers: pass --request FILE");
}

static void note_event_limits(const response_claim *claim, audit_report *v)
{
    audit_report_leave_out(v, "whether the event is true: it is its caller's own statement");
    audit_report_leave_out(v, "its caller, and the references from its headers: a bundle has them");
    if (!claim->request)
        audit_report_skip(v, CHECK_CONTENT,
                          "only its request says what the event was; pass --request FILE");
}

static void check_response_content(const response_claim *claim, const record *r, audit_report *v)
{
    diag err;
    bool intact = audit_report_take(v, CHECK_CONTENT, check_content(claim, r, &err), &err);
    count_content(v, intact ? CONTENT_PRESENT : CONTENT_DAMAGED);
    if (intact)
        audit_report_take(v, CHECK_CONTENT, check_request(claim, r, &err), &err);
}

static status check_copied(const response_claim *claim, const record *r, diag *err)
{
    const json_t *copy = claim->copy, *openings = json_member(copy, "openings");
    size_t signed_for = 0;
    for (size_t i = 0; i < N_COPIED_OPENINGS; i++) {
        const char *name = copied_openings[i];
        const json_t *one = json_member(openings, name), *content = json_member(one, "content");
        if (!record_subject(r, name))
            continue;
        signed_for++;
        if (json_object_size(one) != 2 || !opens(claim, r, name, json_span(content)))
            return diag_set(err, ERR_CHECK_FAILED, "the copy's `%s` is not what was signed", name);
    }
    if (!json_member_is(copy, "id", r->id))
        return diag_set(err, ERR_CHECK_FAILED, "the copy's id is not the signed one, %s", r->id);
    if (json_object_size(copy) != 3U + json_is_array(json_member(copy, "grants")) ||
        json_object_size(openings) != signed_for)
        return diag_set(err, ERR_CHECK_FAILED, "the copy has a member that was never sent");
    return check_request(claim, r, err);
}

static void check_copy_content(const response_claim *claim, const record *r, audit_report *v)
{
    diag err;
    if (claim->is_event)
        audit_report_leave_out(v, "whether the event is true: it is its caller's own statement");
    if (!json_member(claim->copy, "envelope")) {
        audit_report_skip(v, CHECK_CONTENT,
                          "an envelope has no content; GET /v1/receipts/ID/copy gives that too");
        return;
    }
    bool intact = audit_report_take(v, CHECK_CONTENT, check_copied(claim, r, &err), &err);
    count_content(v, intact ? CONTENT_PRESENT : CONTENT_DAMAGED);
}

static void check_response(const response_claim *claim, const trust_list *trust, audit_report *v)
{
    diag err;
    record r = {0};
    signer by;
    audit_report_skip(v, CHECK_INCLUSION, "a response has no proof; a bundle has");
    audit_report_skip(v, CHECK_CONSISTENCY, "a response has no checkpoint; a bundle has");
    audit_report_skip(v, CHECK_COMPLETENESS, "a response cannot show that no receipt was left out");
    if (!claim->copy)
        (claim->is_event ? note_event_limits : note_answer_limits)(claim, v);
    if (audit_report_take(v, CHECK_SIGNATURE, read_receipt(claim, trust, &by, &r, &err), &err)) {
        if (!by.is_named)
            audit_report_skip(v, CHECK_SIGNATURE, "there is no trusted key to check with");
        audit_report_count(v, &r);
        audit_report_take(v, CHECK_TRUSTED_KEY, check_trust(trust, &by, &r, &err), &err);
        (claim->copy ? check_copy_content : check_response_content)(claim, &r, v);
    } else {
        audit_report_skip_all(v, BEHIND_UNREADABLE_RECORD);
    }
    record_free(&r);
}

status verify_response(const response_claim *claim, const verify_options *options,
                       audit_report **out, diag *err)
{
    trust_list trust = {0};
    *out = NULL;
    if (!json_member(claim->audit, "receipt"))
        return diag_set(err, ERR_BAD_INPUT,
                        "the response has no audit.receipt; if a gateway dropped it, export the "
                        "receipt by the response's id (`verbatim log export ID`)");
    if (options->n_checkpoints)
        return diag_set(err, ERR_BAD_INPUT,
                        "a response has no proof to hold against a checkpoint; verify a bundle");
    if (options->anchors.timestamp_ca || options->anchors.witnesses)
        return diag_set(err, ERR_BAD_INPUT,
                        "a response leaves before its anchor is made; verify its bundle (`verbatim "
                        "log export ID`)");
    if (options->trust_file)
        TRY(trust_read(options->trust_file, &trust, err));
    check_response(claim, &trust, *out = audit_report_new());
    vec_free(&trust);
    return OK;
}

/* ---- A copy, which brings whole openings ---- */

bool is_receipt_copy(const json_t *saved)
{
    return json_member(saved, "envelope") || json_member(saved, "payloadType");
}

/* What a response would have as `audit`. A formatter may have put the envelope's members in another
 * order, and any others could pass for what was signed. */
static json_t *audit_of_copy(const json_t *copy)
{
    const json_t *given = json_member(copy, "envelope") ? json_member(copy, "envelope") : copy;
    const json_t *signature = json_array_get(json_member(given, "signatures"), 0);
    json_t *ordered =
        json_pack("{sO?, sO?, s[{sO?, sO?}]}", "payload", json_member(given, "payload"),
                  "payloadType", json_member(given, "payloadType"), "signatures", "keyid",
                  json_member(signature, "keyid"), "sig", json_member(signature, "sig"));
    buf envelope = {0}, encoded = {0};
    jw_value(&envelope, NULL, json_equal(ordered, given) ? ordered : given);
    base64_encode(&encoded, buf_span(&envelope));
    json_t *salts = json_object(), *each;
    const char *name;
    json_object_foreach (json_member(copy, "openings"), name, each)
        json_object_set(salts, name, json_member(each, "salt"));
    json_t *audit = json_pack("{ss, so, sO*}", "receipt", buf_span(&encoded).at, "salts", salts,
                              "grants", json_member(copy, "grants"));
    json_decref(ordered);
    buf_free(&envelope);
    buf_free(&encoded);
    return audit;
}

status verify_copy(const json_t *copy, const span *request, const verify_options *options,
                   audit_report **out, diag *err)
{
    *out = NULL;
    if (request && !json_member(copy, "envelope"))
        return diag_set(err, ERR_BAD_INPUT,
                        "an envelope has no salt to hold a request against; fetch "
                        "/v1/receipts/ID/copy");
    json_t *audit = audit_of_copy(copy);
    response_claim claim = {.audit = audit, .request = request, .copy = copy};
    record r = {0};
    signer none;
    claim.is_event =
        read_receipt(&claim, &(trust_list){0}, &none, &r, err) != OK && r.kind == RECORD_EVENT;
    record_free(&r);
    status s = verify_response(&claim, options, out, err);
    json_decref(audit);
    return s;
}
