#include "app/report/case/dialogue.h"

#include <stdio.h>

enum { NAME_CHARACTERS = 128 };

typedef struct {
    char text[128];
} label;

/* "Prompt", or among several, "Prompt 2 of 3". */
static label numbered(const char *noun, size_t index, size_t count)
{
    label l;
    if (count > 1)
        snprintf(l.text, sizeof l.text, "%s %zu of %zu", noun, index + 1, count);
    else
        snprintf(l.text, sizeof l.text, "%s", noun);
    return l;
}

/* A call's id is shown, since its result names it. */
static void name_call(buf *out, span name, span id)
{
    add_excerpt(out, name, NAME_CHARACTERS);
    buf_add_text(out, out->n && id.n ? ", " : "");
    add_excerpt(out, id, NAME_CHARACTERS);
}

/* `choice` says which of several answers it is, or is empty. */
static void write_speech(sheet *s, const utterance *u, bool is_answer, const char *title,
                         const char *choice)
{
    box_kind kind = is_answer ? BOX_ANSWERED : BOX_ASKED;
    buf name = {0};
    add_excerpt(&name, buf_span(&u->name), NAME_CHARACTERS);
    char *thought = is_answer ? str_format("The model's reasoning%s", choice)
                              : str_copy("Earlier reasoning, as the application sent it");
    char *calling = is_answer ? str_format("The model calls a tool%s", choice)
                              : str_copy("Earlier call of a tool, as the application sent it");
    if (u->reasoning.n)
        sheet_text(s, BOX_FOLDED, thought, span_of(""), buf_span(&u->reasoning));
    if (u->content.n || !u->calls.n)
        (is_answer ? sheet_text_or_data : sheet_text)(s, kind, title, buf_span(&name),
                                                      buf_span(&u->content));
    vec_foreach (const spoken_call, call, &u->calls) {
        buf_truncate(&name, 0);
        name_call(&name, buf_span(&call->name), buf_span(&call->id));
        sheet_text_or_data(s, kind, calling, buf_span(&name), buf_span(&call->arguments));
    }
    buf_free(&name);
    free(thought);
    free(calling);
}

/* `tools` has the tool's name for each call so far. */
static void write_message(sheet *s, const utterance *u, const json_t *tools)
{
    span role = buf_span(&u->role), id = buf_span(&u->call_id);
    if (span_is(role, "tool")) {
        const json_t *called = json_object_getn(tools, id.at, id.n);
        buf name = {0};
        name_call(&name, called ? json_span(called) : buf_span(&u->name), id);
        sheet_text_or_data(s, BOX_ASKED, "A tool's result, as the application sent it",
                           buf_span(&name), buf_span(&u->content));
        buf_free(&name);
        return;
    }
    write_speech(s, u, false,
                 span_is(role, "assistant") ? "Earlier answer, as the application sent it"
                 : span_is(role, "user")    ? "User"
                                            : "Instructions (system prompt)",
                 "");
}

static label places(const char *noun, size_t first, size_t n)
{
    label l;
    if (n == 1)
        snprintf(l.text, sizeof l.text, "%s %zu", noun, first + 1);
    else
        snprintf(l.text, sizeof l.text, "%ss %zu to %zu", noun, first + 1, first + n);
    return l;
}

static bool only_instructs(const utterance *first, size_t n)
{
    for (const utterance *u = first; u < first + n; u++)
        if (!span_is(buf_span(&u->role), "system") && !span_is(buf_span(&u->role), "developer"))
            return false;
    return true;
}

static void write_stretch(sheet *s, const stretch *p, const utterance *messages)
{
    bool from_start = p->first == 0 && p->first_there == 0;
    if (from_start && p->ends_in_answer && p->choice)
        sheet_remark(s, false, "This continues the conversation of step %zu, after its answer %zu.",
                     p->step, p->choice);
    else if (from_start && p->ends_in_answer)
        sheet_remark(s, false, "This continues the conversation of step %zu.", p->step);
    else if (from_start && only_instructs(messages, p->n))
        sheet_remark(s, false, "The instructions are those of step %zu.", p->step);
    else if (from_start && p->n > 1)
        sheet_remark(s, false, "The first %zu messages are those of step %zu.", p->n, p->step);
    else if (p->ends_in_answer && p->n == 1)
        sheet_remark(s, false, "Message %zu is the answer of step %zu.", p->first + 1, p->step);
    else
        sheet_remark(s, false, "%s %s %s%s of step %zu.", places("Message", p->first, p->n).text,
                     p->n == 1 ? "is" : "are",
                     places("message", p->first_there, p->n - p->ends_in_answer).text,
                     p->ends_in_answer ? " and the answer" : "", p->step);
}

