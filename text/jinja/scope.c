/* Where variables live. */
#include "text/jinja/renderer.h"

void scope_clear(scope *in)
{
    in->variables.n = 0;
    in->variables.slots = NULL;
}

scope *scope_open(renderer *r, scope *outer)
{
    scope *inner = r->spare;
    if (inner)
        r->spare = inner->outer;
    else
        inner = jinja_new(r->s, 1, sizeof *inner);
    inner->outer = outer;
    return inner;
}

void scope_close(renderer *r, scope *inner)
{
    if (inner->captured)
        return;
    scope_clear(inner);
    inner->outer = r->spare;
    r->spare = inner;
}

scope *scope_capture(scope *in)
{
    for (scope *held = in; held && !held->captured; held = held->outer)
        held->captured = true;
    return in;
}

value scope_look_up(renderer *r, const scope *in, value name)
{
    for (; in; in = in->outer, jinja_spend(r->s, 1)) {
        value found = jv_lookup(r->s, &in->variables, name);
        if (found.kind != V_ABSENT)
            return found;
    }
    const builtin *global = jinja_find_global(name.text);
    return global ? (value){.kind = V_BUILTIN, .builtin = global} : jv_undefined(name.text);
}
