/* A policy file: policies, and the routes that lead to them (docs/reference/policies.md). Immutable
 * and counted, so a server swaps one pointer while requests go on under the file that they met. */
#pragma once

#include "request/policy/policy.h"

enum { POLICY_FILE_MAX_BYTES = 8 << 20 };

typedef struct policy_file policy_file;

/* Failure is ERR_BAD_INPUT, naming the place. The caller releases *out. */
status policy_file_parse(span text, policy_file **out, diag *err);
status policy_file_read(const char *path, policy_file **out, diag *err);

policy_file *policy_file_retain(policy_file *f);
void policy_file_release(policy_file *f); /* accepts NULL */

/* The bytes that it was parsed from, for the log. */
span policy_file_text(const policy_file *f);

/* Its policies, in the file's order. They are borrowed. `find` gives NULL if there is none. */
size_t policy_file_count(const policy_file *f);
policy *policy_file_at(const policy_file *f, size_t index);
policy *policy_file_find(const policy_file *f, const char *id);

/* Its "routes" object, which has been checked. */
const json_t *policy_file_routes(const policy_file *f);

/* Each policy that a route leads to must pass policy_check_runtime with one of the `n` runtimes. */
status policy_file_check_runtimes(const policy_file *f, const policy_runtime *runtimes, size_t n,
                                  diag *err);

/* ERR_BAD_INPUT if a name and version has other content in `next` than in `previous`. */
status policy_file_check_versions(const policy_file *previous, const policy_file *next, diag *err);

/* Who is asking. Each string may be NULL. */
typedef struct {
    const char *route, *caller, *user;
    uint64_t random; /* picks among weighted variants when there is no `user` */
} policy_query;

/* The policy for a request, which the caller releases. `f` may be NULL. No route gives the file's
 * route "default" or else default@1; an unknown one is ERR_BAD_INPUT. */
status policy_choose(const policy_file *f, const policy_query *q, policy **out, diag *err);

/* As policy_choose, for a request that once ran under the policy `id`. With no `user` its draw was
 * not kept, so it stays with that variant if the route still gives it any weight. */
status policy_choose_again(const policy_file *f, const policy_query *q, const char *id,
                           policy **out, diag *err);

/* A route picks its variant by a hash of `user`, so some user leads to each that has any weight.
 * This gives the first of STEM, STEM-1 and so on that leads to `wanted`; or STEM, if that is NULL.
 * The caller frees it. */
char *policy_user_for(const policy_file *f, policy_query q, const policy *wanted, const char *stem);

/* Appends a policy file that routes anyone as `f` routes `caller`, and names no caller: a variant
 * that this one cannot reach has a weight of 0. A policy may be another caller's secret, so only
 * those that this one can reach have their content. Both may be NULL. */
void policy_file_write_view(const policy_file *f, const char *caller, buf *out);
