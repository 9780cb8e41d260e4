#include "replay/replay_summary.h"

#include "base/json_write.h"

void replay_report_add(buf *out, size_t earlier, const replay_result *r)
{
    buf_add_text(out, earlier ? ",\n" : "{\"results\":[\n");
    replay_result_write(out, r);
}

void replay_report_end(buf *out, size_t results, const replay_summary *s)
{
    buf_add_text(out, results ? "\n]" : "{\"results\":[]");
    replay_counts_write(out, &s->counts);
    jw_text(out, "log", replay_verdict_name(s->log.value));
    jw_int(out, "erased_unsearched", (int64_t)s->unsearched);
    if (s->sampled)
        jw_decimal(out, "seed", s->seed);
    if (s->shard)
        jw_value(out, "shard", s->shard);
    jw_object_end(out);
}
