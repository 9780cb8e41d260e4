/* Stores for tests, filled through the real writer with made-up requests. */
#pragma once

#include <semaphore.h>

#include "audit/store/upkeep.h"
#include "audit/store/writer.h"
#include "audit/verify/reader.h"
#include "audit/verify/verify.h"
#include "base/random.h"
#include "tests/support/support.h"

/* Each member may be NULL, for a default. */
typedef struct {
    const char *text; /* goes into every opening */
    const char *context, *policy, *policy_content, *model, *mode, *ending;
    const char *parts; /* more members of `model`, each after a comma */
} question;

/* One request on its way. It must not move until it has ended. */
typedef struct {
    question question;
    audit_request *request;
    char id[RECEIPT_ID_MAX_BYTES + 1];
    sem_t settled;
    diag failure;
    digest envelope; /* of the last record that became durable */
    salt request_salt, output_salt;
} exchange;

/* These assert nothing, so a forked child may call them. Each `send` is followed by one `wait`. */
void send_admission(audit_writer *w, question q, exchange *x);
void send_result(audit_writer *w, exchange *x);
void send_event(audit_writer *w, question q, exchange *x); /* it has an id once it is durable */
void send_probe(audit_writer *w, exchange *x);
status wait_for_record(exchange *x, diag *err);
status try_answer(audit_writer *w, question q, exchange *x, diag *err);
upkeep_options upkeep_of(const char *folder);

/* Appends random letters, which compress by half. */
void add_noise(buf *text, rng *random, int n);

/* The rest assert that they succeed. */

/* Makes a content key and names a key store, which all that is here uses from then on. */
void use_content_keys(void);
extern key_options fixture_keys;

audit_writer *open_writer(const char *folder);
exchange answer(audit_writer *w, question q);
exchange sign_event(audit_writer *w, question q);
void rotate_key(const char *folder);
void erase_receipt(const char *folder, const char *id);

/* Each writes a scratch file with this name, as the store is now, and returns its path. */
const char *save_trust(const char *folder, const char *name);
const char *save_checkpoint(const char *folder, const char *name);

/* Every receipt, with a consistency proof from `checkpoint_file` unless that is NULL. */
const char *export_all(const char *folder, const char *name, const char *checkpoint_file);

void run_sql(const char *folder, const char *statements);
int64_t query_sql(const char *folder, const char *query);
bool folder_holds(const char *folder, const char *text);
/* How many of the search index's terms are anywhere in the folder's files. */
size_t count_terms_in_files(const char *folder, const uint64_t *terms, size_t n);

/* Answers many at once. The i-th has the context that `context_of` gives, which this frees, and the
 * policy "p@1", or "rare@1" if i is a multiple of 97. */
void answer_cases(audit_writer *w, size_t first, size_t n, char *(*context_of)(size_t i));

/* The ids that the filter selects, each followed by a space; then, if any were erased, that count.
 * With `sample`, only so many, drawn with `seed`. The caller frees it. */
char *selected_ids(const char *path, audit_filter filter, uint64_t sample, uint64_t seed);

/* What to verify. The files may be NULL. */
typedef struct {
    const char *path, *trust, *checkpoint, *resume;
} target;

audit_report *report_on(target t);
/* Returns the number of receipts. */
uint64_t assert_verifies(target t);
/* That the check fails, with a finding that holds `words`. */
void assert_caught(target t, check c, const char *words);

/* Selects and loads one receipt. */
status load_receipt(target t, const char *id, audit_receipt **out, diag *err);
void assert_loads(target t, const char *id, const char *ending, receipt_obstacle obstacle);
