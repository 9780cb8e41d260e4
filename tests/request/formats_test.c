/* The formats that are made of special tokens: gpt-oss's, Gemma 4's and Mistral's. */
#include "base/random.h"
#include "engine/decode/guide.h"
#include "request/output.h"
#include "tests/request/fixture.h"

typedef enum { HARMONY, GEMMA, LIST, ARGS, IDS, FORMATS } format;

#define TURNS(call, ending)                                                                        \
    "{{ tools or '' }}{% for m in messages %}<s>{{ m.content }}{% for c in m.tool_calls %}"        \
    "{% set f = c.function %}" call "{% endfor %}{% endfor %}"                                     \
    "{% if add_generation_prompt %}" ending "{% endif %}"
#define MISTRAL_TURNS(call) "[THINK][/THINK]" TURNS("[TOOL_CALLS]" call, "<s>")

static const char *const templates[FORMATS] = {
    [HARMONY] = "{{ reasoning_effort }}" TURNS(
        " to=functions.{{ f.name }}<|channel|>commentary{{ f.arguments }}", "<|start|>assistant"),
    [GEMMA] = TURNS("<|tool_call>call:{{ f.name }}{a:<|\"|>{{ f.arguments.a }}<|\"|>}<tool_call|>",
                    "<s>{% if enable_thinking is defined %}<|channel>thought\n"
                    "{{ '' if enable_thinking else '<channel|>' }}{% endif %}"),
    [LIST] = MISTRAL_TURNS("[{{ f | tojson }}]"),
    [ARGS] = MISTRAL_TURNS("{{ f.name }}[ARGS]{{ f.arguments | tojson }}"),
    [IDS] = MISTRAL_TURNS("{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}"),
};

static const char *const special[] = {"<s>",
                                      "</s>",
                                      "<|start|>",
                                      "<|channel|>",
                                      "<|constrain|>",
                                      "<|message|>",
                                      "<|end|>",
                                      "<|return|>",
                                      "<|call|>",
                                      "<|tool_call>",
                                      "<tool_call|>",
                                      "<|\"|>",
                                      "<|tool_response>",
                                      "<|channel>",
                                      "<channel|>",
                                      "[TOOL_CALLS]",
                                      "[ARGS]",
                                      "[CALL_ID]",
                                      "[THINK]",
                                      "[/THINK]",
                                      NULL};

static const api_request *ask(format f, const char *members)
{
    return request_for(test_front_with(templates[f], special), quoted("{%s}", members), NULL);
}

#define SCHEMA                                                                                     \
    "{`type`:`object`,`properties`:{`s`:{`type`:`string`,`maxLength`:12},`N`:{`type`:`integer`,"   \
    "`minimum`:0,`maximum`:9},`a`:{`enum`:[[{`k`:`}`},1,null]]}},`required`:[`s`],"                \
    "`additionalProperties`:false}"
#define TOOLS                                                                                      \
    HI ",`tools`:[{`function`:{`name`:`f`}},{`function`:{`name`:`fg`,`parameters`:" SCHEMA "}}]"
#define REQUIRED TOOLS ",`tool_choice`:`required`"
#define NAMED TOOLS ",`tool_choice`:{`type`:`function`,`function`:{`name`:`f`}}"
#define NONE TOOLS ",`tool_choice`:`none`"
#define BUDGET(n) ",`thinking_token_budget`:" #n
#define CONTINUED                                                                                  \
    "`continue_final_message`:true,`messages`:[{`role`:`user`,`content`:`hi`},"                    \
    "{`role`:`assistant`,`content`:`{`}]"

#define NEXT "<|end|><|start|>assistant"
#define ANALYSIS(text) "<|channel|>analysis<|message|>" text NEXT
#define PREAMBLE(text) "<|channel|>commentary<|message|>" text NEXT
#define FINAL(text) "<|channel|>final<|message|>" text
#define TO(name, arguments)                                                                        \
    "<|channel|>commentary to=functions." name " <|constrain|>json<|message|>" arguments
