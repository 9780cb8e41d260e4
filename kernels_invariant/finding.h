/* What the self-test finds out about one kernel, and how it is told. */
#pragma once

#include "base/buf.h"
#include "base/device/device.h"
#include "kernels_invariant/profile.h"

enum { MOST_OPERANDS = 4, MOST_OPERAND_WORDS = 1280 };

/* An input of one value, as bits. A longer one is cut. */
typedef struct {
    char name[48];
    int32_t n_words, hex_digits;
    uint32_t words[MOST_OPERAND_WORDS];
} operand_bits;

/* How a device's tensor-core step goes in one corner. */
typedef struct {
    int alternative; /* the one that fits best */
    int cases;       /* those in which another would give other bits */
    int misfits;     /* those of them in which the device gives other bits too */
} corner_finding;

/* A plain value with no pointers, so that it can pass between processes. */
typedef struct {
    char kernel[64];
    bool optional; /* if it fails, the table does without it */
    int cases;
    int64_t values, differences;
    int64_t zero_signs; /* values that differ only in the sign of a zero, which is no fault */
    bool stalled, crashed;
    char failure[256]; /* the device's words for either */

    /* The first difference. */
    char place[256];
    uint32_t got, want;
    int n_operands;
    operand_bits operands[MOST_OPERANDS];

    /* For the tensor-core step alone. */
    bool has_corners;
    bool explained; /* under the corners' alternatives, nothing differs */
    corner_finding corners[CORNER_RULES];
} kernel_finding;

bool finding_passed(const kernel_finding *f);

/* Each counts one value, and returns whether it is the first difference, which the caller then
 * describes. To the second, all NaNs are equal, and with `any_zero` both zeros are. */
bool finding_count_bits(kernel_finding *f, uint32_t got, uint32_t want);
bool finding_count_float(kernel_finding *f, float got, float want, bool any_zero);

void finding_set_place(kernel_finding *f, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* `n` values of `size` bytes, which is 2 or 4. */
void finding_add_operand(kernel_finding *f, const char *name, const void *values, size_t n,
                         size_t size);

/* Appends what is wrong, as words that follow the kernel's name. */
void finding_describe(const kernel_finding *f, buf *out);

/* Whoever wants each finding as it is made. All zeros wants nothing. */
typedef struct {
    /* May fill in `f` from an earlier run and return true, and then the kernel is not run. */
    bool (*recall)(void *user, kernel_finding *f);
    void (*report)(void *user, const kernel_finding *f);
    void *user;
    buf *step_cases; /* gets a GPU's tensor-core steps, a line each: a, b, c and d in hex */
} examiner;

typedef status kernel_comparison(void *context, kernel_finding *f, diag *err);

/* Runs `compare` for the kernel that `f` names, and reports. Differences and stalls are only
 * findings. A crash is one too, but the device is then lost, so it is also an error. */
status examine_kernel(const examiner *e, device *d, kernel_comparison *compare, void *context,
                      kernel_finding *f, diag *err);
