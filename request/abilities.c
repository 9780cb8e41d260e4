#include "request/abilities.h"

#include <stdarg.h>

#include "base/json_read.h"
#include "request/fitting.h"

/* The probes write JSON with ` for ". */
#define ASK "{`role`:`user`,`content`:`Ask`}"
#define ANSWER(text) "{`role`:`assistant`,`content`:`" text "`}"
#define TOOLS                                                                                      \
    "`tools`:[{`type`:`function`,`function`:{`name`:`listed`,`description`:`Does`,`parameters`:"   \
    "{`type`:`object`,`properties`:{`a`:{`type`:`string`,`description`:`Is`}},`required`:[`a`]}}}" \
    "]"
#define CALL(value)                                                                                \
    "{`role`:`assistant`,`content`:``,`tool_calls`:[{`id`:`abcdefghi`,`type`:`function`,"          \
    "`function`:{`name`:`called`,`arguments`:{`a`:" value "}}}]},"                                 \
    "{`role`:`tool`,`tool_call_id`:`abcdefghi`,`name`:`called`,`content`:`Result`}"
#define PONDERED                                                                                   \
    "{`messages`:[" ASK ",{`role`:`assistant`,`content`:`Reply`,`reasoning_content`:`Ponder`}]}"

typedef struct {
    fitting fitting;
    uint64_t steps; /* all the probes share one limit */
    str_list texts;
    buf last;     /* the latest prompt, with its white space */
    diag trouble; /* the machine's, which says nothing about the template */
} prober;

/* The prompt without its white space, or "" if the template refuses or drops something. */
__attribute__((format(printf, 2, 3))) static const char *probe(prober *p, const char *members, ...)
{
    va_list args;
    va_start(args, members);
    char *text = str_vformat(members, args);
    va_end(args);
    for (char *c = text; (c = strchr(c, '`'));)
        *c = '"';
    json_t *request = json_loads(text, 0, NULL);
    free(text);
    chat_input input = {.messages = json_member(request, "messages"),
                        .tools = json_member(request, "tools"),
                        .kwargs = json_member(request, "kwargs"),
                        .add_generation_prompt = true,
                        .steps = &p->steps};
    chat_prompt prompt = {0};
    buf squeezed = {0};
    diag refusal;
    status s = fitting_render(&p->fitting, &input, &prompt, &refusal);
    if (s == ERR_UNAVAILABLE)
        p->trouble = refusal;
    buf_truncate(&p->last, 0);
    buf_add_span(&p->last, s == OK ? buf_span(&prompt.text) : span_of(""));
    for (size_t i = 0; s == OK && i < prompt.text.n; i++)
        if (!strchr(" \n\t", prompt.text.at[i]))
            buf_add_char(&squeezed, prompt.text.at[i]);
    chat_prompt_free(&prompt);
    json_decref(request);
    vec_push(&p->texts, buf_release(&squeezed));
    return p->texts.at[p->texts.n - 1];
}

/* Whether the call stands where an answer's text would, with at most Llama's tag before it. */
static bool opens_its_turn(prober *p, const char *prompt, const char *call)
{
    const char *plain = probe(p, "{" TOOLS ",`messages`:[" ASK "," ANSWER("Reply") "," ASK "]}");
    const char *reply = strstr(plain, "Reply"), *tag = call_syntax_of(TOOLS_LLAMA3, true)->trigger;
    size_t before = (size_t)(call - prompt);
    if (before >= strlen(tag) && strncmp(call - strlen(tag), tag, strlen(tag)) == 0)
        before -= strlen(tag);
    return reply && span_equal((span){plain, (size_t)(reply - plain)}, (span){prompt, before});
}

/* Whether the latest prompt has CALL in this format, byte for byte: white space is part of a raw
 * string unless the format says otherwise. */
static bool wrote_parameter(const prober *p, tool_format format, const char *value)
{
    const call_syntax *syntax = call_syntax_of(format, false);
    const parameter_form *form = syntax->parameters;
    char *call =
        str_format("%scalled%s%sa%s%s%s%s%s%s", syntax->opens[0], syntax->middles[0], form->open,
                   form->middle, value, form->close, form->after, form->end, syntax->closes[0]);
    bool found = strstr(buf_span(&p->last).at, call);
    free(call);
    return found;
}

static tool_format learn_xml_words(prober *p)
{
    probe(p, "{" TOOLS ",`messages`:[" ASK "," CALL("true") "]}");
    return wrote_parameter(p, TOOLS_XML_PYTHON, "True") ? TOOLS_XML_PYTHON : TOOLS_XML;
}

