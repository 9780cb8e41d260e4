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

/* How long the hub asks to be left alone for; -1 if it does not say. A date is passed over. */
static int64_t seconds_asked(const http_response *r)
{
    int64_t seconds = r->code == 429 ? seconds_to_reset(http_header(r, "RateLimit")) : -1;
    return seconds >= 0 ? seconds : leading_number(http_header(r, "Retry-After").at);
}

bool hub_is_busy(const http_response *response)
{
    int code = response->code;
    return code == 408 || code == 429 || code == 500 || (code >= 502 && code <= 504);
}

bool retry_wait(const cached_repo *repo, const http_response *last, int failures, diag *err)
{
    bool busy = hub_is_busy(last);
    int64_t asked = busy ? seconds_asked(last) : -1;
    if (failures > RETRIES)
        return false;
    if (asked > MAX_WAIT_SECONDS) {
        diag cause = *err;
        diag_set(err, cause.code, "%s: it asks for a wait of %" PRId64 " s, and the limit is %d",
                 cause.message, asked, MAX_WAIT_SECONDS);
        return false;
    }
    int64_t first = busy ? FIRST_BUSY_PAUSE_MS : FIRST_CUT_PAUSE_MS;
    int64_t ms = MIN(first << MAX(failures - 1, 0), LONGEST_PAUSE_MS);
    if (asked >= 0)
        ms = (asked + 1) * 1000;
    if (busy)
        cache_note(repo, "the hub answered %d; trying again in %" PRId64 " s", last->code,
                   ms / 1000);
    struct timespec left = {ms / 1000, ms % 1000 * 1000000};
    while (nanosleep(&left, &left) != 0) { /* a signal */
    }
    return true;
}