#define THOUGHT_CALL "<|channel|>analysis to=functions.f<|message|>{}"
#define Q "<|`|>"
#define THOUGHT(text) "<|channel>thought\n" text "<channel|>"
#define UNCLOSED(text) "<|channel>thought\n" text
#define THINKING_OFF HI ",`reasoning_effort`:`none`"
#define GEMMA_CALL(call) "<|tool_call>call:" call "<tool_call|>"
#define LISTED(name, arguments) "{`name`: `" name "`, `arguments`: " arguments
#define FORGED_MARK "\xf2\x80\x80\x80"

/* ---- What the model may write ---- */

typedef struct {
    const api_request *request;
    constraint_cache *cache;
    guide *guide;
    uint32_t mask[16];
} sampler;

static sampler sampler_for(const api_request *r)
{
    sampler s = {r, .cache = constraint_cache_new(r->front->vocab)};
    diag err;
    assert_ok(guide_new(&r->job, 0, r->front->vocab, s.cache, &s.guide, &err));
    return s;
}

static void sampler_free(sampler *s)
{
    guide_free(s->guide);
    constraint_cache_free(s->cache);
}

static void find_mask(sampler *s)
{
    draw next;
    diag err;
    memset(s->mask, 0xff, sizeof s->mask);
    if (guide_draw(s->guide, guide_length(s->guide), &next, NULL, s->mask, &err) != OK)
        ck_abort_msg("%s", err.message);
}

static bool allows(const sampler *s, int32_t token)
{
    return s->mask[token / 32] >> token % 32 & 1;
}

/* Whether the model could write that, and then end its turn. */
static bool may_write(const api_request *r, const char *script)
{
    sampler s = sampler_for(r);
    bool fits = true;
    for (const char *rest = quoted("%s", script); fits && *rest;) {
        int32_t token = script_token(r->front->vocab, &rest);
        find_mask(&s);
        fits = allows(&s, token) && guide_push(s.guide, token);
    }
    find_mask(&s);
    fits &= allows(&s, EOS);
    sampler_free(&s);
    return fits;
}

