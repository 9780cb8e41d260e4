#include "audit/keys/token.h"

#include <p11-kit/p11-kit.h>
#include <p11-kit/uri.h>
#include <sodium.h>

#include "base/file.h"
#include "base/mem.h"

enum { MAX_SLOTS = 256, PIN_FILE_MAX_BYTES = 4096, MAX_ID_BYTES = 256 };

struct token_key {
    P11KitUri *uri;
    CK_FUNCTION_LIST *named[2]; /* the module that the URI names, as a list */
    CK_FUNCTION_LIST **modules; /* that list, or the system's */
    CK_FUNCTION_LIST *module;   /* the one with the token */
    CK_SESSION_HANDLE session;
    CK_OBJECT_HANDLE private;
};

static status tell(CK_RV code, const char *doing, diag *err)
{
    if (code == CKR_OK)
        return OK;
    bool is_bad_pin = code == CKR_PIN_INCORRECT || code == CKR_PIN_LEN_RANGE;
    return diag_set(err, is_bad_pin ? ERR_BAD_INPUT : ERR_UNAVAILABLE,
                    "the PKCS #11 token cannot %s: %s", doing, p11_kit_strerror(code));
}

static status load_modules(token_key *k, diag *err)
{
    const char *path = p11_kit_uri_get_module_path(k->uri);
    p11_kit_be_quiet();
    if (!path) {
        k->modules = p11_kit_modules_load_and_initialize(0);
        return k->modules ? OK
                          : diag_set(err, ERR_UNAVAILABLE, "cannot load the PKCS #11 modules: %s",
                                     p11_kit_message());
    }
    if (!(k->named[0] = p11_kit_module_load(path, 0)))
        return diag_set(err, ERR_BAD_INPUT, "cannot load the PKCS #11 module %s: %s", path,
                        p11_kit_message());
    TRY(tell(p11_kit_module_initialize(k->named[0]), "start", err));
    k->modules = k->named;
    return OK;
}

/* A PIN that is tried on another token could lock it. */
static status open_session(token_key *k, CK_TOKEN_INFO *token, diag *err)
{
    size_t matches = 0;
    CK_SLOT_ID slot = 0, slots[MAX_SLOTS], wanted = p11_kit_uri_get_slot_id(k->uri);
    for (CK_FUNCTION_LIST **m = k->modules; *m; m++) {
        CK_ULONG n = MAX_SLOTS;
        CK_TOKEN_INFO info;
        if ((*m)->C_GetSlotList(CK_TRUE, slots, &n) != CKR_OK)
            continue;
        for (CK_ULONG i = 0; i < n; i++)
            if ((wanted == (CK_SLOT_ID)-1 || wanted == slots[i]) &&
                (*m)->C_GetTokenInfo(slots[i], &info) == CKR_OK &&
                info.flags & CKF_TOKEN_INITIALIZED && p11_kit_uri_match_token_info(k->uri, &info)) {
                k->module = *m;
                slot = slots[i];
                *token = info;
                matches++;
            }
    }
    if (matches != 1)
        return diag_set(err, ERR_BAD_INPUT,
                        "the PKCS #11 URI matches %zu tokens; name one, as in "
                        "pkcs11:token=LABEL;object=KEY?module-path=FILE",
                        matches);
    return tell(k->module->C_OpenSession(slot, CKF_SERIAL_SESSION, NULL, NULL, &k->session),
                "open a session", err);
}

static status log_in(token_key *k, const CK_TOKEN_INFO *token, diag *err)
{
    const char *value = p11_kit_uri_get_pin_value(k->uri);
    const char *file = p11_kit_uri_get_pin_source(k->uri);
    if (!value && !file)
        return token->flags & CKF_LOGIN_REQUIRED
                   ? diag_set(err, ERR_BAD_INPUT,
                              "the PKCS #11 token needs its PIN; put pin-source=FILE after the "
                              "URI's `?`")
                   : OK;
    buf text = {0};
    if (!value) {
        bool is_uri = span_starts_with(span_of(file), span_of("file:"));
        TRY(file_read_text(is_uri ? file + strlen("file:") : file, PIN_FILE_MAX_BYTES, &text, err));
    }
    span pin = value ? span_of(value) : span_trim(skip_byte_order_mark(buf_span(&text)), "\r\n");
    CK_RV code = CKR_PIN_LEN_RANGE; /* a token may count an empty one as a wrong try */
    if (pin.n)
        code = k->module->C_Login(k->session, CKU_USER, (CK_UTF8CHAR *)pin.at, pin.n);
    if (text.at)
        sodium_memzero(text.at, text.n);
    buf_free(&text);
    return code == CKR_USER_ALREADY_LOGGED_IN ? OK : tell(code, "log in", err);
}

/* The one P-256 key of this class that has the URI's label, and `id` or else the URI's. */
static status find_key(token_key *k, CK_OBJECT_CLASS class, const CK_ATTRIBUTE *id,
                       CK_OBJECT_HANDLE *out, diag *err)
{
    uint8_t curve[] = {6, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7}; /* its OID, in DER */
    CK_ATTRIBUTE wanted[4] = {{CKA_CLASS, &class, sizeof class},
                              {CKA_EC_PARAMS, curve, sizeof curve}};
    const CK_ATTRIBUTE *given[] = {id ? id : p11_kit_uri_get_attribute(k->uri, CKA_ID),
                                   id ? NULL : p11_kit_uri_get_attribute(k->uri, CKA_LABEL)};
    CK_ULONG n_wanted = 2, n = 0;
    for (size_t i = 0; i < COUNT_OF(given); i++)
        if (given[i])
            wanted[n_wanted++] = *given[i];
    CK_OBJECT_HANDLE found[2];
    TRY(tell(k->module->C_FindObjectsInit(k->session, wanted, n_wanted), "search", err));
    CK_RV code = k->module->C_FindObjects(k->session, found, COUNT_OF(found), &n);
    k->module->C_FindObjectsFinal(k->session);
    TRY(tell(code, "search", err));
    if (n != 1)
        return diag_set(err, ERR_BAD_INPUT,
                        "the PKCS #11 token has %s %s P-256 key that the URI's `object` and `id` "
                        "match",
                        n ? "more than one" : "no",
                        class == CKO_PRIVATE_KEY ? "private" : "public");
    *out = found[0];
    return OK;
}

