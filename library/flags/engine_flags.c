#include "library/flags/engine_flags.h"

#include "base/mem.h"

const flag engine_flags[] = {
    {.name = "device",
     .value = "NAME",
     .help = "auto (the default), cpu, cuda or cuda:N; or a list, such as cuda:0,cuda:1, to split "
             "the model over"},
    {.name = "tensor-parallel-size",
     .value = "N",
     .help = "split the model over the first N GPUs, with the same answers (default: 1)"},
    {.name = "isa",
     .value = "NAME",
     .help = "the kernels: reference, avx2, avx512 or neon on a CPU; cuda, or cuda-mma to do "
             "without wgmma, on a GPU (default: the fastest)"},
    {.name = "threads", .value = "N", .help = "compute threads (default: the usable cores)"},
    {.name = "max-batch", .value = "N", .help = "sequences in one step (default: 256)"},
    {.name = "prefill-chunk",
     .value = "N",
     .help = "prompt tokens in one step (default: 512, or 4096 on a GPU)"},
    {.name = "kv-tokens",
     .value = "N",
     .help = "the KV cache's size (default: half of the memory left by the weights, or most of a "
             "GPU's)"},
    {.name = "no-prefix-cache", .help = "share no prompt prefixes between requests"},
    {.name = "snapshot-memory",
     .value = "SIZE",
     .help =
         "for a recurrent model, the most state that the prefix cache keeps (default: an eighth "
         "of the weights' size, or what a GPU has free)"},
    {.name = "speculate",
     .value = "N",
     .help = "the longest draft for exact speculative decoding; 0 is off (default: 8)"},
    {0},
};

const flag arithmetic_flags[] = {
    {.name = "arithmetic",
     .value = "NAME",
     .help = "portable-1, hopper-1 or ampere-1 (default: the device's own)"},
    {.name = "mode",
     .value = "NAME",
     .help =
         "invariant (the default), or fast: answers then depend on load, and cannot be replayed"},
    {0},
};

const flag sweep_flags[] = {
    {.name = "max-memory",
     .value = "SIZE",
     .help = "take the model block by block, and stay within this, such as 4G (default: only if "
             "it does not fit)"},
    {0},
};

status engine_config_from_args(const args *a, engine_config *out, diag *err)
{
    *out = (engine_config){.backend = {.device = args_text(a, "device"),
                                       .arithmetic = args_text(a, "arithmetic"),
                                       .isa = args_text(a, "isa")},
                           .no_prefix_cache = args_has(a, "no-prefix-cache"),
                           .speculate = 8};
    const char *mode = args_text(a, "mode");
    if (mode && strcmp(mode, "fast") == 0)
        out->backend.fast = FAST_ALL;
    else if (mode && strcmp(mode, "invariant") != 0)
        return diag_set(err, ERR_BAD_INPUT, "unknown mode \"%s\"; use invariant or fast", mode);
    TRY(args_int(a, "threads", 1, POOL_MAX_THREADS, &out->backend.threads, err));
    TRY(args_int(a, "tensor-parallel-size", 1, MAX_SHARES, &out->backend.shares, err));
    TRY(args_int(a, "max-batch", 1, ENGINE_MAX_BATCH, &out->max_batch, err));
    TRY(args_int(a, "prefill-chunk", 1, ENGINE_MAX_CHUNK, &out->prefill_chunk, err));
    TRY(args_int(a, "kv-tokens", 1, ENGINE_MAX_KV_TOKENS, &out->kv_tokens, err));
    TRY(args_size(a, "max-memory", 1, &out->max_memory, err));
    TRY(args_size(a, "snapshot-memory", 0, &out->snapshot_bytes, err));
    if (args_has(a, "snapshot-memory"))
        out->snapshot_bytes = MAX(out->snapshot_bytes, 1); /* 0 would be the default */
    return args_int(a, "speculate", 0, ENGINE_MAX_DRAFT, &out->speculate, err);
}
