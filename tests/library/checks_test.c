/* Verifying and replaying through the shared library, beside the program. */
#include <stdio.h>

#include "base/file.h"
#include "tests/library/host.h"

static void expect_the_programs(char *report, const char *arguments)
{
    char *printed = program_says(arguments);
    ck_assert_str_eq(report, printed);
    verbatim_free(report);
    free(printed);
}

/* Changes a letter of the prompt, wherever the file has it. */
static void tamper_with(const char *path)
{
    diag err;
    buf bytes = {0};
    assert_ok(file_read(path, 1 << 24, &bytes, &err));
    int changes = 0;
    for (char *at; (at = memmem(bytes.at, bytes.n, "MARKED", 6)); changes++)
        *at = 'B';
    ck_assert_int_gt(changes, 0);
    assert_ok(file_write(path, buf_span(&bytes), 0600, &err));
    buf_free(&bytes);
}

START_TEST(verify_and_replay_catch_tampering_as_the_program_does)
{
    char *report, *error;
    free(answer_once(WHOLE));
    succeeds(verbatim_verify(NULL, &report, &error));
    expect_the_programs(report, "verify --json");
    tamper_with("store/audit.db");
    fails(verbatim_verify(NULL, &report, &error), VERBATIM_CHECK_FAILED, "content: ");
    expect_the_programs(report, "verify --json");
    fails(verbatim_replay("{\"all\":true}", &report, &error), VERBATIM_CHECK_FAILED, "not verify");
    expect_the_programs(report, "replay --all --json");
}
END_TEST

START_TEST(a_response_verifies_until_it_or_its_request_changes)
{
    const char *body = _i ? STREAM : WHOLE, *trust = "{\"trust\":\"trust\"}";
    char *response = answer_once(body), *report, *error;
    save("trust", program_says("log key"));
    save("response", str_copy(response));
    succeeds(verbatim_verify_response(response, NULL, trust, &report, &error));
    expect_the_programs(report, "verify response --trust trust --json");
    succeeds(verbatim_verify_response(response, body, trust, NULL, &error));
    fails(verbatim_verify_response(response, "{}", trust, NULL, &error), VERBATIM_CHECK_FAILED,
          "request");
    strstr(response, "\"length\"")[1] = 'L';
    fails(verbatim_verify_response(response, body, trust, NULL, &error), VERBATIM_CHECK_FAILED,
          "content: ");
    free(response);
}
END_TEST

START_TEST(an_embedding_has_the_programs_bits_and_verifies_and_replays)
{
    const char *body = "{\"input\":[\"hail\",\"flood\"],\"encoding_format\":\"base64\"}";
    const char *trust = "{\"trust\":\"trust\"}";
    diag err;
    json_t *config;
    assert_ok(json_parse_file("model/config.json", 1 << 10, 0, &config, &err));
    json_object_set_new(config, "architectures", json_pack("[s]", "LlamaModel"));
    save("model/config.json", json_dumps(config, 0));
    json_decref(config);
    assert_ok(make_folders("model/1_Pooling", 0700, &err));
    save("model/1_Pooling/config.json", str_copy("{\"pooling_mode\":\"lasttoken\"}"));
    save("model/modules.json",
         str_copy("[{\"path\":\"\",\"type\":\"sentence_transformers.models.Transformer\"},"
                  "{\"path\":\"1_Pooling\",\"type\":\"sentence_transformers.models.Pooling\"}]"));
    save("requests", str_copy(body));
    char *response = answer_once(body), *error;
    const json_t *vectors = json_member(take(str_copy(response)), "data");
    ck_assert_uint_eq(json_array_size(vectors), 2);
    ck_assert(json_equal(vectors,
                         json_member(take(program_says("run -m model --input requests")), "data")));
    expect_receipts("completed", 2);

    save("trust", program_says("log key"));
    succeeds(verbatim_verify_response(response, body, trust, NULL, &error));
    char *first = strstr(response, json_member_text(json_array_get(vectors, 0), "embedding"));
    *first = *first == 'A' ? 'B' : 'A';
    fails(verbatim_verify_response(response, body, trust, NULL, &error), VERBATIM_CHECK_FAILED,
          "content: ");
    free(response);
}
END_TEST

START_TEST(a_receipt_replays_by_id_and_from_a_bundle)
{
    const char *id = json_member_text(take(answer_once(WHOLE)), "id");
    char *options = str_format("{\"id\":\"%s\",\"model\":\"moved\"}", id), *report, *error;
    char *export = str_format("log export %s -o bundle >/dev/null; '%s' log key", id, PROGRAM);
    save("trust", program_says(export));
    const char *bundle = "{\"bundle\":\"bundle\",\"trust\":\"trust\"}";
    succeeds(verbatim_verify(bundle, NULL, &error));
    succeeds(verbatim_replay(bundle, NULL, &error));

    ck_assert_int_eq(rename("model", "moved"), 0);
    fails(verbatim_replay(bundle, &report, &error), VERBATIM_UNAVAILABLE, "could not be checked");
    expect_the_programs(report, "replay bundle --trust trust --json");
    succeeds(verbatim_replay(options, &report, &error));
    ck_assert_int_eq(json_integer_value(json_member(take(report), "matched")), 1);
    free(options);
    free(export);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, verify_and_replay_catch_tampering_as_the_program_does);
    tcase_add_loop_test(tests, a_response_verifies_until_it_or_its_request_changes, 0, 2);
    tcase_add_test(tests, an_embedding_has_the_programs_bits_and_verifies_and_replays);
    tcase_add_test(tests, a_receipt_replays_by_id_and_from_a_bundle);
}
