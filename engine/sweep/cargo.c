#include "engine/sweep/cargo.h"

enum { MOST_PAGES = 1 << 17 };

void cargo_clear(cargo *c)
{
    strands_close(&c->strands);
    c->kept = c->held_over = 0;
}

void cargo_begin(cargo *c)
{
    const sweep_budget *b = c->budget;
    size_t longest = (size_t)CEIL_DIV(b->limits.positions, PAGE_TOKENS);
    cargo_clear(c);
    strands_open(&c->strands, (int32_t)MIN(b->room / b->page + 1, MAX(MOST_PAGES, longest)));
}

/* The weights get what spares any waiting, but at most half of what they and the rows share. */
size_t cargo_room(const sweep_budget *b)
{
    size_t spare = b->room - MIN(b->room, b->weights.least);
    return spare - MIN(b->weights.ample - b->weights.least, spare / 2);
}

static sweep_size size_of(const cargo *c)
{
    return (sweep_size){c->strands.rows.n, c->strands.pages.n, c->strands.strands.n, c->longest};
}

static bool has_room_for(const cargo *c, sweep_size size)
{
    const sweep_budget *b = c->budget;
    size_t bytes = budget_bytes(b, size) + c->kept;
    return bytes <= cargo_room(b) && bytes + c->held_over + b->weights.least <= b->room &&
           size.pages <= (size_t)c->strands.most_pages;
}

bool cargo_fits(const cargo *c)
{
    return has_room_for(c, size_of(c));
}

int32_t cargo_add(cargo *c, const strand_request *wanted)
{
    size_t own = (size_t)strands_new_rows(&c->strands, wanted);
    sweep_size now = size_of(c), then = {now.rows + own, now.pages + CEIL_DIV(own, PAGE_TOKENS),
                                         now.strands + 1, MAX(now.longest, (size_t)wanted->n)};
    if (now.strands && !has_room_for(c, then))
        return -1;
    c->longest = then.longest;
    return strands_add(&c->strands, wanted);
}

size_t cargo_leaves(const cargo *c)
{
    const sweep_budget *b = c->budget;
    size_t taken = budget_bytes(b, size_of(c)) + c->kept + c->held_over;
    return MAX(b->room - MIN(b->room, taken), b->weights.least);
}
