#include "tests/request/fixture.h"

#include <stdarg.h>
#include <stdio.h>

#include "app/server/http/sse.h"
#include "base/json_write.h"
#include "request/body.h"
#include "request/message.h"

/* What a test was handed stays reachable from here, so the leak checker sees only real leaks. */
static VEC(void *) kept;

static void *keep(void *pointer)
{
    vec_push(&kept, pointer);
    return pointer;
}

const char *quoted(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    ck_assert_int_ge(vasprintf(&text, format, args), 0);
    va_end(args);
    for (char *c = text; (c = strchr(c, '`'));)
        *c = '"';
    return keep(text);
}

const json_t *parsed(const char *text)
{
    json_t *value;
    diag err;
    ck_assert_msg(json_parse(span_of(text), 0, &value, &err) == OK, "%s: %.900s", err.message,
                  text);
    return keep(value);
}

const char *written(const json_t *value)
{
    buf text = {0};
    if (!value)
        return "absent";
    jw_value(&text, NULL, value);
    return keep(buf_release(&text));
}

const json_t *at(const json_t *value, const char *path)
{
    while (value && *path) {
        size_t n = strcspn(path, ".");
        value = json_is_array(value) ? json_array_get(value, strtoul(path, NULL, 10))
                                     : json_object_getn(value, path, n);
        path += n + (path[n] == '.');
    }
    return value;
}

static const char *const templates[] = {
    [PLAIN] = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
              "{% if add_generation_prompt %}[assistant]{% endif %}",
    [QWEN] = "{% if tools %}{{ tools | tojson }}{% endif %}"
             "{% for m in messages %}<s>{{ m.role }}:{{ m.reasoning_content }}{{ m.content }}"
             "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}{% endfor %}"
             "</s>{% endfor %}{% if add_generation_prompt %}<s>assistant:"
             "{% if enable_thinking is defined %}"
             "{{ '<think>\\n' if enable_thinking else '<think></think>\\n\\n' }}"
             "{% endif %}{% endif %}",
    [XML] = "{{ tools or '' }}{% for m in messages %}<s>{{ m.role }}:{{ m.content }}"
            "{% for c in m.tool_calls %}<tool_call>\n<function={{ c.function.name }}>\n"
            "{% for k, v in c.function.arguments | items %}"
            "<parameter={{ k }}>\n{{ v }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
            "{% endfor %}</s>{% endfor %}<s>assistant:",
    [LLAMA] = "<s>{{ date_string or strftime_now('%Y-%m-%d') }}"
              "{{ tools or '' }}{% for m in messages %} {{ m.content }}{% for c in m.tool_calls %}"
              "{{ {'name': c.function.name, 'parameters': c.function.arguments} | tojson }}"
              "{% endfor %}{% endfor %}",
    [FOREIGN] = "{% if tools %}[TOOLS]{{ tools }}{% endif %}{{ messages[0].content }}",
    [NO_TEMPLATE] = NULL,
};

/* Byte-level BPE with no merges, which puts BOS before a text. */
static json_t *byte_tokenizer(const char *const *added, bool all_special)
{
    json_t *file = (json_t *)parsed(quoted(
        "{`added_tokens`:[],`decoder`:{`type`:`ByteLevel`},"
        "`pre_tokenizer`:{`type`:`ByteLevel`,`add_prefix_space`:false},"
        "`post_processor`:{`type`:`TemplateProcessing`,`single`:[{`SpecialToken`:{`id`:`<s>`}},"
        "{`Sequence`:{`id`:`A`}}],`special_tokens`:{`<s>`:{`id`:`<s>`,`ids`:[256]}}},"
        "`model`:{`type`:`BPE`,`vocab`:{},`merges`:[]}}"));
    for (int byte = 0, stand_in = 256; byte < 256; byte++) {
        int c = byte <= 0x20 || (byte >= 0x7f && byte <= 0xa0) || byte == 0xad ? stand_in++ : byte;
        char one[] = {(char)c, 0}, two[] = {(char)(0xc0 | c >> 6), (char)(0x80 | (c & 63)), 0};
        json_object_set_new((json_t *)at(file, "model.vocab"), c < 0x80 ? one : two,
                            json_integer(byte));
    }
    for (int i = 0; added[i]; i++)
        json_array_append_new(json_member(file, "added_tokens"),
                              json_pack("{si ss sb sb}", "id", BOS + i, "content", added[i],
                                        "special", all_special || BOS + i <= EOS, "normalized",
                                        false));
    return file;
}

