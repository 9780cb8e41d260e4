#include "engine/forward/backend.h"

#include <stdio.h>

#include "base/device/cpu.h"
#include "base/mem.h"
#include "base/note.h"
#include "engine/forward/device_list.h"
#include "kernels_invariant/cpu/cpu.h"
#include "kernels_invariant/reference/reference.h"
#ifdef VERBATIM_CUDA
#include "base/device/cuda.h"
#include "kernels_invariant/cuda/gather.h"
#include "kernels_invariant/cuda/kernels.h"
#endif

const kernel_set *const kernel_sets[] = {
    &reference_kernels,
#if defined(__x86_64__)
    &avx2_kernels,      &avx512_kernels,
#elif defined(__aarch64__)
    &neon_kernels,
#endif
#ifdef VERBATIM_CUDA
    &cuda_mma_kernels,  &cuda_kernels,
#endif
};
const size_t n_kernel_sets = COUNT_OF(kernel_sets);

static const fast_set *const fast_sets[] = {
#if defined(__x86_64__)
    &avx2_fast_set,
    &avx512_fast_set,
#elif defined(__aarch64__)
    &neon_fast_set,
#endif
#ifdef VERBATIM_CUDA
    &cuda_mma_fast_set,
    &cuda_fast_set,
#endif
    NULL,
};

/* NULL if `set` has no fast kernels. */
static const fast_set *fast_set_for(const kernel_set *set)
{
    const fast_set *const *found = fast_sets;
    while (*found && (*found)->invariant != set)
        found++;
    return *found;
}

#ifdef VERBATIM_CUDA
static status open_gpus(const device_list *list, device_group **out, diag *err)
{
    if (list->n > 1)
        return cuda_group_open(list->gpus, list->n, cuda_move_values, out, err);
    device *gpu;
    TRY(cuda_device_open(list->gpus[0], &gpu, err));
    *out = group_of_one(gpu);
    return OK;
}
#else
static status cuda_count(int *count, diag *err)
{
    *count = 0;
    return diag_set(err, OK, "this build has no CUDA kernels");
}

static status open_gpus(const device_list *list, device_group **out, diag *err)
{
    (void)list, (void)out;
    return diag_set(err, ERR_UNAVAILABLE, "this build has no CUDA kernels");
}
#endif

/* The profile that the device runs at full speed. */
static const profile *native_profile(const device *d)
{
    return d->kind == DEVICE_CUDA ? profile_of_gpu(d->capability) : &profiles[0];
}

bool kernel_set_runs(const kernel_set *set, const device *d, const profile *p)
{
    if (set->device != d->kind)
        return false;
    if (d->kind == DEVICE_CUDA)
        return !p->block || p == native_profile(d);
    return (cpu_features() & set->needs) == set->needs;
}

static bool isa_is_for_gpu(const char *isa)
{
    return span_starts_with(span_of(isa), span_of("cuda"));
}

/* A name that only other builds have is no mistake of the user's. */
static status check_isa(const char *isa, diag *err)
{
    static const char *const known[] = {"reference", "avx2", "avx512", "neon", "cuda-mma", "cuda"};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcmp(isa, known[i]) == 0)
            return OK;
    return diag_set(
        err, ERR_BAD_INPUT,
        "unknown instruction set \"%s\"; use reference, avx2, avx512, neon, cuda-mma or cuda", isa);
}

/* "auto" follows --isa, and without that takes the CPU only where there is no GPU at all. */
static const char *device_name(const backend_options *options)
{
    if (options->device && strcmp(options->device, "auto") != 0)
        return options->device;
    return !options->isa ? "auto" : isa_is_for_gpu(options->isa) ? "cuda" : "cpu";
}

static status open_devices(const backend_options *options, device_group **out, diag *err)
{
    const char *name = device_name(options);
    device_list list;
    TRY(device_list_parse(name, options->shares, &list, err));
    bool cuda = list.kind == DEVICE_CUDA;
    if (options->isa && cuda != isa_is_for_gpu(options->isa))
        return diag_set(err, ERR_BAD_INPUT, "--isa %s picks %s kernels, but the device is %s",
                        options->isa, cuda ? "CPU" : "GPU", name);

    int count = 0;
    if (cuda)
        TRY(cuda_count(&count, err));
    if (!cuda || (count == 0 && list.automatic)) {
        *out = cpu_group_new(list.n, options->threads);
        return OK;
    }
    if (count == 0)
        err->code = ERR_UNAVAILABLE;
    for (int i = 0; i < list.n; i++) {
        if (list.gpus[i] < count)
            continue;
        if (count)
            diag_set(err, ERR_UNAVAILABLE, "the last GPU is cuda:%d", count - 1);
        if (list.n > 1 && !strchr(name, ','))
            return diag_prefix(err, "--tensor-parallel-size %d needs as many GPUs", list.n);
        return diag_prefix(err, "cannot use --device %s", name);
    }
    return open_gpus(&list, out, err);
}

