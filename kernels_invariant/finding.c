#include "kernels_invariant/finding.h"

#include <stdio.h>

#include "base/mem.h"
#include "kernels_invariant/math/bits.h"

bool finding_passed(const kernel_finding *f)
{
    return !f->differences && !f->stalled && !f->crashed;
}

bool finding_count_bits(kernel_finding *f, uint32_t got, uint32_t want)
{
    f->values++;
    if (got == want || f->differences++)
        return false;
    f->got = got;
    f->want = want;
    return true;
}

bool finding_count_float(kernel_finding *f, float got, float want, bool any_zero)
{
    bool other_zero = any_zero && got == want && f32_bits(got) != f32_bits(want);
    f->zero_signs += other_zero;
    if (other_zero || (isnan(got) && isnan(want)))
        got = want;
    return finding_count_bits(f, f32_bits(got), f32_bits(want));
}

void finding_set_place(kernel_finding *f, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(f->place, sizeof f->place, format, args);
    va_end(args);
}

void finding_add_operand(kernel_finding *f, const char *name, const void *values, size_t n,
                         size_t size)
{
    if (f->n_operands == MOST_OPERANDS)
        return;
    operand_bits *o = &f->operands[f->n_operands++];
    snprintf(o->name, sizeof o->name, "%s", name);
    o->n_words = (int32_t)MIN(n, MOST_OPERAND_WORDS);
    o->hex_digits = 2 * (int32_t)size;
    for (size_t i = 0; i < (size_t)o->n_words; i++)
        memcpy(&o->words[i], (const char *)values + i * size, size);
}

void finding_describe(const kernel_finding *f, buf *out)
{
    if (f->stalled || f->crashed) {
        buf_printf(out, "%s: %s", f->stalled ? "stalled" : "crashed", f->failure);
        return;
    }
    buf_printf(out,
               "differs from the reference in %lld of %lld values, first at %s: %08x, not %08x",
               (long long)f->differences, (long long)f->values, f->place, f->got, f->want);
}

status examine_kernel(const examiner *e, device *d, kernel_comparison *compare, void *context,
                      kernel_finding *f, diag *err)
{
    bool recalled = e->recall && e->recall(e->user, f);
    status s = recalled ? OK : compare(context, f, err);
    diag lasting;
    if (s != OK && device_finish(d, &lasting) == OK)
        return s; /* such as a shortage, which says nothing of the kernel */
    if (s != OK) {
        f->stalled = d->ops->forget_stall(d);
        f->crashed = !f->stalled;
        snprintf(f->failure, sizeof f->failure, "%.255s", lasting.message);
    }
    if (e->report)
        e->report(e->user, f);
    return s == OK || f->stalled ? OK : diag_prefix(err, "%s crashed", f->kernel);
}
