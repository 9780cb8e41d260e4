#include "audit/archive/place.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/number.h"

#define SCHEME "s3://"
#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdef"
#define LETTERS "abcdefghijklmnopqrstuvwxyz"
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum { NAME_DIGITS = 16, NUMBER_DIGITS = 12 };

bool is_archive_url(const char *text)
{
    return strncasecmp(text, SCHEME, strlen(SCHEME)) == 0;
}

static bool take_text(span *text, const char *start)
{
    size_t n = strlen(start);
    if (!span_starts_with(*text, span_of(start)))
        return false;
    *text = (span){text->at + n, text->n - n};
    return true;
}

static bool take_name(span *text, random_name *out)
{
    span name = span_take(text, HEX_DIGITS);
    if (name.n == NAME_DIGITS)
        snprintf(out->text, sizeof out->text, "%.*s", NAME_DIGITS, name.at);
    return name.n == NAME_DIGITS;
}

/* No part of it is empty, or one or two dots, which a server or a file system would fold away. */
static bool is_plain_path(span path)
{
    for (size_t start = 0, end; start <= path.n; start = end + 1) {
        for (end = start; end < path.n && path.at[end] != '/';)
            end++;
        span part = {path.at + start, end - start};
        if (!part.n || span_is(part, ".") || span_is(part, ".."))
            return false;
    }
    return true;
}

/* What comes before a final stores/NAME, if there is one. */
static span split_off_store(span path, random_name *store)
{
    size_t tail_bytes = strlen(ARCHIVE_STORES) + NAME_DIGITS;
    if (path.n < tail_bytes)
        return path;
    size_t before = path.n - tail_bytes;
    span tail = span_between(path, before, path.n);
    bool named = (!before || path.at[before - 1] == '/') && take_text(&tail, ARCHIVE_STORES) &&
                 take_name(&tail, store);
    return named ? (span){path.at, before ? before - 1 : 0} : path;
}

/* No message repeats the URL, as it may have a secret in it. */
status archive_place_parse(const char *url, archive_place *out, diag *err)
{
    *out = (archive_place){0};
    if (!is_archive_url(url))
        return diag_set(
            err, ERR_BAD_INPUT,
            "an archive is named s3://BUCKET/PREFIX; AWS_ENDPOINT_URL names the server");
    span rest = span_of(url + strlen(SCHEME)), bucket = span_take(&rest, LETTERS DIGITS ".-");
    if (bucket.n < 3 || bucket.n >= sizeof out->bucket || (rest.n && !take_text(&rest, "/")) ||
        span_trim(bucket, ".-").n != bucket.n)
        return diag_set(err, ERR_BAD_INPUT,
                        "in s3://BUCKET/PREFIX, the bucket's name has 3 to 63 lower-case letters, "
                        "digits, dots and hyphens; AWS_ENDPOINT_URL names the server");
    span path = span_take(&rest, LETTERS CAPITALS DIGITS "._-=/");
    path.n -= path.n && path.at[path.n - 1] == '/';
    span prefix = split_off_store(path, &out->store);
    if (rest.n || prefix.n > ARCHIVE_MAX_PREFIX || (path.n && !is_plain_path(path)))
        return diag_set(err, ERR_BAD_INPUT,
                        "in s3://BUCKET/PREFIX, the prefix has at most %d letters, digits and ._-= "
                        "in parts between single slashes, none of them . or ..",
                        ARCHIVE_MAX_PREFIX);
    snprintf(out->bucket, sizeof out->bucket, "%.*s", (int)bucket.n, bucket.at);
    snprintf(out->prefix, sizeof out->prefix, "%.*s%s", (int)prefix.n, prefix.at,
             prefix.n ? "/" : "");
    return OK;
}

archive_text archive_url(const archive_place *place, const char *key)
{
    archive_text url;
    int n = snprintf(url.text, sizeof url.text, SCHEME "%s/%s%.400s", place->bucket, place->prefix,
                     key);
    if (!*key)
        url.text[n - 1] = '\0';
    return url;
}

archive_text archive_store_url(const archive_place *place, const char *store)
{
    char key[32];
    snprintf(key, sizeof key, ARCHIVE_STORES "%.16s", store);
    return archive_url(place, key);
}

bool archive_store_name(const char *origin, random_name *out)
{
    span rest = span_of(origin);
    return take_text(&rest, "verbatim/") && take_name(&rest, out) && !rest.n;
}

archive_text segment_key(const char *store, uint64_t number)
{
    archive_text key;
    snprintf(key.text, sizeof key.text, ARCHIVE_STORES "%.16s/%0*" PRIu64, store, NUMBER_DIGITS,
             number);
    return key;
}

bool segment_key_parse(const char *key, random_name *store, uint64_t *number)
{
    span rest = span_of(key);
    return take_text(&rest, ARCHIVE_STORES) && take_name(&rest, store) && take_text(&rest, "/") &&
           rest.n == NUMBER_DIGITS && decimal_parse(rest, number) && *number > 0;
}

archive_text model_key(const char *model_hex, const char *file)
{
    archive_text key;
    snprintf(key.text, sizeof key.text, ARCHIVE_MODELS "%.64s/%.900s", model_hex, file);
    return key;
}

bool is_model_key(span key)
{
    if (!take_text(&key, ARCHIVE_MODELS) || span_take(&key, HEX_DIGITS).n != 2 * sizeof(digest) ||
        !take_text(&key, "/") || key.n > ARCHIVE_MAX_FILE_NAME)
        return false;
    for (size_t i = 0; i < key.n; i++)
        if ((unsigned char)key.at[i] < ' ')
            return false;
    return is_plain_path(key);
}
