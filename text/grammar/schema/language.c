#include "text/grammar/schema/language.h"

#include "text/grammar/regex.h"

const language language_all = {&dfa_all, &dfa_all}, language_none = {&dfa_none, &dfa_none};

language language_exact(const dfa *d)
{
    return (language){d, d};
}

language language_and(grammar_builder *b, language x, language y)
{
    return (language){dfa_and(b, x.sure, y.sure), dfa_and(b, x.maybe, y.maybe)};
}

language language_or(grammar_builder *b, language x, language y)
{
    return (language){dfa_or(b, x.sure, y.sure), dfa_or(b, x.maybe, y.maybe)};
}

language language_not(grammar_builder *b, language x)
{
    return (language){dfa_minus(b, &dfa_all, x.maybe), dfa_minus(b, &dfa_all, x.sure)};
}

/* RFC 3339. Common parsers refuse the year 0 and leap seconds, so those are only in `maybe`. */
#define DAYS_OF_MONTHS                                                                             \
    "((0[13578]|1[02])-(0[1-9]|[12]\\d|3[01])|(0[469]|11)-(0[1-9]|[12]\\d|30)|"                    \
    "02-(0[1-9]|1\\d|2[0-8]))"
#define LEAP_YEAR "(\\d\\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
#define DATE "(\\d{4}-" DAYS_OF_MONTHS "|" LEAP_YEAR "-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME(seconds) CLOCK ":" seconds "(\\.\\d+)?([Zz]|[+-]" CLOCK ")"
#define DURATION_TIME "T(\\d+H(\\d+M(\\d+S)?)?|\\d+M(\\d+S)?|\\d+S)"
#define DURATION                                                                                   \
    "P((\\d+D|\\d+M(\\d+D)?|\\d+Y(\\d+M(\\d+D)?)?)(" DURATION_TIME ")?|" DURATION_TIME "|\\d+W)"

/* RFC 3986. */
#define HEX "[0-9A-Fa-f]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define H16 HEX "{1,4}"
#define GROUPS(count) "(" H16 ":){" count "}"
#define UP_TO(count) "(" GROUPS("0," count) H16 ")?::"
/* clang-format off */
#define IPV6                                                                                       \
    "((" GROUPS("6") "|::" GROUPS("5") "|" UP_TO("0") GROUPS("4") "|" UP_TO("1") GROUPS("3") "|"   \
    UP_TO("2") GROUPS("2") "|" UP_TO("3") GROUPS("1") "|" UP_TO("4") ")(" H16 ":" H16 "|" IPV4     \
    ")|" UP_TO("5") H16 "|" UP_TO("6") ")"
#define URI_CHAR(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define AUTHORITY "(" URI_CHAR(":") "*@)?(\\[" IPV6 "\\]|" URI_CHAR("") "*)(:\\d*)?"
#define SEGMENTS "(/" URI_CHAR(":@") "*)*"
#define URI_REST(first)                                                                            \
    "(//" AUTHORITY SEGMENTS "|/(" URI_CHAR(":@") "+" SEGMENTS ")?|" URI_CHAR(first) "+" SEGMENTS  \
    "|)(\\?" URI_CHAR(":@/?") "*)?(#" URI_CHAR(":@/?") "*)?"
#define SCHEME "[A-Za-z][A-Za-z0-9+.-]*:"
#define URI SCHEME URI_REST(":@")
#define URI_REFERENCE URI "|" URI_REST("@")

/* RFC 6570. */
#define VARIABLE "\\w+(\\.\\w+)*(:[1-9]\\d{0,3}|\\*)?"
#define URI_TEMPLATE                                                                               \
    "([!#$&(-;=?-\\[\\]_a-z~]|%" HEX HEX "|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*"
/* clang-format on */

/* RFC 1123 and 5321. Labels with "--" third are reserved for Punycode, which is not checked. */
#define LABEL(length) "(?![^.][^.]--)[A-Za-z0-9]([A-Za-z0-9-]" length "[A-Za-z0-9])?"
#define HOSTNAME LABEL("{0,61}") "(\\." LABEL("{0,61}") ")*"
#define ATOM "[\\w!#$%&'*+/=?^`{|}~-]+"
#define EMAIL ATOM "(\\." ATOM ")*@" LABEL("*") "(\\." LABEL("*") ")+"

