/* A model's chat template: turns a conversation into the text of its prompt, as transformers'
 * apply_chat_template does. See docs/reference/chat-templates.md.
 *
 * A chat_template is immutable, so any number of threads may use one at once. A rendering depends
 * on the template and the chat_input alone: never on the wall clock, time zone or locale. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"
#include "text/voice.h"

typedef struct chat_template chat_template;

/* All borrowed, and only read. Messages reach the template as they are: the caller joins text
 * parts and parses tool-call arguments first. Any string in them may be voiced (voiced.h). */
typedef struct {
    const json_t *messages;  /* an array of objects */
    const json_t *tools;     /* an array, or NULL */
    const json_t *documents; /* an array, or NULL */
    const json_t *kwargs;    /* an object of further variables (enable_thinking), or NULL */
    bool add_generation_prompt;
    bool continue_final_message; /* end the text where the last message's content ends */
    int64_t clock_unix_ms;       /* what strftime_now reads, in UTC */
    uint64_t *steps;             /* or NULL; a running count, for renderings that share one limit */
} chat_input;

/* A prompt, and who wrote each of its bytes. All zeros is empty. */
typedef struct {
    buf text;
    voice_runs voices;
} chat_prompt;

void chat_prompt_free(chat_prompt *p); /* the contents */

/* `tokenizer_config` is the parsed tokenizer_config.json, and `jinja_file` the text of
 * chat_template.jinja, which wins over the config's template. Either may be absent (NULL, or
 * `at` NULL); neither is needed after the call. Never fails: a model whose template is missing or
 * does not parse still serves completions, and chat_template_render gives the reason. */
chat_template *chat_template_new(const json_t *tokenizer_config, span jinja_file);
/* Another template, with the special tokens of `own`. */
chat_template *chat_template_instead_of(const chat_template *own, span source);
/* What chat_template_render would say of a template that does not parse. */
status chat_template_check(span source, diag *err);
void chat_template_free(chat_template *t);

/* Replaces `out` with the prompt, in valid UTF-8, or leaves `out` as it was. The text holds every
 * special token that it needs, so tokenize it without adding any.
 *
 * ERR_BAD_INPUT: the template refused the conversation (with the words that it gave to
 * raise_exception), failed on it, or passed a limit.
 * ERR_BAD_MODEL: there is no template, or it uses what this interpreter does not support. */
status chat_template_render(const chat_template *t, const chat_input *input, chat_prompt *out,
                            diag *err);

/* The source of the template that a request with or without tools gets; NULL if there is none.
 * The two differ only where the config lists a template named "tool_use". */
const char *chat_template_source(const chat_template *t, bool with_tools);

/* How the config spells these tokens, or NULL. */
const char *chat_template_bos(const chat_template *t);
const char *chat_template_eos(const chat_template *t);
