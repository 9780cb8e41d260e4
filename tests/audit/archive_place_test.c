/* Where an archive's requests would go, and when its locks end. Nothing is sent. */
#include <stdio.h>

#include "audit/archive/locks.h"
#include "tests/support/support.h"

static const struct {
    const char *url, *region, *endpoint, *expected;
} servers[] = {
    {"s3://evidence", "", "", "https://evidence.s3.us-east-1.amazonaws.com"},
    {"s3://evidence/a/", "eu-west-1", "", "https://evidence.s3.eu-west-1.amazonaws.com"},
    {"s3://with.dot/a", "eu-west-1", "", "https://s3.eu-west-1.amazonaws.com/with.dot"},
    {"s3://evidence/a", "cn-north-1", "", "https://evidence.s3.cn-north-1.amazonaws.com.cn"},
    {"s3://evidence/a", "auto", "https://s3.example:9000/", "https://s3.example:9000/evidence"},
};

START_TEST(the_server_follows_from_the_variables)
{
    diag err;
    archive_place place;
    s3 *client;
    setenv("AWS_ACCESS_KEY_ID", "id", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "secret", 1);
    setenv("AWS_DEFAULT_REGION", servers[_i].region, 1);
    setenv("AWS_ENDPOINT_URL_S3", servers[_i].endpoint, 1);
    unsetenv("AWS_REGION");
    unsetenv("AWS_ENDPOINT_URL");
    assert_ok(archive_place_parse(servers[_i].url, &place, &err));
    if (http_check_aws_signing(&err) != OK) {
        printf("skipped: %s\n", err.message);
        return;
    }
    assert_ok(s3_open(&place, NULL, &client, &err));
    ck_assert_str_eq(s3_bucket_url(client), servers[_i].expected);
    s3_close(client);
}
END_TEST

START_TEST(a_store_can_be_named_under_any_prefix)
{
    static const int lengths[] = {0, 1, ARCHIVE_MAX_PREFIX};
    diag err;
    char url[1024];
    archive_place place, again;
    snprintf(url, sizeof url, "s3://evidence/%.*d", lengths[_i], 0);
    assert_ok(archive_place_parse(url, &place, &err));
    assert_ok(
        archive_place_parse(archive_store_url(&place, "0123456789abcdef").text, &again, &err));
    ck_assert_uint_eq(strlen(again.prefix), lengths[_i] + (lengths[_i] > 0));
    ck_assert_str_eq(again.prefix, place.prefix);
    ck_assert_str_eq(again.store.text, "0123456789abcdef");
}
END_TEST

START_TEST(a_lock_lasts_its_period_and_seldom_moves)
{
    const int64_t day = 86400, start = 1800000000;
    static const struct {
        int64_t days, step_days;
    } periods[] = {{4, 1}, {184, 46}, {2557, 90}};
    for (size_t i = 0; i < COUNT_OF(periods); i++) {
        int64_t period = periods[i].days * day, step = periods[i].step_days * day;
        int64_t moves = 0, last = lock_end(start, period);
        for (int64_t now = start; now <= start + 10 * step; now += 3600) {
            int64_t end = lock_end(now, period);
            ck_assert(end >= now + period && end < now + period + step);
            moves += end != last;
            last = end;
        }
        ck_assert_int_eq(moves, 10);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_store_can_be_named_under_any_prefix, 0, 3);
    tcase_add_loop_test(tests, the_server_follows_from_the_variables, 0, COUNT_OF(servers));
    tcase_add_test(tests, a_lock_lasts_its_period_and_seldom_moves);
}
