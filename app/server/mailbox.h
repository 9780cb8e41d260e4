/* How other threads reach the event loop: calls that it makes in the order of their posting. */
#pragma once

#include <event2/event.h>

#include "base/buf.h"
#include "base/diag.h"

typedef struct mailbox mailbox;
typedef void mail_handler(void *user, span bytes);

status mailbox_open(struct event_base *base, mailbox **out, diag *err);
void mailbox_free(mailbox *m); /* once all mail is delivered */

/* Any thread may call. It copies `bytes`, and never waits for the loop. */
void mailbox_post(mailbox *m, mail_handler *handler, void *user, span bytes);
