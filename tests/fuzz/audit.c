/* What an auditor is handed: bundles, checkpoints, proofs, trust files and keys. */
#include "app/cli/command.h"
#include "audit/record/envelope.h"
#include "audit/store/content.h"
#include "audit/verify/resume.h"
#include "audit/verify/trust.h"
#include "audit/verify/verify.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "replay/replay.h"
#include "tests/fuzz/forger.h"
#include "tests/fuzz/fuzz.h"

/* ---- Bundles ---- */

/* The parts are forge_bundle's. */
void fuzz_bundle(span input)
{
    const char *bundle = forge_bundle(input), *trust = forger_trust_file();
    const char *form = input.n % 2 ? "--json" : "--";
    sometimes(RUN(verify_command, bundle, "--trust", trust, "--threads", "1", "--report",
                  scratch("report.html"), form));
    switch (input.n / 2 % 4) {
    case 0:
        RUN(log_command, "list", bundle, "--where", "case=4711", "--since", "2026-01-01", form);
        break;
    case 1:
        RUN(log_command, "list", bundle, "--csv");
        RUN(log_command, "list", bundle, "--where", "custom_id=a");
        break;
    case 2:
        scratch_folder("suite");
        RUN(golden_command, "promote", scratch("suite/x.jsonl"), bundle, "--trust", trust);
        break;
    default:
        RUN(log_command, "show", bundle, "--trust", trust, form);
        RUN(log_command, "show", bundle, "--trust", trust, "--report", scratch("case.html"));
    }
}

static void on_result(void *user, const replay_result *result)
{
    (void)user;
    buf text = {0};
    replay_summary first = {.counts.results = 1};
    replay_report_add(&text, &first, result);
    replay_report_end(&text, &first);
    require(is_json(buf_span(&text)));
    require(sometimes(replay_standing_of(result) == REPLAY_MATCHED) ||
            replay_first_reason(result).n);
    buf_free(&text);
}

/* It is kept from one input to the next, and its engine with it. The model's folder is named, so no
 * other is looked for. */
static replayer *tiny_replayer(void)
{
    static const char *folder;
    static replayer *r;
    if (r)
        return r;
    folder = str_copy(prepared("model"));
    engine_config config = {
        .backend = {.device = "cpu", .threads = 1}, .max_batch = 8, .kv_tokens = 512};
    return r = replayer_new(&(replay_config){.engine = config,
                                             .places = {.folders = &folder, .n_folders = 1},
                                             .on_result = on_result});
}

/* The parts are forge_bundle's. Its receipts' jobs run on the tiny model. */
void fuzz_replay(span input)
{
    const char *bundle = forge_bundle(input);
    audit_reader *reader;
    if (!sometimes(accepted(audit_reader_open(&bundle, 1, forger_trust_file(), &reader, &err))))
        return;
    audit_filter all = {0};
    audit_selection *receipts = audit_select(reader, &all);
    const audit_listing *listed;
    audit_receipt *receipt;
    while (accepted(audit_selection_next(receipts, &listed, &err)) && listed)
        if (sometimes(accepted(audit_load(reader, listed->place, &receipt, &err))))
            require_ok(replayer_add(tiny_replayer(), receipt, &err));
    replayer_drain(tiny_replayer());
    audit_selection_free(receipts);
    audit_reader_free(reader);
}

/* ---- Checkpoints, and the other small formats ---- */

static void read_trust(span text)
{
    trust_list trust;
    if (!sometimes(accepted(trust_read(scratch_file("trust.jsonl", text), &trust, &err))))
        return;
    for (size_t i = 0; i < trust.n; i++)
        require(sometimes(trust.at[i].is_root) ||
                trust_find(&trust, trust.at[i].identity.origin) == &trust.at[i]);
    vec_free(&trust);
}

static void read_checkpoint(span note)
{
    log_checkpoint parsed, saved;
    buf tidied = {0};
    sometimes(accepted(checkpoint_open(note, forger_identity(), &parsed, &err)));
    if (accepted(checkpoint_read_file(scratch_file("checkpoint", note), &tidied, &saved, &err)))
        require(checkpoint_parse(buf_span(&tidied), &parsed) &&
                parsed.head.size == saved.head.size);
    buf_free(&tidied);
}

/* A grant holds for one origin, and reads alike from a note and from a response. */
static void read_grants(span note)
{
    log_checkpoint said;
    if (!checkpoint_parse(note, &said))
        return;
    grant_list grants = grants_in_note(note, said.origin);
    if (!sometimes(grants.n > 0))
        return;
    require(grants_in_note(note, "another log").n == 0);
    buf text = {0};
    json_t *audit;
    jw_object(&text, NULL);
    grants_write_member(&text, note);
    jw_object_end(&text);
    require_ok(json_parse(buf_span(&text), 0, &audit, &err));
    require(grants_in_member(audit, said.origin).n == grants.n);
    json_decref(audit);
    buf_free(&text);
}

/* The text of a note is signed, and read as a checkpoint and as a key's cut-off. */
static void read_signed(span text)
{
    buf note = {0}, line = {0};
    note_sign(&note, text, forger_identity(), forger_key());
    read_checkpoint(buf_span(&note));
    trust_write_line(&line, forger_identity(), span_of(""));
    trust_write_line(&line, forger_identity(), buf_span(&note));
    read_trust(buf_span(&line));
    buf_free(&note);
    buf_free(&line);
}

