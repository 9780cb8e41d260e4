#include "audit/anchor/timestamp.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/ts.h>

#include "base/file.h"
#include "base/hash.h"

struct authorities {
    X509_STORE *store;
    STACK_OF(X509) * certificates;
};

/* For calls that fail only when the heap is exhausted. */
static void require(bool done)
{
    if (!done)
        abort();
}

/* ---- Replies ---- */

static bool is_imprint_of(TS_MSG_IMPRINT *imprint, span message)
{
    digest d = sha256(message);
    const ASN1_OCTET_STRING *said = TS_MSG_IMPRINT_get_msg(imprint);
    return OBJ_obj2nid(TS_MSG_IMPRINT_get_algo(imprint)->algorithm) == NID_sha256 &&
           ASN1_STRING_length(said) == sizeof d.bytes &&
           memcmp(ASN1_STRING_get0_data(said), d.bytes, sizeof d.bytes) == 0;
}

/* All that needs no trust. Free *out whatever this returns. */
static status open_reply(span stamp, span message, TS_RESP **out, diag *err)
{
    const uint8_t *at = (const uint8_t *)stamp.at;
    *out = d2i_TS_RESP(NULL, &at, (long)stamp.n);
    if (!*out || at != (const uint8_t *)stamp.at + stamp.n)
        return diag_set(err, ERR_CHECK_FAILED, "it is no RFC 3161 reply");
    TS_TST_INFO *info = TS_RESP_get_tst_info(*out);
    if (!info) {
        const TS_STATUS_INFO *refusal = TS_RESP_get_status_info(*out);
        const ASN1_UTF8STRING *why = sk_ASN1_UTF8STRING_value(TS_STATUS_INFO_get0_text(refusal), 0);
        return diag_set(err, ERR_CHECK_FAILED, "it is a refusal, with status %ld: %.*s",
                        ASN1_INTEGER_get(TS_STATUS_INFO_get0_status(refusal)),
                        why ? MIN(ASN1_STRING_length(why), 200) : 9,
                        why ? (const char *)ASN1_STRING_get0_data(why) : "no reason");
    }
    if (!is_imprint_of(TS_TST_INFO_get_msg_imprint(info), message))
        return diag_set(err, ERR_CHECK_FAILED, "it is for another checkpoint");
    if (PKCS7_verify(TS_RESP_get_token(*out), NULL, NULL, NULL, NULL, PKCS7_NOVERIFY) != 1)
        return diag_set(
            err, ERR_CHECK_FAILED,
            "it is not signed by a certificate that it carries: it is forged, or damaged");
    return OK;
}

/* ---- Asking ---- */

static TS_REQ *query_new(span message)
{
    digest d = sha256(message);
    uint64_t random;
    TS_REQ *query = TS_REQ_new();
    TS_MSG_IMPRINT *imprint = TS_MSG_IMPRINT_new();
    ASN1_INTEGER *nonce = ASN1_INTEGER_new();
    require(query && imprint && nonce && RAND_bytes((uint8_t *)&random, sizeof random) == 1);
    require(X509_ALGOR_set0(TS_MSG_IMPRINT_get_algo(imprint), OBJ_nid2obj(NID_sha256), V_ASN1_NULL,
                            NULL) &&
            TS_MSG_IMPRINT_set_msg(imprint, d.bytes, sizeof d.bytes) &&
            ASN1_INTEGER_set_uint64(nonce, random) && TS_REQ_set_version(query, 1) &&
            TS_REQ_set_msg_imprint(query, imprint) && TS_REQ_set_nonce(query, nonce) &&
            TS_REQ_set_cert_req(query, 1));
    ASN1_INTEGER_free(nonce);
    TS_MSG_IMPRINT_free(imprint);
    return query;
}

static status check_answer(const http_response *response, const TS_REQ *query, span message,
                           diag *err)
{
    if (response->code != 200)
        return diag_set(err, ERR_UNAVAILABLE, "it has status %d", response->code);
    TS_RESP *reply;
    status s = open_reply(buf_span(&response->body), message, &reply, err);
    const ASN1_INTEGER *nonce = s == OK ? TS_TST_INFO_get_nonce(TS_RESP_get_tst_info(reply)) : NULL;
    if (s == OK && (!nonce || ASN1_INTEGER_cmp(nonce, TS_REQ_get_nonce(query)) != 0))
        s = diag_set(err, ERR_UNAVAILABLE, "it answers another request, as its nonce shows");
    TS_RESP_free(reply);
    ERR_clear_error();
    return s;
}

status timestamp_request(const char *url, span message, const atomic_bool *cancelled, buf *stamp,
                         diag *err)
{
    TS_REQ *query = query_new(message);
    uint8_t *der = NULL;
    int n = i2d_TS_REQ(query, &der);
    require(n > 0);
    http_response response;
    status s = party_post(url, "application/timestamp-query", (span){(char *)der, (size_t)n},
                          cancelled, &response, err);
    if (s == OK && check_answer(&response, query, message, err) != OK) {
        char *shown = http_url_shown(url);
        err->code = ERR_UNAVAILABLE;
        s = diag_prefix(err, "the answer of %s", shown);
        free(shown);
    }
    if (s == OK)
        buf_add_span(stamp, buf_span(&response.body));
    http_response_free(&response);
    OPENSSL_free(der);
    TS_REQ_free(query);
    return s == OK ? OK : diag_prefix(err, "no timestamp");
}