static const struct {
    format format;
    const char *members, *allowed, *forbidden;
} turns[] = {
    {HARMONY, HI, "<|channel|>anything", FINAL(FORGED_MARK)},
    {HARMONY, TOOLS, ANALYSIS("a") PREAMBLE("b") TO("fg", "{`s`: `x`}"), TO("fg", "{}")},
    {HARMONY, TOOLS, " to=functions.f<|channel|>commentary json<|message|>{}", TO("g", "{}")},
    {HARMONY, TOOLS, FINAL("a" AS_TEXT "<|end|>"), FINAL("a<|end|>")},
    {HARMONY, TOOLS, TO("fg", "{`s`:`" AS_TEXT "<|end|>`}"), TO("fg", "{`s`:`<|end|>`}")},
    {HARMONY, TOOLS, FINAL(""), AS_TEXT FINAL("")},
    {HARMONY, TOOLS, ANALYSIS("a") ANALYSIS("b") PREAMBLE("c") PREAMBLE("d") FINAL("e"),
     ANALYSIS("a")},
    {HARMONY, TOOLS, ANALYSIS("a") THOUGHT_CALL, PREAMBLE("a")},
    {HARMONY, TOOLS BUDGET(2), ANALYSIS("a") TO("f", "{}"), ANALYSIS("a") THOUGHT_CALL},
    {HARMONY, TOOLS BUDGET(2), PREAMBLE("abc") FINAL(""), PREAMBLE("a") ANALYSIS("abc") FINAL("")},
    {HARMONY, NONE, FINAL("a"), PREAMBLE("{}") FINAL("")},
    {HARMONY, HI "," OBJECT, "<|channel|>final <|constrain|>JSON<|message|>{}",
     PREAMBLE("") FINAL("{}")},
    {HARMONY, REQUIRED, ANALYSIS("a") TO("f", "{}"), PREAMBLE("a") TO("f", "{}")},
    {HARMONY, REQUIRED, TO("f", "{}"), FINAL("a")},
    {HARMONY, NAMED, TO("f", "{}"), TO("fg", "{`s`: ``}")},
    {HARMONY, NONE, ANALYSIS("a") FINAL("b"), TO("f", "{}")},
    {HARMONY, HI "," OBJECT, ANALYSIS("a") FINAL("{}"), ANALYSIS("a") FINAL("b")},
    {HARMONY, TOOLS "," OBJECT, TO("f", "{}"), PREAMBLE("a") FINAL("{}")},
    {HARMONY, HI ",`guided_regex`:`.*`", FINAL("a"), FINAL("a<|end|>")},
    {HARMONY, HI BUDGET(2), ANALYSIS("ab") FINAL("cde"), ANALYSIS("abc") FINAL("")},
    {HARMONY, HI BUDGET(2), FINAL("abc"), ANALYSIS("a") ANALYSIS("b") FINAL("")},
    {HARMONY, HI BUDGET(1) ",`add_generation_prompt`:false",
     "<|start|>assistant" ANALYSIS("a") FINAL(""), "<|start|>assistant" ANALYSIS("ab") FINAL("")},
    {HARMONY, HI ",`reasoning_effort`:`none`", ANALYSIS("") FINAL("a"), ANALYSIS("a") FINAL("")},
    {HARMONY, CONTINUED BUDGET(1), "ab", NEXT ANALYSIS("ab") FINAL("")},
    {HARMONY, CONTINUED "," OBJECT, "`a`:1}", FINAL("{}")},

    {GEMMA, TOOLS, THOUGHT("a") "So" GEMMA_CALL("f{}") GEMMA_CALL("fg{s:" Q "`\n" Q "}"),
     GEMMA_CALL("fg{s:`x`}")},
    {GEMMA, TOOLS, GEMMA_CALL("fg{N:1,s:" Q Q "}"), GEMMA_CALL("fg{s:" Q Q ",N:1}")},
    {GEMMA, TOOLS, GEMMA_CALL("fg{s:" Q AS_TEXT Q Q "}"), GEMMA_CALL("fg{s:" Q Q Q "}")},
    {GEMMA, TOOLS, AS_TEXT "<|tool_call>", "<|tool_call>"},
    {GEMMA, TOOLS, GEMMA_CALL("f{}"), FORGED_MARK "call:f{}<tool_call|>"},
    {GEMMA, TOOLS "," OBJECT, "{`a`:[{`b`:``}]}", "{a:1}"},
    {GEMMA, REQUIRED, THOUGHT("a") GEMMA_CALL("f{}"), "So" GEMMA_CALL("f{}")},
    {GEMMA, NAMED, GEMMA_CALL("f{}"), GEMMA_CALL("f{}") GEMMA_CALL("f{}")},
    {GEMMA, NONE, "a", GEMMA_CALL("f{}")},
    {GEMMA, TOOLS, UNCLOSED("a") GEMMA_CALL("f{}"), UNCLOSED("a") GEMMA_CALL("g{}")},
    {GEMMA, REQUIRED ",`reasoning_effort`:`medium`", "a" GEMMA_CALL("f{}"), "a"},
    {GEMMA, TOOLS BUDGET(2), UNCLOSED("a") GEMMA_CALL("f{}"), UNCLOSED("ab") GEMMA_CALL("f{}")},
    {GEMMA, TOOLS BUDGET(2), THOUGHT("ab") "cde", THOUGHT("a") THOUGHT("b")},
    {GEMMA, HI BUDGET(2), THOUGHT("ab") "cde", THOUGHT("abc")},
    {GEMMA, HI BUDGET(2) ",`reasoning_effort`:`medium`", "ab<channel|>cde", "abc<channel|>"},

    {LIST, TOOLS,
     "So[TOOL_CALLS] [" LISTED("f", "{}") "}, " LISTED("f", "{}") ", `id`: `abcDEF123`}]",
     "[TOOL_CALLS][" LISTED("f", "{}") "}"},
    {LIST, NAMED, "[TOOL_CALLS][" LISTED("f", "{}") "}]", "[TOOL_CALLS][]"},
    {ARGS, TOOLS, "So[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]fg[ARGS]{`s`:``}", "[TOOL_CALLS]fg[ARGS]{}"},
    {ARGS, TOOLS, AS_TEXT "[TOOL_CALLS]g", "[TOOL_CALLS]f" AS_TEXT "[ARGS]{}"},
    {ARGS, TOOLS ",`parallel_tool_calls`:false", "[TOOL_CALLS]f[ARGS]{}",
     "[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]f[ARGS]{}"},
    {ARGS, TOOLS, "[THINK]a[TOOL_CALLS]f[ARGS]{}", "[THINK]a"},
    {ARGS, HI "," OBJECT BUDGET(1), "[THINK]a[/THINK]{}", "[THINK]ab[/THINK]{}"},
    {IDS, REQUIRED, "[TOOL_CALLS]f[CALL_ID]abcDEF123[ARGS]{}[TOOL_CALLS]f[ARGS]{}",
     "[TOOL_CALLS]f[CALL_ID]abc[ARGS]{}"},
};

