#include "request/policy/policy_file.h"
#include "tests/request/fixture.h"

static policy_file *file_of(const char *policies, const char *routes)
{
    policy_file *f;
    diag err;
    assert_ok(policy_file_parse(
        span_of(quoted("{`format`:1,`policies`:{%s},`routes`:{%s}}", policies, routes)), &f, &err));
    return f;
}

#define THREE "`p@1`:{`owner`:`a`},`p@2`:{`owner`:`b`},`p@3`:{`owner`:`c`}"

/* The last character of the chosen policy's ID. */
static char chosen(const policy_file *f, policy_query query)
{
    policy *p;
    diag err;
    if (policy_choose(f, &query, &p, &err) != OK)
        ck_abort_msg("%s", err.message);
    char version = policy_id(p)[strlen(policy_id(p)) - 1];
    policy_release(p);
    return version;
}

START_TEST(a_digest_is_of_the_content_and_not_its_spelling)
{
    policy_file *f = file_of(
        "`a@1`:{`owner`:`me`,`defaults`:{`temperature`:0,`stop`:`x`,`seed`:7,`top_k`:-1,"
        "`logit_bias`:{`10`:1,`9`:2}},`locked`:[`stop`,`temperature`],`ceilings`:{}},"
        "`b@1`:{`description`:`same`,`locked`:[`temperature`,`stop`,`stop`],`defaults`:{"
        "`logit_bias`:{`9`:2.0,`10`:1e0},`top_k`:0.0,`seed`:`7`,`stop`:[`x`],`temperature`:-0.0,"
        "`n`:null},`owner`:`me`}",
        "");
    const char *want = quoted("{`owner`:`me`,`defaults`:{`temperature`:0.0,`top_k`:0,`logit_bias`:"
                              "{`9`:2.0,`10`:1.0},`seed`:`7`,`stop`:[`x`]},"
                              "`locked`:[`temperature`,`stop`]}");
    for (size_t i = 0; i < 2; i++) {
        ck_assert_str_eq(policy_content(policy_file_at(f, i)).at, want);
        ck_assert(digest_equal(policy_digest(policy_file_at(f, i)), sha256(span_of(want))));
    }
    policy_file_release(f);
}
END_TEST

/* Logs hold this digest, and refuse any other for the same ID. */
START_TEST(the_built_in_policy_never_changes)
{
    policy *p;
    diag err;
    assert_ok(policy_choose(NULL, &(policy_query){0}, &p, &err));
    ck_assert_str_eq(policy_id(p), "default@1");
    ck_assert_str_eq(policy_content(p).at, "{\"owner\":\"verbatim\"}");
    policy_release(p);
}
END_TEST

START_TEST(users_keep_their_variant_as_a_rollout_widens)
{
    const char *routes = "`r`:[{`policy`:`p@1`,`weight`:%d},{`policy`:`p@2`,`weight`:%d},"
                         "{`policy`:`p@3`,`weight`:0}]";
    policy_file *narrow = file_of(THREE, quoted(routes, 90, 10));
    policy_file *wide = file_of(THREE, quoted(routes, 1, 1));
    int in_narrow = 0, in_wide = 0, by_chance = 0;
    for (uint64_t i = 0; i < 2000; i++) {
        policy_query query = {.route = "r", .user = quoted("user %d", (int)i)};
        char before = chosen(narrow, query), after = chosen(wide, query);
        query.random = i << 21;
        ck_assert(chosen(narrow, query) == before && before <= after && after != '3');
        in_narrow += before == '2';
        in_wide += after == '2';
        by_chance += chosen(narrow, (policy_query){"r", .random = i * (UINT32_MAX / 1999)}) == '2';
    }
    ck_assert_msg(abs(in_narrow - 200) < 50 && abs(in_wide - 1000) < 80, "%d %d", in_narrow,
                  in_wide);
    ck_assert_int_eq(by_chance, 200);
    policy_file_release(narrow);
    policy_file_release(wide);
}
END_TEST

START_TEST(a_callers_own_variant_comes_first)
{
    policy_file *f = file_of(THREE, "`r`:[{`policy`:`p@1`},{`policy`:`p@2`,`callers`:[`x`,`y`]},"
                                    "{`policy`:`p@3`,`callers`:[`z`],`weight`:0}],"
                                    "`closed`:[{`policy`:`p@2`,`callers`:[`x`]}],"
                                    "`default`:[{`policy`:`p@3`}]");
    ck_assert(chosen(f, (policy_query){"r", .caller = "y"}) == '2');
    ck_assert(chosen(f, (policy_query){"r", .caller = "z"}) == '1');
    ck_assert(chosen(f, (policy_query){"r", .random = UINT64_MAX}) == '1');
    ck_assert(chosen(f, (policy_query){0}) == '3');
    policy *p;
    diag err;
    assert_fails(policy_choose(f, &(policy_query){"closed", .caller = "y"}, &p, &err),
                 ERR_BAD_INPUT, "no variant");
    assert_fails(policy_choose(f, &(policy_query){.route = "s"}, &p, &err), ERR_BAD_INPUT,
                 "no route \"s\"");
    policy_file_release(f);
}
END_TEST

