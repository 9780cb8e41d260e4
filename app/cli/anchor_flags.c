#include "app/cli/anchor_flags.h"

#include "library/flags/selection_flags.h"

const flag anchor_flags[] = {
    {"timestamp-url", "URL", .help = "have checkpoints stamped by this RFC 3161 authority"},
    {"witnesses", "FILE", .help = "have them cosigned by the witnesses in this C2SP tlog-policy"},
    {0},
};

status anchor_plan_from_args(const args *a, anchor_plan *out, diag *err)
{
    *out = (anchor_plan){.timestamp_url = str_copy(args_text(a, "timestamp-url"))};
    if (args_has(a, "witnesses"))
        TRY(quorum_read(args_text(a, "witnesses"), &out->witnesses, err));
    TRY(anchor_plan_check(out, err));
    return anchor_plan_is_empty(out) ? OK : store_folder_from_args(a, &out->folder, err);
}
