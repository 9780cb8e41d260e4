#include "tests/support/support.h"

#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"

static char *scratch_root;
static VEC(char *) paths;

static const char *kept(char *path)
{
    vec_push(&paths, path);
    return path;
}

const char *source_path(const char *relative)
{
    return kept(str_format("%s/%s", SOURCE_ROOT, relative));
}

const char *shared_path(const char *relative)
{
    const char *path = kept(str_format("%s/../shared/%s", SOURCE_ROOT, relative));
    if (access(path, R_OK) == 0)
        return path;
    printf("skipped: the tests that read ../shared/%s, which is absent\n", relative);
    fflush(stdout);
    return NULL;
}

const char *scratch_path(const char *relative)
{
    diag err;

    assert_ok(make_folders(scratch_root, 0700, &err));
    return kept(str_format("%s/%s", scratch_root, relative));
}

bool soaking(void)
{
    return getenv("VERBATIM_SOAK") != NULL;
}

bool brief(void)
{
    return getenv("VERBATIM_BRIEF") != NULL;
}

void check_failure(status got, const diag *err, status code, const char *words, int line)
{
    ck_assert_msg(got != OK, "line %d: it succeeded, but should fail with \"%s\"", line, words);
    ck_assert_msg(got == code && strstr(err->message, words),
                  "line %d: got status %d \"%s\", want status %d with \"%s\"", line, got,
                  err->message, code, words);
}

static void remove_scratch(void)
{
    diag err;
    assert_ok(remove_tree(scratch_root, &err));
}

int main(int argc, char **argv)
{
    (void)argc;
    const char *temporary = getenv("TMPDIR");
    scratch_root = str_format("%s/verbatim-test-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(scratch_root)) {
        perror(scratch_root);
        return 1;
    }
    Suite *suite = suite_create(argv[0]);
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, soaking() ? 3600 : 600);
    tcase_add_checked_fixture(tests, remove_scratch, NULL);
    add_tests(tests);
    suite_add_tcase(suite, tests);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failures = srunner_ntests_failed(runner);
    srunner_free(runner);
    diag err;
    return remove_tree(scratch_root, &err) != OK || failures;
}