#define UUID(version, variant)                                                                     \
    HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define POINTER "(/([^~/]|~[01])*)*"
#define IPV4_INTERFACE IPV4 "(/([12]?\\d|3[0-2]))?"
#define IPV6_INTERFACE IPV6 "(/([1-9]?\\d|1[01]\\d|12[0-8]))?"
#define ANYTHING "[^]*"

/* Where `maybe` is NULL it equals `sure`. Where `sure` is NULL, the format is refused. */
static const struct {
    const char *name, *sure, *maybe;
    uint32_t max_length;
} formats[] = {
    {"date", "(?!0000)" DATE, DATE, 0},
    {"time", TIME("[0-5]\\d"), TIME("([0-5]\\d|60)"), 0},
    {"date-time", "(?!0000)" DATE "[Tt]" TIME("[0-5]\\d"), DATE "[Tt ]" TIME("([0-5]\\d|60)"), 0},
    {"duration", DURATION, "[+-]?[Pp][\\w.,+-]+", 0},
    {"email", EMAIL, ANYTHING "@" ANYTHING, 0},
    {"idn-email", EMAIL, ANYTHING "@" ANYTHING, 0},
    {"hostname", HOSTNAME, "[A-Za-z0-9.-]+", 253},
    {"idn-hostname", HOSTNAME, ANYTHING, 253},
    {"ipv4", IPV4, NULL, 0},
    {"ipv6", IPV6, NULL, 0},
    {"uri", URI, SCHEME "[!-~]*", 0},
    {"iri", URI, SCHEME ANYTHING, 0},
    {"uri-reference", URI_REFERENCE, "[!-~]*", 0},
    {"iri-reference", URI_REFERENCE, ANYTHING, 0},
    {"uri-template", URI_TEMPLATE, ANYTHING, 0},
    {"uuid", UUID(HEX, HEX), NULL, 0},
    {"json-pointer", POINTER, NULL, 0},
    {"relative-json-pointer", "(0|[1-9]\\d*)(#|" POINTER ")", "\\d" ANYTHING, 0},
    {"regex", NULL, NULL, 0},
    /* Pydantic's own, which it gives no pattern. Validators of schemas let anything pass. */
    {"uuid1", UUID("1", "[89ABab]"), ANYTHING, 0},
    {"uuid3", UUID("3", "[89ABab]"), ANYTHING, 0},
    {"uuid4", UUID("4", "[89ABab]"), ANYTHING, 0},
    {"uuid5", UUID("5", "[89ABab]"), ANYTHING, 0},
    {"uuid6", UUID("6", "[89ABab]"), ANYTHING, 0},
    {"uuid7", UUID("7", "[89ABab]"), ANYTHING, 0},
    {"uuid8", UUID("8", "[89ABab]"), ANYTHING, 0},
    {"ipvanyaddress", IPV4 "|" IPV6, ANYTHING, 0},
    {"ipv4interface", IPV4_INTERFACE, ANYTHING, 0},
    {"ipv6interface", IPV6_INTERFACE, ANYTHING, 0},
    {"ipvanyinterface", IPV4_INTERFACE "|" IPV6_INTERFACE, ANYTHING, 0},
};

bool format_language(grammar_builder *b, span name, language *out, uint32_t *max_length)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (!span_is(name, formats[i].name))
            continue;
        if (!formats[i].sure) {
            builder_fail(b, "the format \"%s\" cannot be enforced", formats[i].name);
            return false;
        }
        *out = language_exact(regex_constant(b, formats[i].sure));
        if (formats[i].maybe)
            out->maybe = regex_constant(b, formats[i].maybe);
        *max_length = formats[i].max_length ? formats[i].max_length : GRAMMAR_UNBOUNDED;
        return true;
    }
    return false;
}
