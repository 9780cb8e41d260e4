/* What every Check program shares: main(), and the places where its data lives. */
#pragma once

#include <check.h>
#include <stdbool.h>

#include "base/diag.h"

/* Each test file defines this. */
void add_tests(TCase *tests);

/* Returned paths last until the test ends. */

/* A path inside the source tree. */
const char *source_path(const char *relative);

/* A path inside ../shared, or NULL after saying that what needs it is skipped. Call it in
 * add_tests, and register the test only if the data is there. */
const char *shared_path(const char *relative);

/* A path inside an empty folder of this test's own, which is removed afterwards. */
const char *scratch_path(const char *relative);

/* Whether tools/soak asked for the full-size form of each test. */
bool soaking(void);

/* Whether a long test should run its short form: in plain tools/test, and under the sanitizers. */
bool brief(void);

/* Both expect a `diag err` in scope. */
#define assert_ok(call) ck_assert_msg((call) == OK, "%s: %s", #call, err.message)
#define assert_fails(call, code, words) check_failure((call), &err, (code), (words), __LINE__)
void check_failure(status got, const diag *err, status code, const char *words, int line);
