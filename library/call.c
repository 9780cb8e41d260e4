#include "library/call.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>

#include "base/device/cpu.h"
#include "base/thread.h"
#include "base/version.h"
#include "request/error.h"

enum { CALL_STACK_BYTES = 8 << 20 }; /* as the program's main thread has */

typedef struct {
    const flag *const *lists;
    const char *options;
    call_task *task;
    void *context;
    status result;
    diag err;
} call;

static void *call_main(void *self)
{
    call *c = self;
    cpu_set_ieee_mode();
    json_options parsed;
    c->result = json_options_parse(c->lists, c->options, &parsed, &c->err);
    if (c->result == OK)
        c->result = c->task(&parsed.args, c->context, &c->err);
    json_options_free(&parsed);
    return NULL;
}

/* A thread starts with its creator's mask. Faults stay open, for the host's crash reporter. A
 * blocked SIGPIPE or SIGXFSZ leaves the write to fail, and ends with its thread. */
static int start_with_signals_blocked(pthread_t *thread, call *c)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, CALL_STACK_BYTES);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int failure = thread_start(thread, &attributes, call_main, c);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return failure;
}

int call_run(const flag *const *lists, const char *options, call_task *task, void *context,
             char **error)
{
    call c = {.lists = lists, .options = options, .task = task, .context = context};
    pthread_t thread;
    int cancels;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancels); /* the task uses this stack */
    errno = start_with_signals_blocked(&thread, &c);
    if (errno)
        c.result = diag_errno(&c.err, ERR_UNAVAILABLE, "cannot start a thread");
    else
        pthread_join(thread, NULL);
    pthread_setcancelstate(cancels, NULL);
    return call_end(c.result, &c.err, error);
}

int call_end(status s, const diag *err, char **error)
{
    buf text = {0};
    if (s != OK) {
        api_error e = api_error_from(err);
        if (s == ERR_CHECK_FAILED)
            e.type = "check_failed";
        if (s == ERR_BAD_MODEL) /* here the caller chose the model, as a server's client does not */
            e.type = "invalid_request_error";
        api_error_write(&text, &e, NULL);
    }
    call_give(error, text.at);
    return status_exit_code(s);
}

void call_give(char **to, char *text)
{
    if (to)
        *to = text;
    else
        free(text);
}

void verbatim_free(char *text)
{
    free(text);
}

const char *verbatim_version(void)
{
    return product_version;
}