static tool_format learn_tools(prober *p)
{
    const char *listing = probe(p, "{" TOOLS ",`messages`:[" ASK "]}");
    const char *history = probe(p, "{" TOOLS ",`messages`:[" ASK "," CALL("`b`") "]}");
    bool is_xml = wrote_parameter(p, TOOLS_XML, "b");
    if (!*listing)
        return TOOLS_UNTAUGHT;
    if (is_xml)
        return learn_xml_words(p);
    for (tool_format format = 0; format < TOOL_FORMATS; format++) {
        const char *sign = call_syntax_of(format, false)->sign;
        if (sign && strstr(history, sign))
            return format;
    }
    /* Others wrap XML in the same tags as Qwen's JSON. */
    if (!*history)
        return strstr(listing, "<tool_call>") && !strstr(listing, "<function=") &&
                       !strstr(listing, "<arg_key>")
                   ? TOOLS_QWEN
                   : TOOLS_FOREIGN;
    if (strstr(history, "<tool_call>{\"name\":\"called\"") ||
        strstr(history, "<tool_call>{\"arguments\":{\"a\":\"b\"},\"name\":\"called\""))
        return TOOLS_QWEN;
    const char *call = strstr(history, "{\"name\":\"called\",\"parameters\":");
    return call && opens_its_turn(p, history, call) ? TOOLS_LLAMA3 : TOOLS_FOREIGN;
}

static bool knows_developer(prober *p)
{
#define WITH_ROLE "{`messages`:[{`role`:`%s`,`content`:`Obey`}," ASK "]}"
    const char *known = probe(p, WITH_ROLE, "developer");
    return *known && strlen(known) != strlen(probe(p, WITH_ROLE, "bystander"));
}

static const char *with_variables(prober *p, const char *members)
{
    return probe(p, "{`messages`:[" ASK "],`kwargs`:{%s}}", members);
}

static bool differ(prober *p, const char *members, const char *others)
{
    return strcmp(with_variables(p, members), with_variables(p, others)) != 0;
}

static bool reads_effort(prober *p)
{
    return differ(p, "`reasoning_effort`:`low`", "`reasoning_effort`:`high`") ||
           differ(p, "`reasoning_effort`:`none`", "`reasoning_effort`:`high`") ||
           differ(p, "`enable_thinking`:true,`reasoning_effort`:`low`",
                  "`enable_thinking`:true,`reasoning_effort`:`high`") ||
           differ(p, "`reasoning_effort`:`high`", "`reasoning_effort`:`max`");
}

static bool knows_think_tags(prober *p)
{
    const char *history = probe(p, "{`messages`:[" ASK
                                   "," ANSWER(THINK_START "Ponder" THINK_END "Reply") "," ASK "]}");
    const char *apart = probe(p, PONDERED);
    return (*history && !strstr(history, "Ponder")) || strstr(apart, THINK_START) ||
           strstr(with_variables(p, "`enable_thinking`:true"), THINK_START) ||
           strstr(with_variables(p, "`enable_thinking`:false"), THINK_START);
}

static bool wants_thought_parts(prober *p)
{
    if (strstr(probe(p, PONDERED), "Ponder"))
        return false;
    p->fitting.always = REPAIR_THOUGHT_PART;
    const char *in_parts = probe(p, PONDERED);
    p->fitting.always = 0;
    return strstr(in_parts, "[THINK]Ponder[/THINK]");
}

status abilities_learn(const chat_template *t, abilities *out, diag *err)
{
    prober p = {.fitting = {t, call_syntax_of(TOOLS_UNTAUGHT, false),
                            .never = REPAIR_FOLD | REPAIR_SPELL | REPAIR_TEACH}};
    abilities can = {.tools = learn_tools(&p)};
    can.developer = knows_developer(&p);
    can.reasoning_effort = reads_effort(&p);
    can.effort_none = can.reasoning_effort && *with_variables(&p, "`reasoning_effort`:`none`");
    can.enable_thinking = differ(&p, "`enable_thinking`:true", "`enable_thinking`:false");
    can.think_tags = knows_think_tags(&p);
    can.thought_parts = wants_thought_parts(&p);
    str_list_free(&p.texts);
    buf_free(&p.last);
    *out = can;
    if (p.trouble.code != OK)
        *err = p.trouble;
    return p.trouble.code;
}
