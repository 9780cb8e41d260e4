/* What the program is told from outside: HTTP requests, flags and API keys. */
#include "app/cli/ab/design.h"
#include "app/cli/command.h"
#include "app/eval/ab/arm.h"
#include "app/eval/bench.h"
#include "app/server/api_keys.h"
#include "app/server/http/address.h"
#include "library/flags/check_flags.h"
#include "library/flags/engine_flags.h"
#include "library/flags/json_options.h"
#include "library/flags/model_sources.h"
#include "library/flags/selection_flags.h"
#include "service/hub/cache.h"
#include "tests/fuzz/fuzz.h"

/* ---- HTTP ---- */

enum { MAX_BODY = 8192 };

static void describe(buf *out, const http_parser *p, const http_message *r)
{
    buf_printf(out, "stage %d, status %d %s\n", p->stage, p->status, p->message);
    if (!sometimes(p->stage == PARSE_DONE))
        return;
    require(r->body.n <= MAX_BODY && is_utf8(span_of(r->path)));
    buf_printf(out, "%s %s %d%d\n", r->method, r->path, r->keep_alive, r->expects_continue);
    for (size_t i = 0; i < r->headers.n; i++) {
        require(!strpbrk(r->headers.at[i].value, "\r\n"));
        buf_printf(out, "%s: %s\n", r->headers.at[i].name, r->headers.at[i].value);
    }
    free(http_message_list(r, "Host"));
    buf_add_span(out, buf_span(&r->body));
    accepted(host_check(&(host_rules){0}, r, &err));
}

/* Describes each request on a connection whose bytes come `at_once` at a time. */
static buf read_connection(span rest, size_t at_once)
{
    buf seen = {0};
    for (bool open = true; open && rest.n;) {
        http_parser p = {.max_body = MAX_BODY};
        http_message r = {0};
        while (rest.n && p.stage < PARSE_DONE) {
            size_t taken = http_parse(&p, (span){rest.at, MIN(rest.n, at_once)}, &r);
            require(taken > 0);
            rest = (span){rest.at + taken, rest.n - taken};
        }
        require(p.stage != PARSE_FAILED || (p.status >= 400 && p.message[0]));
        describe(&seen, &p, &r);
        open = p.stage == PARSE_DONE;
        http_message_free(&r);
        http_parser_free(&p);
    }
    return seen;
}

/* The whole input is what a client sends. How it is cut makes no difference. */
void fuzz_http(span input)
{
    buf whole = read_connection(input, SIZE_MAX), cut = read_connection(input, 1 + input.n % 7);
    require(span_equal(buf_span(&whole), buf_span(&cut)));
    buf_free(&whole);
    buf_free(&cut);
}

/* ---- Flags and API keys ---- */

/* Only readers that open nothing are called: a flag may name any path or address. */
static void read_flags(const args *a)
{
    int64_t since = 0;
    shard part = {0};
    engine_config config;
    accepted(args_time(a, "since", &since, &err));
    if (accepted(shard_from_args(a, &part, &err)))
        require(!part.count || part.index < part.count);
    vec_free(&part.places);
    accepted(engine_config_from_args(a, &config, &err));
    model_sources models;
    sometimes(accepted(model_sources_read(a, &models, &err)));
    model_sources_free(&models);
    accepted(serving_from_args(a, &(service_config){0}, &err));
    if (!args_has(a, "input") && !args_has(a, "traffic")) {
        ab_design design;
        accepted(ab_design_from_args(a, &design, &err));
        ab_design_free(&design);
    }
    for (size_t i = 0; i < a->operands.n; i++) {
        ab_arm arm;
        cached_repo repo;
        accepted(ab_arm_parse(a->operands.at[i], &(ab_setting){0}, &arm, &err));
        ab_arm_close(&arm);
        accepted(workload_parse(a->operands.at[i], &(workload){0}, &err));
        if (accepted(cache_open(a->operands.at[i], NULL, &repo, &err)))
            require(!strstr(repo.folder, "/../") && repo.revision[0] != '.' &&
                    !strstr(repo.revision, "/."));
        cache_close(&repo);
    }
}

/* The only file that it may read is `config`. */
static void read_as_vllm_does(span config, char *const *given, size_t n)
{
    VEC(char *) words = {0};
    for (size_t i = 0; i < n; i++)
        if (strncmp(given[i], "--config", strlen("--config")) != 0)
            vec_push(&words, temporary(str_copy(given[i])));
    vec_push(&words, temporary(str_format("--config=%s", scratch_file("config", config))));
    str_list own = {0};
    args a = {0};
    if (sometimes(accepted(
            serve_command.translate(serve_command.flags, (int)words.n, words.at, &own, &err))))
        sometimes(accepted(args_parse(serve_command.flags, (int)own.n, own.at, &a, &err)));
    args_free(&a);
    str_list_free(&own);
    vec_free(&words);
}

/* Parts: a file of API keys, the library's options or a config file, and then each word of a
 * command line. */
void fuzz_flags(span input)
{
    static const flag *const lists[MAX_FLAG_LISTS] = {
        selection_flags, shard_flags,          engine_flags,  arithmetic_flags,
        ab_design_flags, several_models_flags, adapter_flags, serving_flags};
    api_keys *keys;
    if (sometimes(accepted(api_keys_open(scratch_file("keys", next_part(&input)), &keys, &err)))) {
        require(!api_keys_name_of(keys, ""));
        api_keys_free(keys);
    }
    span text = next_part(&input);
    json_options options;
    if (sometimes(accepted(
            json_options_parse(lists, temporary(mem_copy(text.at, text.n)), &options, &err))))
        read_flags(&options.args);
    json_options_free(&options);
    VEC(char *) words = {0};
    while (input.n) {
        span word = next_part(&input);
        vec_push(&words, temporary(mem_copy(word.at, word.n)));
    }
    args a = {0};
    if (sometimes(accepted(args_parse(lists, (int)words.n, words.at, &a, &err))))
        read_flags(&a);
    args_free(&a);
    read_as_vllm_does(text, words.at, words.n);
    vec_free(&words);
}
