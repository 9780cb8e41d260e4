#include "app/eval/ab/analysis.h"

#include <math.h>

#include "app/eval/statistics.h"
#include "base/json_read.h"

/* ---- Each answer ---- */

typedef struct {
    ab_cosine *cosine;
    void *user;
} judge;

static double similarity_of(const judge *j, span a, span b)
{
    return span_equal(a, b) ? 1 : j->cosine(j->user, a, b);
}

static void judge_answers(ab_arm_analysis *a, const judge *j)
{
    const ab_results *results = &a->arm->results;
    vec_foreach (const ab_round, r, &results->rounds)
        vec_foreach (const ab_answer, x, &r->answers) {
            const ab_answer *unloaded = &results->rounds.at[0].answers.at[x->prompt];
            ab_departure d = ab_departure_from(unloaded, x);
            ab_comparison v = {.answer = x,
                               .round = r,
                               .text_differs = !span_equal(x->text, unloaded->text),
                               .bits_differ = !span_equal(x->fingerprint, unloaded->fingerprint),
                               .first_diff = d.first_diff,
                               .margin = d.margin,
                               .similarity = similarity_of(j, x->text, unloaded->text)};
            a->diverged |= v.text_differs || v.bits_differ;
            vec_push(&a->comparisons, v);
        }
}

/* ---- Groups of equal answers ---- */

typedef VEC(const ab_comparison *) comparison_list;

static int compare_within_prompt(const ab_answer *x, const ab_answer *y, span a, span b)
{
    if (x->prompt != y->prompt)
        return x->prompt < y->prompt ? -1 : 1;
    return span_compare(a, b);
}

static const ab_answer *answer_at(const void *entry)
{
    return (*(const ab_comparison *const *)entry)->answer;
}

static int by_text(const void *a, const void *b)
{
    const ab_answer *x = answer_at(a), *y = answer_at(b);
    return compare_within_prompt(x, y, x->text, y->text);
}

static int by_fingerprint(const void *a, const void *b)
{
    const ab_answer *x = answer_at(a), *y = answer_at(b);
    return compare_within_prompt(x, y, x->fingerprint, y->fingerprint);
}

typedef int comparison_order(const void *a, const void *b);

/* Where the run of equal answers that starts at `start` ends, in a sorted list. */
static size_t group_end(const comparison_list *list, size_t start, comparison_order *order)
{
    size_t end = start + 1;
    while (end < list->n && order(&list->at[start], &list->at[end]) == 0)
        end++;
    return end;
}

typedef struct {
    size_t most_distinct; /* for any one prompt */
    size_t modal;         /* answers that are their prompt's commonest */
} variety;

static variety variety_of(comparison_list *list, comparison_order *order)
{
    variety v = {0};
    size_t distinct = 0, largest = 0;
    qsort(list->at, list->n, sizeof *list->at, order);
    for (size_t start = 0, end; start < list->n; start = end) {
        end = group_end(list, start, order);
        distinct++;
        largest = MAX(largest, end - start);
        if (end < list->n && list->at[end]->answer->prompt == list->at[start]->answer->prompt)
            continue;
        v = (variety){MAX(v.most_distinct, distinct), v.modal + largest};
        distinct = largest = 0;
    }
    return v;
}

static int by_prominence(const void *a, const void *b)
{
    const ab_wording *x = a, *y = b;
    if (x->first->answer->prompt != y->first->answer->prompt)
        return x->first->answer->prompt < y->first->answer->prompt ? -1 : 1;
    if (x->first->text_differs != y->first->text_differs)
        return x->first->text_differs ? 1 : -1;
    if (x->count != y->count)
        return x->count > y->count ? -1 : 1;
    return (x->first > y->first) - (x->first < y->first);
}

static void list_wordings(ab_arm_analysis *a)
{
    comparison_list all = {0};
    for (size_t i = 0; i < a->comparisons.n; i++)
        vec_push(&all, &a->comparisons.at[i]);
    qsort(all.at, all.n, sizeof *all.at, by_text);
    for (size_t start = 0, end; start < all.n; start = end) {
        ab_wording w = {.first = all.at[start], .least_load = INT32_MAX};
        end = group_end(&all, start, by_text);
        for (size_t i = start; i < end; i++) {
            w.first = MIN(w.first, all.at[i]);
            w.count += all.at[i]->round->place.load > 0;
            w.least_load = MIN(w.least_load, all.at[i]->round->place.load);
        }
        vec_push(&a->wordings, w);
    }
    qsort(a->wordings.at, a->wordings.n, sizeof *a->wordings.at, by_prominence);
    vec_free(&all);
}

/* ---- Each tier ---- */

enum { EVERY_LOAD = -1 };

static bool is_in(const ab_round *r, int32_t load)
{
    return load == EVERY_LOAD ? r->place.load > 0 : r->place.load == load;
}

