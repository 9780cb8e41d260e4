#include "app/cli/vllm/command_line.h"

#include <ctype.h>
#include <math.h>

#include "app/cli/vllm/config_file.h"
#include "app/cli/vllm/table.h"

#define NEGATION "--no-"

static bool is_named(const vllm_option *o, const char *name)
{
    return o->name && strcmp(o->name, name) == 0;
}

static const flag *own_flag(const flag *const *own, const char *name)
{
    return strncmp(name, "--", 2) == 0 ? flag_named(own, span_of(name + 2)) : NULL;
}

/* What follows its dashes, and a "no-". */
static const char *stem_of(const char *name)
{
    return strncmp(name, NEGATION, strlen(NEGATION)) == 0 ? name + strlen(NEGATION)
                                                          : name + strspn(name, "-");
}

/* ---- Reading the words ---- */

static vllm_arity arity_of(const flag *const *own, const char *name)
{
    const vllm_row *row = vllm_row_for(name, NULL);
    const flag *f = own_flag(own, name);
    return row ? row->arity : f && f->value ? ONE_VALUE : NO_VALUE;
}

static void take_value(vllm_option *o, char *value)
{
    vec_push(&o->values, str_copy(value));
    if (is_named(o, "--api-key"))
        memset(value, '*', strlen(value));
}

/* Takes the flag at argv[*at], and its values. A member of its value may follow a dot. */
static void take_flag(const flag *const *own, int argc, char **argv, int *at, vllm_options *out)
{
    char *word = argv[*at];
    bool has_level = word[1] == 'O' && isdigit((unsigned char)word[2]); /* as in -O3 */
    size_t n = has_level ? 2 : strcspn(word, ".="), end = strcspn(word, "=");
    char *given = mem_copy(word, n);
    const char *name = strcmp(given, "-m") == 0 ? "--model" : vllm_long_name(given);
    vllm_option *o = vllm_options_add(out, "", span_of(name));
    free(given);
    o->is_nested = word[n] == '.';
    vllm_arity arity = arity_of(own, o->name);
    if (has_level || word[end]) {
        take_value(o, has_level ? word + n : word + end + 1);
    } else if (arity == MANY_VALUES) {
        while (*at + 1 < argc && argv[*at + 1][0] != '-')
            take_value(o, argv[++*at]);
    } else if (arity == ONE_VALUE && *at + 1 < argc && strncmp(argv[*at + 1], "--", 2) != 0) {
        take_value(o, argv[++*at]);
    }
}

static void read_words(const flag *const *own, int argc, char **argv, vllm_options *out)
{
    bool flags_ended = false;
    for (int at = 0; at < argc; at++) {
        if (flags_ended || argv[at][0] != '-' || !argv[at][1])
            take_value(vllm_options_add(out, "", (span){0}), argv[at]);
        else if (strcmp(argv[at], "--") == 0)
            flags_ended = true;
        else
            take_flag(own, argc, argv, &at, out);
    }
}

/* ---- Judging an option ---- */

/* As 25.6k or 4K. Anything else is left for the flag's own check. */
static char *count_of(const char *text)
{
    static const char units[] = "kmgt";
    span rest = span_of(text);
    bool has_digits = span_take(&rest, "0123456789").n > 0;
    bool is_decimal = islower((unsigned char)text[MAX(strlen(text), 1) - 1]);
    if (is_decimal && rest.at[0] == '.' && isdigit((unsigned char)rest.at[1])) {
        rest = span_of(rest.at + 1);
        span_take(&rest, "0123456789");
    }
    const char *unit = rest.n == 1 ? strchr(units, tolower((unsigned char)*rest.at)) : NULL;
    if (!has_digits || !unit)
        return str_copy(text);
    double times = pow(is_decimal ? 1000 : 1024, (double)(unit - units + 1));
    return str_format("%.0f", floor(strtod(text, NULL) * times));
}

