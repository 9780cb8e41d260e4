/* A quota is something limited, such as places in a queue or bytes of memory, and how much of it
 * each owner has. No owner can keep the others out. Any thread may call. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct quota quota;

typedef enum {
    /* A take of any size passes while others leave any room. When they leave none, it still passes
     * for an owner below an equal part of the limit. So the limit is a soft one. */
    QUOTA_WHILE_ANY_IS_FREE,
    /* Likewise, but the take itself must fit, in the limit or in the owner's equal part. */
    QUOTA_WHAT_FITS,
    /* The limit holds, and an owner may have three times what then stays free. So one owner can
     * have three quarters, and however many take all they can, they leave some. */
    QUOTA_LEAVING_ROOM,
} quota_rule;

quota *quota_new(size_t limit, quota_rule rule);
void quota_free(quota *q);
size_t quota_limit(const quota *q);
size_t quota_taken(quota *q);

/* The most that one owner can have under QUOTA_LEAVING_ROOM. */
size_t quota_most_for_one(const quota *q);

/* What one holder has taken. All zeros but the first two members holds nothing. */
typedef struct {
    quota *from;
    uint64_t owner;
    size_t amount;
} portion;

/* Whether portion_resize would succeed now. */
bool portion_would_fit(const portion *held, size_t amount);

/* Makes it `amount`, or returns false and changes nothing. Less always succeeds. */
bool portion_resize(portion *held, size_t amount);

/* The same, but it waits for room, unless *gives_up becomes true; that may be NULL. The amount must
 * be one that can fit, and the holder must hold nothing that others wait for. */
bool portion_await(portion *held, size_t amount, const atomic_bool *gives_up);

/* Accepts one whose `from` is NULL. */
void portion_release(portion *held);