static void measure_answers(ab_figures *f, const comparison_list *list)
{
    static const ab_measure means[] = {MEASURE_BATCH, MEASURE_OFF_UNLOADED,
                                       MEASURE_BITS_OFF_UNLOADED, MEASURE_VALID_JSON,
                                       MEASURE_TOKENS_SPENT};
    sample values[MEASURES] = {0};
    for (size_t i = 0; i < list->n; i++) {
        const ab_comparison *v = list->at[i];
        const ab_answer *x = v->answer;
        sample_add(&values[MEASURE_BATCH], x->batch);
        sample_add(&values[MEASURE_OFF_UNLOADED], v->text_differs);
        sample_add(&values[MEASURE_BITS_OFF_UNLOADED], x->fingerprint.n ? v->bits_differ : NAN);
        sample_add(&values[MEASURE_VALID_JSON], x->valid_json);
        sample_add(&values[MEASURE_TOKENS_SPENT], x->completion_tokens);
        sample_add(&values[MEASURE_SIMILARITY], v->similarity);
        sample_add(&values[MEASURE_P50], x->latency_ms);
        if (!isnan(v->first_diff) && !(f->of[MEASURE_FIRST_DIFF] <= v->first_diff)) {
            f->of[MEASURE_FIRST_DIFF] = v->first_diff;
            f->of[MEASURE_MARGIN] = v->margin;
        }
        json_int_t seen = json_integer_value(json_object_get(f->finish_reasons, x->finish_reason));
        json_object_set_new(f->finish_reasons, x->finish_reason, json_integer(seen + 1));
    }
    for (size_t i = 0; i < COUNT_OF(means); i++)
        f->of[means[i]] = sample_mean(&values[means[i]]);
    /* Without the encoder, a mean over the equal answers alone would claim a perfect 1. */
    if (values[MEASURE_SIMILARITY].n == list->n) {
        f->of[MEASURE_SIMILARITY] = sample_mean(&values[MEASURE_SIMILARITY]);
        f->of[MEASURE_LEAST_SIMILARITY] = sample_quantile(&values[MEASURE_SIMILARITY], 0);
    }
    f->of[MEASURE_P50] = sample_quantile(&values[MEASURE_P50], 0.5);
    f->of[MEASURE_P90] = sample_quantile(&values[MEASURE_P50], 0.9);
    f->of[MEASURE_P99] = sample_quantile(&values[MEASURE_P50], 0.99);
    for (size_t i = 0; i < MEASURES; i++)
        vec_free(&values[i]);
}

static void measure_rounds(ab_figures *f, const ab_results *results)
{
    sample rates = {0};
    vec_foreach (const ab_round, r, &results->rounds)
        if (is_in(r, f->load)) {
            sample_add(&rates, r->tokens_per_s);
            f->of[MEASURE_PEAK_KV] = fmax(f->of[MEASURE_PEAK_KV], r->peak_kv_bytes);
        }
    f->of[MEASURE_TOKENS_PER_S] = sample_mean(&rates);
    vec_free(&rates);
}

static ab_figures figures_at(const ab_arm_analysis *a, int32_t load)
{
    ab_figures f = {.load = load, .finish_reasons = json_object()};
    for (size_t i = 0; i < MEASURES; i++)
        f.of[i] = NAN;
    comparison_list list = {0};
    for (size_t i = 0; i < a->comparisons.n; i++)
        if (is_in(a->comparisons.at[i].round, load))
            vec_push(&list, &a->comparisons.at[i]);
    measure_answers(&f, &list);
    measure_rounds(&f, &a->arm->results);
    variety texts = variety_of(&list, by_text);
    f.of[MEASURE_ANSWERS] = (double)list.n;
    f.of[MEASURE_OUTPUTS] = (double)texts.most_distinct;
    f.of[MEASURE_OFF_MODAL] = (double)(list.n - texts.modal) / (double)list.n;
    if (!isnan(f.of[MEASURE_BITS_OFF_UNLOADED]))
        f.of[MEASURE_FINGERPRINTS] = (double)variety_of(&list, by_fingerprint).most_distinct;
    vec_free(&list);
    return f;
}

static void measure_tiers(ab_arm_analysis *a)
{
    bool present[CLIENT_MAX_LOAD + 1] = {0};
    for (size_t i = 0; i < a->arm->results.rounds.n; i++)
        present[a->arm->results.rounds.at[i].place.load] = true;
    for (int32_t load = 1; load <= CLIENT_MAX_LOAD; load++)
        if (present[load])
            vec_push(&a->tiers, figures_at(a, load));
    a->overall = figures_at(a, EVERY_LOAD);
}

/* ---- Each arm ---- */

static ab_correlation load_with(const ab_arm_analysis *a, ab_measure measure)
{
    sample loads = {0}, values = {0};
    vec_foreach (const ab_figures, f, &a->tiers)
        if (!isnan(f->of[measure])) {
            sample_add(&loads, f->load);
            sample_add(&values, f->of[measure]);
        }
    ab_correlation c = {NAN, NAN};
    if (loads.n > 2) /* any two points lie on a line */
        c = (ab_correlation){pearson(&loads, &values), spearman(&loads, &values)};
    vec_free(&loads);
    vec_free(&values);
    return c;
}

