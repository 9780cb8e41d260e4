/* A model's chat template: turns a conversation into the text of its prompt, as transformers'
 * apply_chat_template does. See docs/chat-templates.md.
 *
 * A chat_template is immutable, so any number of threads may use one at once. A rendering depends
 * on the template and the chat_input alone: never on the wall clock, time zone or locale. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"

typedef struct chat_template chat_template;

/* All borrowed, and only read. Messages reach the template as they are: the caller joins text
 * parts and parses tool-call arguments first. */
typedef struct {
    const json_t *messages;  /* an array of objects */
    const json_t *tools;     /* an array, or NULL */
    const json_t *documents; /* an array, or NULL */
    const json_t *kwargs;    /* an object of further variables (enable_thinking), or NULL */
    bool add_generation_prompt;
    bool continue_final_message; /* end the text where the last message's content ends */
    int64_t clock_unix_ms;       /* what strftime_now reads, in UTC */
} chat_input;

/* `tokenizer_config` is the parsed tokenizer_config.json, and `jinja_file` the text of
 * chat_template.jinja, which wins over the config's template. Either may be absent (NULL, or
 * `at` NULL); neither is needed after the call. Never fails: a model whose template is missing or
 * does not parse still serves completions, and chat_template_render gives the reason. */
chat_template *chat_template_new(const json_t *tokenizer_config, span jinja_file);
void chat_template_free(chat_template *t);

/* Appends the prompt to `out`, as valid UTF-8, or leaves `out` as it was. The text holds every
 * special token that it needs, so tokenize it without adding any.
 *
 * ERR_BAD_INPUT: the template refused the conversation (with the words that it gave to
 * raise_exception), failed on it, or passed a limit.
 * ERR_BAD_MODEL: there is no template, or it uses what this interpreter does not support. */
status chat_template_render(const chat_template *t, const chat_input *input, buf *out, diag *err);

/* The source of the template that a request with or without tools gets; NULL if there is none.
 * The two differ only where the config lists a template named "tool_use". */
const char *chat_template_source(const chat_template *t, bool with_tools);

/* How the config spells these tokens, or NULL. */
const char *chat_template_bos(const chat_template *t);
const char *chat_template_eos(const chat_template *t);
