#include <stdio.h>

#include "app/cli/command.h"
#include "app/eval/diagnosis.h"
#include "base/json_write.h"
#include "library/flags/engine_flags.h"

enum { WORDS_SHOWN = 16 };

typedef struct {
    bool json;
    char *heading; /* the last one printed */
    int rows, failures;
} tally;

static void add_words(buf *out, const operand_bits *o, int32_t most)
{
    for (int32_t i = 0; i < MIN(o->n_words, most); i++)
        buf_printf(out, "%s%0*x", i ? " " : "", o->hex_digits, o->words[i]);
    if (o->n_words > most)
        buf_printf(out, " and %d more", o->n_words - most);
}

static const char *alternative_name(int rule, int alternative)
{
    return corner_rules[rule].alternatives[alternative];
}

/* NULL if the device fits none of the alternatives. */
static const char *followed(const kernel_finding *f, int rule)
{
    return f->corners[rule].misfits ? NULL : alternative_name(rule, f->corners[rule].alternative);
}

static void write_bits(buf *out, const char *key, uint32_t bits)
{
    char text[9];
    snprintf(text, sizeof text, "%08x", bits);
    jw_text(out, key, text);
}

static void write_difference(buf *out, const kernel_finding *f)
{
    jw_object(out, "first");
    jw_text(out, "place", f->place);
    write_bits(out, "got", f->got);
    write_bits(out, "want", f->want);
    jw_object(out, "operands");
    for (const operand_bits *o = f->operands; o < f->operands + f->n_operands; o++) {
        buf words = {0};
        add_words(&words, o, o->n_words);
        jw_span(out, o->name, buf_span(&words));
        buf_free(&words);
    }
    jw_object_end(out);
    jw_object_end(out);
}

static void write_corners(buf *out, const profile *p, const kernel_finding *f)
{
    jw_array(out, "corners");
    for (int rule = 0; rule < CORNER_RULES; rule++) {
        jw_object(out, NULL);
        jw_text(out, "rule", corner_rules[rule].name);
        jw_text(out, "profile", alternative_name(rule, p->corners[rule]));
        jw_text(out, "device", followed(f, rule));
        jw_int(out, "cases", f->corners[rule].cases);
        jw_bool(out, "harmless", rule == RULE_UNDERFLOW);
        jw_object_end(out);
    }
    jw_array_end(out);
}

static void write_row(buf *out, const diagnosis_row *row)
{
    const kernel_finding *f = &row->found;
    jw_object(out, NULL);
    jw_text(out, "device", row->device);
    jw_text(out, "kernels", row->set->name);
    jw_text(out, "arithmetic", row->profile->name);
    jw_text(out, "weights", dtype_name(row->weights));
    jw_text(out, "kernel", f->kernel);
    jw_int(out, "cases", f->cases);
    jw_bool(out, "matched", finding_passed(f));
    jw_bool(out, "needed", !f->optional);
    jw_int(out, "values", f->values);
    jw_int(out, "differences", f->differences);
    jw_int(out, "zero_signs", f->zero_signs);
    jw_bool(out, "stalled", f->stalled);
    jw_bool(out, "crashed", f->crashed);
    if (f->stalled || f->crashed)
        jw_text(out, "failure", f->failure);
    if (f->differences)
        write_difference(out, f);
    if (f->has_corners)
        write_corners(out, row->profile, f);
    jw_object_end(out);
}

static void add_corners(buf *out, const profile *p, const kernel_finding *f)
{
    for (int rule = 0; rule < CORNER_RULES; rule++) {
        const char *own = alternative_name(rule, p->corners[rule]), *found = followed(f, rule);
        buf_printf(out, "    the %s rule: %s, by %d steps", corner_rules[rule].name,
                   found ? found : "none that is known", f->corners[rule].cases);
        if (found != own)
            buf_printf(out, "; in %s it is %s%s", p->name, own,
                       rule == RULE_UNDERFLOW ? ", but the sign of a zero reaches no logit" : "");
        buf_add_char(out, '\n');
    }
    if (f->differences && f->explained)
        buf_add_text(out, "    These rules explain every step, so this GPU needs a profile with "
                          "them. The kernels below are compared under them.\n");
}

static void print_row(tally *t, const diagnosis_row *row)
{
    const kernel_finding *f = &row->found;
    buf out = {0};
    char *heading = str_format("%s kernels on %s, %s, %s weights", row->set->name, row->device,
                               row->profile->name, dtype_name(row->weights));
    if (!t->heading || strcmp(heading, t->heading) != 0)
        puts(heading);
    free(t->heading);
    t->heading = heading;

    buf_printf(&out, "  %-28s ", f->kernel);
    if (finding_passed(f))
        buf_printf(&out, "matches the reference in %lld values", (long long)f->values);
    else
        finding_describe(f, &out);
    if (f->zero_signs)
        buf_printf(&out, "; %lld zeros have the other sign", (long long)f->zero_signs);
    buf_add_text(&out, f->optional && !finding_passed(f) ? "; it is not needed\n" : "\n");
    for (const operand_bits *o = f->operands; o < f->operands + f->n_operands; o++) {
        buf_printf(&out, "    %s: ", o->name);
        add_words(&out, o, WORDS_SHOWN);
        buf_add_char(&out, '\n');
    }
    if (f->has_corners)
        add_corners(&out, row->profile, f);
    print_and_clear(&out);
    fflush(stdout);
}

static void take_row(void *user, const diagnosis_row *row)
{
    tally *t = user;
    t->rows++;
    t->failures += !finding_passed(&row->found);
    if (!t->json) {
        print_row(t, row);
        return;
    }
    /* A line each, so that a run that is cut short can still be read. */
    buf line = {0};
    buf_add_text(&line, t->rows > 1 ? ", " : "{\"kernels\":[\n");
    write_row(&line, row);
    buf_add_char(&line, '\n');
    print_and_clear(&line);
    fflush(stdout);
}

static status run_selftest(const args *a, diag *err)
{
    engine_config config;
    tally t = {.json = args_has(a, "json")};
    diagnosis_options options = {
        .patience = 30, .record_path = args_text(a, "record"), .on_row = take_row, .user = &t};
    TRY(engine_config_from_args(a, &config, err));
    TRY(args_real(a, "patience", 0.1, 86400, &options.patience, err));
    options.backend = config.backend;
    status s = diagnose(&options, err);
    if (t.json && t.rows)
        printf("],\"ok\":%s}\n", s != OK || t.failures ? "false" : "true");
    if (s == OK && t.failures)
        s = diag_set(err, ERR_CHECK_FAILED, "%d of %d kernels failed", t.failures, t.rows);
    free(t.heading);
    return s;
}

static const flag own_flags[] = {
    {.name = "json", .help = "print each kernel's result as JSON, with its operands in full"},
    {.name = "record", .value = "FILE", .help = "save the GPU's tensor-core steps, as test data"},
    {.name = "patience",
     .value = "SECONDS",
     .help = "how long one of a GPU's kernels may take before it counts as stalled (default: 30)"},
    {0},
};

const command selftest_command = {
    .name = "selftest",
    .summary = "Compares this machine's kernels with the reference, bit for bit.",
    .usage = "[FLAGS]",
    .details = "Covers every kernel and profile that the device can run, unless --isa or\n"
               "--arithmetic names one, and goes on after one differs, stalls or crashes.\n"
               "Every command that computes runs a short form at start.",
    .examples = "verbatim selftest\nverbatim selftest --device cuda --json",
    .flags = {own_flags, engine_flags, arithmetic_flags},
    .run = run_selftest,
};
