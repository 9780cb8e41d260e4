#include "audit/anchor/witness.h"

#include <inttypes.h>

#include "base/number.h"

enum { HINT_BYTES = 4, TIME_BYTES = 8, LINE_BYTES = HINT_BYTES + TIME_BYTES + SIGNATURE_BYTES };

static const uint64_t LAST_SECOND = 253402300798; /* that a date of four digits can follow */

static bool is_line_of(const witness *w, const signature_line *s)
{
    return w->is_usable && span_is(s->name, w->key_name) &&
           span_starts_with(buf_span(&s->bytes), (span){(const char *)w->hint, HINT_BYTES});
}

/* NEVER_MS if it does not verify. */
static int64_t cosigned_time(const witness *w, const signature_line *s, span text)
{
    if (s->bytes.n != LINE_BYTES)
        return NEVER_MS;
    uint64_t seconds = 0;
    for (size_t i = 0; i < TIME_BYTES; i++)
        seconds = seconds << 8 | (uint8_t)s->bytes.at[HINT_BYTES + i];
    buf message = {0};
    buf_printf(&message, "cosignature/v1\ntime %" PRIu64 "\n", seconds);
    buf_add_span(&message, text);
    bool holds = seconds > 0 && seconds <= LAST_SECOND &&
                 key_verify(&w->key, buf_span(&message),
                            (span){s->bytes.at + HINT_BYTES + TIME_BYTES, SIGNATURE_BYTES});
    buf_free(&message);
    return holds ? ((int64_t)seconds + 1) * 1000 : NEVER_MS;
}

static bool is_blank(const signature_line *s)
{
    static const char zeros[SIGNATURE_BYTES];
    return s->bytes.n >= sizeof zeros &&
           memcmp(s->bytes.at + s->bytes.n - sizeof zeros, zeros, sizeof zeros) == 0;
}

/* A time begins with a zero byte, as a grant or an ECDSA signature never does. */
static bool looks_cosigned(const signature_line *s)
{
    return s->bytes.n >= LINE_BYTES && s->bytes.at[HINT_BYTES] == 0;
}

static status take_line(const quorum *q, const signature_line *s, span text, cosignatures *out,
                        diag *err)
{
    for (size_t i = 0; q && i < quorum_count(q); i++) {
        const witness *w = quorum_witness(q, i);
        if (!is_line_of(w, s))
            continue;
        int64_t ms = cosigned_time(w, s, text);
        if (ms == NEVER_MS)
            return diag_set(err, ERR_CHECK_FAILED,
                            "the cosignature of the witness %s is forged: %s", w->name,
                            is_blank(s) ? "it is all zeros" : "it does not verify");
        out->valid += out->times[i] == NEVER_MS;
        out->times[i] = MIN(out->times[i], ms);
        return OK;
    }
    out->strangers += looks_cosigned(s);
    if (is_blank(s))
        return diag_set(err, ERR_CHECK_FAILED,
                        "the cosignature in the name of %.*s is forged: it is all zeros",
                        (int)MIN(s->name.n, 120), s->name.at);
    return OK;
}

status cosignatures_read(const quorum *q, span note, cosignatures *out, diag *err)
{
    *out = (cosignatures){0};
    for (size_t i = 0; i < COUNT_OF(out->times); i++)
        out->times[i] = NEVER_MS;
    span text, lines;
    if (!note_split(note, &text, &lines))
        return diag_set(err, ERR_CHECK_FAILED, "the checkpoint is malformed");
    status worst = OK;
    for (signature_line s = {0}; note_next_signature(&lines, &s);)
        if (take_line(q, &s, text, out, err) != OK)
            worst = ERR_CHECK_FAILED;
    return worst;
}

void cosignatures_name_missing(const quorum *q, const cosignatures *c, buf *out)
{
    for (size_t i = 0, named = 0; i < quorum_count(q); i++)
        if (c->times[i] == NEVER_MS)
            buf_printf(out, "%s%s", named++ ? ", " : "", quorum_witness(q, i)->name);
}

