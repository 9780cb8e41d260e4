#include "engine/schedule/sliding.h"

#include "engine/schedule/page_pool.h"

typedef struct {
    int32_t page; /* 1 + the one that it accompanies, or 0 */
    bool kept;
} companion;

struct sliding_pool {
    forward *forward;
    page_pool *numbers;
    companion *companions;
    int32_t *of_page; /* 1 + each ordinary page's companion, or 0 */
    bool poison;
};

sliding_pool *sliding_pool_new(forward *f, int32_t n_pages, int32_t n_sliding, int32_t most_idle,
                               bool poison)
{
    sliding_pool *p = mem_new(1, sizeof *p);
    *p = (sliding_pool){f, page_pool_new(n_sliding, most_idle),
                        mem_new((size_t)n_sliding, sizeof *p->companions),
                        mem_new((size_t)n_pages, sizeof *p->of_page), poison};
    return p;
}

void sliding_pool_free(sliding_pool *p)
{
    if (!p)
        return;
    page_pool_free(p->numbers);
    free(p->companions);
    free(p->of_page);
    free(p);
}

int32_t sliding_available(const sliding_pool *p)
{
    return page_pool_available(p->numbers);
}

int32_t sliding_touched(const sliding_pool *p)
{
    return page_pool_touched(p->numbers);
}

int32_t sliding_span(int32_t window)
{
    return CEIL_DIV(window - 1, PAGE_TOKENS) + 1;
}

int32_t sliding_companion(const sliding_pool *p, int32_t page)
{
    return p->of_page[page] - 1;
}

int32_t sliding_holders(const sliding_pool *p, int32_t page)
{
    return page_pool_holders(p->numbers, sliding_companion(p, page));
}

static void part(sliding_pool *p, int32_t number)
{
    if (p->companions[number].page)
        p->of_page[p->companions[number].page - 1] = 0;
    p->companions[number] = (companion){0};
}

void sliding_take(sliding_pool *p, int32_t page, int32_t source)
{
    int32_t number = page_pool_take(p->numbers);
    part(p, number);
    p->companions[number].page = page + 1;
    p->of_page[page] = number + 1;
    if (source < 0 && p->poison)
        forward_poison_state(p->forward, STATE_SLIDING_PAGE, number);
    else if (source >= 0 && source != number)
        forward_copy_state(p->forward, STATE_SLIDING_PAGE, number, source);
}

void sliding_hold(sliding_pool *p, int32_t page)
{
    page_pool_hold(p->numbers, sliding_companion(p, page));
}

void sliding_release(sliding_pool *p, int32_t page, bool keep)
{
    int32_t number = sliding_companion(p, page);
    bool kept = p->companions[number].kept |= keep;
    page_pool_release(p->numbers, number, kept);
    if (!kept && !page_pool_holders(p->numbers, number))
        part(p, number);
}

void sliding_forget(sliding_pool *p, int32_t page)
{
    int32_t number = sliding_companion(p, page);
    if (number < 0)
        return;
    sliding_hold(p, page);
    p->companions[number].kept = false;
    sliding_release(p, page, false);
}
