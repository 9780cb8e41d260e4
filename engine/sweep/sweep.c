#include "engine/sweep/sweep.h"

#include <malloc.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/device/cpu.h"
#include "engine/sweep/pace.h"

enum { NEAR_THE_CAP = 4 << 20, STEP_SECONDS = 2, EFFICIENT_ROWS = 128 };

struct sweep {
    arch arch;
    forward *forward;
    weight_source source;
    conveyor *conveyor;
    sweep_budget budget;
    int32_t last_with_state; /* of the blocks */
    double fmas_per_second, seconds_to_read;
    atomic_size_t shortfall;

    /* The sweep under way. */
    cargo cargo;
    region x; /* [rows][hidden], once it has started */
    int32_t block, row;
    bool is_loaded; /* that block */
    double keys;    /* before a row, on average */
    double fmas, fmas_done;

    /* While a block of experts runs. */
    int32_t next_expert;
    bool has_more_rows;
    diag failure;
};

status sweep_open(forward *f, const arch *a, const weight_source *source, int32_t positions,
                  memory_cap cap, sweep **out, diag *err)
{
    sweep *s = *out = mem_new(1, sizeof *s);
    s->arch = *a;
    s->forward = f;
    s->source = *source;
    for (size_t i = 0; i < a->blocks.n; i++)
        if (block_kind_of(arch_block(a, i))->state)
            s->last_with_state = (int32_t)i;
    s->conveyor = conveyor_new(&s->arch, forward_weights(f), forward_table(f), &s->source);
    s->cargo.budget = &s->budget;
    TRY(budget_make(f, a, s->conveyor, positions, cap, &s->budget, err));
    /* Under a cap the jobs are heard first, so that the figure that is named will do for them. */
    return s->budget.is_capped ? OK : sweep_check(s, MIN(PAGE_TOKENS, positions), 0, err);
}

status sweep_settle(sweep *s, diag *err)
{
    TRY(pace_measure(forward_table(s->forward), &s->fmas_per_second, err));
    TRY(forward_load_adapters(s->forward, err));
    double began = clock_seconds();
    TRY(s->source.settle(s->source.self, &forward_weights(s->forward)->list, err));
    s->seconds_to_read = clock_seconds() - began;
    return OK;
}

/* With a count of 0, it gives the memory back. */
static status reserve_state(sweep *s, size_t pages, size_t cells, diag *err)
{
    TRY(forward_reserve_state(s->forward, STATE_PAGE, pages, err));
    return forward_reserve_state(s->forward, STATE_CELL, cells, err);
}

void sweep_let_go(sweep *s)
{
    device *d = forward_table(s->forward)->device;
    diag ignored;
    conveyor_restart(s->conveyor, 0);
    cargo_clear(&s->cargo);
    if (s->x.base)
        reserve_state(s, 0, 0, &ignored);
    d->ops->release(d, s->x.base, s->x.size);
    s->x = (region){0};
    s->block = THE_EMBEDDING;
    s->row = 0;
    s->is_loaded = false;
    s->fmas = s->fmas_done = 0;
}

void sweep_close(sweep *s)
{
    if (!s)
        return;
    sweep_let_go(s);
    conveyor_free(s->conveyor);
    free(s);
}

const sweep_budget *sweep_budget_of(const sweep *s)
{
    return &s->budget;
}

status sweep_check(sweep *s, int32_t rows, size_t kept, diag *err)
{
    size_t least = budget_shortfall(&s->budget, rows, kept);
    if (!least)
        return OK;
    if (!s->budget.is_capped)
        return diag_set(err, ERR_UNAVAILABLE,
                        "even block by block, %d tokens of this model need %zu MiB of memory, "
                        "which is more than can be spared here",
                        rows, least >> 20);
    size_t most = s->shortfall;
    while (most < least && !atomic_compare_exchange_weak(&s->shortfall, &most, least))
        continue;
    return diag_set(err, ERR_UNAVAILABLE,
                    "even block by block, its %d tokens need --max-memory %zuM or more", rows,
                    least >> 20);
}

size_t sweep_shortfall(const sweep *s, diag *why)
{
    size_t least = s->shortfall;
    if (least)
        diag_set(why, ERR_UNAVAILABLE,
                 "even block by block, the largest needs --max-memory %zuM or more", least >> 20);
    return least;
}

bool sweep_nears_cap(const sweep *s)
{
    return s->budget.is_capped && cpu_resident_memory() + NEAR_THE_CAP > s->budget.most;
}

