#include <stdio.h>

#include "app/cli/command.h"
#include "app/cli/progress.h"
#include "app/eval/bench.h"
#include "app/eval/shapes.h"
#include "base/json_write.h"
#include "engine/blocks/random_adapter.h"
#include "engine/blocks/weight_summary.h"
#include "engine/model/model.h"
#include "library/flags/engine_flags.h"

static const char *const cpu_workloads[] = {"1x512",    "1x4096",    "1x128+64",  "1x4096+32",
                                            "4x128+32", "16x128+16", "64x128+16", NULL};
static const char *const gpu_workloads[] = {"8x2048",
                                            "1x512+128",
                                            "32x512+128",
                                            "128x512+64",
                                            "256x512+64",
                                            "1x8192+64",
                                            "1x32768+64",
                                            "1x8192+64,drafts",
                                            "1x32768+64,drafts",
                                            "32x512+128,drafts",
                                            "1x512+128,top-p",
                                            "32x512+128,top-p",
                                            NULL};

typedef struct {
    const args *args;
    model *model; /* NULL for a named shape */
    weight_recipe recipe;
    weight_source weights;
    adapter adapters[BENCH_ADAPTERS + 1]; /* the last may be the model's own */
    size_t n_adapters;                    /* none, unless a workload has them */
    weight_summary summary;
    arch arch;
    adapter_files adapter;
    vocab *vocab;
    engine *engine;
    int32_t repeats, n_measured;
    buf json;
} session;

static status make_weights(session *s, const char *shape, const char *format, diag *err)
{
    int32_t layers = 0;
    TRY(args_int(s->args, "layers", 1, ARCH_MAX_LAYERS, &layers, err));
    TRY(named_format(format, &s->recipe.quantised, err));
    TRY(named_shape(shape, &s->arch, err));
    s->recipe.experts_alone =
        s->recipe.quantised.codes == CODES_E2M1 && arch_first(&s->arch, BLOCK_EXPERTS);
    s->weights = random_weights(&s->recipe);
    return layers ? shape_cut(&s->arch, layers, err) : OK;
}

static status find_weights(session *s, diag *err)
{
    const char *name = args_text(s->args, "model"), *shape = args_text(s->args, "shape");
    const char *format = args_text(s->args, "weights");
    if (name && shape)
        return diag_set(err, ERR_BAD_INPUT, "give -m MODEL or --shape NAME, not both");
    if (name && format)
        return diag_set(err, ERR_BAD_INPUT,
                        "--weights is for --shape; a model is timed with the weights that it has");
    if (name && args_has(s->args, "layers"))
        return diag_set(err, ERR_BAD_INPUT, "--layers is for --shape; a model is timed whole");
    if (!name)
        return make_weights(s, shape ? shape : "smollm2-135m", format ? format : "bf16", err);
    model_location at;
    TRY(model_from_name(name, NULL, &at, err));
    status found = model_open(at.folder, &s->model, err);
    if (found == OK && at.adapter)
        found = adapter_files_open(at.adapter, NULL, s->model, &s->adapter, err);
    model_location_free(&at);
    TRY(found);
    if (arch_pools(&s->model->arch))
        return diag_set(err, ERR_BAD_INPUT,
                        "bench times a model that generates, and this one embeds or reranks; time "
                        "`verbatim run --input` on a file of its requests");
    model_release_text(s->model);
    s->weights = s->model->weights;
    s->arch = s->model->arch;
    return OK;
}

static status start(session *s, diag *err)
{
    engine_config config;
    TRY(engine_config_from_args(s->args, &config, err));
    TRY(args_int(s->args, "repeats", 1, 1000, &s->repeats, err));
    TRY(find_weights(s, err));
    for (size_t i = 0; i < s->n_adapters; i++)
        s->adapters[i] = random_adapter(&s->arch, i, BENCH_RANK);
    config.adapters = (adapter_list){s->adapters, s->n_adapters};
    if (s->adapter.folder)
        s->adapters[config.adapters.n++] = adapter_files_for_engine(&s->adapter);
    config.unsigned_work = true;
    config.fill_cache = true; /* decoding is timed from cached prompts */

    span *no_text = mem_new((size_t)s->arch.vocab, sizeof *no_text);
    s->vocab = vocab_from_list(no_text, NULL, s->arch.vocab);
    free(no_text);
    TRY(engine_open(&s->arch, &s->weights, s->vocab, &config, &s->engine, err));
    return weights_summarise(&s->arch, &s->weights, engine_backend(s->engine)->profile, &s->summary,
                             err);
}