START_TEST(the_mask_allows_what_was_asked_for_and_no_more)
{
    const api_request *r = ask(turns[_i].format, turns[_i].members);
    ck_assert_msg(may_write(r, turns[_i].allowed), "refused %s", turns[_i].allowed);
    ck_assert_msg(!may_write(r, turns[_i].forbidden), "allowed %s", turns[_i].forbidden);
}
END_TEST

/* ---- What the client reads ---- */

static const struct {
    format format;
    const char *members, *script, *want; /* reasoning|content|calls|reasoning tokens */
} answers[] = {
    {HARMONY, HI, ANALYSIS("é") FINAL("b\n"), "é|b\n||13"},
    {HARMONY, HI, ANALYSIS("a") ANALYSIS("b") FINAL("c"), "a\n\nb|c||34"},
    {HARMONY, HI, ANALYSIS("a") PREAMBLE("b") ANALYSIS("c") FINAL("d"), "a|b\n\nd||58"},
    {HARMONY, HI, FINAL("a" AS_TEXT "<|end|><|start|>b"), "|a<|end|>\n\nb||0"},
    {HARMONY, HI, ANALYSIS("a") "<|channel|>final b", "a|b||12"},
    {HARMONY, HI, ANALYSIS("a") "<|channel|>final <|constrain|>json{}", "a|{}||12"},
    {HARMONY, HI, ANALYSIS("a") "Yes to=b", "a|Yes to=b||12"},
    {HARMONY, HI, "<|channel|>commentary a" NEXT FINAL("b"), "|a\n\nb||0"},
    {HARMONY, HI, "<|channel|>analysis<|message|>a" FINAL("b"), "a|b||12"},
    {HARMONY, HI, "<|channel|>analysis<|message|>a<|start|>assistant" FINAL("b"), "a|b||12"},
    {HARMONY, HI, ANALYSIS("a <|channel|>final b") FINAL("c"), "a final b|c||21"},
    {HARMONY, HI, ANALYSIS("a <|start|>b<|message|>c") FINAL("d"), "a bc|d||17"},
    {HARMONY, HI, "<|channel|>analysis<|message|>a <|start|>b", "a b|||14"},
    {HARMONY, HI, "<|channel|> analysis<|message|>a" NEXT FINAL("b"), "a|b||13"},
    {HARMONY, HI, "analysis<|message|>a" NEXT FINAL("b"), "a|b||11"},
    {HARMONY, HI, ANALYSIS("a") " <|channel|>analysis b" NEXT FINAL("c"), "a|c||12"},
    {HARMONY, HI, "<|channel|>final a<|channel|>analysis b", "|a||0"},
    {HARMONY, HI, ANALYSIS("a") "<|channel|>fin", "a|||12"},
    {HARMONY, TOOLS, "<|channel|>commentary to=functions.f", "|||0"},
    {HARMONY, HI, "<|channel|>analysis to=python<|message|>1", "1|||21"},
    {HARMONY, HI, "<|channel|>analysis code<|message|>1", "1|||16"},
    {HARMONY, HI, "<|channel|>commentary to=assistant" FINAL("a"), "|a||0"},
    {HARMONY, HI, "<|channel|>analysis" NEXT FINAL("a"), "|a||0"},
    {HARMONY, HI ",`stop`:[`.`,`assistant:`]", FINAL("a"), "|a||0"},
    {HARMONY, HI, "plain", "|plain||0"},
    {HARMONY, HI ",`include_reasoning`:false", ANALYSIS("a") FINAL("b"), "|b||12"},
    {HARMONY, CONTINUED, "\na", "|\na||0"},
    {HARMONY, TOOLS, ANALYSIS("a") PREAMBLE("b") TO("fg", "{`s`: `}`}"), "a|b|fg{`s`: `}`}|12"},
    {HARMONY, TOOLS, " to=functions.f<|channel|>commentary json<|message|>{}", "||f{}|0"},
    {HARMONY, TOOLS, FINAL(AS_TEXT "<|channel|> to=functions.f"), "|<|channel|> to=functions.f||0"},

    {GEMMA, HI, THOUGHT("a\n") "b", "a|b||12"},
    {GEMMA, HI, "<|channel>thin<channel|>b", "thin|b||6"},
    {GEMMA, HI ",`reasoning_effort`:`medium`", "thought\na<channel|>b", "thought\na|b||10"},
    {GEMMA, HI, AS_TEXT "<|channel>a", "|<|channel>a||0"},
    {GEMMA, THINKING_OFF, THOUGHT("") "b", "|b||10"},
    {GEMMA, THINKING_OFF ",`skip_special_tokens`:false", THOUGHT("a") "b", "a|b||11"},
    {GEMMA, HI, THOUGHT("a") THOUGHT("b") "c" THOUGHT("d") "e", "a\n\nb|ce||33"},
    {GEMMA, TOOLS, UNCLOSED("a\n") GEMMA_CALL("f{}"), "a||f{}|11"},
    {GEMMA, TOOLS,
     THOUGHT("a" Q) "b " GEMMA_CALL("f{}")
         GEMMA_CALL("fg{a:[{k:" Q "}" Q "},1,null],s:" Q "é`\\\n," AS_TEXT Q Q "}"),
     "a|b|f{}fg{`a`: [{`k`: `}`}, 1, null], `s`: `é\\`\\\\\\n,<|\\`|>`}|12"},
    {GEMMA, TOOLS, GEMMA_CALL("f{" Q "a:" Q ":{},b c:true}"), "||f{`a:`: {}, `b c`: true}|0"},
    {GEMMA, TOOLS, AS_TEXT "<|tool_call>call:f{}", "|<|tool_call>call:f{}||0"},

    {LIST, TOOLS,
     "a[TOOL_CALLS] [" LISTED("f", "{}") ", `id`: `abcDEF123`}, " LISTED("fg", "{`s`:`]`}") "}]",
     "|a|f{}fg{`s`:`]`}|0"},
    {ARGS, TOOLS, "[THINK]a[/THINK]b[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]fg[ARGS]{`s`:``}",
     "a|b|f{}fg{`s`:``}|3"},
    {ARGS, TOOLS, "[THINK]a[TOOL_CALLS]f[ARGS]{}", "a||f{}|2"},
    {ARGS, TOOLS, AS_TEXT "[TOOL_CALLS]f" AS_TEXT "[ARGS]{}", "|[TOOL_CALLS]f[ARGS]{}||0"},
    {IDS, TOOLS, "[TOOL_CALLS]f[CALL_ID]abcDEF123[ARGS]{}[TOOL_CALLS]f[ARGS]{}", "||f{}f{}|0"},
};