static const front_end *open_front(const char *template, json_t *tokenizer, const char *defaults)
{
    int32_t size = BOS + (int32_t)json_array_size(json_member(tokenizer, "added_tokens")) + 2;
    model m = {.arch = {.vocab = size, .max_positions = POSITIONS},
               .eos = {EOS},
               .n_eos = 1,
               .sampling_defaults = (json_t *)parsed(quoted("%s", defaults ? defaults : "{}")),
               .tokenizer = tokenizer,
               .tokenizer_config = (json_t *)parsed(quoted("{`bos_token`:`<s>`}")),
               .template_file = (char *)template};
    vocab *v;
    front_end *f;
    diag err;
    assert_ok(vocab_from_tokenizer(m.tokenizer, size, &v, &err));
    assert_ok(front_end_open(&m, v, &f, &err));
    return keep(f);
}

const front_end *test_front(template_kind kind, const char *defaults)
{
    bool reasons = kind == QWEN || kind == XML;
    const char *added[] = {"<s>",
                           "</s>",
                           reasons ? "<think>" : "<a>",
                           reasons ? "</think>" : "</a>",
                           "<tool_call>",
                           "</tool_call>",
                           NULL};
    return open_front(templates[kind], byte_tokenizer(added, false), defaults);
}

const front_end *test_front_with(const char *template, const char *const *special)
{
    return open_front(template, byte_tokenizer(special, true), NULL);
}

status try_arrival(const front_end *f, span text, const api_arrival *arrival, api_request *out,
                   diag *err)
{
    json_t *body;
    request_context context;
    TRY(body_parse(text, &body, err));
    status s = context_make(body, arrival, &context, err);
    if (s == OK)
        s = api_request_make(f, body, &context, out, err);
    context_free(&context);
    json_decref(body);
    return s;
}

status try_request(const front_end *f, const char *body, const char *policy_entry, api_request *out,
                   diag *err)
{
    policy_file *file = NULL;
    span text = span_of(quoted("%s", body));
    if (policy_entry)
        TRY(policy_file_parse(span_of(quoted("{`format`:1,`policies`:{`p@1`:{`owner`:`me`,%s}},"
                                             "`routes`:{`default`:[{`policy`:`p@1`}]}}",
                                             policy_entry)),
                              &file, err));
    status s = try_arrival(f, text, &(api_arrival){.policies = file}, out, err);
    policy_file_release(file);
    return s;
}

const api_request *request_for(const front_end *f, const char *body, const char *policy_entry)
{
    api_request *r = keep(mem_new(1, sizeof *r));
    diag err;
    ck_assert_msg(try_request(f, body, policy_entry, r, &err) == OK, "%s: %.900s", err.message,
                  body);
    return r;
}

const char *prompt_text(const api_request *r)
{
    buf text = {0};
    const token_list *prompt = &r->job.prompts.at[0];
    tokenizer_decode(r->front->tokenizer, prompt->at, prompt->n, false, &text);
    return keep(buf_release(&text));
}

