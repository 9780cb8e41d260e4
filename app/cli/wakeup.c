#include "app/cli/wakeup.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

static int wakeups = -1;
static atomic_bool stop;

void wakeup_send(void)
{
    eventfd_write(wakeups, 1);
}

static void on_signal(int number)
{
    (void)number;
    int saved = errno;
    stop = true;
    wakeup_send();
    errno = saved;
}

status wakeup_start(diag *err)
{
    wakeups = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wakeups < 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot make an event counter");
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    return OK;
}

bool stop_was_asked(void)
{
    return stop;
}

void wakeup_wait(int fd, int timeout_ms)
{
    struct pollfd watched[] = {{.fd = wakeups, .events = POLLIN}, {.fd = fd, .events = POLLIN}};
    poll(watched, 2, timeout_ms);
    eventfd_t count;
    eventfd_read(wakeups, &count);
}
