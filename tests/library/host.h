/* What the library's tests do as its host. Each runs in a folder that has `model` and `store`. */
#pragma once

#include "base/json_read.h"
#include "library/verbatim.h"
#include "tests/support/support.h"

#define SAMPLED "\"max_tokens\":12,\"ignore_eos\":true,\"temperature\":0.7,\"top_p\":0.9"
#define WHOLE "{\"prompt\":\"MARKED\"," SAMPLED ",\"seed\":1}"
#define STREAM "{\"prompt\":\"MARKED\"," SAMPLED ",\"seed\":1,\"stream\":true}"

/* Both expect a `char *error` in scope. */
#define succeeds(call) ck_assert_msg((call) == VERBATIM_OK && !error, "%s: %s", #call, error)
#define fails(call, status, words) expect_error((call), &error, (status), (words))

void set_up(void);
void tear_down(void);

/* Parses a string that the library gave, and frees it. */
json_t *take(char *text);

void expect_error(int got, char **error, int wanted, const char *words);

/* What the program prints for these arguments, less its last newline. The caller frees it. */
char *program_says(const char *arguments);

void save(const char *name, char *text);
verbatim_model *open_model(void);
verbatim_request *submit(verbatim_model *model, const char *body);

/* The messages that are left, one a line. Releases the request. */
char *read_to_end(verbatim_request *request);

char *answer_once(const char *body);
const char *of_choice(const json_t *message, const char *key);
void expect_receipts(const char *status_name, int count);