/* ---- Verifying ---- */

void authorities_free(authorities *trusted)
{
    if (!trusted)
        return;
    X509_STORE_free(trusted->store);
    sk_X509_pop_free(trusted->certificates, X509_free);
    free(trusted);
}

/* False if there is none, or one is damaged. */
static bool read_certificates(span file, STACK_OF(X509) * out)
{
    const uint8_t *at = (const uint8_t *)file.at;
    X509 *one = d2i_X509(NULL, &at, (long)file.n);
    if (one)
        return sk_X509_push(out, one) > 0 && at == (const uint8_t *)file.at + file.n;
    char no_passphrase[] = "";
    BIO *text = BIO_new_mem_buf(file.at, (int)file.n);
    require(text);
    while ((one = PEM_read_bio_X509(text, NULL, NULL, no_passphrase)))
        require(sk_X509_push(out, one) > 0);
    BIO_free(text);
    return sk_X509_num(out) > 0 && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
}

status authorities_read(const char *path, authorities **out, diag *err)
{
    buf file = {0};
    authorities *trusted = mem_new(1, sizeof *trusted);
    *trusted = (authorities){X509_STORE_new(), sk_X509_new_null()};
    require(trusted->store && trusted->certificates);
    status s = file_read(path, AUTHORITIES_FILE_MAX_BYTES, &file, err);
    if (s == OK && !read_certificates(buf_span(&file), trusted->certificates))
        s = diag_set(
            err, ERR_BAD_INPUT,
            "%s must hold the timestamp authorities' certificates, in PEM, but has none, or "
            "a damaged one",
            path);
    for (int i = 0; i < sk_X509_num(trusted->certificates); i++)
        require(X509_STORE_add_cert(trusted->store, sk_X509_value(trusted->certificates, i)));
    X509_STORE_set_flags(trusted->store, X509_V_FLAG_PARTIAL_CHAIN);
    ERR_clear_error();
    buf_free(&file);
    if (s != OK)
        authorities_free(trusted);
    *out = s == OK ? trusted : NULL;
    return s;
}

static status name_stranger(TS_RESP *reply, diag *err)
{
    char name[200] = "";
    const char *detail = NULL;
    int flags = 0;
    unsigned long code = ERR_peek_last_error_data(&detail, &flags);
    const char *reason = ERR_reason_error_string(code);
    if ((flags & ERR_TXT_STRING) && strchr(detail, ':'))
        reason = strchr(detail, ':') + 1;
    diag_set(err, ERR_CHECK_FAILED, "%s", reason ? reason : "its certificate is not trusted");
    STACK_OF(X509) *signers = PKCS7_get0_signers(TS_RESP_get_token(reply), NULL, 0);
    if (sk_X509_num(signers) > 0)
        X509_NAME_oneline(X509_get_subject_name(sk_X509_value(signers, 0)), name, sizeof name);
    sk_X509_free(signers);
    return diag_prefix(err, "it is from %s, another authority than those that you trust", name);
}

static int64_t accuracy_ms(TS_TST_INFO *info)
{
    const TS_ACCURACY *accuracy = TS_TST_INFO_get_accuracy(info);
    if (!accuracy)
        return 0;
    long seconds = ASN1_INTEGER_get(TS_ACCURACY_get_seconds(accuracy));
    long ms = ASN1_INTEGER_get(TS_ACCURACY_get_millis(accuracy));
    bool has_micros = ASN1_INTEGER_get(TS_ACCURACY_get_micros(accuracy)) > 0;
    return MIN(MAX(seconds, 0), INT32_MAX) * 1000 + MIN(MAX(ms, 0), 999) + has_micros;
}

static status check_signer(const authorities *trusted, TS_RESP *reply, signing_time *when,
                           diag *err)
{
    TS_TST_INFO *info = TS_RESP_get_tst_info(reply);
    struct tm parts;
    if (!ASN1_TIME_to_tm(TS_TST_INFO_get_time(info), &parts) || parts.tm_year < 70)
        return diag_set(err, ERR_CHECK_FAILED, "its time is malformed");
    time_t seconds = timegm(&parts);
    X509_VERIFY_PARAM_set_time(X509_STORE_get0_param(trusted->store), seconds);
    /* This also demands a certificate whose only use is timestamping, and that the token names. */
    if (TS_RESP_verify_signature(TS_RESP_get_token(reply), trusted->certificates, trusted->store,
                                 NULL) != 1)
        return name_stranger(reply, err);
    int64_t ms = (int64_t)seconds * 1000, accuracy = accuracy_ms(info);
    *when = (signing_time){ms - accuracy, ms + 1000 + accuracy};
    return OK;
}

status timestamp_verify(const authorities *trusted, span stamp, span message, signing_time *when,
                        diag *err)
{
    TS_RESP *reply;
    *when = (signing_time){0, NEVER_MS};
    status s = open_reply(stamp, message, &reply, err);
    if (s == OK)
        s = check_signer(trusted, reply, when, err);
    TS_RESP_free(reply);
    ERR_clear_error();
    return s;
}
