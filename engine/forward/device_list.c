#include "engine/forward/device_list.h"

#include "base/mem.h"
#include "base/number.h"

static status add_device(device_list *list, span name, const char *text, diag *err)
{
    uint64_t index = 0;
    bool cuda = span_is(name, "cuda") ||
                (span_starts_with(name, span_of("cuda:")) &&
                 decimal_parse((span){name.at + 5, name.n - 5}, &index) && index <= INT32_MAX);
    if (!cuda && !span_is(name, "cpu"))
        return diag_set(err, ERR_BAD_INPUT,
                        "unknown device \"%.*s\"; use auto, cpu, cuda, cuda:N or a list such as "
                        "cuda:0,cuda:1",
                        (int)MIN(name.n, 64), name.at);
    device_kind kind = cuda ? DEVICE_CUDA : DEVICE_CPU;
    if (list->n && kind != list->kind)
        return diag_set(err, ERR_BAD_INPUT,
                        "--device %s has both the CPU and a GPU; a model's shares must all be on "
                        "one kind",
                        text);
    if (list->n == MAX_SHARES)
        return diag_set(err, ERR_BAD_INPUT, "--device names more than %d devices", MAX_SHARES);
    list->kind = kind;
    list->gpus[list->n++] = (int)index;
    return OK;
}

static status check_repeats(const device_list *list, const char *text, diag *err)
{
    for (int i = 1; i < list->n; i++)
        for (int j = 0; j < i; j++)
            if ((list->gpus[i] == list->gpus[j]) != (list->gpus[0] == list->gpus[1]))
                return diag_set(err, ERR_BAD_INPUT,
                                "--device %s repeats a GPU among others; name each GPU once, or "
                                "only one GPU several times",
                                text);
    return OK;
}

status device_list_parse(const char *text, int shares, device_list *out, diag *err)
{
    if (shares < 0 || shares > MAX_SHARES)
        return diag_set(err, ERR_BAD_INPUT, "--tensor-parallel-size is from 1 to %d", MAX_SHARES);
    bool automatic = strcmp(text, "auto") == 0, cpu = strcmp(text, "cpu") == 0;
    *out = (device_list){.automatic = automatic && shares <= 1,
                         .kind = cpu ? DEVICE_CPU : DEVICE_CUDA};
    if (automatic || cpu || strcmp(text, "cuda") == 0) {
        for (; out->n < MAX(shares, 1); out->n++)
            out->gpus[out->n] = cpu ? 0 : out->n;
        return OK;
    }
    for (const char *at = text;; at++) {
        span name = {at, strcspn(at, ",")};
        TRY(add_device(out, name, text, err));
        at += name.n;
        if (!*at)
            break;
    }
    if (shares && shares != out->n)
        return diag_set(err, ERR_BAD_INPUT,
                        "--tensor-parallel-size is %d, but --device %s names %d; give only one of "
                        "them",
                        shares, text, out->n);
    return check_repeats(out, text, err);
}
