/* What the files that work on a reader share. */
#pragma once

#include "audit/verify/reader.h"
#include "audit/verify/source.h"

struct audit_reader {
    trust_list trust;
    VEC(source *) sources;
    keyring *keys;
};

static inline record_place place_in_source(audit_place place)
{
    return (record_place){place.log, place.index};
}
