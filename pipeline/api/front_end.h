/* The front end: what a model brings to making a job and showing its outcome. Immutable, so any
 * thread may use one. */
#pragma once

#include "engine/decode/vocab/vocab.h"
#include "engine/job/job.h"
#include "engine/model/model.h"
#include "pipeline/text/jinja/chat_template.h"
#include "pipeline/text/tokenizer/tokenizer.h"

/* Raise this with any change to the job that a request gives, or the message that an outcome gives:
 * in this folder, the tokenizer, the template interpreter or the grammar compilers. Replay uses it
 * to tell a later fix from tampering. */
enum { FRONT_END_REVISION = 1 };

/* How the model's template asks it to write a tool call (docs/tools.md). */
typedef enum {
    TOOLS_UNTAUGHT, /* the template ignores tools, so the front end teaches Qwen's format */
    TOOLS_QWEN,
    TOOLS_LLAMA3,
    TOOLS_FOREIGN, /* some other way, which has no parser here */
} tool_format;

typedef struct {
    arch model;
    const vocab *vocab;
    tokenizer *tokenizer;
    chat_template *chat_template;
    json_t *defaults; /* from generation_config.json, as request fields */
    generation_limits generation;
    token_list eos;
    int32_t think_start, think_end; /* both -1 if the model does not reason */
    tool_format tools;
} front_end;

/* Call it before model_release_text. Borrows `v`, and keeps nothing of `m`. */
status front_end_open(const model *m, const vocab *v, front_end **out, diag *err);
void front_end_free(front_end *f);

/* Whether the chat template's source holds `text`: the sign that it reads a variable. */
bool front_end_template_has(const front_end *f, bool with_tools, const char *text);

/* The context length: the model's own, or `limit` if that is less and not 0. */
int32_t front_end_positions(const front_end *f, int32_t limit);
