#include <math.h>

#include "engine/encoder/rows.h"
#include "tests/support/support.h"

START_TEST(erf_keeps_its_stated_error)
{
    for (int i = -400000; i <= 400000; i++) {
        float x = (float)i * 0x1p-15f;
        if (!(fabs(erf_f32(x) - erf((double)x)) < 6e-7))
            ck_abort_msg("erf(%a) gave %a", x, erf_f32(x));
    }
    ck_assert(erf_f32(1e30f) == 1.0f && erf_f32(-INFINITY) == -1.0f);
}
END_TEST

START_TEST(attention_sees_later_keys_and_survives_large_scores)
{
    const float q[] = {100, 0}, keys[] = {0, 9, 100, 1, 100, 5}, values[] = {7, 7, 1, 2, 3, 6};
    float out[2];
    row_attend(q, keys, values, 3, 2, 2, out);
    ck_assert(out[0] == 2.0f && out[1] == 4.0f);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, erf_keeps_its_stated_error);
    tcase_add_test(tests, attention_sees_later_keys_and_survives_large_scores);
}