static const char *write_history(sheet *s, const history *h)
{
    switch (h->kind) {
    case HISTORY_KEPT:
        break;
    case HISTORY_REPEATED:
        sheet_remark(s, false, "Asked again: the messages are those of step %zu.", h->step);
        return "asked again";
    case HISTORY_BRANCHED:
        sheet_remark(s, true,
                     "The application went back: step %zu had another message %zu, which this "
                     "request replaces.",
                     h->step, h->place + 1);
        return "earlier message replaced";
    case HISTORY_ANSWER_CHANGED:
        sheet_remark(s, true,
                     "The application changed the model's earlier answer: message %zu is not what "
                     "the model said in step %zu.",
                     h->place + 1, h->step);
        return "earlier answer changed";
    case HISTORY_ANSWER_LEFT_OUT:
        sheet_remark(s, true,
                     "The application left out the model's earlier answer: this request has the "
                     "messages of step %zu, and goes on without it.",
                     h->step);
        return "earlier answer left out";
    case HISTORY_REWRITTEN:
        sheet_remark(
            s, true,
            "The earlier messages differ: message %zu is the model's answer from step %zu, "
            "but what comes before it is not what the model was given then.",
            h->place + 1, h->step);
        return "earlier messages differ";
    }
    return NULL;
}

const char *write_messages(sheet *s, threads *earlier, size_t step, const exchange *e)
{
    history h = threads_add(earlier, step, e);
    const char *change = write_history(s, &h);
    json_t *tools = json_object();
    for (size_t i = 0; h.kind != HISTORY_REPEATED && i < h.stretches.n; i++) {
        const stretch *p = &h.stretches.at[i];
        const utterance *first = &e->asked.at[p->first];
        for (const utterance *u = first; u < first + p->n; u++)
            vec_foreach (const spoken_call, call, &u->calls)
                json_object_setn_new_nocheck(tools, buf_span(&call->id).at, call->id.n,
                                             json_stringn(buf_span(&call->name).at, call->name.n));
        if (p->step)
            write_stretch(s, p, first);
        else
            write_message(s, first, tools);
    }
    if (json_is_true(json_member(e->request, "continue_final_message")))
        sheet_remark(s, false, "The model was asked to go on from the end of that last message.");
    json_decref(tools);
    vec_free(&h.stretches);
    return change;
}

void write_prompts(sheet *s, const exchange *e)
{
    const json_t *prompt = json_member(e->request, "prompt");
    for (size_t i = 0; i < e->asked.n; i++) {
        bool is_text = json_is_string(prompt) || json_is_string(json_array_get(prompt, i));
        sheet_text(s, BOX_ASKED,
                   numbered(is_text ? "Prompt" : "Token numbers of prompt", i, e->asked.n).text,
                   span_of(""), buf_span(&e->asked.at[i].content));
    }
    if (json_is_true(json_member(e->request, "echo")))
        sheet_remark(s, false, "The request asked that each answer begin by repeating its prompt.");
}

void write_answers(sheet *s, const exchange *e)
{
    static const char *const endings[][2] = {
        {"length", "was cut off at the limit on its length"},
        {"cancelled", "was cancelled before its end, and not all of it may have been delivered"},
        {"failed", "failed before its end, and not all of it may have been delivered"},
    };
    size_t each = e->answers.n / MAX(e->asked.n, 1);
    bool has_several_prompts = e->asked.n > 1 && !json_member(e->request, "messages") && each;
    for (size_t i = 0; i < e->answers.n; i++) {
        const utterance *u = &e->answers.at[i];
        label title = numbered("Answer", i, e->answers.n);
        size_t end = strlen(title.text);
        if (has_several_prompts)
            snprintf(title.text + end, sizeof title.text - end, ", to prompt %zu", i / each + 1);
        label choice = {""};
        if (e->answers.n > 1)
            snprintf(choice.text, sizeof choice.text, " in answer %zu", i + 1);
        write_speech(s, u, true, title.text, choice.text);
        for (size_t k = 0; k < COUNT_OF(endings); k++)
            if (span_is(buf_span(&u->finish), endings[k][0]))
                sheet_remark(s, k > 0, "This answer %s.", endings[k][1]);
    }
}