/* The token scores -0.5 at rank 30. The alternatives are 'A', 'B', ... from -0.125 down. */
static void add_row(row_trace *rows, int32_t token, bool scored)
{
    vec_push(&rows->tokens, token);
    vec_push(&rows->hashes, (uint64_t)token);
    if (!scored)
        return;
    vec_push(&rows->logprobs, -0.5f);
    vec_push(&rows->ranks, 30);
    for (int32_t k = 0; k < rows->top_count; k++)
        vec_push(&rows->top, (scored_token){'A' + k, -0.125f * (float)(k + 1)});
}

void add_token(const api_request *r, choice *c, int32_t token)
{
    add_row(&c->rows, token, r->job.logprobs >= 0);
    if (token == EOS)
        c->stop_token = token;
    else
        buf_add_span(&c->text, message_token_text(r, token));
    c->settled = c->text.n;
}

static void score_prompts(const api_request *r, outcome *o)
{
    for (size_t i = 0; i < o->prompts.n; i++)
        for (size_t k = 1; k < r->job.prompts.at[i].n; k++)
            add_row(&o->prompts.at[i], r->job.prompts.at[i].at[k], true);
}

int32_t script_token(const vocab *v, const char **script)
{
    for (int32_t token = BOS; token < vocab_size(v); token++) {
        span bytes = vocab_bytes(v, token);
        if (bytes.n && span_starts_with(span_of(*script), bytes)) {
            *script += bytes.n;
            return token;
        }
    }
    *script += **script == *AS_TEXT;
    return (uint8_t)*(*script)++;
}

outcome *scripted(const api_request *r, const char *script, finish_reason finish)
{
    outcome *o = keep(mem_new(1, sizeof *o));
    *o = outcome_for(&r->job);
    score_prompts(r, o);
    for (size_t i = 0; i < o->choices.n; i++) {
        for (const char *rest = quoted("%s", script); *rest;)
            add_token(r, &o->choices.at[i], script_token(r->front->vocab, &rest));
        o->choices.at[i].finish = finish;
    }
    return o;
}

const response_head test_head = {.id = "receipt-1", .created = 1700000000, .model = "tiny"};
const char test_audit[] = "{\"id\":\"receipt-1\"}";

const char *whole_response(const api_request *r, const outcome *o)
{
    buf out = {0};
    response_write(&out, r, o, &test_head, span_of(test_audit));
    return keep(buf_release(&out));
}

const char *as_served(event_list *events)
{
    buf text = sse_frame(events);
    sse_add(&text, span_of("[DONE]"));
    return keep(buf_release(&text));
}

const char *streamed_response(const api_request *r, const outcome *o, uint64_t cuts, size_t lag)
{
    event_list out = {0};
    outcome so_far = outcome_for(&r->job);
    response_stream *s = response_stream_new(r, &test_head);
    score_prompts(r, &so_far);
    /* The last token comes with the finish, as from the engine. */
    for (size_t k = 0; k + 1 < o->choices.at[0].rows.tokens.n; k++) {
        for (size_t i = 0; i < o->choices.n; i++) {
            choice *c = &so_far.choices.at[i];
            add_token(r, c, o->choices.at[i].rows.tokens.at[k]);
            c->settled -= MIN(lag, c->settled);
            if (cuts >> k % 64 & 1)
                response_stream_update(s, &so_far, i, &out);
        }
    }
    response_stream_update(s, o, 0, &out);
    response_stream_end(s, o, span_of(test_audit), &out);
    response_stream_free(s);
    outcome_free(&so_far);
    return as_served(&out);
}

const json_t *chunks_of(const char *events)
{
    json_t *chunks = keep(json_array());
    while (strcmp(events, "data: [DONE]\n\n") != 0) {
        const char *end = strstr(events, "\n\n");
        json_t *chunk;
        diag err;
        if (!end || strncmp(events, "data: ", 6) != 0 ||
            json_parse((span){events + 6, (size_t)(end - events) - 6}, 0, &chunk, &err) != OK)
            ck_abort_msg("not an event: %.900s", events);
        json_array_append_new(chunks, chunk);
        events = end + 2;
    }
    return chunks;
}
