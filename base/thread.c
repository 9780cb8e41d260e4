#include "base/thread.h"

#include <errno.h>
#include <locale.h>

#include "base/mem.h"

typedef struct {
    void *(*run)(void *);
    void *argument;
    locale_t locale;
} launch;

static void *run_in_locale(void *owned)
{
    launch l = *(launch *)owned;
    free(owned);
    uselocale(l.locale);
    void *result = l.run(l.argument);
    uselocale(LC_GLOBAL_LOCALE);
    freelocale(l.locale);
    return result;
}

int thread_start(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                 void *argument)
{
    launch l = {run, argument, newlocale(LC_ALL_MASK, "C", (locale_t)0)};
    if (!l.locale)
        return errno;
    launch *owned = mem_copy(&l, sizeof l);
    int failure = pthread_create(thread, attributes, run_in_locale, owned);
    if (failure) {
        freelocale(l.locale);
        free(owned);
    }
    return failure;
}