static void add_honoured(const vllm_row *row, const vllm_option *o, str_list *out)
{
    const char *name = row->becomes ? row->becomes : o->name;
    if (row->reading == AS_FIXED)
        vec_push(out, str_copy(name));
    for (size_t i = 0; row->reading != AS_FIXED && i < o->values.n; i++) {
        char *value = (row->reading == AS_COUNT ? count_of : str_copy)(o->values.at[i]);
        vec_push(out, str_format("%s=%s", name, value));
        free(value);
    }
}

static status check_arity(const vllm_option *o, vllm_arity arity, diag *err)
{
    if (arity == NO_VALUE && (o->values.n || o->is_nested))
        return diag_set(err, ERR_BAD_INPUT, "%s takes no value", o->name);
    if (arity != NO_VALUE && !o->values.n && !o->is_nested)
        return diag_set(err, ERR_BAD_INPUT, "%s needs a value", o->name);
    if (arity == ONE_VALUE && o->values.n > 1)
        return diag_set(err, ERR_BAD_INPUT, "%s takes one value", o->name);
    return OK;
}

static status refuse_nested(const vllm_option *o, diag *err)
{
    return diag_set(err, ERR_BAD_INPUT, "%s takes plain text, which has no members", o->name);
}

static status judge_by_table(const vllm_option *o, str_list *out, diag *err)
{
    const char *value = o->values.n && !o->is_nested ? o->values.at[0] : "";
    const vllm_row *first = vllm_row_for(o->name, NULL), *row = vllm_row_for(o->name, value);
    if (first->fate != REFUSED)
        TRY(check_arity(o, first->arity, err));
    bool is_for_value = row != first; /* any other value could be a secret */
    if (row->fate == REFUSED)
        return diag_set(err, ERR_BAD_INPUT, "vLLM's %s%s%.60s is refused: %s", o->name,
                        is_for_value ? " " : "", is_for_value ? value : "", row->why);
    if (row->fate == HONOURED && o->is_nested)
        return refuse_nested(o, err);
    if (row->fate == HONOURED)
        add_honoured(row, o, out);
    return OK;
}

/* Whether it turns off a switch that is off already, or that changes nothing. */
static bool is_idle_negation(const flag *const *own, const vllm_option *o)
{
    char *positive = str_format("--%s", o->name + MIN(strlen(NEGATION), strlen(o->name)));
    bool is_idle = strncmp(o->name, NEGATION, strlen(NEGATION)) == 0 && !o->values.n &&
                   (vllm_row_for(positive, NULL) || own_flag(own, positive)) &&
                   arity_of(own, positive) == NO_VALUE;
    free(positive);
    return is_idle;
}

static status judge(const flag *const *own, const vllm_option *o, str_list *out, diag *err)
{
    const flag *f = own_flag(own, o->name);
    size_t plain = strcspn(o->name, " \t:");
    if (o->name[plain]) /* as "--api-key KEY" is, in a container's list of arguments */
        return diag_set(err, ERR_BAD_INPUT,
                        "%.*s and its value are one word; give them as two, or join them with =",
                        (int)plain, o->name);
    if (vllm_row_for(o->name, NULL))
        return judge_by_table(o, out, err);
    if (!f && is_idle_negation(own, o))
        return OK;
    if (!f)
        return diag_set(err, ERR_BAD_INPUT,
                        "unknown flag %s; of vLLM's flags, only those that `verbatim serve "
                        "--help-vllm` lists are taken",
                        o->name);
    if (o->is_nested)
        return refuse_nested(o, err);
    if (!o->values.n && f->value)
        return diag_set(err, ERR_BAD_INPUT, "%s needs a value: %s", o->name, f->value);
    if (!o->values.n)
        vec_push(out, str_copy(o->name));
    vec_foreach (char *const, value, &o->values)
        vec_push(out, str_format("%s=%s", o->name, *value));
    return OK;
}

