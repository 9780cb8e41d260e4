#include "engine/schedule/prefix_cache.h"

#include "engine/schedule/page_pool.h"
#include "kernels_invariant/table.h"
#include "tests/support/support.h"

START_TEST(colliding_hashes_never_share_a_page)
{
    prefix_cache *c = prefix_cache_new(6, 1); /* one bucket: everything collides */
    cache_scope scope = {0}, other_scope = {.name = {{1}}};
    int32_t a[PAGE_TOKENS] = {1, 2, 3}, b[PAGE_TOKENS] = {1, 2, 4}, tail[] = {7, 8, 9}, page;
    prefix_cache_record(c, 0, (page_place){&scope, -1, 0}, a, PAGE_TOKENS);
    prefix_cache_record(c, 1, (page_place){&scope, -1, 0}, b, PAGE_TOKENS);
    prefix_cache_record(c, 2, (page_place){&scope, 0, PAGE_TOKENS}, tail, 2);
    prefix_cache_record(c, 3, (page_place){&scope, -1, 0}, a, PAGE_TOKENS);

    ck_assert(prefix_cache_find(c, (page_place){&scope, -1, 0}, b, PAGE_TOKENS, &page) ==
                  PAGE_TOKENS &&
              page == 1);
    ck_assert(prefix_cache_find(c, (page_place){&scope, 0, PAGE_TOKENS}, tail, 3, &page) == 2 &&
              page == 2);
    ck_assert_int_eq(prefix_cache_find(c, (page_place){&scope, 3, PAGE_TOKENS}, tail, 3, &page), 2);
    ck_assert_int_eq(prefix_cache_find(c, (page_place){&scope, 1, PAGE_TOKENS}, tail, 3, &page), 0);
    ck_assert_int_eq(prefix_cache_find(c, (page_place){&other_scope, -1, 0}, a, 3, &page), 0);

    /* Page 0 now holds other tokens, so what followed it must not follow these. */
    prefix_cache_forget(c, 0);
    prefix_cache_forget(c, 1);
    ck_assert_int_eq(prefix_cache_find(c, (page_place){&scope, -1, 0}, b, PAGE_TOKENS, &page), 2);
    prefix_cache_record(c, 0, (page_place){&scope, -1, 0}, b, PAGE_TOKENS);
    ck_assert_int_eq(prefix_cache_find(c, (page_place){&scope, 0, PAGE_TOKENS}, tail, 3, &page), 0);
    prefix_cache_free(c);
}
END_TEST

START_TEST(pages_are_reused_free_first_and_then_the_oldest_idle)
{
    page_pool *p = page_pool_new(10, 1);
    for (int32_t page = 0; page < 4; page++)
        ck_assert_int_eq(page_pool_take(p), page);
    page_pool_release(p, 2, true);
    page_pool_release(p, 0, true);
    page_pool_release(p, 3, true);
    page_pool_release(p, 1, false);
    page_pool_hold(p, 2);
    ck_assert_int_eq(page_pool_available(p), 9);
    ck_assert_int_eq(page_pool_take(p), 1);
    ck_assert_int_eq(page_pool_take(p), 0);
    ck_assert_int_eq(page_pool_take(p), 4); /* one idle page may stay */
    page_pool_free(p);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, colliding_hashes_never_share_a_page);
    tcase_add_test(tests, pages_are_reused_free_first_and_then_the_oldest_idle);
}
