/* Renders a conversation so that all of it reaches the prompt (docs/reference/chat-templates.md).
 *
 * What a template keeps is found by rendering a skeleton of the conversation, in which each text is
 * a number of its own. If the template refuses the conversation or drops a part, the skeleton is
 * tried with repairs, and those that it needs are made. */
#pragma once

#include "request/repairs.h"

typedef struct {
    const chat_template *template;
    const call_syntax *syntax; /* for calls that are spelled out */
    repair_set always, never;
} fitting;

/* Takes messages as repairs_render does. Fails as the template does on the conversation as it is,
 * or with ERR_BAD_INPUT and the message that it drops. */
status fitting_render(const fitting *f, const chat_input *input, chat_prompt *out, diag *err);
