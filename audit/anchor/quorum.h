/* A file of witnesses, and of how many must cosign: c2sp.org/tlog-policy. */
#pragma once

#include "audit/anchor/party.h"
#include "audit/record/key.h"
#include "base/mem.h"

enum { QUORUM_FILE_MAX_BYTES = 1 << 20, QUORUM_MAX_WITNESSES = 64, QUORUM_MAX_GROUPS = 64 };

typedef struct {
    char *name;     /* within the file */
    char *key_name; /* on its cosignatures */
    char *url;      /* or NULL */
    uint8_t hint[4];
    public_key key;
    bool is_usable; /* its key is Ed25519; any other never counts */
} witness;

typedef struct quorum quorum;

/* Failure is ERR_BAD_INPUT, naming the line. `name` stands for the text in messages. */
status quorum_parse(span text, const char *name, quorum **out, diag *err);
status quorum_read(const char *path, quorum **out, diag *err);
void quorum_free(quorum *q);

size_t quorum_count(const quorum *q);
const witness *quorum_witness(const quorum *q, size_t i);

/* Whether the file lists this log, or none. */
bool quorum_admits(const quorum *q, const log_identity *log);

bool quorum_is_none(const quorum *q);

/* Given when each witness cosigned, or NEVER_MS, the time at which enough had. It is 0 for none. */
int64_t quorum_time(const quorum *q, const int64_t *times);