static void add_share(session *s, workload w, workload_timing timing, buf *text)
{
    double rate = timing.rate;
    double bandwidth = timing.peaks.bytes_per_second, peak = timing.peaks.fmas_per_second;
    workload_cost cost = workload_cost_of(&s->arch, &s->summary, w);
    double reads = rate * cost.bytes / bandwidth, fmas = rate * cost.fmas / peak;
    jw_real(&s->json, "read_bytes_per_s", bandwidth);
    jw_real(&s->json, "fmas_per_s", peak);
    jw_real(&s->json, "share_of_bandwidth", reads);
    jw_real(&s->json, "share_of_fma_peak", fmas);
    if (reads > fmas)
        buf_printf(text, "%.0f%% of %.1f GB/s of reads", 100 * reads, bandwidth / 1e9);
    else
        buf_printf(text, "%.0f%% of %.1f billion FMA/s", 100 * fmas, peak / 1e9);
}

/* JSON goes out a line at a time, so that a run that is cut short can still be read. */
static void end_line(session *s)
{
    if (args_has(s->args, "json"))
        printf("%s\n", s->json.at);
    buf_truncate(&s->json, 0);
    fflush(stdout);
}

/* What is in use is the driver's count, which has its own memory, NCCL's and other programs'. */
static void write_devices(buf *out, const device_group *g)
{
    jw_array(out, "devices");
    for (int i = 0; i < g->n; i++) {
        device *d = g->at[i];
        size_t unused = d->ops->free_bytes(d);
        jw_object(out, NULL);
        jw_text(out, "place", d->place);
        jw_int(out, "reserved_bytes", (int64_t)d->allocated);
        if (d->kind == DEVICE_CUDA)
            jw_int(out, "used_bytes", (int64_t)(d->total_bytes - unused));
        jw_object_end(out);
    }
    jw_array_end(out);
}

static void describe(session *s)
{
    const backend *b = engine_backend(s->engine);
    int threads = engine_settings(s->engine)->backend.threads;
    double step_bytes = step_bytes_for(&s->arch, &s->summary, 1);
    jw_object(&s->json, NULL);
    jw_text(&s->json, "device", b->device->name);
    write_devices(&s->json, b->group);
    jw_text(&s->json, "kernels", b->set->name);
    jw_text(&s->json, "arithmetic", b->profile->name);
    jw_int(&s->json, "threads", threads);
    jw_text(&s->json, "weights", s->summary.format);
    jw_real(&s->json, "weight_bytes_per_step", step_bytes);
    jw_array(&s->json, "workloads");
    end_line(s);
    if (args_has(s->args, "json"))
        return;
    printf("%s, %s kernels, %s", b->device->name, b->set->name, b->profile->name);
    if (b->group->n > 1)
        printf(", %d shares", b->group->n);
    if (threads)
        printf(", %d threads", threads);
    printf("\nweights: %s; a step reads %.1f MB of them", s->summary.format, step_bytes / 1e6);
    printf("\n\n%-18s %-8s %10s  %s\n", "workload", "times", "tokens/s", "share of its limit");
}

static status measure(session *s, const char *name, diag *err)
{
    workload w;
    workload_timing timing;
    TRY(workload_parse(name, &w, err));
    w.may_draft |= args_has(s->args, "speculate");
    const device *d = engine_backend(s->engine)->device;
    uint64_t wgmma_before = d->wgmma_launches;
    w.adapter = s->adapter.digest;
    if (workload_time(s->engine, &s->arch, w, s->repeats, &timing, err) != OK)
        return diag_prefix(err, "workload %s", name);
    buf_add_text(&s->json, s->n_measured++ ? ", " : "");
    jw_object(&s->json, NULL);
    jw_text(&s->json, "name", name);
    jw_real(&s->json, "tokens_per_s", timing.rate);
    jw_real(&s->json, "share_of_drafts", timing.accepted_drafts);
    jw_bool(&s->json, "self_test_passed", !engine_get_stats(s->engine).self_test_failed);
    if (d->kind == DEVICE_CUDA && d->capability == 90)
        jw_int(&s->json, "wgmma_launches", (int64_t)(d->wgmma_launches - wgmma_before));
    buf share = {0};
    if (timing.accepted_drafts > 0)
        buf_printf(&share, "none: %.0f%% of the tokens were drafts", 100 * timing.accepted_drafts);
    else if (timing.peaks.bytes_per_second > 0)
        add_share(s, w, timing, &share);
    jw_object_end(&s->json);
    if (!args_has(s->args, "json"))
        printf("%-18s %-8s %10.1f  %s\n", name, w.new_tokens ? "decode" : "prefill", timing.rate,
               share.n ? share.at : "not measured");
    buf_free(&share);
    end_line(s);
    return OK;
}

