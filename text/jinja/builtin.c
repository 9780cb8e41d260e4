#include "text/jinja/builtin.h"

#include <string.h>

#include "text/jinja/print.h"

enum { MAX_PARAMETERS = 4 };

const builtin *jinja_find_builtin(const builtin *table, span name)
{
    for (; name.n && table->name; table++)
        if (*table->name == *name.at && span_is(name, table->name))
            return table;
    return NULL;
}

static void bind(jinja_state *s, const arguments *a, value bound[MAX_PARAMETERS])
{
    const builtin *callee = a->callee;
    size_t n = 0, n_named = 0;
    for (const char *rest = callee->parameters; *rest; n++) {
        span name = {rest, strcspn(rest, " ")};
        rest += name.n + (rest[name.n] == ' ');
        bound[n] = n < a->n ? a->at[n] : jv_lookup(s, a->named, jv_string(name));
        n_named += n >= a->n && bound[n].kind != V_ABSENT;
        if (bound[n].kind == V_ABSENT && n < (size_t)callee->required)
            jinja_fail(s, "%s needs the argument '%.*s'", callee->name, JINJA_QUOTE(name));
    }
    if (a->n > n || (a->named && a->named->n > n_named))
        jinja_fail(s, "%s takes only the arguments (%s)", callee->name, callee->parameters);
}

value jinja_invoke(jinja_state *s, const builtin *callee, arguments a)
{
    value bound[MAX_PARAMETERS] = {0};
    if (!callee->run && callee->variant == METHOD_MUTATES)
        jinja_fail(s, "'%s' would change its owner, which templates may not do", callee->name);
    if (!callee->run)
        jinja_refuse(s, "the function '%s'", callee->name);
    a.callee = callee;
    if (callee->parameters) {
        bind(s, &a, bound);
        a.at = bound;
    }
    jinja_descend(s); /* map calls filters, and so itself */
    value result = callee->run(s, &a);
    jinja_ascend(s);
    return result;
}

span jinja_subject(jinja_state *s, const arguments *a)
{
    if (a->self.markup)
        jinja_refuse(s, "'%s' on text marked safe", a->callee->name);
    return jv_str(s, a->self).text;
}

sequence jinja_positional(const arguments *a)
{
    return (sequence){.items = a->at, .stride = 1, .n = a->n};
}
