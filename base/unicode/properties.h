/* What is known of each character. It comes from tables in the source, which
 * tools/make-unicode-tables writes, so it is the same on every machine. A character is any number
 * from 0 to 0x10FFFF. */
#pragma once

#include <stdint.h>

#include "base/buf.h"

enum { UNICODE_LAST = 0x10ffff };

/* The general categories. */
typedef enum {
    /* clang-format off */
    CATEGORY_LU, CATEGORY_LL, CATEGORY_LT, CATEGORY_LM, CATEGORY_LO,
    CATEGORY_MN, CATEGORY_MC, CATEGORY_ME,
    CATEGORY_ND, CATEGORY_NL, CATEGORY_NO,
    CATEGORY_PC, CATEGORY_PD, CATEGORY_PS, CATEGORY_PE, CATEGORY_PI, CATEGORY_PF, CATEGORY_PO,
    CATEGORY_SM, CATEGORY_SC, CATEGORY_SK, CATEGORY_SO,
    CATEGORY_ZS, CATEGORY_ZL, CATEGORY_ZP,
    CATEGORY_CC, CATEGORY_CF, CATEGORY_CS, CATEGORY_CO, CATEGORY_CN,
    /* clang-format on */
} unicode_category;

typedef enum {
    UNICODE_DECOMPOSES = 1 << 0,       /* canonically */
    UNICODE_UNSETTLED_IN_NFC = 1 << 1, /* it may change, move, or join what comes before it */
    UNICODE_LOWERCASE = 1 << 2,
    UNICODE_UPPERCASE = 1 << 3,
    UNICODE_CASE_IGNORABLE = 1 << 4,
    /* Steps of the `tokenizers` library that go by no category. */
    UNICODE_STEP_DIGIT = 1 << 5,   /* Digits splits it off */
    UNICODE_STEP_WORD = 1 << 6,    /* no single_word token stands beside it */
    UNICODE_STEP_CONTROL = 1 << 7, /* BertNormalizer's clean_text drops it */
    UNICODE_STEP_ACCENT = 1 << 8,  /* BertNormalizer's strip_accents drops it */
} unicode_flag;

typedef struct {
    uint8_t category; /* a unicode_category */
    uint8_t combining_class;
    uint16_t flags; /* unicode_flag bits */
} unicode_properties;

unicode_properties unicode_properties_of(int32_t c);

static inline bool unicode_has(int32_t c, unicode_flag flag)
{
    return unicode_properties_of(c).flags & flag;
}

static inline bool unicode_is_among(int32_t c, unicode_category first, unicode_category last)
{
    unicode_category category = unicode_properties_of(c).category;
    return first <= category && category <= last;
}

/* The White_Space property. */
bool unicode_is_white_space(int32_t c);

/* The categories that a name such as "L" or "Lu" stands for, each as the bit 1 << category. It is 0
 * for any other name. */
uint32_t unicode_categories_named(span name);

typedef struct {
    const char *categories;    /* the version of Unicode, for these and for case */
    const char *normalization; /* the version of Unicode */
    const char *tokenizers;    /* the release of the library that all the tables agree with */
} unicode_versions;

extern const unicode_versions unicode_table_versions;
