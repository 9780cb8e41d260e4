/* One sampling policy: the defaults, locks and ceilings that a request runs under
 * (docs/reference/policies.md). Immutable and counted, so any thread may read, retain or release
 * one. */
#pragma once

#include <jansson.h>

#include "base/diag.h"
#include "base/hash.h"

enum { POLICY_MAX_NAME = 64 }; /* of a policy, a version or a route */

#define POLICY_DEFAULT_ID "default@1"

typedef struct policy policy;

/* From one entry of a file's "policies", or from parsed policy_content. The caller releases it. */
status policy_parse(const char *id, const json_t *entry, policy **out, diag *err);

/* The built-in default@1, which sets nothing. The caller releases it. */
policy *policy_default(void);

policy *policy_retain(policy *p);
void policy_release(policy *p); /* accepts NULL */

const char *policy_id(const policy *p); /* name@version */

/* The resolved content, as canonical JSON: spacing, the order of settings and the spelling of
 * numbers in the file do not change it. The digest is its SHA-256. */
span policy_content(const policy *p);
digest policy_digest(const policy *p);
const json_t *policy_resolved(const policy *p); /* the same content, parsed */

/* What the policy says of a request field. Each gives NULL or false where it says nothing. */
const json_t *policy_setting(const policy *p, const char *field);
const json_t *policy_ceiling(const policy *p, const char *field);
bool policy_locks(const policy *p, const char *field);

/* The JSON Schema that every answer must fit, or NULL. */
const json_t *policy_schema(const policy *p);

/* Compiles that schema once for all its requests. Call it before the policy is shared. */
status policy_compile_schema(policy *p, diag *err);
/* What that gave, for an answer that does or does not follow reasoning; else empty. */
span policy_grammar(const policy *p, bool after_reasoning);

/* Whether the policy pins the template's clock, and to when. */
bool policy_template_clock(const policy *p, int64_t *unix_ms);

/* What a process runs on, spelled as in a receipt. NULL where there is none. */
typedef struct {
    const char *mode, *arithmetic, *model_digest, *container, *cuda;
    const char *adapter_digest, *base_digest;
} policy_runtime;

/* ERR_BAD_INPUT, naming the requirement, unless `runtime` meets all that the policy requires. Its
 * model_digest may be the base's only if it names the adapter too. */
status policy_check_runtime(const policy *p, const policy_runtime *runtime, diag *err);