/* The reader sees the text grow `stride` bytes at a time. */
static const char *read_by(const api_request *r, const choice *whole, size_t stride)
{
    message_reader *reader = message_reader_new(r, 0);
    choice growing = *whole;
    growing.finish = FINISH_NONE;
    for (growing.settled = stride; growing.settled <= whole->text.n; growing.settled += stride)
        message_read(reader, &growing);
    const message *m = message_read(reader, whole);
    const char *calls = "";
    vec_foreach (const tool_call, call, &m->calls)
        calls = quoted("%s%s%s", calls, call->name.at, buf_span(&call->arguments).at);
    const char *shown = quoted("%s|%s|%s|%zu", buf_span(&m->reasoning).at, buf_span(&m->content).at,
                               calls, m->reasoning_tokens);
    message_reader_free(reader);
    return shown;
}

START_TEST(an_answer_reads_alike_wherever_it_is_split_or_cut_off)
{
    const api_request *r = ask(answers[_i].format, answers[_i].members);
    const choice *whole = scripted(r, answers[_i].script, FINISH_STOP)->choices.at;
    for (size_t stride = 1; stride <= whole->text.n + 1; stride++)
        ck_assert_str_eq(read_by(r, whole, stride), quoted("%s", answers[_i].want));
    choice *cut = scripted(r, "", FINISH_LENGTH)->choices.at;
    vec_foreach (const int32_t, token, &whole->rows.tokens) {
        add_token(r, cut, *token);
        const char *shown = read_by(r, cut, 1);
        ck_assert_str_eq(shown, read_by(r, cut, cut->text.n + 1));
        ck_assert_msg(!strchr(shown, MARK_LEAD), "a mark is in %s", shown);
    }
}
END_TEST

