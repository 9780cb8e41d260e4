/* Errors: a status, and one sentence that the user can act on. */
#pragma once

typedef enum {
    OK = 0,
    ERR_CHECK_FAILED, /* a mismatch, or tampering */
    ERR_BAD_INPUT,    /* usage, a request, or a file that the user wrote */
    ERR_BAD_MODEL,    /* a damaged or unsupported model */
    ERR_UNAVAILABLE,  /* could not be done: something is missing, full or unreachable */
} status;

/* Failures that a client treats apart from others of their status. */
typedef enum {
    REASON_NONE,
    REASON_UNKNOWN_MODEL,
    REASON_CONTEXT_EXCEEDED,
    REASON_KV_CACHE_EXCEEDED,
    REASON_RESPONSE_TOO_LARGE,
    REASON_QUEUE_FULL,
} diag_reason;

typedef struct {
    status code;
    diag_reason reason;
    char param[96]; /* the request field at fault, or "" */
    char message[640];
} diag;

/* Each returns the status, so that callers can `return diag_set(...)`. A message is cut to fit,
 * and is always valid UTF-8. */
status diag_set(diag *err, status code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* ERR_BAD_INPUT, blamed on the request field `param`. */
status diag_field(diag *err, const char *param, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* As diag_set, followed by ": " and the text for errno. */
status diag_errno(diag *err, status code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Gives the failure already in `err` its reason. */
status diag_because(diag *err, diag_reason reason);

/* Puts "<format>: " before the message already in `err`, and keeps the rest. */
status diag_prefix(diag *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The program's exit status: 0 holds, 1 a check failed, 2 bad input, 3 could not be done. */
int status_exit_code(status code);

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        status try_status = (call);                                                                \
        if (try_status != OK)                                                                      \
            return try_status;                                                                     \
    } while (0)
