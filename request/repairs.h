/* Other ways to say one conversation, for a template that cannot take it as it is
 * (docs/reference/chat-templates.md). None leaves a message out. */
#pragma once

#include "request/call_syntax.h"
#include "text/jinja/chat_template.h"

/* From the slightest to the most drastic. */
enum {
    REPAIR_IDS = 1 << 0,           /* call ids become nine letters and digits */
    REPAIR_MEMBERS = 1 << 1,       /* optional members of tools, calls and results are filled in */
    REPAIR_NULL = 1 << 2,          /* the empty content beside calls is null */
    REPAIR_FILL = 1 << 3,          /* an empty answer is a space */
    REPAIR_ARGUMENTS = 1 << 4,     /* arguments are JSON text */
    REPAIR_WRAP = 1 << 5,          /* arguments that are no object go into one */
    REPAIR_PARTS = 1 << 6,         /* content is a list of one text part */
    REPAIR_SPLIT = 1 << 7,         /* each call has a turn of its own, before its result */
    REPAIR_TEXT_FIRST = 1 << 8,    /* the text beside calls has a turn of its own, before them */
    REPAIR_AS_THOUGHT = 1 << 9,    /* the text beside calls joins the reasoning beside them */
    REPAIR_THOUGHT_PART = 1 << 10, /* earlier reasoning is a part of the content */
    REPAIR_NO_THOUGHT = 1 << 11,   /* earlier reasoning is left out */
    REPAIR_JOIN = 1 << 12,         /* the system messages at the start become one */
    REPAIR_FOLD = 1 << 13,         /* instructions join a user's turn */
    REPAIR_MERGE = 1 << 14, /* results that are spelled out join the user's turns beside them */
    REPAIR_SPELL = 1 << 15, /* calls and results are spelled out as text */
    REPAIR_TEACH = 1 << 16, /* the tools are described in the system message */
};
typedef unsigned repair_set;

/* The members in which a template may look for earlier reasoning. */
enum { THOUGHT_NAMES = 3 };
extern const char *const thought_names[THOUGHT_NAMES];

bool message_instructs(const json_t *message);

/* The repairs that could change `input`. */
repair_set repairs_that_apply(const chat_input *input);

/* Renders `input` with these repairs, and with a voice for each of its strings. Every message must
 * have a role, and a string as its content. */
status repairs_render(const chat_template *t, const chat_input *input, repair_set repairs,
                      const call_syntax *syntax, chat_prompt *out, diag *err);