START_TEST(any_jumble_of_tokens_reads_alike_wherever_it_is_split)
{
    static const char *const pieces[][10] = {
        [HARMONY] = {"<|start|>assistant", "<|channel|>", "<|message|>", "<|end|>", "analysis",
                     "final", "commentary", " to=functions.f", " ", "\xc3"},
        [GEMMA] = {"<|channel>", "<|channel>thought\n", "<channel|>", "<|tool_call>call:f{", "}",
                   "<|tool_call>", "th", "\n", "\xc3", "\xa9"}};
    static const char *const members[] = {HI, TOOLS, TOOLS ",`reasoning_effort`:`medium`",
                                          THINKING_OFF ",`skip_special_tokens`:false"};
    const api_request *r = ask(_i % 2, members[_i / 2]);
    rng random = {5};
    for (int round = 0; round < (soaking() ? 20000 : 200); round++) {
        const char *script = "";
        for (int n = rng_between(&random, 1, 10); n--;)
            script = quoted("%s%s", script, pieces[_i % 2][rng_between(&random, 0, 9)]);
        const choice *c = scripted(r, script, FINISH_LENGTH)->choices.at;
        const char *whole = read_by(r, c, c->text.n + 1), *split = read_by(r, c, 1 + round % 3);
        const char *mark = strchr(whole, MARK_LEAD); /* only the grammar keeps one from a call */
        if (strcmp(whole, split) != 0 || (mark && !r->delivery.calls))
            ck_abort_msg("%s gives %s, and in pieces %s", script, whole, split);
    }
}
END_TEST

START_TEST(each_dialect_shows_the_signed_output_streamed_or_not)
{
    static const char *const bodies[] = {TOOLS,
                                         "`input`:`hi`,`tools`:[{`type`:`function`,`name`:`f`}]",
                                         HI ",`tools`:[{`name`:`f`,`input_schema`:{}}]"};
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        const api_request *r = ask(answers[_i].format, bodies[i]);
        const outcome *o = scripted(r, answers[_i].script, FINISH_STOP);
        buf output = {0};
        output_write(&output, r, o);
        const char *shown[] = {whole_response(r, o), streamed_response(r, o, UINT64_MAX, i)};
        for (size_t k = 0; k < COUNT_OF(shown); k++) {
            saved_response saved;
            diag err;
            assert_ok(saved_response_read(span_of(shown[k]), &saved, &err));
            ck_assert_str_eq(saved.output.at, output.at);
            saved_response_free(&saved);
        }
        buf_free(&output);
    }
}
END_TEST

/* Any token that the mask allows, and often a special one. */
static int32_t pick(sampler *s, rng *random)
{
    int32_t size = s->request->job.model.vocab;
    int32_t token = rng_between(random, rng_next(random) % 4 ? 0 : BOS, size - 1);
    find_mask(s);
    for (int32_t tries = 0; !allows(s, token); token = (token + 1) % size)
        if (++tries > size)
            ck_abort_msg("a dead end");
    return token;
}

static void walk(sampler *s, rng *random, choice *out)
{
    guide_truncate(s->guide, 0);
    while (!guide_completes_at(s->guide, guide_length(s->guide))) {
        int32_t token = pick(s, random);
        if (!guide_push(s->guide, token)) /* a stop token */
            return;
        add_token(s->request, out, token);
    }
}