/* A recurrent sequence needs a cell to run in, and one for its cached prompt. */
static bool fits(const session *s, workload w)
{
    uint64_t cells = engine_get_stats(s->engine).cells;
    return w.prompt_tokens + w.new_tokens < engine_settings(s->engine)->max_context &&
           (!cells || !w.new_tokens || 2 * (uint64_t)w.sequences <= cells);
}

static status measure_all(session *s, diag *err)
{
    const char *name;
    workload w;
    for (size_t i = 0; (name = args_nth(s->args, "workload", i)); i++) {
        TRY(workload_parse(name, &w, err));
        s->n_adapters = w.adapters ? BENCH_ADAPTERS : s->n_adapters;
    }
    TRY(start(s, err));
    describe(s);
    for (size_t i = 0; (name = args_nth(s->args, "workload", i)); i++)
        TRY(measure(s, name, err));
    bool gpu = engine_backend(s->engine)->device->kind == DEVICE_CUDA;
    for (const char *const *usual = gpu ? gpu_workloads : cpu_workloads;
         *usual && !args_has(s->args, "workload"); usual++) {
        TRY(workload_parse(*usual, &w, err));
        if (fits(s, w))
            TRY(measure(s, *usual, err));
    }
    return OK;
}

static status run_bench(const args *a, diag *err)
{
    session s = {.args = a, .recipe = {.seed = 1, .type = DTYPE_BF16}, .repeats = 3};
    status result = measure_all(&s, err);
    if (s.engine && args_has(a, "json"))
        puts("]}");
    engine_close(s.engine);
    for (size_t i = 0; i < s.n_adapters; i++)
        random_adapter_free(&s.adapters[i]);
    vocab_free(s.vocab);
    adapter_files_close(&s.adapter);
    model_close(s.model);
    buf_free(&s.json);
    return result;
}

static const flag own_flags[] = {
    {.name = "model", .letter = 'm', .value = "MODEL", .help = "a folder or a hub name"},
    {.name = "shape",
     .value = "NAME",
     .help = "seeded random weights in the shape of smollm2-135m (the default), smollm2-360m, "
             "smollm2-1.7b, llama-3.2-1b, llama-3.1-8b, llama-3.3-70b, qwen2.5-7b, qwen3.6-27b, "
             "qwen3.6-35b-a3b, gemma-3-270m, gemma-3-27b, gemma-4-31b, gemma-4-26b-a4b, "
             "gpt-oss-20b, ministral-3-8b or tiny"},
    {.name = "layers",
     .value = "N",
     .help = "keep only a shape's first N layers, and as large a part of its vocabulary"},
    {.name = "weights",
     .value = "FORMAT",
     .help = "how a shape's matrices are kept: bf16 (the default), fp8 in blocks of 128, or int8, "
             "int4 or mxfp4 in groups of 32; the embedding, the head and routers stay bf16, "
             "and under mxfp4 so does all but the experts, if there are any"},
    {.name = "workload",
     .value = "SPEC",
     .repeats = true,
     .help = "8x512 times the prefill of 8 prompts of 512 tokens, and 8x512+32 the decoding of 32 "
             "tokens after them; add \",top-p\" to sample, \",drafts\" for an output that "
             "speculation guesses, or \",adapters\" to deal the sequences out among 4 random LoRA "
             "adapters of rank 16; may be repeated"},
    {.name = "repeats", .value = "N", .help = "runs to take the median of (default: 3)"},
    {.name = "json", .help = "print the results as JSON"},
    {0},
};

const command bench_command = {
    .name = "bench",
    .summary = "Times the engine, beside this machine's read bandwidth and FMA peak.",
    .usage = "[-m MODEL | --shape NAME [--weights FORMAT]] [FLAGS]",
    .details = "Prompts are random tokens. Decoding is greedy and makes no drafts, unless a\n"
               "workload or --speculate says otherwise. Nothing is signed or written to the\n"
               "store, so it also runs where the self-test fails, and says so.",
    .examples = "verbatim bench -m HuggingFaceTB/SmolLM2-135M-Instruct\n"
                "verbatim bench --shape llama-3.2-1b --workload 1x512 --workload 1x128+16\n"
                "verbatim bench --shape smollm2-1.7b --weights int4",
    .flags = {own_flags, engine_flags, arithmetic_flags},
    .run = run_bench,
};
