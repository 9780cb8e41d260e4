#include "text/jinja/loop.h"

jinja_loop *jinja_loop_new(jinja_state *s, sequence items, bool (*accepts)(void *, value),
                           void *context)
{
    jinja_loop *loop = jinja_new(s, 1, sizeof *loop);
    loop->items.stride = 1;
    *(accepts ? &loop->untested : &loop->items) = items;
    loop->accepts = accepts;
    loop->context = context;
    return loop;
}

bool jinja_loop_has(jinja_state *s, jinja_loop *loop, size_t index)
{
    while (index >= loop->items.n && loop->untested.n) {
        value item = jv_at(&loop->untested, 0);
        loop->untested = jv_skip(loop->untested, 1);
        if (loop->accepts(loop->context, item))
            jv_push(s, (value){.kind = V_LIST, .seq = &loop->items}, item);
    }
    return index < loop->items.n;
}

static int64_t length_of(jinja_state *s, jinja_loop *loop)
{
    jinja_loop_has(s, loop, SIZE_MAX);
    return (int64_t)loop->items.n;
}

value jinja_loop_attribute(jinja_state *s, jinja_loop *loop, span name)
{
    size_t i = loop->index;
    if (span_is(name, "index0") || span_is(name, "index"))
        return jv_int((int64_t)i + span_is(name, "index"));
    if (span_is(name, "first"))
        return jv_bool(i == 0);
    if (span_is(name, "last"))
        return jv_bool(!jinja_loop_has(s, loop, i + 1));
    if (span_is(name, "previtem") && i > 0)
        return jv_at(&loop->items, i - 1);
    if (span_is(name, "nextitem") && jinja_loop_has(s, loop, i + 1))
        return jv_at(&loop->items, i + 1);
    if (span_is(name, "length"))
        return jv_int(length_of(s, loop));
    if (span_is(name, "revindex0") || span_is(name, "revindex"))
        return jv_int(length_of(s, loop) - (int64_t)i - span_is(name, "revindex0"));
    if (span_is(name, "depth0") || span_is(name, "depth"))
        return jv_int(span_is(name, "depth"));
    return (value){0};
}
