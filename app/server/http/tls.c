#include "app/server/http/tls.h"

#include <event2/bufferevent_ssl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/file.h"

static status refuse_file(const char *path, const char *what, diag *err)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    return diag_set(err, ERR_BAD_INPUT, "%s %s (OpenSSL: %s)", path, what,
                    reason ? reason : "no reason given");
}

/* OpenSSL would otherwise ask on the terminal. */
static int give_no_passphrase(char *out, int size, int writing, void *was_asked)
{
    (void)out, (void)size, (void)writing;
    *(bool *)was_asked = true;
    return -1;
}

static X509 *next_certificate(BIO *pem)
{
    return PEM_read_bio_X509(pem, NULL, give_no_passphrase, &(bool){false});
}

static status use_chain(SSL_CTX *t, BIO *pem, const char *path, diag *err)
{
    X509 *own = next_certificate(pem);
    if (!own)
        return refuse_file(path, "holds no certificate in PEM", err);
    bool used = SSL_CTX_use_certificate(t, own) == 1;
    X509_free(own);
    for (X509 *issuer; used && (issuer = next_certificate(pem)); X509_free(issuer))
        used = SSL_CTX_add1_chain_cert(t, issuer) == 1;
    if (!used || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return refuse_file(path, "holds a certificate that cannot be used", err);
    return OK;
}

static status use_key(SSL_CTX *t, BIO *pem, const char *path, diag *err)
{
    bool is_encrypted = false;
    EVP_PKEY *key = PEM_read_bio_PrivateKey(pem, NULL, give_no_passphrase, &is_encrypted);
    if (is_encrypted && !key)
        return diag_set(err, ERR_BAD_INPUT,
                        "%s needs a passphrase; take it off with `openssl pkey`", path);
    if (!key)
        return refuse_file(path, "holds no private key in PEM", err);
    bool fits = X509_check_private_key(SSL_CTX_get0_certificate(t), key) == 1 &&
                SSL_CTX_use_PrivateKey(t, key) == 1;
    EVP_PKEY_free(key);
    return fits ? OK : refuse_file(path, "is not the certificate's key", err);
}

static status use_file(SSL_CTX *t, const char *path,
                       status (*use)(SSL_CTX *t, BIO *pem, const char *path, diag *err), diag *err)
{
    buf text = {0};
    status s = file_read(path, TLS_MAX_FILE_BYTES, &text, err);
    if (s == OK) {
        BIO *pem = BIO_new_mem_buf(buf_span(&text).at, (int)text.n);
        s = use(t, pem, path, err);
        BIO_free(pem);
    }
    if (text.n)
        OPENSSL_cleanse(text.at, text.n);
    buf_free(&text);
    ERR_clear_error();
    return s;
}

status tls_identity_open(const char *certificate_path, const char *key_path, tls_identity **out,
                         diag *err)
{
    SSL_CTX *t = SSL_CTX_new(TLS_server_method());
    if (!t)
        return diag_set(err, ERR_UNAVAILABLE, "OpenSSL cannot set up TLS");
    if (SSL_CTX_get_min_proto_version(t) < TLS1_2_VERSION) /* the system may ask for more */
        SSL_CTX_set_min_proto_version(t, TLS1_2_VERSION);
    SSL_CTX_set_options(t, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE);
    /* Never partial writes: libevent goes on to its next piece after any write that succeeds. */
    SSL_CTX_set_mode(t, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(t, SSL_SESS_CACHE_OFF); /* tickets cost the server nothing */
    status s = use_file(t, certificate_path, use_chain, err);
    if (s == OK)
        s = use_file(t, key_path, use_key, err);
    if (s != OK)
        tls_identity_free(t);
    *out = s == OK ? t : NULL;
    return s;
}

void tls_identity_free(tls_identity *t)
{
    SSL_CTX_free(t);
}

struct bufferevent *tls_socket_new(tls_identity *t, struct event_base *base, int fd)
{
    SSL *session = SSL_new(t);
    if (!session)
        return NULL;
    return bufferevent_openssl_socket_new(base, fd, session, BUFFEREVENT_SSL_ACCEPTING,
                                          BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS);
}

void tls_end_output(struct bufferevent *socket)
{
    SSL *session = bufferevent_openssl_get_ssl(socket);
    if (session && SSL_shutdown(session) < 0)
        ERR_clear_error();
}
