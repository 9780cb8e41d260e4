/* Jinja's tests: what may follow `is`. */
#include "text/jinja/builtin.h"
#include "text/jinja/compare.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

#define KIND(name) (1 << V_##name)

/* Jinja asks only whether a value has the methods, and an undefined value has them all. */
enum {
    SEQUENCES =
        KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(VIEW) | KIND(ITERATOR) | KIND(LOOP),
    CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(BUILTIN),
};

static value run_has_kind(jinja_state *s, const arguments *a)
{
    (void)s;
    return jv_bool(a->callee->variant >> a->self.kind & 1);
}

static value run_is_bool(jinja_state *s, const arguments *a)
{
    (void)s;
    return jv_bool(a->self.kind == V_BOOL && a->self.whole == a->callee->variant);
}

static value run_is_escaped(jinja_state *s, const arguments *a)
{
    (void)s;
    return jv_bool(a->self.markup);
}

static value run_compare(jinja_state *s, const arguments *a)
{
    return jv_bool(jv_compare(s, a->callee->variant, a->self, a->at[0]));
}

static value run_has_remainder(jinja_state *s, const arguments *a)
{
    value remainder = jv_binary(s, OP_MODULO, a->self, jv_or(a->at[0], jv_int(2)));
    return jv_bool(jv_equal(s, remainder, jv_int(a->callee->variant)));
}

static value run_has_case(jinja_state *s, const arguments *a)
{
    return jv_bool(jinja_has_case(s, jv_str(s, a->self).text, a->callee->variant));
}

static value run_is_same(jinja_state *s, const arguments *a)
{
    value x = a->self, y = a->at[0];
    if (x.kind != y.kind || !jv_equal(s, x, y))
        return jv_bool(false);
    if (x.kind == V_DICT)
        return jv_bool(x.dict == y.dict);
    if (x.kind == V_LIST)
        return jv_bool(x.seq == y.seq);
    bool is_shared_int = jv_is_whole(x) && x.whole >= -5 && x.whole <= 256;
    if (!is_shared_int && x.kind != V_NONE && x.kind != V_NAMESPACE)
        jinja_refuse(s, "'sameas' on %s, where the answer is up to Python,", jv_type_name(x));
    return jv_bool(true);
}

const builtin jinja_tests[] = {
    {"defined", run_has_kind, "", 0, ~KIND(UNDEFINED)},
    {"undefined", run_has_kind, "", 0, KIND(UNDEFINED)},
    {"none", run_has_kind, "", 0, KIND(NONE)},
    {"boolean", run_has_kind, "", 0, KIND(BOOL)},
    {"integer", run_has_kind, "", 0, KIND(INT)},
    {"float", run_has_kind, "", 0, KIND(FLOAT)},
    {"number", run_has_kind, "", 0, KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"string", run_has_kind, "", 0, KIND(STRING)},
    {"mapping", run_has_kind, "", 0, KIND(DICT)},
    {"sequence", run_has_kind, "", 0, SEQUENCES},
    {"iterable", run_has_kind, "", 0, ITERABLES},
    {"callable", run_has_kind, "", 0, CALLABLES},
    {"true", run_is_bool, "", 0, true},
    {"false", run_is_bool, "", 0, false},
    {"escaped", run_is_escaped, "", 0, 0},
    {"even", run_has_remainder, "", 0, 0},
    {"odd", run_has_remainder, "", 0, 1},
    {"divisibleby", run_has_remainder, "num", 1, 0},
    {"lower", run_has_case, "", 0, CASE_LOWER},
    {"upper", run_has_case, "", 0, CASE_UPPER},
    {"sameas", run_is_same, "other", 1, 0},
    {"in", run_compare, "seq", 1, CMP_IN},
    {"equalto", run_compare, "other", 1, CMP_EQ},
    {"eq", run_compare, "other", 1, CMP_EQ},
    {"==", run_compare, "other", 1, CMP_EQ},
    {"ne", run_compare, "other", 1, CMP_NE},
    {"!=", run_compare, "other", 1, CMP_NE},
    {"lessthan", run_compare, "other", 1, CMP_LT},
    {"lt", run_compare, "other", 1, CMP_LT},
    {"<", run_compare, "other", 1, CMP_LT},
    {"le", run_compare, "other", 1, CMP_LE},
    {"<=", run_compare, "other", 1, CMP_LE},
    {"greaterthan", run_compare, "other", 1, CMP_GT},
    {"gt", run_compare, "other", 1, CMP_GT},
    {">", run_compare, "other", 1, CMP_GT},
    {"ge", run_compare, "other", 1, CMP_GE},
    {">=", run_compare, "other", 1, CMP_GE},
    {0},
};
