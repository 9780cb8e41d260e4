/* Front ends with no model behind them, and outcomes written from a script.
 *
 * JSON in these tests is written with ` for ", to spare the backslashes. */
#pragma once

#include "base/json_read.h"
#include "request/response.h"
#include "tests/support/support.h"

/* Ids below 256 are bytes. The last two ids have no token. */
enum { BOS = 256, EOS, THINK, END_THINK, CALL, END_CALL, PADDED, VOCAB = PADDED + 2 };
enum { POSITIONS = 4096 };

/* Members of a body. */
#define HI "`messages`:[{`role`:`user`,`content`:`hi`}]"
#define TOOL "`tools`:[{`type`:`function`,`function`:{`name`:`f`}}]"
#define OBJECT "`response_format`:{`type`:`json_object`}"

#define QWEN_CALL(name, arguments)                                                                 \
    "<tool_call>\n{`name`: `" name "`, `arguments`: " arguments "}\n</tool_call>"
#define XML_CALL(name, parameters)                                                                 \
    "<tool_call>\n<function=" name ">\n" parameters "</function>\n</tool_call>"
#define PARAMETER(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"

typedef enum { PLAIN, QWEN, XML, LLAMA, FOREIGN, NO_TEMPLATE } template_kind;

/* These last until the test ends. Only QWEN and XML have reasoning tokens. `defaults` may be NULL.
 */
const front_end *test_front(template_kind kind, const char *defaults);
/* With these special tokens, from BOS on, up to a NULL. */
const front_end *test_front_with(const char *template, const char *const *special);
/* Formats, then turns each ` into ". */
const char *quoted(const char *format, ...) __attribute__((format(printf, 1, 2)));
const json_t *parsed(const char *text);
const char *written(const json_t *value);

/* What a path such as "choices.0.text" leads to, or NULL. */
const json_t *at(const json_t *value, const char *path);
#define assert_json(value, want) ck_assert_str_eq(written(value), quoted("%s", want))

status try_arrival(const front_end *f, span text, const api_arrival *arrival, api_request *out,
                   diag *err);
/* `policy` is a policy's entry without its owner, or NULL for default@1. */
status try_request(const front_end *f, const char *body, const char *policy_entry, api_request *out,
                   diag *err);
/* The same, but it must succeed, and lasts until the test ends. */
const api_request *request_for(const front_end *f, const char *body, const char *policy_entry);

/* The first prompt's text, with its special tokens. */
const char *prompt_text(const api_request *r);

/* Appends a token as the engine would, with made-up scores, and settles its text. */
void add_token(const api_request *r, choice *c, int32_t token);
/* Takes a script's next token. Added tokens are spelled out, unless AS_TEXT comes before one, and
 * any other byte is a token. */
#define AS_TEXT "\b"
int32_t script_token(const vocab *v, const char **script);
/* Each choice gets the tokens of `script`, and prompts are scored if the job says so. Lasts until
 * the test ends. */
outcome *scripted(const api_request *r, const char *script, finish_reason finish);

extern const response_head test_head;
extern const char test_audit[];

const char *whole_response(const api_request *r, const outcome *o);

/* Takes a complete stream's events, and gives the text that a server sends. */
const char *as_served(event_list *events);

/* Streams `o` with an update after each token whose bit (modulo 64) is set in `cuts`. The text is
 * settled `lag` bytes behind. */
const char *streamed_response(const api_request *r, const outcome *o, uint64_t cuts, size_t lag);

/* A stream's chunks, as a list. */
const json_t *chunks_of(const char *events);
