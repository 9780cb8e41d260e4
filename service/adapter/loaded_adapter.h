/* An adapter at work on its base: its files, and the front end for its requests. */
#pragma once

#include "request/front_end.h"
#include "service/adapter/adapter_files.h"

enum { ADAPTER_MAX_RESPELLINGS = 256 };

/* Any thread may read these fields. All zeros is closed. It must not move. */
typedef struct {
    adapter_files source;
    char *hub_name, *hub_commit; /* as a loaded model's */
    front_end *front;            /* NULL with `front_error` saying why */
    diag front_error;
    front_end *own_text; /* private */
} loaded_adapter;

/* Makes the front end of all[i] from its own files, if it has any for that; else from `plain`,
 * which is the base's. Those before it have had their turn, and must be closed after it. */
status loaded_adapter_open_text(loaded_adapter *all, size_t i, const model *base, const vocab *v,
                                const front_end *plain, diag *err);

void loaded_adapter_close(loaded_adapter *a);
