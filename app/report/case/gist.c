#include "app/report/case/gist.h"

#include "base/json_write.h"

void step_gist_free(step_gist *g)
{
    buf_free(&g->time);
    buf_free(&g->asked);
    buf_free(&g->answered);
}

void gist_of_value(buf *out, const json_t *value)
{
    buf plain = {0};
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)value, key, member) {
        buf_printf(&plain, "%s%s: ", plain.n ? ", " : "", key);
        json_add_plain(&plain, member);
    }
    if (value && !json_is_object(value))
        json_add_plain(&plain, value);
    add_excerpt(out, buf_span(&plain), GIST_CHARACTERS);
    buf_free(&plain);
}

void gist_of_speech(buf *out, const utterance *u)
{
    enum { LONGEST_PARSED = 1 << 16 };
    buf text = {0};
    json_t *value = NULL;
    diag not_json;
    answer_text(u, &text);
    if (text.n <= LONGEST_PARSED)
        json_parse(buf_span(&text), JSON_AS_SENT, &value, &not_json);
    if (json_object_size(value))
        gist_of_value(out, value);
    else
        add_excerpt(out, buf_span(&text), GIST_CHARACTERS);
    json_decref(value);
    buf_free(&text);
}
