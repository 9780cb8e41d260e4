/* Reads a folder's weights by ranges, for ranges_test.py, and prints JSON.
 *
 *   ranges_driver ranges FOLDER [FILE OFFSET]...  as it is, and with each byte changed
 *   ranges_driver sweep FOLDER                    a prompt's logits, resident and then swept */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/json_write.h"
#include "base/thread.h"
#include "engine/blocks/weights.h"
#include "engine/schedule/batch.h"
#include "service/loaded_model.h"

static diag err;

static void need(bool done)
{
    if (done)
        return;
    fprintf(stderr, "it failed: %s\n", err.message);
    exit(2);
}

static void print_object(buf *line)
{
    jw_object_end(line);
    puts(line->at);
    buf_free(line);
}

typedef struct {
    model *model;
    model_weights *weights;
    digest *of_tensors; /* each over all its pieces so far */
} reading;

static status digest_piece(void *context, const weight_piece *p, diag *unused)
{
    (void)unused;
    const reading *r = context;
    const tensor *t = p->tensor;
    size_t n = (size_t)p->n_rows, groups = n * (size_t)t->format.groups;
    digest *d = &r->of_tensors[t - r->weights->list.tensors.at];
    sha256_stream *hash = sha256_begin();
    sha256_add(hash, d, sizeof *d);
    sha256_add(hash, (int32_t[]){p->first_row, p->n_rows}, 2 * sizeof(int32_t));
    sha256_add(hash, p->rows.values, n * value_row_bytes(&t->format, t->columns));
    sha256_add(hash, p->rows.scales, groups * scale_size(t->format.scales));
    sha256_add(hash, p->rows.zeros, t->format.zeros ? groups : 0);
    sha256_add(hash, &p->rows.factor, sizeof p->rows.factor);
    sha256_add(hash, p->rows.group_of, p->rows.group_of ? (size_t)t->columns * sizeof(int32_t) : 0);
    *d = sha256_end(hash);
    return OK;
}

static reading reading_open(const char *folder)
{
    reading r;
    need(model_begin(folder, NULL, &r.model, &err) == OK);
    r.weights = weights_declare(&r.model->arch);
    need(r.model->weights.describe(r.model, &r.weights->list, &err) == OK);
    r.of_tensors = mem_new(r.weights->list.tensors.n, sizeof *r.of_tensors);
    return r;
}

static void reading_close(reading *r)
{
    free(r->of_tensors);
    weights_free(r->weights);
    model_close(r->model);
}

static int64_t bytes_read_so_far(void)
{
    char text[64] = "rchar: 0";
    int fd = open("/proc/self/io", O_RDONLY);
    if (fd >= 0) {
        need(read(fd, text, sizeof text - 1) > 0);
        close(fd);
    }
    return strtoll(text + strlen("rchar: "), NULL, 10);
}

/* Asks for all the tensors, `step` at a time from the last, and says how that went. */
static void report_ranges(buf *out, reading *r, const reading *whole, size_t step)
{
    const tensor_list *list = &r->weights->list;
    int64_t same = 0, wrong = 0, before = bytes_read_so_far();
    memset(r->of_tensors, 0, list->tensors.n * sizeof *r->of_tensors);
    jw_object(out, NULL);
    jw_array(out, "refusals");
    for (size_t end = list->tensors.n, n; (n = MIN(step, end)); end -= n) {
        status s = r->model->weights.stream_some(r->model, list, end - n, n, digest_piece, r, &err);
        need(s == OK || s == ERR_UNAVAILABLE);
        if (s != OK)
            jw_text(out, NULL, err.message);
        for (size_t i = end - n; s == OK && i < end; i++)
            ++*(digest_equal(r->of_tensors[i], whole->of_tensors[i]) ? &same : &wrong);
    }
    jw_array_end(out);
    jw_int(out, "same", same);
    jw_int(out, "wrong", wrong);
    jw_int(out, "bytes_read", bytes_read_so_far() - before);
    jw_object_end(out);
}

static void flip(const char *path, const char *offset)
{
    off_t at = strtoll(offset, NULL, 10);
    int fd = open(path, O_RDWR);
    uint8_t byte = 0;
    need(fd >= 0 && pread(fd, &byte, 1, at) == 1);
    byte ^= 1;
    need(pwrite(fd, &byte, 1, at) == 1);
    close(fd);
}

static void try_ranges(const char *folder, char **places, int n)
{
    reading whole = reading_open(folder), r = reading_open(folder);
    const weight_source *source = &whole.model->weights;
    need(source->stream(whole.model, &whole.weights->list, digest_piece, &whole, &err) == OK);
    need(source->settle(r.model, &r.weights->list, &err) == OK);
    buf out = {0};
    jw_object(&out, NULL);
    jw_int(&out, "tensors", (int64_t)r.weights->list.tensors.n);
    jw_int(&out, "settled_bytes", (int64_t)r.weights->list.settled_bytes);
    model_files_write(&out, "streamed", &whole.model->files);
    model_files_write(&out, "settled", &r.model->files);
    jw_array(&out, "ranges");
    static const size_t steps[] = {1, 3, 4, SIZE_MAX};
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        report_ranges(&out, &r, &whole, steps[i]);
    jw_array_end(&out);
    jw_array(&out, "changed");
    for (int i = 0; i + 1 < n; i += 2) {
        flip(places[i], places[i + 1]);
        report_ranges(&out, &r, &whole, 1);
        flip(places[i], places[i + 1]);
    }
    jw_array_end(&out);
    print_object(&out);
    reading_close(&whole);
    reading_close(&r);
}

static void *summarise_often(void *loaded)
{
    diag failure;
    weight_summary summary;
    for (int i = 0; i < 50; i++)
        if (loaded_model_summarise(loaded, &summary, &failure) != OK)
            return NULL;
    return loaded;
}

static void try_engine(const char *folder, size_t max_memory)
{
    loaded_model m;
    engine_config config = {{.device = "cpu", .threads = 1},
                            .max_context = 256,
                            .sweep = SWEEP_IF_TIGHT,
                            .max_memory = max_memory};
    need(loaded_model_open(&(model_location){.folder = (char *)folder}, &config, &m, &err) == OK);
    job j = job_defaults(&m.model->arch);
    token_list prompt = {0};
    for (int32_t i = 0; i < 40; i++)
        vec_push(&prompt, 7 * i);
    vec_push(&j.prompts, prompt);
    j.stop.max_tokens = 1;
    pthread_t other;
    void *summarised;
    outcome o;
    need(thread_start(&other, NULL, summarise_often, &m) == 0);
    need(engine_run_batch(m.engine, &(submission){.job = &j}, 1, &o, &err) == OK);
    need(pthread_join(other, &summarised) == 0 && summarised);
    const row_trace *rows = &o.choices.at[0].rows;
    need(rows->hashes.n == 1);
    buf out = {0};
    jw_object(&out, NULL);
    jw_int(&out, "sweeps", (int64_t)engine_get_stats(m.engine).sweeps);
    jw_text(&out, "model", digest_hex(m.model->digest).text);
    jw_text(&out, "logits",
            digest_hex(sha256((span){(char *)rows->hashes.at, sizeof *rows->hashes.at})).text);
    print_object(&out);
    outcome_free(&o);
    job_free(&j);
    loaded_model_close(&m);
}

int main(int argc, char **argv)
{
    need(argc >= 3);
    if (strcmp(argv[1], "ranges") == 0) {
        try_ranges(argv[2], argv + 3, argc - 3);
    } else {
        try_engine(argv[2], 0);
        try_engine(argv[2], SIZE_MAX);
    }
    return 0;
}
