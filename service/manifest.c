#include "service/manifest.h"

#include <dlfcn.h>
#include <link.h>
#include <openssl/crypto.h>
#include <sodium.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <xxhash.h>

#include "base/device/cpu.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/unicode/properties.h"
#include "base/version.h"

#ifdef __clang__
#define COMPILER "clang " __clang_version__
#else
#define COMPILER "gcc " __VERSION__
#endif

model_labels model_labels_of(const loaded_model *m)
{
    model_labels labels = {.whole = digest_label(loaded_model_digest(m)),
                           .base = digest_label(m->model->digest)};
    if (m->adapter)
        labels.adapter = digest_label(m->adapter->source.digest);
    return labels;
}

policy_runtime provenance_runtime(const loaded_model *m, container_image container,
                                  model_labels *labels)
{
    const backend *b = engine_backend(m->engine);
    *labels = model_labels_of(m);
    return (policy_runtime){.mode = backend_mode(b),
                            .arithmetic = b->profile->name,
                            .model_digest = labels->whole.text,
                            .base_digest = labels->base.text,
                            .adapter_digest = m->adapter ? labels->adapter.text : NULL,
                            .container = container.digest,
                            .cuda = b->device->kind == DEVICE_CUDA ? b->device->runtime : NULL};
}

typedef struct {
    digest digest;
    const char *name, *commit, *folder;
    const model_files *files;
} model_part;

/* Opens an object. */
static void write_part(buf *out, const char *key, model_part part, bool in_full)
{
    jw_object(out, key);
    jw_text(out, "digest", digest_label(part.digest).text);
    jw_text(out, "name", part.name);
    jw_text(out, "commit", part.commit);
    if (in_full)
        jw_text(out, "folder", part.folder);
    if (in_full && part.files)
        model_files_write(out, "files", part.files);
}

static void write_model(buf *out, const loaded_model *m, bool in_full)
{
    const loaded_adapter *a = m->adapter;
    model_part base = {m->model->digest, m->hub_name, m->hub_commit, m->model->folder,
                       &m->model->files};
    if (a) {
        model_part own = {a->source.digest, a->hub_name, a->hub_commit, a->source.folder,
                          &a->source.files};
        write_part(out, "model",
                   (model_part){loaded_model_digest(m), own.name, own.commit, own.folder, NULL},
                   in_full);
        write_part(out, "base", base, in_full);
        jw_object_end(out);
        write_part(out, "adapter", own, in_full);
        jw_object_end(out);
    } else {
        write_part(out, "model", base, in_full);
    }
    jw_object_end(out);
}

static void write_container(buf *out, container_image container)
{
    jw_object(out, "container");
    jw_text(out, "digest", container.digest);
    jw_text(out, "source", container.source);
    jw_object_end(out);
}

static void write_arithmetic(buf *out, const loaded_model *m)
{
    model_labels labels;
    policy_runtime runtime = provenance_runtime(m, (container_image){0}, &labels);
    jw_object(out, "cuda");
    jw_text(out, "runtime", runtime.cuda);
    jw_text(out, "driver", runtime.cuda ? engine_backend(m->engine)->device->driver : NULL);
    jw_object_end(out);
    jw_text(out, "mode", runtime.mode);
    jw_text(out, "arithmetic", runtime.arithmetic);
}

void provenance_write(buf *out, const loaded_model *m, container_image container)
{
    write_model(out, m, false);
    write_container(out, container);
    write_arithmetic(out, m);
}

digest_text template_label(const char *source)
{
    return digest_label(sha256(span_of(source)));
}

/* The file that holds this code: the program, or inside another program the library. */
static const char *own_file(void)
{
    Dl_info symbol;
    struct link_map *object = NULL;
    dladdr1(product_version, &symbol, (void **)&object, RTLD_DL_LINKMAP);
    return object && object->l_name[0] ? object->l_name : "/proc/self/exe";
}

/* Null where the program may be run but not read. */
static void write_executable(buf *out)
{
    FILE *file = fopen(own_file(), "rbe");
    if (!file) {
        jw_null(out, "executable");
        return;
    }
    sha256_stream *stream = sha256_begin();
    char block[1 << 16];
    for (size_t n; (n = fread(block, 1, sizeof block, file)) > 0;)
        sha256_add(stream, block, n);
    digest_text label = digest_label(sha256_end(stream));
    jw_text(out, "executable", ferror(file) ? NULL : label.text);
    fclose(file);
}

static void write_machine(buf *out)
{
    struct utsname system = {0};
    uname(&system);
    buf features = {0};
    cpu_describe_features(&features);
    jw_text(out, "host", system.nodename);
    jw_text(out, "processor", system.machine);
    jw_span(out, "cpu_features", buf_span(&features));
    buf_free(&features);
}

