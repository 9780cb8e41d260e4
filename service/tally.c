#include "service/tally.h"

#include "base/json_write.h"

tally tally_of(const outcome *o)
{
    tally t = {0};
    for (size_t i = 0; i < o->choices.n; i++) {
        t.finishes[o->choices.at[i].finish]++;
        t.completion_tokens += o->choices.at[i].rows.tokens.n;
    }
    t.status = t.finishes[FINISH_FAILED]      ? "failed"
               : t.finishes[FINISH_CANCELLED] ? "cancelled"
                                              : "completed";
    return t;
}

void result_fields_write(buf *out, const job *j, const outcome *o)
{
    tally t = tally_of(o);
    jw_object(out, NULL);
    jw_decimal(out, "seed", j->sampling.seed);
    jw_object(out, "usage");
    jw_int(out, "prompt_tokens", (int64_t)job_prompt_tokens(j));
    jw_int(out, "completion_tokens", (int64_t)t.completion_tokens);
    jw_object_end(out);
    jw_object(out, "finish_reasons");
    for (finish_reason finish = FINISH_STOP; finish <= FINISH_FAILED; finish++)
        if (t.finishes[finish])
            jw_int(out, finish_name(finish), (int64_t)t.finishes[finish]);
    jw_object_end(out);
    jw_object_end(out);
}
