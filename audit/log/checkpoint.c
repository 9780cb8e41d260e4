#include "audit/log/checkpoint.h"

#include <inttypes.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/number.h"

#define SIGNATURE_MARK "\xe2\x80\x94 " /* an em dash */

/* Takes one line off the front of `rest`. False if no newline is left. */
static bool take_line(span *rest, span *line)
{
    const char *end = rest->n ? memchr(rest->at, '\n', rest->n) : NULL;
    if (!end)
        return false;
    *line = (span){rest->at, (size_t)(end - rest->at)};
    *rest = (span){end + 1, rest->n - line->n - 1};
    return true;
}

static void add_hash_line(buf *out, digest d)
{
    base64_encode(out, (span){(const char *)d.bytes, sizeof d.bytes});
    buf_add_char(out, '\n');
}

static bool read_hash(span line, digest *out)
{
    buf bytes = {0};
    bool ok = base64_decode(&bytes, line) && bytes.n == sizeof out->bytes;
    if (ok)
        memcpy(out->bytes, bytes.at, bytes.n);
    buf_free(&bytes);
    return ok;
}

void note_add_signature(buf *note, const char *name, span hinted)
{
    buf_printf(note, SIGNATURE_MARK "%s ", name);
    base64_encode(note, hinted);
    buf_add_char(note, '\n');
}

void note_sign(buf *note, span text, const log_identity *identity, const signing_key *key)
{
    uint8_t hinted[sizeof identity->hint + SIGNATURE_BYTES];
    memcpy(hinted, identity->hint, sizeof identity->hint);
    key_sign(key, text, hinted + sizeof identity->hint);
    buf_add_span(note, text);
    buf_add_char(note, '\n');
    note_add_signature(note, identity->origin, (span){(const char *)hinted, sizeof hinted});
}

/* The signatures follow the last empty line. */
bool note_split(span note, span *text, span *signatures)
{
    if (note.n > NOTE_MAX_BYTES)
        return false;
    for (size_t end = note.n; end >= 2; end--)
        if (note.at[end - 1] == '\n' && note.at[end - 2] == '\n') {
            *text = (span){note.at, end - 1};
            *signatures = (span){note.at + end, note.n - end};
            return true;
        }
    return false;
}

span note_own_part(span note)
{
    span text, rest, first;
    bool is_note = note_split(note, &text, &rest) && take_line(&rest, &first);
    return (span){note.at, is_note ? note.n - rest.n : 0};
}

bool note_next_signature(span *signatures, signature_line *out)
{
    const span mark = span_of(SIGNATURE_MARK);
    for (span line; take_line(signatures, &line);) {
        const char *gap =
            span_starts_with(line, mark) ? memchr(line.at + mark.n, ' ', line.n - mark.n) : NULL;
        buf_truncate(&out->bytes, 0);
        if (!gap ||
            !base64_decode(&out->bytes, (span){gap + 1, line.n - (size_t)(gap + 1 - line.at)}))
            continue;
        out->line = (span){line.at, line.n + 1};
        out->name = (span){line.at + mark.n, (size_t)(gap - line.at) - mark.n};
        return true;
    }
    buf_free(&out->bytes);
    return false;
}

static note_signature check_signature_line(span line, span text, const log_identity *identity)
{
    const size_t n_hint = sizeof identity->hint;
    buf name = {0}, hinted = {0};
    buf_printf(&name, SIGNATURE_MARK "%s ", identity->origin);
    note_signature found = NOTE_OTHER_KEY;
    if (span_starts_with(line, buf_span(&name)) &&
        base64_decode(&hinted, (span){line.at + name.n, line.n - name.n}) &&
        span_starts_with(buf_span(&hinted), (span){(const char *)identity->hint, n_hint})) {
        span signature = {hinted.at + n_hint, hinted.n - n_hint};
        found = key_verify(&identity->key, text, signature) ? NOTE_SIGNED : NOTE_FORGED;
    }
    buf_free(&name);
    buf_free(&hinted);
    return found;
}

note_signature note_verify(span note, const log_identity *identity)
{
    span text, signatures, line;
    if (!note_split(note, &text, &signatures))
        return NOTE_FORGED;
    note_signature found = NOTE_OTHER_KEY;
    while (take_line(&signatures, &line)) {
        if (!span_starts_with(line, span_of(SIGNATURE_MARK)))
            return NOTE_FORGED;
        if (found == NOTE_OTHER_KEY)
            found = check_signature_line(line, text, identity);
    }
    return signatures.n ? NOTE_FORGED : found;
}