/* ---- The whole line ---- */

/* Whether one from `from` on sets what `o` does. An operand is a model. */
static bool is_set_again(const vllm_option *o, const vllm_options *options, size_t from)
{
    for (size_t i = from; i < options->n; i++)
        if (strcmp(stem_of(o->name),
                   options->at[i].name ? stem_of(options->at[i].name) : "model") == 0)
            return true;
    return false;
}

static const vllm_option *last_named(const vllm_options *options, const char *name)
{
    for (size_t i = options->n; i--;)
        if (is_named(&options->at[i], name))
            return &options->at[i];
    return NULL;
}

/* Of a flag of vLLM's that comes twice, the last counts. Each model may have a name, and adapters
 * add up. Any other flag gives way only to its negation. */
static bool is_replaced(const vllm_options *options, size_t i)
{
    const vllm_option *o = &options->at[i];
    if (vllm_row_for(o->name, NULL))
        return !is_named(o, "--served-model-name") && !is_named(o, "--lora-modules") &&
               is_set_again(o, options, i + 1);
    char *name = str_format(NEGATION "%s", o->name + strspn(o->name, "-"));
    const vllm_option *negation = last_named(options, name);
    free(name);
    return negation && negation > o;
}

/* Leaves out what `overriding` sets. */
static status judge_all(const flag *const *own, const vllm_options *options,
                        const vllm_options *overriding, str_list *out, diag *err)
{
    for (size_t i = 0; i < options->n; i++) {
        const vllm_option *o = &options->at[i];
        if (o->name && !is_replaced(options, i) && !is_set_again(o, overriding, 0))
            TRY(judge(own, o, out, err));
    }
    return OK;
}

static status add_config(const flag *const *own, const vllm_options *given, str_list *out,
                         diag *err)
{
    const vllm_option *config = last_named(given, "--config");
    vllm_options in_file = {0};
    if (!config || !config->values.n)
        return OK;
    const char *path = config->values.at[0];
    status s = vllm_config_read(path, &in_file, err);
    if (s == OK && last_named(&in_file, "--config"))
        s = diag_set(err, ERR_BAD_INPUT, "%s names another config file", path);
    if (s == OK && (s = judge_all(own, &in_file, given, out, err)) != OK)
        diag_prefix(err, "%s", path);
    vllm_options_free(&in_file);
    return s;
}

/* A key that misses its flag would be quoted in an error, or looked up on the hub as a model. */
static status check_stray_keys(const vllm_options *given, diag *err)
{
    size_t operands = 0;
    vec_foreach (const vllm_option, o, given)
        operands += !o->name;
    for (size_t i = 1; i < given->n; i++) {
        const char *name = given->at[i].name;
        if (is_named(&given->at[i - 1], "--api-key") && (name ? name[1] != '-' : operands > 1))
            return diag_set(err, ERR_BAD_INPUT,
                            "the word after --api-key may be a stray key. Name models first, write "
                            "several keys as --api-key A B, and put one that starts with a dash in "
                            "--api-keys FILE");
    }
    return OK;
}

static status translate(const flag *const *own, const vllm_options *given, str_list *out, diag *err)
{
    if (last_named(given, "--help") || last_named(given, "-h")) {
        vec_push(out, str_copy("--help"));
        return OK;
    }
    TRY(check_stray_keys(given, err));
    TRY(judge_all(own, given, &(vllm_options){0}, out, err));
    TRY(add_config(own, given, out, err));
    vec_push(out, str_copy("--"));
    vec_foreach (const vllm_option, o, given)
        if (!o->name)
            vec_push(out, str_copy(o->values.at[0]));
    return OK;
}

status vllm_translate(const flag *const *own, int argc, char **argv, str_list *out, diag *err)
{
    vllm_options given = {0};
    read_words(own, argc, argv, &given);
    status s = translate(own, &given, out, err);
    vllm_options_free(&given);
    return s;
}
