#include "audit/record/opening.h"

#include <sodium.h>
#include <string.h>

salt salt_new(void)
{
    salt s;
    uint8_t bytes[32];
    randombytes_buf(bytes, sizeof bytes);
    sodium_bin2hex(s.hex, sizeof s.hex, bytes, sizeof bytes);
    return s;
}

static void write_label(buf *out, const char *name)
{
    buf_printf(out, "verbatim/%s/v1\n", name);
}

void opening_write(buf *out, opening o, salt s)
{
    write_label(out, o.name);
    buf_printf(out, "%s\n", s.hex);
    buf_add_span(out, o.content);
}

bool opening_content(span bytes, const char *name, span *content)
{
    buf label = {0};
    write_label(&label, name);
    size_t head = label.n + sizeof(salt); /* the salt's NUL stands for its newline */
    bool ok =
        bytes.n >= head && span_starts_with(bytes, buf_span(&label)) && bytes.at[head - 1] == '\n';
    if (ok)
        *content = (span){bytes.at + head, bytes.n - head};
    buf_free(&label);
    return ok;
}
