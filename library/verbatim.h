/* libverbatim: answers that do not depend on load, with receipts that verify and replay.
 * Build with `pkg-config --cflags --libs verbatim`. What is here is never changed or removed.
 *
 * Text. Every string is JSON, in UTF-8, and ends in NUL. Arguments are borrowed only for the call.
 * A string that comes back through a `char **` is the caller's, to give to verbatim_free. Such a
 * pointer is always set, to NULL if there is nothing for it, and may itself be NULL.
 *
 * Options. One object, or NULL for none. Its members are the flags of verbatim(1) without their
 * leading dashes, with the same defaults: {"model": "org/name", "max-batch": 8}. A switch is true
 * or false, and a flag that repeats may be an array. An unknown member is refused.
 *
 * Errors. Statuses 1 to 3 come with *error, which is {"error": {"message", "type", "param",
 * "code"}}, as the server writes it.
 *
 * Threads. Any thread may make any call at any time, except that a handle must not be in use while
 * it is closed or released. There are no callbacks. The library prints nothing, handles no signal,
 * and blocks signals in its own threads. Handles do not survive a fork. */
#ifndef VERBATIM_H
#define VERBATIM_H

#ifdef __cplusplus
extern "C" {
#endif

/* What the calls return. The first four are the program's exit statuses. */
enum {
    VERBATIM_OK = 0,
    VERBATIM_CHECK_FAILED = 1, /* a mismatch, or tampering */
    VERBATIM_BAD_INPUT = 2,    /* an argument, an option, a request or a model */
    VERBATIM_UNAVAILABLE = 3,  /* it could not be done, or could not be checked */
    VERBATIM_PENDING = 4,      /* from verbatim_read alone: nothing came in time */
    VERBATIM_END = 5           /* from verbatim_read alone: everything has been read */
};

typedef struct verbatim_model verbatim_model;
typedef struct verbatim_request verbatim_request;

/* The release, such as "0.1.0". It is plain text, and is not to be freed. */
const char *verbatim_version(void);

/* Accepts NULL. */
void verbatim_free(char *text);

/* Loads the option "model", downloading it if need be, and opens the store for its receipts.
 * *model is NULL on failure. */
int verbatim_open(const char *options, verbatim_model **model, char **error);

/* Cancels the requests that are running, and returns once their receipts are written. Their
 * handles can still be read, and must still be released. Accepts NULL. */
void verbatim_close(verbatim_model *model);

/* Starts a chat, completion, embeddings or rerank request, known by its `messages`, `prompt`,
 * `input` or `query`. It runs in a batch with any others, whether or not it is being read. On
 * failure *request is NULL, and nothing is recorded. While those in flight fill
 * "max-request-memory", it is VERBATIM_UNAVAILABLE with the code "queue_full": submit it again once
 * one has ended. */
int verbatim_submit(verbatim_model *model, const char *body, const char *options,
                    verbatim_request **request, char **error);

/* Takes the request's next message: its response, or a chunk if its body has "stream": true. The
 * last message has the receipt, and then comes VERBATIM_END. If the answer fails, an error comes
 * once in place of the rest. It waits up to `timeout_ms`, or without limit if that is negative. */
int verbatim_read(verbatim_request *request, int timeout_ms, char **message, char **error);

/* Stops the request within one step, if it is running. What it has said can be read to the end,
 * with a receipt that says `cancelled`. Accepts NULL. */
void verbatim_cancel(verbatim_request *request);

/* Cancels the request and frees its handle, without waiting. Accepts NULL. */
void verbatim_release(verbatim_request *request);

/* These three need no open model. *report is what the command prints with --json, and the status is
 * its exit status, so there may be a report and an error together. */

/* `verbatim verify`, of the stores or of the option "bundle". */
int verbatim_verify(const char *options, char **report, char **error);

/* `verbatim verify RESPONSE`, against the option "trust". `response` is a response, or a stream's
 * chunks as an array or one a line. `body` is the request that it answers, or NULL. */
int verbatim_verify_response(const char *response, const char *body, const char *options,
                             char **report, char **error);

/* `verbatim replay`, of the options "id", "bundle" or "all", or of a selection. */
int verbatim_replay(const char *options, char **report, char **error);

#ifdef __cplusplus
}
#endif

#endif
