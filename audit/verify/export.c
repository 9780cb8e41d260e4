#include "audit/verify/export.h"

#include <stdio.h>

#include "audit/verify/bundle.h"
#include "audit/verify/reader_state.h"
#include "audit/verify/source_anchors.h"
#include "base/file.h"
#include "base/json_read.h"

/* What goes into the bundle from one log. */
typedef struct {
    source *src;
    int64_t log;
    VEC(uint64_t) records, old_sizes;
} part;

struct bundle_writer {
    audit_reader *reader;
    VEC(part) parts;
};

bundle_writer *bundle_writer_new(audit_reader *reader)
{
    bundle_writer *b = mem_new(1, sizeof *b);
    b->reader = reader;
    return b;
}

void bundle_writer_free(bundle_writer *b)
{
    if (!b)
        return;
    for (size_t i = 0; i < b->parts.n; i++) {
        vec_free(&b->parts.at[i].records);
        vec_free(&b->parts.at[i].old_sizes);
    }
    vec_free(&b->parts);
    free(b);
}

static void add_record(bundle_writer *b, source *src, record_place place)
{
    size_t i = 0;
    while (i < b->parts.n && (b->parts.at[i].src != src || b->parts.at[i].log != place.log))
        i++;
    if (i == b->parts.n)
        vec_push(&b->parts, (part){.src = src, .log = place.log});
    vec_push(&b->parts.at[i].records, place.index);
}

static void add_linked(bundle_writer *b, source *src, int64_t log, const json_t *predicate,
                       const char *name)
{
    record_place place = {.log = log};
    if (json_decimal(json_member(predicate, name), &place.index))
        add_record(b, src, place);
}

status bundle_add(bundle_writer *b, audit_place place, audit_receipt **receipt, diag *err)
{
    source *src = b->reader->sources.at[place.source];
    TRY(audit_load(b->reader, place, receipt, err));
    const audit_receipt *r = *receipt;
    if (r->obstacle == RECEIPT_ERASED && src->erased_later) {
        diag_set(
            err, ERR_UNAVAILABLE,
            "%s was erased after %s was made, and a bundle must prove that from the log; leave "
            "it out, or export from the store or a later backup",
            r->id, src->path);
        audit_receipt_free(*receipt);
        *receipt = NULL;
        return ERR_UNAVAILABLE;
    }
    add_record(b, src, place_in_source(place));
    add_linked(b, src, place.log, r->predicate, "admitted");
    add_linked(b, src, place.log, r->admitted, "start");
    add_linked(b, src, place.log, r->admitted, "policy_file");
    if (r->obstacle == RECEIPT_ERASED)
        add_record(b, src, src->erasure_place);
    return OK;
}

static status prove_from(bundle_writer *b, span note, log_checkpoint held, diag *err)
{
    for (size_t i = 0; i < b->parts.n; i++) {
        part *p = &b->parts.at[i];
        const log_identity *identity = &p->src->logs.at[p->log].identity;
        if (strcmp(identity->origin, held.origin) != 0)
            continue;
        TRY(checkpoint_open(note, identity, &held, err));
        TRY(source_check_extends(p->src, p->log, held.head, err));
        vec_push(&p->old_sizes, held.head.size);
        return OK;
    }
    return diag_set(err, ERR_BAD_INPUT, "none of these receipts is in its log, %s", held.origin);
}

status bundle_prove_from(bundle_writer *b, const char *checkpoint_file, diag *err)
{
    buf note = {0};
    log_checkpoint held;
    status s = checkpoint_read_file(checkpoint_file, &note, &held, err);
    if (s == OK && (s = prove_from(b, buf_span(&note), held, err)) != OK)
        diag_prefix(err, "%s", checkpoint_file);
    buf_free(&note);
    return s;
}

static status write_part(path_text path, span bytes, diag *err)
{
    TRY(make_folders_for(path.text, 0700, err));
    return file_overwrite(path.text, bytes, MODE_PRIVATE, err);
}

static status write_proof(const part *p, const char *folder, proof_kind kind, uint64_t number,
                          diag *err)
{
    hash_list proof;
    buf text = {0};
    TRY(p->src->methods->proof(p->src, p->log, kind, number, &proof, err));
    proof_write(&text, kind, number, &proof, buf_span(&p->src->logs.at[p->log].note));
    status s = write_part(bundle_proof_path(folder, kind, number), buf_span(&text), err);
    buf_free(&text);
    return s;
}

static status write_opening(const part *p, const char *folder, const record *r, const subject *s,
                            diag *err)
{
    buf bytes = {0};
    span content;
    record_place place = {p->log, r->index};
    status got = source_content(p->src, place, r, s, &bytes, &content, err);
    if (source_blame(p->src, place, got, err) == OK && content.at)
        got = write_part(bundle_opening_path(folder, s->digest), buf_span(&bytes), err);
    buf_free(&bytes);
    return got;
}

static status write_record(const part *p, const char *folder, uint64_t index, diag *err)
{
    buf envelope = {0};
    record r;
    status s = source_read_verified(p->src, (record_place){p->log, index}, &envelope, &r, err);
    if (s == OK)
        s = write_part(bundle_record_path(folder, index), buf_span(&envelope), err);
    for (size_t i = 0; s == OK && i < r.n_subjects; i++)
        if (!record_inherits(&r, &r.subjects[i]))
            s = write_opening(p, folder, &r, &r.subjects[i], err);
    record_free(&r);
    buf_free(&envelope);
    return s;
}