static void write_libraries(buf *out)
{
    unsigned xxhash = XXH_versionNumber();
    char xxhash_text[32];
    snprintf(xxhash_text, sizeof xxhash_text, "%u.%u.%u", xxhash / 10000, xxhash / 100 % 100,
             xxhash % 100);
    jw_object(out, "libraries");
    jw_text(out, "jansson", jansson_version_str());
    jw_text(out, "libsodium", sodium_version_string());
    jw_text(out, "openssl", OpenSSL_version(OPENSSL_VERSION_STRING));
    jw_text(out, "sqlite", sqlite3_libversion());
    jw_text(out, "xxhash", xxhash_text);
    jw_object_end(out);
    jw_object(out, "unicode");
    jw_text(out, "categories", unicode_table_versions.categories);
    jw_text(out, "normalization", unicode_table_versions.normalization);
    jw_text(out, "tokenizers", unicode_table_versions.tokenizers);
    jw_object_end(out);
}

static void write_configuration(buf *out, const engine *e)
{
    const engine_config *c = engine_settings(e);
    const backend *b = engine_backend(e);
    jw_object(out, "configuration");
    jw_text(out, "kernels", b->set->name);
    if (b->device->kind == DEVICE_CPU)
        jw_int(out, "threads", pool_threads(b->device->threads));
    else
        jw_null(out, "threads");
    jw_int(out, "max_batch", c->max_batch);
    jw_int(out, "prefill_chunk", c->prefill_chunk);
    jw_int(out, "kv_tokens", c->kv_tokens);
    jw_int(out, "max_context", c->max_context);
    jw_bool(out, "prefix_cache", !c->no_prefix_cache);
    jw_int(out, "speculate", c->speculate);
    jw_object_end(out);
}

static void write_shares(buf *out, const device_group *g)
{
    jw_array(out, "devices");
    for (int i = 0; i < g->n; i++) {
        jw_object(out, NULL);
        jw_text(out, "place", g->at[i]->place);
        jw_text(out, "name", g->at[i]->name);
        jw_object_end(out);
    }
    jw_array_end(out);
    jw_text(out, "nccl", g->nccl[0] ? g->nccl : NULL);
}

static void write_engine(buf *out, const loaded_model *m)
{
    jw_text(out, "device", engine_backend(m->engine)->device->name);
    if (engine_backend(m->engine)->group->n > 1)
        write_shares(out, engine_backend(m->engine)->group);
    write_arithmetic(out, m);
    write_configuration(out, m->engine);
    jw_text(out, "self_test", "pass"); /* an engine that fails it does not open */
    write_model(out, m, true);
}

void manifest_write(buf *out, const loaded_model *m, container_image container)
{
    jw_object(out, NULL);
    jw_text(out, "version", product_version);
    jw_text(out, "commit", product_commit);
    write_executable(out);
    jw_text(out, "compiler", COMPILER);
    jw_int(out, "front_end_revision", FRONT_END_REVISION);
    write_libraries(out);
    write_machine(out);
    write_container(out, container);
    if (m)
        write_engine(out, m);
    jw_object_end(out);
}

/* As "cuda:0 NAME, cuda:1 NAME". */
static void describe_devices(buf *out, const json_t *devices)
{
    const json_t *each;
    size_t i;
    json_array_foreach (devices, i, each) {
        span place = json_span(json_member(each, "place"));
        buf_printf(out, "%s%s", i ? ", " : "", place.at);
        if (!json_member_is(each, "name", place.at))
            buf_printf(out, " %s", json_span(json_member(each, "name")).at);
    }
}

/* A member named as "cuda.driver", as text; "none" if it is absent or null. */
static char *fact(const json_t *manifest, const char *path)
{
    size_t n = strcspn(path, ".");
    const json_t *value = json_object_getn(manifest, path, n);
    if (path[n])
        return fact(value, path + n + 1);
    if (!value || json_is_null(value))
        return str_copy("none");
    buf text = {0};
    if (json_array_size(value))
        describe_devices(&text, value);
    else
        json_add_plain(&text, value);
    return buf_release(&text);
}

provenance_changes manifest_compare(const json_t *recorded, const json_t *now)
{
    static const char *const fields[] = {"container.digest",
                                         "cuda.runtime",
                                         "cuda.driver",
                                         "device",
                                         "devices",
                                         "nccl",
                                         "processor",
                                         "configuration.kernels",
                                         "configuration.threads",
                                         "version",
                                         "commit",
                                         "executable",
                                         "compiler",
                                         "front_end_revision"};
    provenance_changes changes = {0};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        provenance_change change = {fields[i], fact(recorded, fields[i]), fact(now, fields[i])};
        if (strcmp(change.recorded, change.now) != 0) {
            vec_push(&changes, change);
        } else {
            free(change.recorded);
            free(change.now);
        }
    }
    return changes;
}

void provenance_changes_free(provenance_changes *changes)
{
    for (size_t i = 0; i < changes->n; i++) {
        free(changes->at[i].recorded);
        free(changes->at[i].now);
    }
    vec_free(changes);
}
