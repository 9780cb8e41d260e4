/* What an auditor is handed: bundles, checkpoints, proofs, trust files and keys. */
#include "app/cli/command.h"
#include "audit/record/envelope.h"
#include "audit/verify/trust.h"
#include "audit/verify/verify.h"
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
    switch (input.n / 2 % 3) {
    case 0:
        RUN(log_command, "list", bundle, "--where", "case=4711", "--since", "2026-01-01", form);
        break;
    case 1:
        RUN(log_command, "list", bundle, "--csv");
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
        require(trust_find(&trust, trust.at[i].identity.origin) == &trust.at[i]);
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

/* The whole input is given to each reader. */
void fuzz_checkpoint(span input)
{
    read_checkpoint(input);
    read_trust(input);
    read_proof(input, PROOF_INCLUSION);
    read_proof(input, PROOF_CONSISTENCY);
    read_envelope(input);
    if (span_starts_with(input, span_of(forger_identity()->origin)))
        read_signed(input);
    signing_key key;
    if (span_starts_with(input, span_of("-----")))
        sometimes(accepted(signing_key_read(scratch_file("key.pem", input), &key, &err)));
}
