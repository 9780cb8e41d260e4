/* Runs any job on the CPU, and prints its trace: `run_job FOLDER PROFILE < JOB`. */
#include <stdio.h>

#include "base/file.h"
#include "engine/job/job_encoding.h"
#include "engine/job/trace_encoding.h"
#include "engine/model/model.h"
#include "engine/schedule/batch.h"

typedef struct {
    buf text;
    job job;
    model *model;
    vocab *vocab;
    engine *engine;
    outcome outcome;
} holdings;

static status run(holdings *s, const char *folder, const char *profile, diag *err)
{
    TRY(file_read("/dev/stdin", 1 << 24, &s->text, err));
    TRY(job_decode(buf_span(&s->text), &s->job, err));
    TRY(model_open(folder, &s->model, err));
    const arch *a = &s->job.model;
    if (arch_pools(a))
        s->vocab = vocab_new(a->vocab);
    else
        TRY(vocab_from_tokenizer(s->model->tokenizer, a->vocab, &s->vocab, err));
    engine_config config = {.backend = {"cpu", profile, .threads = 1}, .kv_tokens = 1024};
    TRY(engine_open(a, &s->model->weights, s->vocab, &config, &s->engine, err));
    TRY(engine_run_batch(s->engine, &(submission){.job = &s->job}, 1, &s->outcome, err));
    buf_truncate(&s->text, 0);
    trace_encode(&s->outcome, &s->text);
    puts(s->text.at);
    return OK;
}

int main(int argc, char **argv)
{
    holdings s = {0};
    diag err = {.message = "usage: run_job FOLDER PROFILE < JOB"};
    status result = argc == 3 ? run(&s, argv[1], argv[2], &err) : ERR_BAD_INPUT;
    if (result != OK)
        fprintf(stderr, "run_job: %s\n", err.message);
    outcome_free(&s.outcome);
    engine_close(s.engine);
    vocab_free(s.vocab);
    model_close(s.model);
    job_free(&s.job);
    buf_free(&s.text);
    return status_exit_code(result);
}