void checkpoint_sign(buf *note, tree_head head, const log_identity *identity,
                     const signing_key *key)
{
    buf text = {0};
    buf_printf(&text, "%s\n%" PRIu64 "\n", identity->origin, head.size);
    add_hash_line(&text, head.root);
    note_sign(note, buf_span(&text), identity, key);
    buf_free(&text);
}

bool checkpoint_parse(span note, log_checkpoint *out)
{
    span text, signatures, origin, size, root;
    *out = (log_checkpoint){0};
    if (!note_split(note, &text, &signatures) || !take_line(&text, &origin) ||
        !take_line(&text, &size) || !take_line(&text, &root) || !origin_is_valid(origin))
        return false;
    memcpy(out->origin, origin.at, origin.n);
    return decimal_parse(size, &out->head.size) && (size.n == 1 || size.at[0] != '0') &&
           read_hash(root, &out->head.root);
}

status checkpoint_open(span note, const log_identity *identity, log_checkpoint *out, diag *err)
{
    if (!checkpoint_parse(note, out))
        return diag_set(err, ERR_CHECK_FAILED, "the checkpoint is malformed");
    if (strcmp(out->origin, identity->origin) != 0)
        return diag_set(err, ERR_CHECK_FAILED, "the checkpoint is of another log, %s", out->origin);
    note_signature found = note_verify(note, identity);
    if (found == NOTE_OTHER_KEY)
        return diag_set(err, ERR_CHECK_FAILED,
                        "the checkpoint is signed with another key than the log's (%s)",
                        identity->key.id);
    if (found == NOTE_FORGED)
        return diag_set(err, ERR_CHECK_FAILED,
                        "the checkpoint's signature does not match: it was changed after signing");
    return OK;
}

static void add_tidied(buf *note, span saved)
{
    saved = span_trim(skip_byte_order_mark(saved), " \r\n");
    for (size_t i = 0; i < saved.n; i++) {
        /* A copy from a terminal has spaces at the ends of its lines. */
        while (saved.at[i] == '\n' && note->at[note->n - 1] == ' ')
            buf_truncate(note, note->n - 1);
        if (saved.at[i] != '\r')
            buf_add_char(note, saved.at[i]);
    }
    buf_add_char(note, '\n');
}

status checkpoint_read_file(const char *path, buf *note, log_checkpoint *out, diag *err)
{
    buf saved = {0};
    size_t start = note->n;
    status s = file_read_text(path, NOTE_MAX_BYTES, &saved, err);
    add_tidied(note, s == OK ? buf_span(&saved) : span_of(""));
    buf_free(&saved);
    const char *gap = strstr(note->at + start, "\n\n");
    if (s == OK && gap && strstr(gap + 1, "\n\n"))
        return diag_set(err, ERR_BAD_INPUT,
                        "%s holds more than one checkpoint, or blank lines within one; keep each "
                        "in its own file, as it was printed",
                        path);
    if (s == OK && !checkpoint_parse((span){note->at + start, note->n - start}, out))
        return diag_set(err, ERR_BAD_INPUT,
                        "%s is not a checkpoint, as `verbatim log checkpoint` prints one", path);
    return s;
}

static void add_proof_header(buf *out, proof_kind kind, uint64_t number)
{
    buf_printf(out, "%s %" PRIu64 "\n",
               kind == PROOF_INCLUSION ? "c2sp.org/tlog-proof@v1\nindex" : "old", number);
}

void proof_write(buf *out, proof_kind kind, uint64_t number, const hash_list *proof, span note)
{
    add_proof_header(out, kind, number);
    for (size_t i = 0; i < proof->n; i++)
        add_hash_line(out, proof->at[i]);
    buf_add_char(out, '\n');
    buf_add_span(out, note);
}

/* Either may have gained a witness's line since. */
static bool is_same_checkpoint(span a, span b)
{
    span own = note_own_part(a);
    return own.n && span_equal(own, note_own_part(b));
}

static bool read_hashes(span rest, span note, hash_list *proof)
{
    span line;
    for (proof->n = 0; take_line(&rest, &line); proof->n++) {
        if (line.n == 0)
            return is_same_checkpoint(rest, note);
        if (proof->n == COUNT_OF(proof->at) || !read_hash(line, &proof->at[proof->n]))
            return false;
    }
    return false;
}

bool proof_parse(span text, proof_kind kind, uint64_t number, span note, hash_list *proof)
{
    buf header = {0};
    add_proof_header(&header, kind, number);
    bool ok = span_starts_with(text, buf_span(&header)) &&
              read_hashes((span){text.at + header.n, text.n - header.n}, note, proof);
    buf_free(&header);
    return ok;
}
