#include "audit/record/opening.h"

#include <sodium.h>
#include <stdio.h>

#include "base/mem.h"

salt salt_new(void)
{
    salt s;
    uint8_t bytes[32];
    randombytes_buf(bytes, sizeof bytes);
    sodium_bin2hex(s.hex, sizeof s.hex, bytes, sizeof bytes);
    return s;
}

typedef struct {
    char text[OPENING_MAX_NAME + sizeof "verbatim//v1\n"];
} label;

static label label_of(const char *name)
{
    label l;
    snprintf(l.text, sizeof l.text, "verbatim/%s/v1\n", name);
    return l;
}

salted_opening opening_salt(opening o, salt s)
{
    salted_opening out = {.salt = s};
    label l = label_of(o.name);
    vec_reserve(&out.bytes, sizeof l + sizeof s + o.content.n);
    buf_add_text(&out.bytes, l.text);
    buf_add_text(&out.bytes, s.hex);
    buf_add_char(&out.bytes, '\n');
    buf_add_span(&out.bytes, o.content);
    snprintf(out.subject.name, sizeof out.subject.name, "%s", o.name);
    out.subject.digest = sha256(buf_span(&out.bytes));
    return out;
}

bool opening_content(span bytes, const char *name, span *content)
{
    label l = label_of(name);
    size_t head = strlen(l.text) + sizeof(salt); /* the salt's NUL stands for its newline */
    if (bytes.n < head || !span_starts_with(bytes, span_of(l.text)) || bytes.at[head - 1] != '\n')
        return false;
    *content = (span){bytes.at + head, bytes.n - head};
    return true;
}

salt opening_salt_of(span content)
{
    salt s = {0};
    memcpy(s.hex, content.at - sizeof s.hex, sizeof s.hex - 1);
    return s;
}

const char *const copied_openings[N_COPIED_OPENINGS] = {"request", "context", "output"};