static double row_fmas(const sweep *s, int32_t block, double keys)
{
    return block == THE_EMBEDDING
               ? 0
               : pace_fmas(&s->arch, forward_weights(s->forward), (size_t)block, keys);
}

double sweep_seconds(const sweep *s, double rows, double sequences)
{
    double fmas = 0, length = rows / MAX(sequences, 1);
    for (int32_t block = 0; block <= (int32_t)s->arch.blocks.n; block++)
        fmas += rows * row_fmas(s, block, length / 2);
    sweep_size all = {(size_t)rows, (size_t)(rows / PAGE_TOKENS + sequences / 2), (size_t)sequences,
                      (size_t)length};
    size_t room = MAX(cargo_room(&s->budget), 1);
    double sweeps = ceil((double)budget_bytes(&s->budget, all) / (double)room);
    return fmas / s->fmas_per_second + MIN(sweeps, sequences) * s->seconds_to_read;
}

/* ---- Filling ---- */

void sweep_begin(sweep *s, size_t kept, size_t held_over)
{
    sweep_let_go(s);
    cargo_begin(&s->cargo);
    s->cargo.kept = kept;
    s->cargo.held_over = held_over;
}

int32_t sweep_add(sweep *s, const strand_request *wanted)
{
    return cargo_add(&s->cargo, wanted);
}

static double mean_keys(const sweep *s)
{
    double keys = 0;
    vec_foreach (const strand, one, &s->cargo.strands.strands)
        keys += ((double)one->end * one->end - (double)one->start * one->start) / 2;
    return keys / (double)s->cargo.strands.rows.n;
}

static status start(sweep *s, diag *err)
{
    device *d = forward_table(s->forward)->device;
    strand_set *set = &s->cargo.strands;
    strands_seal(set);
    malloc_trim(0); /* of what reading the jobs took for a while */
    conveyor_restart(s->conveyor, cargo_leaves(&s->cargo));
    s->keys = mean_keys(s);
    for (int32_t block = 0; block < (int32_t)s->arch.blocks.n; block++)
        s->fmas += (double)set->rows.n * row_fmas(s, block, s->keys);
    TRY(reserve_state(s, set->pages.n, set->strands.n, err));
    s->x.size = set->rows.n * (size_t)s->arch.hidden * sizeof(float);
    return d->ops->alloc(d, s->x.size, "the rows", (void **)&s->x.base, err);
}

/* ---- Going through the blocks ---- */

static const block_spec *spec_of(const sweep *s)
{
    bool is_block = s->block != THE_EMBEDDING && (size_t)s->block < s->arch.blocks.n;
    return is_block ? arch_block(&s->arch, (size_t)s->block) : NULL;
}

static bool has_experts(const sweep *s)
{
    return spec_of(s) && spec_of(s)->type == BLOCK_EXPERTS;
}

/* The least range within `rows` that has all of them whose output is needed. Past the last block
 * with state, that is only those that are drawn from. */
static row_range needed_rows(const sweep *s, row_range rows)
{
    const sweep_row *all = s->cargo.strands.rows.at;
    while (s->block >= s->last_with_state && rows.n && !all[rows.first].is_drawn)
        rows = (row_range){rows.first + 1, rows.n - 1};
    while (s->block >= s->last_with_state && rows.n && !all[rows.first + rows.n - 1].is_drawn)
        rows.n--;
    return rows;
}

/* A cancellation waits for a step, so that is kept short; but each step reads all the experts. */
static step_limits limits_now(const sweep *s)
{
    step_limits limits = s->budget.limits;
    double rows = STEP_SECONDS * s->fmas_per_second / MAX(row_fmas(s, s->block, s->keys), 1);
    if (!has_experts(s) && rows < limits.rows)
        limits.rows = MIN(ROUND_UP((int32_t)rows + 1, EFFICIENT_ROWS), limits.rows);
    return limits;
}

/* The next rows of a block that has no state. None at its end. */
static row_range rows_from(const sweep *s, int32_t row)
{
    row_range rest = needed_rows(s, (row_range){row, (int32_t)s->cargo.strands.rows.n - row});
    return needed_rows(s, (row_range){rest.first, MIN(rest.n, limits_now(s).rows)});
}