/* ---- Asking ---- */

static status post(const witness *w, const witness_request *r, uint64_t old_size,
                   http_response *response, diag *err)
{
    hash_list proof = {0};
    if (old_size > 0 && old_size < r->size)
        TRY(r->prove(r->user, old_size, &proof, err));
    buf body = {0};
    proof_write(&body, PROOF_CONSISTENCY, old_size, &proof, note_own_part(r->note));
    span prefix = span_trim(span_of(w->url), "/");
    char *url = str_format("%.*s/add-checkpoint", (int)prefix.n, prefix.at);
    status s =
        party_post(url, "text/plain; charset=utf-8", buf_span(&body), r->cancelled, response, err);
    free(url);
    buf_free(&body);
    return s;
}

static status take_cosignature(const witness *w, span note, span lines, buf *line, diag *err)
{
    span text = {0}, own;
    size_t before = line->n;
    note_split(note, &text, &own);
    for (signature_line s = {0}; note_next_signature(&lines, &s);)
        if (line->n == before && is_line_of(w, &s) && cosigned_time(w, &s, text) != NEVER_MS)
            buf_add_span(line, s.line);
    if (line->n > before)
        return OK;
    return diag_set(err, ERR_UNAVAILABLE,
                    "its answer has no cosignature that verifies under its key, %s", w->key_name);
}

static status forked(const witness_request *r, uint64_t seen, diag *err)
{
    if (seen > r->size)
        return diag_set(err, ERR_CHECK_FAILED,
                        "it has cosigned %" PRIu64 " records of %s, but the store has %" PRIu64
                        ": the log was forked, cut off, or restored from a backup",
                        seen, r->log->origin, r->size);
    return diag_set(err, ERR_CHECK_FAILED,
                    "it has cosigned another history of %s, at %" PRIu64
                    " records: the log was forked or rewritten",
                    r->log->origin, seen);
}

static status read_answer(const witness *w, const witness_request *r, uint64_t old_size,
                          const http_response *response, buf *line, diag *err)
{
    if (response->code == 200)
        return take_cosignature(w, r->note, buf_span(&response->body), line, err);
    /* The first version of the protocol answers 409 to another root at the same size. */
    if (response->code == 422 || (response->code == 409 && old_size == r->size))
        return forked(r, old_size, err);
    if (response->code != 403 && response->code != 404)
        return diag_set(err, ERR_UNAVAILABLE, "it answered with status %d", response->code);
    buf key = {0};
    identity_write(&key, r->log);
    diag_set(err, ERR_UNAVAILABLE,
             "it answered with status %d, so it does not know this log, or its URL is wrong; give "
             "it the log's key, %s",
             response->code, key.at);
    buf_free(&key);
    return ERR_UNAVAILABLE;
}

static status ask(const witness *w, const witness_request *r, buf *line, diag *err)
{
    enum { MOST_TRIES = 3 };
    uint64_t old_size = MIN(r->likely_size, r->size);
    for (int tries = 1;; tries++) {
        http_response response = {0};
        uint64_t seen;
        status s = post(w, r, old_size, &response, err);
        bool is_stale = s == OK && response.code == 409 &&
                        decimal_parse(span_trim(buf_span(&response.body), " \r\n"), &seen) &&
                        seen != old_size;
        if (s == OK && !is_stale)
            s = read_answer(w, r, old_size, &response, line, err);
        http_response_free(&response);
        if (!is_stale)
            return s;
        if (seen > r->size)
            return forked(r, seen, err);
        if (tries == MOST_TRIES)
            return diag_set(err, ERR_UNAVAILABLE, "it names another size of the log each time");
        old_size = seen;
    }
}

status witness_ask(const witness *w, const witness_request *r, buf *line, diag *err)
{
    return ask(w, r, line, err) == OK ? OK : diag_prefix(err, "the witness %s", w->name);
}
