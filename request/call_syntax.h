/* How a model writes a tool call (docs/reference/tools.md). The grammar and the parser both read
 * this, so they cannot disagree. */
#pragma once

#include "text/grammar/parameters.h"

typedef enum {
    TOOLS_UNTAUGHT, /* the template ignores tools, so the front end teaches Qwen's format */
    TOOLS_QWEN,
    TOOLS_LLAMA3,
    TOOLS_FOREIGN,    /* some other way, which has no parser here */
    TOOLS_XML,        /* Qwen3.6's */
    TOOLS_XML_PYTHON, /* the same, from a template that writes True, False and None */
    TOOL_FORMATS,
} tool_format;

enum { CALL_SPELLINGS = 2 };
#define CALL_BLANKS '~' /* in an open, a middle or a close: any spaces and newlines */

/* A call is an open, the name, a middle, the arguments, and the close. The name ends at the first
 * character of a middle. */
typedef struct {
    const char *opens[CALL_SPELLINGS], *middles[CALL_SPELLINGS]; /* the unused are NULL */
    const parameter_form *parameters; /* how arguments are written; NULL for a JSON object */
    const char *close;
    const char *between;    /* calls; NULL if a turn has only one */
    const char *trailing;   /* white space that may follow the last call; or NULL */
    const char *trigger;    /* commits the model to a call; or NULL */
    const char *markers[2]; /* the parts that may be special tokens; or NULL */
    bool after_text;        /* a call may follow text; else only an answer's start can open one */
    /* The trigger may be left out, so a call is known by naming a tool. All else is text. */
    bool known_by_name;
} call_syntax;

/* One spelling only, with no CALL_BLANKS, unless the model `may_answer` in text instead. */
const call_syntax *call_syntax_of(tool_format format, bool may_answer);