START_TEST(whatever_the_mask_allows_parses_as_calls)
{
    const api_request *r = ask(_i, REQUIRED BUDGET(9));
    sampler s = sampler_for(r);
    rng random = {3};
    size_t with_arguments = 0, i;
    for (int round = 0; round < 60; round++) {
        outcome *o = scripted(r, "", FINISH_STOP);
        walk(&s, &random, o->choices.at);
        const json_t *got = at(parsed(whole_response(r, o)), "choices.0"), *call;
        assert_json(at(got, "finish_reason"), "`tool_calls`");
        assert_json(at(got, "message.content"), "null");
        json_array_foreach (at(got, "message.tool_calls"), i, call) {
            const json_t *arguments = parsed(json_span(at(call, "function.arguments")).at);
            bool is_bare = json_member_is(at(call, "function"), "name", "f");
            ck_assert(is_bare ? !json_object_size(arguments) : json_is_string(at(arguments, "s")));
            ck_assert_uint_eq(json_span(at(call, "id")).n, _i >= LIST ? 9 : 29);
            with_arguments += !is_bare;
        }
    }
    ck_assert_uint_gt(with_arguments, 4); /* about one walk in five picks fg */
    sampler_free(&s);
}
END_TEST

/* ---- The request ---- */

START_TEST(a_turn_ends_at_the_formats_own_tokens)
{
    const api_request *r = ask(HARMONY, HI);
    const token_list *stops = &r->job.stop.tokens;
    ck_assert_uint_eq(stops->n, 3);
    ck_assert_int_eq(stops->at[2], front_end_token(r->front, "<|call|>"));
    ck_assert_uint_eq(r->job.grammar.n, 0);
    ck_assert_uint_eq(ask(HARMONY, HI ",`ignore_eos`:true")->job.stop.tokens.n, 0);
    const job *bare = &ask(HARMONY, "`prompt`:`a`")->job;
    ck_assert(bare->stop.tokens.n == 1 && !bare->respellings.n && !bare->sampling.banned.n);
}
END_TEST

START_TEST(an_effort_is_one_that_the_model_knows)
{
    static const char *const efforts[][2] = {
        {"`high`", "high"}, {"`none`", "low"}, {"`max`,`fit_to_model`:true", "high"}};
    for (size_t i = 0; i < COUNT_OF(efforts); i++) {
        const api_request *r = ask(HARMONY, quoted(HI ",`reasoning_effort`:%s", efforts[i][0]));
        ck_assert(span_starts_with(span_of(prompt_text(r)), span_of(efforts[i][1])));
    }
}
END_TEST

START_TEST(what_a_format_cannot_do_is_refused)
{
    static const char *const too_few[] = {"<s>", "</s>", "[TOOL_CALLS]", NULL};
    const front_end *harmony = test_front_with(templates[HARMONY], special);
    const struct {
        const front_end *front;
        const char *body, *policy, *param;
    } refusals[] = {
        {harmony, "{" HI ",`reasoning_effort`:`max`}", NULL, "reasoning_effort"},
        {harmony, "{" HI ",`stop`:[`user`,`assistant`]}", NULL, "stop"},
        {harmony, "{" TOOLS ",`stop`:`.`}", NULL, "stop"},
        {harmony, "{`prompt`:`a`" BUDGET(1) "}", NULL, "thinking_token_budget"},
        {harmony, "{`prompt`:`a`}",
         "`defaults`:{`thinking_token_budget`:1},`locked`:[`thinking_token_budget`]", "prompt"},
        {test_front_with(templates[ARGS], too_few), "{" TOOLS "}", NULL, "tool_choice"},
    };
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        api_request r;
        diag err;
        ck_assert_int_eq(
            try_request(refusals[i].front, refusals[i].body, refusals[i].policy, &r, &err),
            ERR_BAD_INPUT);
        ck_assert_str_eq(err.param, refusals[i].param);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_mask_allows_what_was_asked_for_and_no_more, 0, COUNT_OF(turns));
    tcase_add_loop_test(tests, an_answer_reads_alike_wherever_it_is_split_or_cut_off, 0,
                        COUNT_OF(answers));
    tcase_add_loop_test(tests, each_dialect_shows_the_signed_output_streamed_or_not, 0,
                        COUNT_OF(answers));
    tcase_add_loop_test(tests, any_jumble_of_tokens_reads_alike_wherever_it_is_split, 0, 8);
    tcase_add_loop_test(tests, whatever_the_mask_allows_parses_as_calls, 0, FORMATS);
    tcase_add_test(tests, a_turn_ends_at_the_formats_own_tokens);
    tcase_add_test(tests, an_effort_is_one_that_the_model_knows);
    tcase_add_test(tests, what_a_format_cannot_do_is_refused);
}