/* A proof has one spelling, and any size of tree may be claimed for it. */
static void read_proof(span text, proof_kind kind)
{
    const char *copy = temporary(mem_copy(text.at, text.n)), *gap = strstr(copy, "\n\n");
    const char *digits = strchr(copy, ' ');
    if (!gap || !digits)
        return;
    uint64_t number = strtoull(digits, NULL, 10);
    span note = {gap + 2, text.n - (size_t)(gap + 2 - copy)};
    hash_list proof;
    log_checkpoint latest;
    if (!sometimes(proof_parse(text, kind, number, note, &proof)) ||
        !checkpoint_parse(note, &latest))
        return;
    buf again = {0};
    proof_write(&again, kind, number, &proof, note);
    require(span_equal(buf_span(&again), text));
    buf_free(&again);
    (void)!inclusion_holds(latest.head.root, number, latest.head, &proof);
    (void)!consistency_holds((tree_head){number, latest.head.root}, latest.head, &proof);
}

static void read_envelope(span text)
{
    record r;
    if (sometimes(accepted(record_read(text, NULL, &r, &err))))
        record_free(&r);
    require(!accepted(record_read(text, &forger_key()->public, &r, &err)));
}

static bool decodes(span stored, const secret_key *key, const span *expected)
{
    buf opening = {0};
    bool sound = accepted(content_decode(stored, "request", key, &opening, &err));
    require(opening.n <= stored.n * COMPRESSION_MAX_RATIO);
    require(!expected || (sound && span_equal(buf_span(&opening), *expected)));
    buf_free(&opening);
    return sound;
}

/* As a store's bytes, bare and inside encryption; and as content to compress. */
static void read_stored(span bytes)
{
    const secret_key key = {{1}};
    buf sealed = {0}, compressed = {0};
    content_encrypt("0123456789abcdef", "rcpt-1", &key, bytes, &sealed);
    bool bare = decodes(bytes, &key, NULL), inside = decodes(buf_span(&sealed), &key, NULL);
    require(content_is_encrypted(bytes) || bare == inside);
    sometimes(!bare);
    content_compress("request", bytes, &compressed);
    if (sometimes(compressed.n > 0))
        decodes(buf_span(&compressed), &key, &bytes);
    buf delta = {0}, back = {0};
    accepted(content_apply_delta(bytes, bytes, "request", &back, &err));
    buf_truncate(&back, 0);
    if (compressed.n && bytes.n <= DELTA_BASE_BYTES)
        content_make_delta("request", bytes, bytes, 1, &delta);
    if (delta.n) {
        require_ok(
            content_apply_delta(buf_span(&delta), buf_span(&compressed), "request", &back, &err));
        require(span_equal(buf_span(&back), bytes));
    }
    buf_free(&delta);
    buf_free(&back);
    buf_free(&sealed);
    buf_free(&compressed);
}

static void read_resume_file(span text)
{
    json_t *stores;
    verified_store store;
    if (sometimes(accepted(resume_read(scratch_file("verified.json", text), &stores, &err)))) {
        resume_get(stores, "/no store", &store);
        history h = history_new();
        if (sometimes(store.logs.n > 0))
            history_restore(&h, store.history);
        history_free(&h);
        verified_store_free(&store);
    }
    json_decref(stores);
}

static void check_posting(void *self, posting entry)
{
    (void)self;
    require(entry.seq >= 1 && entry.seq <= RUN_RECORDS);
}

/* As the only cell of a search index, between the zeros that a cell has. */
static void read_cell(span entries)
{
    enum { LEAD_BYTES = 1024, CELL_BYTES = 8700 };
    static sql *db;
    if (!db) {
        require_ok(sql_open(":memory:", SQLITE_OPEN_READWRITE, &db, &err));
        sql_script(db, "CREATE TABLE index_cells (cell INTEGER PRIMARY KEY, bytes BLOB)");
    }
    char cell[CELL_BYTES] = {0};
    memcpy(cell + LEAD_BYTES, entries.at, MIN(entries.n, sizeof cell - LEAD_BYTES));
    sql_run(db, "REPLACE INTO index_cells VALUES (0, ?)", "b", (span){cell, sizeof cell});
    seq_range all = {0, RUN_RECORDS};
    if (!sometimes(accepted(postings_visit(db, 1, all, check_posting, NULL, &err))))
        return;
    require_ok(postings_sweep(db, 1, &(seq_list){&(uint64_t){1}, .n = 1}, &err));
    require_ok(postings_visit(db, 1, all, check_posting, NULL, &err));
}

/* The whole input is given to each reader. */
void fuzz_checkpoint(span input)
{
    read_checkpoint(input);
    read_grants(input);
    read_trust(input);
    read_proof(input, PROOF_INCLUSION);
    read_proof(input, PROOF_CONSISTENCY);
    read_envelope(input);
    read_stored(input);
    read_resume_file(input);
    read_cell(input);
    if (span_starts_with(input, span_of(forger_identity()->origin)))
        read_signed(input);
    signing_key key;
    if (span_starts_with(input, span_of("-----")))
        sometimes(accepted(signing_key_read(scratch_file("key.pem", input), &key, &err)));
}
