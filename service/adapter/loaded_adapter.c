#include "service/adapter/loaded_adapter.h"

/* The engine has the base's vocabulary, so each job carries the tokens that the adapter's differs
 * in. */
static status read_text(model *text, const vocab *v, front_end **out, diag *err)
{
    TRY(model_parse_tokenizer(text, err));
    TRY(model_complete_tokenizer(text, err));
    text->tokenizer_completed = true;
    TRY(front_end_open(text, v, out, err));
    size_t n = (*out)->respellings.n;
    if (n <= ADAPTER_MAX_RESPELLINGS)
        return OK;
    front_end_free(*out);
    *out = NULL;
    return diag_set(err, ERR_BAD_MODEL,
                    "its tokenizer differs from its base's in %zu tokens, and the limit is %d; it "
                    "may be for another base",
                    n, ADAPTER_MAX_RESPELLINGS);
}

static status open_own_text(loaded_adapter *a, const model *base, const vocab *v, diag *err)
{
    model *text;
    TRY(model_begin_over(base, a->source.folder, &a->source.files, &text, err));
    status s = read_text(text, v, &a->own_text, err);
    model_close(text);
    return s == OK ? OK : diag_prefix(err, "the adapter %s", a->source.folder);
}

/* Adapters from one trainer often have the same tokenizer, which is large. */
status loaded_adapter_open_text(loaded_adapter *all, size_t i, const model *base, const vocab *v,
                                const front_end *plain, diag *err)
{
    loaded_adapter *a = &all[i];
    digest files = adapter_files_text_digest(&a->source);
    const front_end *text = digest_equal(files, (digest){0}) ? plain : NULL;
    for (size_t k = 0; !text && k < i; k++)
        if (digest_equal(files, adapter_files_text_digest(&all[k].source)))
            text = all[k].front;
    if (!text)
        TRY(open_own_text(a, base, v, err));
    a->front = front_end_for_adapter(text ? text : a->own_text, a->source.digest);
    return OK;
}

void loaded_adapter_close(loaded_adapter *a)
{
    front_end_free(a->front);
    front_end_free(a->own_text);
    adapter_files_close(&a->source);
    free(a->hub_name);
    free(a->hub_commit);
    *a = (loaded_adapter){0};
}
