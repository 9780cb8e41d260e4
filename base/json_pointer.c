#include "base/json_pointer.h"

#include "base/number.h"

const json_t *json_pointed(const json_t *value, span pointer)
{
    buf key = {0};
    for (size_t i = 0; value && i < pointer.n;) {
        buf_truncate(&key, 0);
        for (i++; i < pointer.n && pointer.at[i] != '/'; i++) {
            char c = pointer.at[i];
            if (c == '~' && (pointer.at[i + 1] == '0' || pointer.at[i + 1] == '1'))
                c = pointer.at[++i] == '0' ? '~' : '/';
            buf_add_char(&key, c);
        }
        uint64_t index;
        if (json_is_array(value) && decimal_parse(buf_span(&key), &index))
            value = json_array_get(value, index);
        else
            value = json_object_getn(value, buf_span(&key).at, key.n);
    }
    buf_free(&key);
    return value;
}

status json_pointer_check(const char *pointer, diag *err)
{
    if (*pointer && *pointer != '/')
        return diag_set(err, ERR_BAD_INPUT,
                        "\"%.64s\" is no JSON Pointer, which starts with a slash: try /%.64s",
                        pointer, pointer);
    for (const char *tilde = strchr(pointer, '~'); tilde; tilde = strchr(tilde + 1, '~'))
        if (!char_in(tilde[1], "01"))
            return diag_set(err, ERR_BAD_INPUT,
                            "\"%.64s\" is no JSON Pointer: write ~0 for a tilde, and ~1 for a "
                            "slash in a name",
                            pointer);
    return OK;
}