/* A consistency proof ties it to the bundle's checkpoint, and so to each record below its size. */
static status write_anchor(part *p, const char *folder, uint64_t size, diag *err)
{
    anchor a = {0};
    status s = source_read_anchor(p->src, p->log, size, &a, err);
    if (s == OK)
        s = write_part(bundle_anchor_path(folder, size, ""), buf_span(&a.note), err);
    if (s == OK && a.stamp.n)
        s = write_part(bundle_anchor_path(folder, size, STAMP_ENDING), buf_span(&a.stamp), err);
    vec_push(&p->old_sizes, size);
    anchor_free(&a);
    return s;
}

static status write_anchors(part *p, const char *folder, diag *err)
{
    anchor_sizes sizes = {0};
    status s = OK;
    for (size_t i = 0; s == OK && i < (p->src->is_bundle ? 1 : p->records.n); i++)
        s = source_anchors_around(p->src, (record_place){p->log, p->records.at[i]}, &sizes, err);
    anchor_sizes_tidy(&sizes);
    for (size_t i = 0; s == OK && i < sizes.n; i++)
        s = write_anchor(p, folder, sizes.at[i], err);
    vec_free(&sizes);
    return s;
}

static status write_log(part *p, const char *folder, diag *err)
{
    p->records.n = sort_distinct(p->records.at, p->records.n);
    for (size_t i = 0; i < p->records.n; i++)
        TRY(write_record(p, folder, p->records.at[i], err));
    /* Reading records may move a live store's checkpoint on. Making proofs does not. */
    const source_log *log = &p->src->logs.at[p->log];
    for (size_t i = 0; i < p->records.n; i++)
        TRY(write_proof(p, folder, PROOF_INCLUSION, p->records.at[i], err));
    TRY(write_anchors(p, folder, err));
    if (log->trusted && log->trusted->retired)
        vec_push(&p->old_sizes, log->trusted->until.size);
    for (size_t i = 0; i < p->old_sizes.n; i++)
        if (p->old_sizes.at[i] < log->head.size)
            TRY(write_proof(p, folder, PROOF_CONSISTENCY, p->old_sizes.at[i], err));
    return write_part(path_format("%s/checkpoint", folder), buf_span(&log->note), err);
}

static const char bundle_readme[] =
    "This folder is a Verbatim bundle: signed receipts of a language model's answers.\n"
    "It may have events too, which are the application's own statements.\n"
    "\n"
    "  records/N.json    record N of the log: an in-toto statement in a DSSE envelope\n"
    "  openings/HEX      what a record is about (request, output, policy file and more),\n"
    "                    after a label line and a salt line; HEX is the file's SHA-256\n"
    "  proofs/N          the RFC 6962 proof that record N is in the log\n"
    "  checkpoint        the log's size and root, as a signed note\n"
    "  anchors/SIZE      if the log is anchored: an earlier checkpoint, with any witnesses'\n"
    "                    cosignatures; SIZE.tsr is an RFC 3161 timestamp of its first five lines\n"
    "  consistency/SIZE  for those, or if asked for: the proof that the log only grew from that "
    "size\n"
    "  model/            if asked for: the model\n"
    "  log-1/, log-2/    if the receipts come from several logs: all of that, for each\n"
    "  format            the version of this layout\n"
    "\n"
    "It holds no key, on purpose. Get the trust file from the operator, by a way that you trust.\n"
    "\n"
    "  verbatim verify FOLDER --trust trust.jsonl     who signed it, and that nothing changed\n"
    "  verbatim log show FOLDER --trust trust.jsonl   what was asked and answered\n"
    "  verbatim replay FOLDER --trust trust.jsonl     that the model gives these very answers\n"
    "\n"
    "To check by hand, with OpenSSL 3 and jq, run this in the folder that has the checkpoint, "
    "with\n"
    "TRUST set to the trust file's full path:\n"
    "\n"
    "    t=$(mktemp -d)\n"
    "    jq -r --arg log \"$(head -n 1 checkpoint)\" 'select(.origin == $log).vkey' \"$TRUST\" |\n"
    "        head -n 1 | cut -d + -f 3- | base64 -d | tail -c 32 > \"$t/raw\"\n"
    "    { echo MCowBQYDK2VwAyEA | base64 -d; cat \"$t/raw\"; } > \"$t/key\"\n"
    "    for record in records/*.json; do\n"
    "        jq -r .payload \"$record\" | base64 -d > \"$t/payload\"\n"
    "        jq -r '.signatures[0].sig' \"$record\" | base64 -d > \"$t/signature\"\n"
    "        { printf 'DSSEv1 28 application/vnd.in-toto+json %d ' \"$(wc -c < \"$t/payload\")\"\n"
    "          cat \"$t/payload\"; } > \"$t/signed\"\n"
    "        openssl pkeyutl -verify -pubin -keyform DER -inkey \"$t/key\" -rawin \\\n"
    "            -in \"$t/signed\" -sigfile \"$t/signature\"\n"
    "        jq -r '.subject[].digest.sha256 | \"\\(.)  openings/\\(.)\"' \"$t/payload\" | "
    "sha256sum -c\n"
    "    done\n"
    "\n"
    "The openings of an erased receipt are gone, and an erasure record here lists its id.\n"
    "Verbatim's docs/guides/outside-verifiers.md goes on to the checkpoint and the proofs.\n";

status bundle_write(bundle_writer *b, const char *folder, diag *err)
{
    for (size_t i = 0; i < b->parts.n; i++) {
        path_text own = path_format("%s/log-%zu", folder, i + 1);
        TRY(write_log(&b->parts.at[i], b->parts.n == 1 ? folder : own.text, err));
    }
    char format[16];
    snprintf(format, sizeof format, "%d\n", BUNDLE_FORMAT);
    TRY(write_part(path_format("%s/format", folder), span_of(format), err));
    return write_part(path_format("%s/README.txt", folder), span_of(bundle_readme), err);
}