static status choose_profile(const char *name, dtype weights, backend *b, diag *err)
{
    const profile *fallback = weights == DTYPE_BF16 ? native_profile(b->device) : &profiles[0];
    b->profile = name ? profile_named(name) : fallback;
    if (!b->profile) {
        buf known = {0};
        for (size_t i = 0; i < n_profiles; i++)
            buf_printf(&known, "%s%s", i ? ", " : "", profiles[i].name);
        diag_set(err, ERR_BAD_INPUT, "unknown arithmetic profile \"%s\"; this release has %s", name,
                 known.at);
        buf_free(&known);
        return err->code;
    }
    return OK;
}

/* Another generation's tensor profile runs only on a CPU. "auto" goes there, and says so. */
static void leave_unfit_gpu(const backend_options *options, backend *b)
{
    bool automatic = strcmp(device_name(options), "auto") == 0;
    if (!automatic || b->device->kind != DEVICE_CUDA || !b->profile->block ||
        b->profile == native_profile(b->device))
        return;
    note_printf("%s does not run %s, so the CPU does", b->device->name, b->profile->name);
    group_close(b->group);
    b->group = cpu_group_new(1, options->threads);
    b->device = b->group->at[0];
}

static status choose_set(const char *isa, backend *b, diag *err)
{
    for (size_t i = 0; i < n_kernel_sets; i++)
        if ((!isa || strcmp(isa, kernel_sets[i]->name) == 0) &&
            kernel_set_runs(kernel_sets[i], b->device, b->profile))
            b->set = kernel_sets[i];
    if (b->set)
        return OK;
    if (b->device->kind == DEVICE_CUDA)
        return diag_set(err, ERR_UNAVAILABLE, "%s runs %s and %s, but not %s; use --device cpu",
                        b->device->name, native_profile(b->device)->name, profiles[0].name,
                        b->profile->name);
    return diag_set(err, ERR_UNAVAILABLE, "this CPU cannot run --isa %s", isa);
}

status backend_open(const backend_options *options, dtype weights, backend *out, diag *err)
{
    *out = (backend){.fast = options->fast};
    if (options->isa)
        TRY(check_isa(options->isa, err));
    TRY(open_devices(options, &out->group, err));
    out->device = out->group->at[0];
    status s = choose_profile(options->arithmetic, weights, out, err);
    if (s == OK)
        leave_unfit_gpu(options, out);
    if (s == OK)
        s = choose_set(options->isa, out, err);
    if (s == OK && out->fast && !fast_set_for(out->set))
        s = diag_set(err, options->isa ? ERR_BAD_INPUT : ERR_UNAVAILABLE,
                     "the %s kernels have no fast mode; it needs avx2, avx512, neon or a GPU",
                     out->set->name);
    if (s != OK)
        backend_close(out);
    return s;
}

void backend_close(backend *b)
{
    if (b->group)
        group_close(b->group);
    else
        device_close(b->device);
    *b = (backend){0};
}

backend backend_share(const backend *b, int share)
{
    return (backend){b->group->at[share], b->profile, b->set, b->fast, NULL};
}

void backend_name_devices(const backend *b, char text[DEVICES_TEXT])
{
    for (int i = 0, n = 0; i < b->group->n; i++)
        n += snprintf(text + n, (size_t)(DEVICES_TEXT - n), "%s%.14s", i ? "," : "",
                      b->group->at[i]->place);
}

const char *backend_mode(const backend *b)
{
    return b->fast ? "fast" : "invariant";
}

status backend_open_table(const backend *b, const kernel_limits *limits, kernel_table **out,
                          diag *err)
{
    kernel_table *t;
    TRY(b->set->open(b->profile, b->device, limits, &t, err));
    status s = b->fast ? fast_set_for(b->set)->take_over(b->fast, &t, err) : OK;
    if (s == OK)
        *out = t;
    else
        t->close(t);
    return s;
}