const char *ab_timing_difference(const ab_arm *a, const ab_arm *b)
{
    static const char *const keys[] = {"filler_tokens", "repeats", "rounds", "transport"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (!json_equal(json_member(a->results.header, keys[i]),
                        json_member(b->results.header, keys[i])))
            return keys[i];
    return NULL;
}

/* The tokens a second of `a` over those of `b`. */
static ab_ratio speed_ratio(const ab_arm *a, const ab_arm *b)
{
    sample logs = {0};
    for (size_t i = 1; i < a->results.rounds.n && !ab_timing_difference(a, b); i++) {
        const ab_round *ours = &a->results.rounds.at[i];
        const ab_round *theirs = ab_results_find(&b->results, ours->place);
        if (theirs)
            sample_add(&logs, log(ours->tokens_per_s / theirs->tokens_per_s));
    }
    double mean = sample_mean(&logs), margin = sample_margin(&logs);
    ab_ratio r = {exp(mean), exp(mean - margin), exp(mean + margin), logs.n};
    vec_free(&logs);
    return r;
}

static void compare_with_first(ab_arm_analysis *a, const ab_arm *first, const judge *j)
{
    const ab_round *ours = a->arm->results.rounds.at, *theirs = first->results.rounds.at;
    for (size_t i = 0; i < ours->answers.n; i++) {
        a->same_text += span_equal(ours->answers.at[i].text, theirs->answers.at[i].text);
        a->similarity += similarity_of(j, ours->answers.at[i].text, theirs->answers.at[i].text);
        vec_push(&a->departures, ab_departure_from(&theirs->answers.at[i], &ours->answers.at[i]));
        shift_add(&a->shift, a->departures.at[i].shift);
    }
    a->same_text /= (double)ours->answers.n;
    a->similarity /= (double)ours->answers.n;
    a->speed = speed_ratio(a->arm, first);
}

static bool have_one_model(const ab_arm *a, const ab_arm *b)
{
    bool by_digest = *ab_results_fact(&a->results, "model_digest") &&
                     *ab_results_fact(&b->results, "model_digest");
    const char *key = by_digest ? "model_digest" : "model";
    return strcmp(ab_results_fact(&a->results, key), ab_results_fact(&b->results, key)) == 0;
}

static char *shown_name(const ab_arm *arm, bool with_model)
{
    const char *label = arm->label ? arm->label : ab_results_fact(&arm->results, "label");
    const char *digits = strchr(ab_results_fact(&arm->results, "model_digest"), ':');
    const char *typed = ab_results_fact(&arm->results, "name");
    if (with_model && span_starts_with(span_of(typed), span_of("model=")))
        typed = ab_results_fact(&arm->results, "mode");
    buf name = {0};
    buf_add_text(&name, *label ? label : typed);
    if (!*label && arm->kind == ARM_SAVED)
        buf_add_text(&name, " (saved)");
    if (with_model)
        buf_printf(&name, " on %s", ab_results_fact(&arm->results, "model"));
    if (with_model && digits)
        buf_printf(&name, " %.12s", digits + 1);
    return buf_release(&name);
}

static ab_arm_analysis analyse_arm(const ab_arm *arm, const ab_arm *first, bool with_model,
                                   const judge *j)
{
    ab_arm_analysis a = {.arm = arm};
    a.name = shown_name(arm, with_model);
    judge_answers(&a, j);
    list_wordings(&a);
    measure_tiers(&a);
    a.load_with_divergence = load_with(&a, MEASURE_OFF_UNLOADED);
    a.load_with_bits = load_with(&a, MEASURE_BITS_OFF_UNLOADED);
    a.load_with_latency = load_with(&a, MEASURE_P50);
    compare_with_first(&a, first, j);
    return a;
}

ab_analysis ab_analyse(const ab_design *d, const ab_arm *arms, size_t n, ab_cosine *cosine,
                       void *user)
{
    ab_analysis all = {.design = d};
    for (size_t i = 1; i < n; i++)
        all.models_differ |= !have_one_model(&arms[0], &arms[i]);
    for (size_t i = 0; i < n; i++)
        vec_push(&all.arms,
                 analyse_arm(&arms[i], &arms[0], all.models_differ, &(judge){cosine, user}));
    for (size_t i = n; i-- > 0;) {
        const ab_arm_analysis *a = &all.arms.at[i];
        bool invariant = ab_arm_is_invariant(a->arm);
        *(invariant ? &all.invariant : &all.rival) = a;
        if (invariant && a->diverged)
            all.broken = a;
    }
    if (all.invariant && all.rival)
        all.cost = speed_ratio(all.rival->arm, all.invariant->arm);
    else
        all.invariant = all.rival = NULL;
    return all;
}

void ab_analysis_free(ab_analysis *a)
{
    vec_foreach (ab_arm_analysis, arm, &a->arms) {
        for (size_t i = 0; i < arm->tiers.n; i++)
            json_decref(arm->tiers.at[i].finish_reasons);
        json_decref(arm->overall.finish_reasons);
        vec_free(&arm->tiers);
        vec_free(&arm->departures);
        vec_free(&arm->wordings);
        vec_free(&arm->comparisons);
        free(arm->name);
    }
    vec_free(&a->arms);
}
