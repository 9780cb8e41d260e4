#include "app/report/exchange.h"

#include "base/json_pointer.h"
#include "base/json_write.h"
#include "request/body.h"
#include "request/conversation.h"
#include "request/dialect/dialect.h"
#include "request/repairs.h"

void utterances_free(utterance_list *list)
{
    vec_foreach (utterance, u, list) {
        vec_foreach (spoken_call, call, &u->calls) {
            buf_free(&call->id);
            buf_free(&call->name);
            buf_free(&call->arguments);
        }
        vec_free(&u->calls);
        buf *texts[] = {&u->role, &u->name, &u->call_id, &u->content, &u->reasoning, &u->finish};
        for (size_t i = 0; i < COUNT_OF(texts); i++)
            buf_free(texts[i]);
    }
    vec_free(list);
}

static void add_member(buf *out, const json_t *object, const char *key)
{
    if (json_member(object, key))
        json_add_plain(out, json_member(object, key));
}

static utterance *add_utterance(utterance_list *list, span role)
{
    vec_push(list, (utterance){0});
    buf_add_span(&list->at[list->n - 1].role, role);
    return &list->at[list->n - 1];
}

/* A request has a call's name and arguments under `function`, and an output has them bare. */
static void read_call(const json_t *from, utterance *u)
{
    const json_t *function = json_member(from, "function") ? json_member(from, "function") : from;
    spoken_call call = {0};
    add_member(&call.id, from, "id");
    add_member(&call.name, function, "name");
    add_member(&call.arguments, function, "arguments");
    vec_push(&u->calls, call);
}

static status read_message(const json_t *message, utterance *u, diag *err)
{
    const json_t *calls = json_member(message, "tool_calls");
    add_member(&u->name, message, "name");
    add_member(&u->call_id, message, "tool_call_id");
    for (size_t i = 0; i < THOUGHT_NAMES && !u->reasoning.n; i++)
        add_member(&u->reasoning, message, thought_names[i]);
    for (size_t i = 0; i < json_array_size(calls); i++)
        read_call(json_array_get(calls, i), u);
    TRY(conversation_text(json_member(message, "content"), &u->content, err));
    if (!u->content.n)
        add_member(&u->content, message, "refusal");
    return OK;
}

static status read_choices(const json_t *output, utterance_list *out, diag *err)
{
    const json_t *each;
    size_t i;
    json_array_foreach (json_member(output, "choices"), i, each) {
        utterance *u = add_utterance(out, span_of("assistant"));
        add_member(&u->finish, each, "finish_reason");
        add_member(&u->content, each, "text");
        TRY(read_message(json_member(each, "message"), u, err));
    }
    return OK;
}

status answers_read(span output, utterance_list *out, diag *err)
{
    if (!output.n)
        return OK;
    json_t *parsed;
    TRY(json_parse(output, JSON_AS_SENT, &parsed, err));
    status s = read_choices(parsed, out, err);
    json_decref(parsed);
    return s;
}

void answer_text(const utterance *answer, buf *out)
{
    size_t start = out->n;
    buf_add_span(out, buf_span(&answer->content));
    vec_foreach (const spoken_call, call, &answer->calls) {
        buf_printf(out, "%s%s(", out->n > start ? "\n" : "", buf_span(&call->name).at);
        buf_add_span(out, buf_span(&call->arguments));
        buf_add_char(out, ')');
    }
}

static span without_fence(span text)
{
    text = span_trim(text, " \t\r\n");
    const char *line_end = memchr(text.at, '\n', text.n);
    if (!line_end || !span_starts_with(text, span_of("```")))
        return text;
    return span_trim((span){line_end, text.n - (size_t)(line_end - text.at)}, "`");
}

static json_t *field_of(span text, const char *pointer)
{
    json_t *whole;
    diag not_json;
    if (json_parse(text, JSON_AS_SENT, &whole, &not_json) != OK)
        return NULL;
    json_t *part = json_incref((json_t *)json_pointed(whole, span_of(pointer)));
    json_decref(whole);
    return part;
}

json_t *answer_field(const utterance *answer, const char *pointer)
{
    json_t *part = field_of(without_fence(buf_span(&answer->content)), pointer);
    for (size_t i = 0; !part && i < answer->calls.n; i++)
        part = field_of(buf_span(&answer->calls.at[i].arguments), pointer);
    return part;
}

static void read_prompts(const json_t *prompt, utterance_list *out)
{
    const json_t *first = json_array_get(prompt, 0);
    bool is_list = json_is_string(first) || json_is_array(first);
    for (size_t i = 0; prompt && i < (is_list ? json_array_size(prompt) : 1); i++)
        json_add_plain(&add_utterance(out, span_of("prompt"))->content,
                       is_list ? json_array_get(prompt, i) : prompt);
}

static status read_exchange(span request, span context, span output, exchange *e, diag *err)
{
    TRY(context_decode(context, &e->context, err));
    TRY(body_parse(request, &e->body, err));
    const api_dialect *dialect = e->context.dialect;
    TRY(dialect->read(dialect, e->body, &e->request, err));
    const json_t *message;
    size_t i;
    json_array_foreach (json_member(e->request, "messages"), i, message) {
        utterance *u = add_utterance(&e->asked, json_span(json_member(message, "role")));
        TRY(read_message(message, u, err));
    }
    read_prompts(json_member(e->request, "prompt"), &e->asked);
    if (output.n)
        TRY(json_parse(output, JSON_AS_SENT, &e->output, err));
    return read_choices(e->output, &e->answers, err);
}

status exchange_read(span request, span context, span output, exchange *out, diag *err)
{
    *out = (exchange){0};
    status s = read_exchange(request, context, output, out, err);
    if (s != OK)
        exchange_free(out);
    return s;
}

void exchange_free(exchange *e)
{
    context_free(&e->context);
    json_decref(e->body);
    json_decref(e->request);
    json_decref(e->output);
    utterances_free(&e->asked);
    utterances_free(&e->answers);
    *e = (exchange){0};
}
