/* The trial of Gated DeltaNet: a few sequences, through steps that cut them at random, leave rows
 * unsettled, and take rows back. */
#include "engine/forward/trials/rig.h"

enum { SEQUENCES = 3, EXTREME_CASE = 2 };

/* Each sequence's run follows from its last. One of them may have no rows. */
static int32_t plan_runs(trial_rig *r, int32_t most_rows, cell_run *runs)
{
    int32_t n_rows = 0, single = rng_between(&r->random, 0, SEQUENCES - 1);
    int32_t idle = rng_between(&r->random, 0, 2 * SEQUENCES);
    for (int32_t i = 0; i < SEQUENCES; i++) {
        cell_run *run = &runs[i];
        int32_t end = run->first_position + run->n_rows;
        if (rng_between(&r->random, 0, 1))
            end = rng_between(&r->random, run->to, end);
        *run = (cell_run){n_rows, 0, end, (i + 1) % SEQUENCES, run->to, run->to};
        if (i == idle)
            continue;
        run->n_rows = i == single ? 1 : rng_between(&r->random, CEIL_DIV(most_rows, 2), most_rows);
        n_rows += run->n_rows;
        end += run->n_rows;
        run->to = end;
        if (rng_between(&r->random, 0, 2))
            run->to = rng_between(&r->random, MAX(run->from, end - r->t->limits.lag), end);
    }
    return n_rows;
}

static const float *step_input(trial_rig *r, const char *name, int32_t rows, int32_t columns,
                               float scale, bool extreme)
{
    static const float extremes[] = {NAN, INFINITY, -1e30f, 1e-42f, -0.0f};
    size_t n = (size_t)rows * (size_t)columns;
    float *values = rig_floats(r, n, scale);
    for (size_t i = 0; extreme && i < COUNT_OF(extremes); i++)
        values[rng_next(&r->random) % (size_t)rows * (size_t)columns + i % (size_t)columns] =
            extremes[i];
    if (!r->first_row)
        rig_input(r, name, BY_ROW, values, rows, columns);
    return rig_give(r, values, n);
}

void try_delta_net(trial_rig *r, int number)
{
    static const struct {
        delta_shape shape;
        int32_t steps, most_rows;
    } cases[] = {
        {{1, 2, 32, 32}, 4, 6},
        {{1, 1, 128, 128}, 2, 40},
        [EXTREME_CASE] = {{2, 2, 32, 64}, 5, 9},
        {{2, 6, 64, 32}, 12, 1},
        {{1, 3, 128, 64}, 8, 3},
        {{3, 3, 32, 128}, 2, 150},
        {{1, 2, 128, 128}, 10, 1},
        {{1, 17, 64, 32}, 3, 12},
    };
    delta_shape s = cases[number].shape;
    if (r->delta.key_dim) {
        s.key_dim = r->delta.key_dim;
        s.value_dim = r->delta.value_dim;
    }
    rig_describe(r, "%d key heads of %d, %d value heads of %d, in %d steps", s.key_heads, s.key_dim,
                 s.value_heads, s.value_dim, cases[number].steps);
    size_t cell_bytes = r->t->delta_cell_bytes(r->t, s), bytes = SEQUENCES * cell_bytes;
    void *nans = memset(mem_new(bytes, 1), 0xff, bytes);
    delta_args a = {.shape = s, .n_runs = SEQUENCES, .eps = 1e-6f};
    a.cells = (cell_layer){rig_upload(r, nans, bytes), cell_bytes};
    free(nans);
    a.taps = random_input(r, NULL, BY_ALL, DELTA_TAPS, delta_channels(s), 2);
    float *log_decay = rig_floats(r, (size_t)s.value_heads, 3);
    for (int32_t head = 0; head < s.value_heads; head++)
        log_decay[head] -= 3;
    a.log_decay = rig_give(r, log_decay, (size_t)s.value_heads);
    a.step_bias = random_input(r, NULL, BY_ALL, 1, s.value_heads, 1);
    a.norm = random_input(r, NULL, BY_ALL, 1, s.value_dim, 2);
    a.work = rig_blank(r, r->t->delta_work_bytes(r->t, s));

    cell_run runs[SEQUENCES] = {0};
    for (int32_t step = 0; step < cases[number].steps; step++, r->first_row += a.n_rows) {
        bool extreme = number == EXTREME_CASE;
        a.n_rows = plan_runs(r, cases[number].most_rows, runs);
        a.runs = rig_upload(r, runs, sizeof runs);
        a.in = step_input(r, "u and z", a.n_rows, delta_channels(s) + delta_values(s), 4, extreme);
        a.rates = step_input(r, "a and b", a.n_rows, 2 * s.value_heads, step % 2 ? 30 : 3, extreme);
        a.faults = rig_blank(r, (size_t)a.n_rows * sizeof *a.faults);
        a.out = rig_blank(r, r->t->operand_bytes(a.n_rows, delta_values(s)));
        r->t->delta_net(r->t, &a);
        record_array(r, (trial_array){.name = "the fault", .rows = a.n_rows, .columns = 1},
                     a.faults);
        record_operand(r, a.out, a.n_rows, delta_values(s));
    }
}
