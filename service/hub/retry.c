#include "service/hub/retry.h"

#include <inttypes.h>
#include <time.h>

#include "base/number.h"

enum {
    RETRIES = 5,
    MAX_WAIT_SECONDS = 600, /* twice the window of the hub's rate limits */
    /* Each pause is twice the last, up to the longest. */
    FIRST_BUSY_PAUSE_MS = 1000,
    FIRST_CUT_PAUSE_MS = 100,
    LONGEST_PAUSE_MS = 8000,
};

static int64_t leading_number(const char *text)
{
    uint64_t number;
    span digits = {text, strspn(text, "0123456789")};
    return decimal_parse(digits, &number) ? (int64_t)MIN(number, INT32_MAX) : -1;
}

/* RateLimit: "api";r=0;t=55 says that no request remains for 55 seconds. */
static int64_t seconds_to_reset(span header)
{
    buf packed = {0};
    for (size_t i = 0; i < header.n; i++)
        if (header.at[i] != ' ' && header.at[i] != '\t')
            buf_add_char(&packed, header.at[i]);
    static const char spent[] = ";r=0;t=";
    const char *found = strstr(buf_span(&packed).at, spent);
    int64_t seconds = found ? leading_number(found + strlen(spent)) : -1;
    buf_free(&packed);
    return seconds;
}

attempt attempt_from(const http_response *response)
{
    attempt a = {response->code, response->was_cut, -1};
    if (a.code == 429)
        a.seconds = seconds_to_reset(http_header(response, "RateLimit"));
    if (a.seconds < 0) /* a date is passed over */
        a.seconds = leading_number(http_header(response, "Retry-After").at);
    return a;
}

bool attempt_met_busy_hub(const attempt *a)
{
    return a->code == 408 || a->code == 429 || a->code == 500 || (a->code >= 502 && a->code <= 504);
}

bool retry_wait(const cached_repo *repo, const attempt *last, int failures, diag *err)
{
    bool busy = attempt_met_busy_hub(last);
    if (failures > RETRIES)
        return false;
    if (busy && last->seconds > MAX_WAIT_SECONDS) {
        diag cause = *err;
        diag_set(err, cause.code, "%s: it asks for a wait of %" PRId64 " s, and the limit is %d",
                 cause.message, last->seconds, MAX_WAIT_SECONDS);
        return false;
    }
    int64_t first = busy ? FIRST_BUSY_PAUSE_MS : FIRST_CUT_PAUSE_MS;
    int64_t ms = MIN(first << MAX(failures - 1, 0), LONGEST_PAUSE_MS);
    if (busy && last->seconds >= 0)
        ms = (last->seconds + 1) * 1000;
    if (busy)
        cache_note(repo, "the hub answered %d; trying again in %" PRId64 " s", last->code,
                   ms / 1000);
    struct timespec left = {ms / 1000, ms % 1000 * 1000000};
    while (nanosleep(&left, &left) != 0) { /* a signal */
    }
    return true;
}
