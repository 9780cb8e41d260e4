/* How a model writes a tool call (docs/reference/tools.md). The grammar and the parser both read
 * this, so they cannot disagree. */
#pragma once

#include "base/buf.h"

typedef enum {
    TOOLS_UNTAUGHT, /* the template ignores tools, so the front end teaches Qwen's format */
    TOOLS_QWEN,
    TOOLS_LLAMA3,
    TOOLS_FOREIGN, /* some other way, which has no parser here */
} tool_format;

enum { CALL_SPELLINGS = 2 };
#define CALL_BLANKS '~' /* in an open, a middle or a close: any spaces and newlines */

/* A call is an open, the name, a middle, the arguments as a JSON object, and the close. */
typedef struct {
    const char *opens[CALL_SPELLINGS], *middles[CALL_SPELLINGS]; /* the unused are NULL */
    const char *close;
    const char *between;    /* calls; NULL if a turn has only one */
    const char *trigger;    /* commits the model to a call; or NULL */
    const char *markers[2]; /* the parts that may be special tokens; or NULL */
    bool after_text;        /* a call may follow text; else only an answer's start can open one */
    /* The trigger may be left out, so a call is known by naming a tool. All else is text. */
    bool known_by_name;
} call_syntax;

/* One spelling only, with no CALL_BLANKS, unless the model `may_answer` in text instead. */
const call_syntax *call_syntax_of(tool_format format, bool may_answer);