static const matrix *next_experts(void *self)
{
    sweep *s = self;
    shipment now = {s->block, s->next_expert}, next = now;
    next.first_expert += conveyor_experts(s->conveyor, s->block);
    if (next.first_expert >= spec_of(s)->experts.count)
        next = s->has_more_rows ? (shipment){s->block, 0} : (shipment){s->block + 1, NO_EXPERTS};
    s->next_expert = next.first_expert;
    const weight_part *held;
    s->failure.code = conveyor_take(s->conveyor, now, &next, &held, &s->failure);
    return s->failure.code == OK ? held->experts : NULL;
}

static status load_block(sweep *s, diag *err)
{
    shipment next = has_experts(s) ? (shipment){s->block, 0} : (shipment){s->block + 1, NO_EXPERTS};
    const weight_part *held;
    TRY(conveyor_take(s->conveyor, (shipment){s->block, NO_EXPERTS},
                      (size_t)next.block <= s->arch.blocks.n ? &next : NULL, &held, err));
    s->is_loaded = true;
    return OK;
}

/* Runs the next rows, and says whether the block has more. */
static status run_rows(sweep *s, diag *err)
{
    const block_spec *b = spec_of(s);
    bool has_state = b && block_kind_of(b)->state, cells = b && b->type == BLOCK_DELTA_NET;
    step *st = forward_next_step(s->forward);
    row_range rows = has_state ? (row_range){s->row, 0} : rows_from(s, s->row);
    step_limits limits = limits_now(s);
    if (has_state)
        strands_fill_step(&s->cargo.strands, s->row, &limits, cells, st);
    rows.n = st->n_rows = has_state ? st->n_rows : rows.n;
    sweep_row *each = s->cargo.strands.rows.at + rows.first;
    for (int32_t i = 0; i < rows.n; i++) {
        st->tokens[i] = each[i].token;
        st->positions[i] = each[i].position;
        st->adapters[i] = each[i].adapter;
        st->faults[i] = 0;
        if (s->arch.added.parts)
            st->parts[i] = each[i].is_second;
    }
    int32_t end = rows.first + rows.n;
    s->has_more_rows = has_state ? (size_t)end < s->cargo.strands.rows.n : rows_from(s, end).n > 0;
    s->row = end;
    s->next_expert = 0;
    s->failure.code = OK;

    row_range wanted = needed_rows(s, rows);
    wanted.first -= rows.first;
    float *x = (float *)s->x.base + (size_t)rows.first * (size_t)s->arch.hidden;
    TRY(forward_run_part(s->forward, st, s->block, x, wanted, (expert_feed){next_experts, s}, err));
    if (s->failure.code != OK) {
        *err = s->failure;
        return err->code;
    }
    for (int32_t i = 0; i < rows.n; i++)
        each[i].is_flagged |= st->faults[i] != 0;
    if (cells)
        strands_hand_on(&s->cargo.strands, st, s->forward);
    return OK;
}

status sweep_advance(sweep *s, diag *err)
{
    if (!s->x.base)
        TRY(start(s, err));
    if (!s->is_loaded)
        TRY(load_block(s, err));
    if (s->block == (int32_t)s->arch.blocks.n) {
        forward_draw_from(s->forward, (float *)s->x.base);
        return reserve_state(s, 0, 0, err);
    }
    int32_t before = s->row;
    TRY(run_rows(s, err));
    if (!s->has_more_rows)
        s->row = (int32_t)s->cargo.strands.rows.n;
    s->fmas_done += (s->row - before) * row_fmas(s, s->block, s->keys);
    if (!s->has_more_rows) {
        s->block++;
        s->row = 0;
        s->is_loaded = false;
    }
    return OK;
}

double sweep_progress(const sweep *s)
{
    if (s->block == (int32_t)s->arch.blocks.n && s->is_loaded)
        return 1;
    return s->fmas ? MIN(s->fmas_done / s->fmas, 0.999) : 0;
}

size_t sweep_rows(const sweep *s)
{
    return s->cargo.strands.rows.n;
}

void sweep_serve(const sweep *s, int32_t number, row_span rows, int32_t first_draw, int32_t n_draws,
                 step *st)
{
    const strand_set *set = &s->cargo.strands;
    for (int32_t i = 0; i < rows.n_rows; i++)
        st->faults[rows.first_row + i] =
            set->rows.at[strands_row(set, number, rows.first_position + i)].is_flagged;
    for (int32_t *pick = st->picks + first_draw; pick < st->picks + first_draw + n_draws; pick++)
        *pick = strands_row(set, number, rows.first_position + *pick - rows.first_row);
}
