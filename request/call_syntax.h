/* How a model writes a tool call, and its reasoning (docs/reference/tools.md). The grammar and the
 * parser both read this, so they cannot disagree. */
#pragma once

#include "request/marks.h"
#include "text/grammar/parameters.h"

typedef enum {
    TOOLS_UNTAUGHT, /* the template ignores tools, so the front end teaches Qwen's format */
    TOOLS_QWEN,
    TOOLS_LLAMA3,
    TOOLS_FOREIGN,    /* some other way, which has no parser here */
    TOOLS_XML,        /* Qwen3.6's */
    TOOLS_XML_PYTHON, /* the same, from a template that writes True, False and None */
    TOOLS_HARMONY,    /* gpt-oss's */
    TOOLS_GEMMA4,
    TOOLS_MISTRAL_LIST, /* a list in JSON */
    TOOLS_MISTRAL,      /* a name, then [ARGS] */
    TOOLS_MISTRAL_IDS,  /* the same, where an id may come between them */
    TOOL_FORMATS,
} tool_format;

/* A pattern is text, in which marks and these two characters stand for other things. */
#define CALL_BLANKS '~' /* any spaces and newlines */
#define CALL_ALNUM '#'  /* one letter or digit */

enum { CALL_SPELLINGS = 6 };
typedef const char *const pattern_list[CALL_SPELLINGS]; /* the unused are NULL */

/* A turn that is a row of messages. Each is a header, which ends with the mark `body`, and a text.
 * A call is a message too. The members are patterns with no blanks. */
typedef struct {
    const char *thought;  /* the header of reasoning */
    const char *preamble; /* of text that another message follows */
    pattern_list answers; /* of the last text */
    const char *body;
    const char *end;       /* the mark after a text that another message follows */
    const char *start;     /* what then comes before the header; a prompt ends with the first */
    const char *recipient; /* in a header: the message is for a tool */
} channel_syntax;

/* A call is an open, the name, a middle, the arguments, and a close. */
typedef struct {
    pattern_list opens, middles, closes;
    /* Arguments are a JSON object, unless they have one of these. */
    const parameter_form *parameters;
    const char *quote; /* the mark around strings in terse notation (text/grammar/compile.h) */

    const char *between;    /* calls; NULL if a turn has only one */
    pattern_list reopens;   /* in place of `opens` after the first call, if they differ */
    const char *ending;     /* follows the last call; or NULL */
    const char *trailing;   /* white space that may follow the last call; or NULL */
    const char *trigger;    /* commits the model to a call; or NULL */
    const char *markers[2]; /* the parts that are text, but may be special tokens; or NULL */
    bool after_text;        /* a call may follow text; else only an answer's start can open one */
    /* The trigger may be left out, so a call is known by naming a tool. All else is text. */
    bool known_by_name;
    /* The start of a call that ends any reasoning between tokens; or NULL if only their end does.
     */
    const char *ends_reasoning;

    /* The rest are for a format that is made of tokens, which a model must have to use it. */
    const char *marks[MOST_MARKS]; /* each one's token; the unused are NULL */
    const char *stops[2];          /* tokens that end a turn, whatever the model's files list */
    /* How its template writes a call to `called` with {"a": "b"}, less any white space. */
    const char *sign;
    const channel_syntax *channels; /* or NULL */
    bool short_ids;                 /* a call's id is nine letters and digits */
    bool text_trails; /* its template puts a message's text after its calls' results */
} call_syntax;

/* Unless the model `may_answer` in text instead, a format with no marks has one spelling only, with
 * no blanks. */
const call_syntax *call_syntax_of(tool_format format, bool may_answer);

/* The one in which the front end writes a call itself, as text. */
const call_syntax *call_syntax_for_spelling(tool_format format);

/* Reasoning between two tags. */
typedef struct {
    const char *start, *end;
    const char *label; /* follows the start, and is no part of the reasoning */
    bool when_asked;   /* there is none unless the template's enable_thinking is true */
    bool reopens;      /* the model may begin some anywhere in its answer */
} think_syntax;

/* These may be tokens or text. Any others must be tokens that the template writes. */
#define THINK_START "<think>"
#define THINK_END "</think>"

enum { THINK_SYNTAXES = 3 };
extern const think_syntax think_syntaxes[THINK_SYNTAXES]; /* THINK_START's is the first */

/* What a job respells the two tokens as, where its grammar has to read the reasoning. No format
 * that has `ends_reasoning` uses these marks. */
extern const think_syntax marked_think;
