#include "pipeline/api/front_end.h"

#include "pipeline/policy/setting.h"

bool front_end_template_has(const front_end *f, bool with_tools, const char *text)
{
    const char *source = chat_template_source(f->chat_template, with_tools);
    return source && strstr(source, text);
}

static tool_format recognise_tools(const front_end *f)
{
    if (!front_end_template_has(f, true, "tools"))
        return TOOLS_UNTAUGHT;
    /* Others wrap XML in the same tags as Qwen's JSON. */
    if (front_end_template_has(f, true, "<tool_call>") &&
        !front_end_template_has(f, true, "<function=") &&
        !front_end_template_has(f, true, "<arg_key>"))
        return TOOLS_QWEN;
    if (front_end_template_has(f, true, "ipython") &&
        front_end_template_has(f, true, "\"parameters\""))
        return TOOLS_LLAMA3;
    return TOOLS_FOREIGN;
}

static void find_reasoning_tokens(front_end *f)
{
    int32_t start = tokenizer_find(f->tokenizer, span_of("<think>"));
    int32_t end = tokenizer_find(f->tokenizer, span_of("</think>"));
    bool reasons = MIN(start, end) >= 0 && MAX(start, end) < f->model.vocab;
    f->think_start = reasons ? start : -1;
    f->think_end = reasons ? end : -1;
}

status front_end_open(const model *m, const vocab *v, front_end **out, diag *err)
{
    front_end *f = mem_new(1, sizeof *f);
    *f = (front_end){.model = m->arch, .vocab = v, .defaults = json_object()};
    f->generation = m->generation;
    *out = NULL;
    status s = settings_read(m->sampling_defaults, f->defaults, err);
    if (s != OK) {
        diag_prefix(err, "generation_config.json");
        s = err->code = ERR_BAD_MODEL;
    }
    if (s != OK || (s = tokenizer_new(m->tokenizer, &f->tokenizer, err)) != OK) {
        front_end_free(f);
        return s;
    }
    vec_append(&f->eos, m->eos, m->n_eos);
    f->chat_template = chat_template_new(m->tokenizer_config,
                                         m->template_file ? span_of(m->template_file) : (span){0});
    f->tools = recognise_tools(f);
    find_reasoning_tokens(f);
    *out = f;
    return OK;
}

void front_end_free(front_end *f)
{
    if (!f)
        return;
    tokenizer_free(f->tokenizer);
    chat_template_free(f->chat_template);
    json_decref(f->defaults);
    vec_free(&f->eos);
    free(f);
}

int32_t front_end_positions(const front_end *f, int32_t limit)
{
    return limit ? MIN(limit, f->model.max_positions) : f->model.max_positions;
}