/* The two halves of a pair share an id, if they have one. */
static status read_public(token_key *k, p256_public *out, diag *err)
{
    uint8_t id_bytes[MAX_ID_BYTES], wrapped[2 + P256_POINT_BYTES]; /* a DER octet string */
    CK_ATTRIBUTE id = {CKA_ID, id_bytes, sizeof id_bytes};
    CK_ATTRIBUTE point = {CKA_EC_POINT, wrapped, sizeof wrapped};
    CK_OBJECT_HANDLE public = 0;
    TRY(tell(k->module->C_GetAttributeValue(k->session, k->private, &id, 1), "give the key's id",
             err));
    TRY(find_key(k, CKO_PUBLIC_KEY, id.ulValueLen ? &id : NULL, &public, err));
    TRY(tell(k->module->C_GetAttributeValue(k->session, public, &point, 1), "give the public key",
             err));
    if (point.ulValueLen != sizeof wrapped)
        return diag_set(err, ERR_BAD_INPUT, "the PKCS #11 token's public key is no whole point");
    memcpy(out->bytes, wrapped + 2, sizeof out->bytes);
    return OK;
}

status token_open(const char *uri, token_key **out, p256_public *public, diag *err)
{
    token_key *k = *out = mem_new(1, sizeof *k);
    if (!(k->uri = p11_kit_uri_new()))
        abort();
    int code = p11_kit_uri_parse(uri, P11_KIT_URI_FOR_ANY, k->uri);
    if (code != P11_KIT_URI_OK || p11_kit_uri_any_unrecognized(k->uri))
        return diag_set(err, ERR_BAD_INPUT, "the PKCS #11 URI cannot be read: %s",
                        code ? p11_kit_uri_message(code) : "it has an unknown attribute");
    /* It would be taken for part of a path, which messages name. */
    if (strstr(uri, "pin-value=") && !p11_kit_uri_get_pin_value(k->uri))
        return diag_set(
            err, ERR_BAD_INPUT,
            "the PKCS #11 URI cannot be read: after its `?`, attributes are joined by `&`");
    CK_TOKEN_INFO token = {0};
    TRY(load_modules(k, err));
    TRY(open_session(k, &token, err));
    TRY(log_in(k, &token, err));
    TRY(find_key(k, CKO_PRIVATE_KEY, NULL, &k->private, err));
    return read_public(k, public, err);
}

void token_close(token_key *k)
{
    if (!k)
        return;
    if (k->session != CK_INVALID_HANDLE)
        k->module->C_CloseSession(k->session);
    if (k->modules == k->named)
        p11_kit_module_finalize(k->named[0]);
    else if (k->modules)
        p11_kit_modules_finalize_and_release(k->modules);
    if (k->named[0])
        p11_kit_module_release(k->named[0]);
    p11_kit_uri_free(k->uri);
    free(k);
}

status token_sign(token_key *k, digest message, uint8_t signature[TOKEN_SIGNATURE_BYTES], diag *err)
{
    CK_ULONG n = TOKEN_SIGNATURE_BYTES;
    TRY(tell(k->module->C_SignInit(k->session, &(CK_MECHANISM){CKM_ECDSA, NULL, 0}, k->private),
             "sign", err));
    return tell(k->module->C_Sign(k->session, message.bytes, sizeof message.bytes, signature, &n),
                "sign", err);
}

status token_derive(token_key *k, p256_public other, uint8_t secret[P256_SECRET_BYTES], diag *err)
{
    CK_ECDH1_DERIVE_PARAMS ecdh = {CKD_NULL, 0, NULL, sizeof other.bytes, other.bytes};
    CK_OBJECT_CLASS class = CKO_SECRET_KEY;
    CK_KEY_TYPE type = CKK_GENERIC_SECRET;
    CK_ULONG length = P256_SECRET_BYTES;
    CK_BBOOL yes = CK_TRUE, no = CK_FALSE;
    CK_ATTRIBUTE readable[] = {
        {CKA_CLASS, &class, sizeof class},       {CKA_KEY_TYPE, &type, sizeof type},
        {CKA_VALUE_LEN, &length, sizeof length}, {CKA_TOKEN, &no, sizeof no},
        {CKA_SENSITIVE, &no, sizeof no},         {CKA_EXTRACTABLE, &yes, sizeof yes}};
    CK_OBJECT_HANDLE derived = 0;
    TRY(tell(k->module->C_DeriveKey(k->session,
                                    &(CK_MECHANISM){CKM_ECDH1_DERIVE, &ecdh, sizeof ecdh},
                                    k->private, readable, COUNT_OF(readable), &derived),
             "derive a secret from this key", err));
    CK_ATTRIBUTE value = {CKA_VALUE, NULL, P256_SECRET_BYTES};
    value.pValue = secret;
    CK_RV code = k->module->C_GetAttributeValue(k->session, derived, &value, 1);
    k->module->C_DestroyObject(k->session, derived);
    return tell(code, "give the derived secret", err);
}
