/* What a process is and runs on: the manifest in its `start` record (docs/spec/jobs.md), and the
 * part of that which every receipt repeats. */
#pragma once

#include "request/policy/policy.h"
#include "service/loaded_model.h"

/* No process can prove its image, so this is the operator's word. Both are NULL if unknown. */
typedef struct {
    const char *digest; /* "sha256:HEX" */
    const char *source; /* "flag" or "environment" */
} container_image;

/* Appends one JSON object. With no model (NULL), it describes the program and the machine alone. */
void manifest_write(buf *out, const loaded_model *m, container_image container);

/* Appends members to an open object: model, container, cuda, mode and arithmetic. */
void provenance_write(buf *out, const loaded_model *m, container_image container);

/* Each as "sha256:HEX". With no adapter, the first two are the same and the last is empty. */
typedef struct {
    digest_text whole, base, adapter;
} model_labels;

model_labels model_labels_of(const loaded_model *m);

/* A receipt's facts, to hold against a policy's requirements. Borrows from all three arguments. */
policy_runtime provenance_runtime(const loaded_model *m, container_image container,
                                  model_labels *labels);

typedef struct {
    const char *field; /* such as "cuda.driver"; static */
    char *recorded, *now;
} provenance_change;

typedef VEC(provenance_change) provenance_changes;

/* Where two parsed manifests differ in what could explain a mismatch, though none of it may cause
 * one. The caller frees the result. */
provenance_changes manifest_compare(const json_t *recorded, const json_t *now);
void provenance_changes_free(provenance_changes *changes);

/* How a receipt's provenance names a chat template that was given in place of the model's. */
digest_text template_label(const char *source);
