/* A dishonest operator, for the tests of replay: signs whatever it is given with a store's key.
 *
 *   forge STORE ID   prints the receipt's parts, as one JSON object
 *   forge STORE      signs the parts on standard input as a new receipt, and prints its id */
#include <stdio.h>

#include "audit/record/record.h"
#include "audit/store/writer.h"
#include "audit/verify/reader.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/mem.h"

/* The members of a predicate that the writer does not add itself, and that `without` lacks. */
static void write_fields(buf *out, const char *key, const json_t *predicate, const json_t *without)
{
    const char *name;
    json_t *value;
    jw_object(out, key);
    json_object_foreach ((json_t *)predicate, name, value)
        if (is_provenance(name) && !json_object_get(without, name))
            jw_value(out, name, value);
    jw_object_end(out);
}

static void print_parts(const audit_receipt *r)
{
    buf out = {0};
    jw_object(&out, NULL);
    jw_text(&out, "status", r->status);
    write_fields(&out, "provenance", r->admitted, NULL);
    write_fields(&out, "fields", r->predicate, r->admitted);
    opening parts[] = {{"manifest", r->manifest}, {"request", r->request}, {"context", r->context},
                       {"job", r->job},           {"trace", r->trace},     {"output", r->output}};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        jw_raw(&out, parts[i].name, parts[i].content);
    jw_object_end(&out);
    puts(out.at);
    buf_free(&out);
}

static status show(const char *store, const char *id, diag *err)
{
    audit_reader *reader;
    TRY(audit_reader_open(&store, 1, NULL, &reader, err));
    audit_filter filter = {.ids = &id, .n_ids = 1};
    audit_selection *selection = audit_select(reader, &filter);
    const audit_listing *listing;
    audit_receipt *receipt = NULL;
    status s = audit_selection_next(selection, &listing, err);
    if (s == OK && (s = audit_load(reader, listing->place, &receipt, err)) == OK)
        print_parts(receipt);
    audit_receipt_free(receipt);
    audit_selection_free(selection);
    audit_reader_free(reader);
    return s;
}

/* Every part comes as a string, so that the test decides its bytes. */
static opening part(const json_t *parts, const char *name)
{
    return (opening){name, json_span(json_member(parts, name))};
}

static status sign(const char *store, const json_t *parts, diag *err)
{
    audit_writer *w;
    audit_options options = {.folder = store, .manifest = part(parts, "manifest").content};
    TRY(audit_writer_open(&options, &w, err));
    opening asked[] = {part(parts, "request"), part(parts, "context"), part(parts, "job")};
    opening answered[] = {part(parts, "output"), part(parts, "trace")};
    audit_request *request =
        audit_admit(w, part(parts, "provenance").content, asked, COUNT_OF(asked), NULL, NULL);
    puts(audit_request_id(request));
    audit_finish(w, request, json_member_text(parts, "status"), part(parts, "fields").content,
                 answered, COUNT_OF(answered), NULL, NULL);
    audit_writer_close(w);
    return OK;
}

int main(int argc, char **argv)
{
    diag err = {.message = "usage: forge STORE [ID]"};
    json_t *parts = NULL;
    status s = ERR_BAD_INPUT;
    if (argc == 3)
        s = show(argv[1], argv[2], &err);
    else if (argc == 2 && (s = json_parse_file("/dev/stdin", 1 << 24, 0, &parts, &err)) == OK)
        s = sign(argv[1], parts, &err);
    json_decref(parts);
    if (s != OK)
        fprintf(stderr, "forge: %s\n", err.message);
    return status_exit_code(s);
}
