/* A store's anchors: checkpoints with what outsiders signed of them. Nothing here verifies. A store
 * of format 1 reads as having none. Errors stay in `db`. */
#pragma once

#include "audit/store/store.h"

/* How many cosigned, by the operator's own file of witnesses. It only guides an export. */
typedef enum { WITNESSED_NONE, WITNESSED_SOME, WITNESSED_QUORUM, WITNESSED_ALL } witness_level;

/* All zeros is empty. */
typedef struct {
    uint64_t size;
    buf note;  /* the checkpoint, with the cosignatures as further lines */
    buf stamp; /* an RFC 3161 reply for note_own_part(note), or empty */
    witness_level witnessed;
} anchor;

void anchor_free(anchor *a); /* the contents */

typedef VEC(uint64_t) anchor_sizes;

/* Replaces `out` with the log's smallest anchor of at least that size. False if there is none. */
bool store_anchor_from(sql *db, int64_t log, uint64_t size, anchor *out);

/* Appends the size of each that holds this record, the least first. */
void store_list_anchors(sql *db, record_place place, anchor_sizes *out);

/* Replaces the anchor of its size. */
void store_put_anchor(sql *db, int64_t log, const anchor *a);

/* The size of the log's largest anchor with a stamp, or of at least that level; or 0. */
uint64_t store_stamped_size(sql *db, int64_t log);
uint64_t store_witnessed_size(sql *db, int64_t log, witness_level least);

/* Appends the sizes, up to `most`, of the anchors that date a record: for stamps and for each level
 * of witnessing, the first that holds it and the last that does not. They may repeat. */
void store_anchors_around(sql *db, record_place place, uint64_t most, anchor_sizes *out);
