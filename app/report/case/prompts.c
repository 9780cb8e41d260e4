#include "app/report/case/prompts.h"

#include "audit/record/record.h"
#include "base/number.h"
#include "engine/job/job_encoding.h"
#include "engine/model/model.h"

void prompt_reader_free(prompt_reader *p)
{
    for (size_t i = 0; i < TOKENIZERS_KEPT; i++) {
        free(p->kept[i].model);
        tokenizer_free(p->kept[i].tokenizer);
    }
}

static status read_tokenizer(model *m, tokenizer **out, diag *err)
{
    TRY(model_parse_tokenizer(m, err));
    TRY(model_complete_tokenizer(m, err));
    return tokenizer_new(m->tokenizer, out, err);
}

static status open_tokenizer(void *out, const model_location *at, diag *err)
{
    model *base, *adapted = NULL;
    TRY(model_begin(at->folder, at->listed, &base, err));
    status s =
        at->adapter ? model_begin_over(base, at->adapter, at->adapter_listed, &adapted, err) : OK;
    if (s == OK)
        s = read_tokenizer(adapted ? adapted : base, out, err);
    model_close(adapted);
    model_close(base);
    return s;
}

static status tokenizer_of(prompt_reader *p, const audit_receipt *r, tokenizer **out, diag *err)
{
    const char *wanted = predicate_text(r->predicate, "model", "digest");
    for (size_t i = 0; i < TOKENIZERS_KEPT; i++)
        if ((*out = p->kept[i].tokenizer) && strcmp(p->kept[i].model, wanted) == 0)
            return OK;
    TRY(receipt_model_search(r, &p->places, open_tokenizer, out, err));
    size_t oldest = p->opened++ % TOKENIZERS_KEPT;
    free(p->kept[oldest].model);
    tokenizer_free(p->kept[oldest].tokenizer);
    p->kept[oldest].model = str_copy(wanted);
    p->kept[oldest].tokenizer = *out;
    return OK;
}

status write_exact_prompts(sheet *s, prompt_reader *p, const audit_receipt *r, diag *err)
{
    tokenizer *t;
    job j;
    TRY(tokenizer_of(p, r, &t, err));
    TRY(job_decode(r->job, &j, err));
    for (size_t i = 0; i < j.prompts.n; i++) {
        buf text = {0}, label = {0};
        tokenizer_decode(t, j.prompts.at[i].at, j.prompts.at[i].n, false, &text);
        buf_add_text(&label, "Exact prompt");
        if (j.prompts.n > 1)
            buf_printf(&label, " %zu of %zu", i + 1, j.prompts.n);
        buf_printf(&label, ", as the model was given it (%zu token%s)", j.prompts.at[i].n,
                   plural(j.prompts.at[i].n));
        sheet_text(s, BOX_VERBATIM, label.at, span_of(""), buf_span(&text));
        buf_free(&text);
        buf_free(&label);
    }
    job_free(&j);
    return OK;
}
