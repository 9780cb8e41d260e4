/* A trial's results as the bytes that goldens/kernels.txt has the hashes of. */
#pragma once

#include "engine/forward/trials/trials.h"

static inline void transcript_add(buf *out, const trial_record *record)
{
    vec_foreach (const trial_array, a, &record->outputs) {
        span name = span_of(a->name);
        if (span_is(name, "the hash"))
            buf_printf(out, "%llx ", (unsigned long long)a->words[1] << 32 | a->words[0]);
        else if (span_is(name, "the peak") || span_is(name, "the logprob"))
            buf_printf(out, "%x ", a->words[0]);
        else if (span_is(name, "the margin"))
            buf_printf(out, "%x", a->words[0]);
        else if (span_is(name, "the rank"))
            buf_printf(out, "%u", a->words[0]);
        else
            for (int32_t i = 0; i < a->rows * a->columns; i++) {
                bool nan = a->activations && a->words[i] << 1 > 0xff000000;
                buf_add(out, nan ? &(uint32_t){0x7fffffff} : &a->words[i], sizeof *a->words);
            }
    }
}
