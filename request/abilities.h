/* What a chat template can do, which is learned by rendering it (docs/reference/chat-templates.md).
 */
#pragma once

#include "request/call_syntax.h"
#include "text/jinja/chat_template.h"

typedef struct {
    tool_format tools;
    bool developer;        /* it knows that role, and does not just print any role's name */
    bool reasoning_effort; /* it reads the variable of that name */
    bool enable_thinking;  /* likewise */
    bool effort_none;      /* it does not refuse the reasoning_effort "none" */
    bool think_tags;       /* it writes or reads THINK_START or THINK_END */
    bool thought_parts;    /* it takes earlier reasoning only as a part of the content */
} abilities;

/* Fails only where the machine does, with ERR_UNAVAILABLE. */
status abilities_learn(const chat_template *t, abilities *out, diag *err);
