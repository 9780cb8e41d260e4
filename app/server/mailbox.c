#include "app/server/mailbox.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/mem.h"

typedef struct letter {
    STAILQ_ENTRY(letter) link;
    mail_handler *handler;
    void *user;
    size_t n;
    char bytes[];
} letter;

struct mailbox {
    int bell;
    struct event *rung;
    pthread_mutex_t lock;
    STAILQ_HEAD(, letter) letters;
};

static void deliver(int bell, short what, void *self)
{
    (void)what;
    mailbox *m = self;
    eventfd_t rings;
    eventfd_read(bell, &rings);
    pthread_mutex_lock(&m->lock);
    letter *l = STAILQ_FIRST(&m->letters);
    STAILQ_INIT(&m->letters);
    pthread_mutex_unlock(&m->lock);
    for (letter *next; l; l = next) {
        next = STAILQ_NEXT(l, link);
        l->handler(l->user, (span){l->bytes, l->n});
        free(l);
    }
}

status mailbox_open(struct event_base *base, mailbox **out, diag *err)
{
    int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (bell < 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot make the event loop's mailbox");
    mailbox *m = *out = mem_new(1, sizeof *m);
    m->bell = bell;
    m->rung = event_new(base, bell, EV_READ | EV_PERSIST, deliver, m);
    event_add(m->rung, NULL);
    pthread_mutex_init(&m->lock, NULL);
    STAILQ_INIT(&m->letters);
    return OK;
}

void mailbox_free(mailbox *m)
{
    if (!m)
        return;
    event_free(m->rung);
    close(m->bell);
    pthread_mutex_destroy(&m->lock);
    free(m);
}

void mailbox_post(mailbox *m, mail_handler *handler, void *user, span bytes)
{
    letter *l = mem_resize(NULL, 1, sizeof *l + bytes.n);
    l->handler = handler;
    l->user = user;
    l->n = bytes.n;
    if (bytes.n)
        memcpy(l->bytes, bytes.at, bytes.n);
    /* The bell rings under the lock, so that nothing is touched once the letter can be read. */
    pthread_mutex_lock(&m->lock);
    if (STAILQ_EMPTY(&m->letters))
        eventfd_write(m->bell, 1);
    STAILQ_INSERT_TAIL(&m->letters, l, link);
    pthread_mutex_unlock(&m->lock);
}