START_TEST(each_requirement_of_a_routed_policy_must_be_met)
{
    const char *model_digest = quoted("sha256:%064d", 1);
    policy_file *f =
        file_of(quoted("`p@1`:{`owner`:`a`,`require`:{`mode`:`invariant`,`arithmetic`:`hopper-1`,"
                       "`model_digest`:`%064d`,`container`:`sha256:ab`,`cuda`:`12.4`}},"
                       "`retired@1`:{`owner`:`a`,`require`:{`mode`:`fast`}}",
                       1),
                "`r`:[{`policy`:`p@1`}]");
    policy_runtime have = {"invariant", "hopper-1", model_digest, "sha256:ab", "12.4", NULL, NULL};
    const char **members[] = {&have.mode, &have.arithmetic, &have.model_digest, &have.container,
                              &have.cuda};
    const char *names[] = {"mode", "arithmetic", "model_digest", "container", "cuda"};
    diag err;
    assert_ok(policy_file_check_runtimes(f, &have, 1, &err));
    for (size_t i = COUNT_OF(members); i--;) {
        *members[i] = i % 2 ? "other" : NULL;
        assert_fails(policy_file_check_runtimes(f, &have, 1, &err), ERR_BAD_INPUT,
                     quoted("p@1 requires %s", names[i]));
    }
    policy_file_release(f);
}
END_TEST

#define POLICY(members) "{`format`:1,`policies`:{`p@1`:{`owner`:`me`," members "}}}"
#define ROUTE(variants) "{`format`:1,`policies`:{" THREE "},`routes`:{`r`:" variants "}}"

static const struct {
    const char *text, *words;
} faults[] = {
    {"{`format`:1,\n`policies`:{,}}", "line 2"},
    {"{}", "\"format\": 1"},
    {"{`format`:2}", "use a later release"},
    {"{`format`:1,`route`:{}}", "\"route\" is not one of"},
    {"{`format`:1,`policies`:{`p`:{`owner`:`me`}}}", "name@version"},
    {"{`format`:1,`policies`:{`p@1`:{}}}", "policy p@1: it needs an owner"},
    {"{`format`:1,`policies`:{`p@1`:{`owner`:`a`},`p@1`:{`owner`:`b`}}}", "duplicate"},
    {"{`format`:1,`policies`:{`default@1`:{`owner`:`me`}}}", "built in"},
    {POLICY("`lock`:[]"), "\"lock\" is not one of"},
    {POLICY("`defaults`:{`temprature`:0}"), "defaults: \"temprature\""},
    {POLICY("`defaults`:{`temperature`:3}"), "defaults: temperature must be"},
    {POLICY("`locked`:[`n`,`heat`]"), "locked[1]: \"heat\""},
    {POLICY("`locked`:`n`"), "must be a list"},
    {POLICY("`ceilings`:{`stop`:`a`}"), "stop sets no upper limit"},
    {POLICY("`ceilings`:{`top_k`:0}"), "top_k sets no upper limit"},
    {POLICY("`defaults`:{`n`:3},`ceilings`:{`n`:2}"), "above its ceiling"},
    {POLICY("`template_date`:`2023-02-29`"), "YYYY-MM-DD"},
    {POLICY("`template_date`:`01/02/2024`"), "YYYY-MM-DD"},
    {POLICY("`require`:{`mode`:`exact`}"), "invariant, fast"},
    {POLICY("`require`:{`arithmetic`:`hopper-9`}"), "hopper-9"},
    {POLICY("`require`:{`model_digest`:`abc`}"), "64 hex"},
    {POLICY("`require`:{`gpu`:`H100`}"), "\"gpu\""},
    {POLICY("`schema`:{`$ref`:`#/none`}"), "policy p@1: schema"},
    {POLICY("`schema`:{},`defaults`:{`stop`:`a`}"), "cannot be combined"},
    {POLICY("`ceilings`:{`truncate_prompt_tokens`:9}"), "cut prompts"},
    {ROUTE("[]"), "route r: it must list"},
    {ROUTE("[{`policy`:`p@4`}]"), "route r: variant 1: policy \"p@4\""},
    {ROUTE("[{`policy`:`p@1`,`weight`:0.5}]"), "whole number"},
    {ROUTE("[{`policy`:`p@1`,`weight`:0}]"), "every weight is 0"},
    {ROUTE("[{`policy`:`p@1`,`callers`:[1]}]"), "callers[0]"},
};

START_TEST(a_fault_in_the_file_is_named)
{
    policy_file *f;
    diag err;
    assert_fails(policy_file_parse(span_of(quoted("%s", faults[_i].text)), &f, &err), ERR_BAD_INPUT,
                 faults[_i].words);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_digest_is_of_the_content_and_not_its_spelling);
    tcase_add_test(tests, the_built_in_policy_never_changes);
    tcase_add_test(tests, users_keep_their_variant_as_a_rollout_widens);
    tcase_add_test(tests, a_callers_own_variant_comes_first);
    tcase_add_test(tests, each_requirement_of_a_routed_policy_must_be_met);
    tcase_add_loop_test(tests, a_fault_in_the_file_is_named, 0, COUNT_OF(faults));
}
