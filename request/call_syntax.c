#include "request/call_syntax.h"

static const call_syntax tagged = {.opens = {"<tool_call>\n{\"name\": \""},
                                   .middles = {"\", \"arguments\": "},
                                   .closes = {"}\n</tool_call>"},
                                   .between = "\n",
                                   .trigger = "<tool_call>",
                                   .markers = {"<tool_call>", "</tool_call>"},
                                   .after_text = true};

static const call_syntax bare = {
    .opens = {"{\"name\": \""}, .middles = {"\", \"parameters\": "}, .closes = {"}"}};

static const call_syntax bare_or_text = {
    .opens = {"~{~\"name\"~:~\"", "~{~\"type\"~:~\"function\"~,~\"name\"~:~\""},
    .middles = {"\"~,~\"parameters\"~:~", "\"~,~\"arguments\"~:~"},
    .closes = {"~}"},
    .trigger = "<|python_tag|>",
    .markers = {"<|python_tag|>"},
    .known_by_name = true};

/* Nemotron ends each call with a newline, which must not commit it to another. */
#define XML_SYNTAX(python)                                                                         \
    {.opens = {"<tool_call>\n<function="},                                                         \
     .middles = {">\n"},                                                                           \
     .parameters = &(const parameter_form){.open = "<parameter=",                                  \
                                           .middle = ">\n",                                        \
                                           .close = "\n</parameter>",                              \
                                           .after = "\n",                                          \
                                           .end = "</function>",                                   \
                                           .empty_close = "</parameter>",                          \
                                           .python_words = (python)},                              \
     .closes = {"\n</tool_call>"},                                                                 \
     .between = "\n",                                                                              \
     .trailing = "\n",                                                                             \
     .trigger = "<tool_call>",                                                                     \
     .markers = {"<tool_call>", "</tool_call>"},                                                   \
     .ends_reasoning = "<tool_call>\n<function=",                                                  \
     .after_text = true}
static const call_syntax xml = XML_SYNTAX(false), xml_python = XML_SYNTAX(true);

#define START MARK_0
#define CHANNEL MARK_1
#define CONSTRAIN MARK_2
#define MESSAGE MARK_3
#define END MARK_4
/* A recipient may come before the channel or after it, and a type of content may follow both. */
static const call_syntax harmony = {
    .opens = {CHANNEL "commentary to=functions.", CHANNEL "analysis to=functions.",
              " to=functions."},
    .middles = {"~" CONSTRAIN "json" MESSAGE, " json" MESSAGE, MESSAGE,
                CHANNEL "commentary~" CONSTRAIN "json" MESSAGE, CHANNEL "commentary json" MESSAGE,
                CHANNEL "commentary" MESSAGE},
    .closes = {""},
    .marks = {"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"},
    .stops = {"<|return|>", "<|call|>"},
    .sign = "to=functions.called<|channel|>commentary",
    .channels = &(const channel_syntax){.thought = CHANNEL "analysis" MESSAGE,
                                        .preamble = CHANNEL "commentary" MESSAGE,
                                        .answers = {CHANNEL "final" MESSAGE,
                                                    CHANNEL "final " CONSTRAIN "json" MESSAGE,
                                                    CHANNEL "final " CONSTRAIN "JSON" MESSAGE},
                                        .body = MESSAGE,
                                        .end = END,
                                        .start = START "assistant",
                                        .recipient = " to="}};

static const call_syntax gemma4 = {.opens = {MARK_0 "call:"},
                                   .middles = {""},
                                   .quote = MARK_2,
                                   .closes = {MARK_1},
                                   .between = "",
                                   .after_text = true,
                                   .ends_reasoning = MARK_0,
                                   .marks = {"<|tool_call>", "<tool_call|>", "<|\"|>"},
                                   .stops = {"<turn|>", "<|tool_response>"},
                                   .sign = "<|tool_call>call:called{a:<|\"|>b<|\"|>}<tool_call|>",
                                   .text_trails = true};

#define SHORT_ID "#########"
static const call_syntax mistral_list = {
    .opens = {MARK_0 "~[{\"name\": \""},
    .middles = {"\", \"arguments\": "},
    .closes = {"}", ", \"id\": \"" SHORT_ID "\"}"},
    .between = "",
    .reopens = {", {\"name\": \""},
    .ending = "]",
    .after_text = true,
    .ends_reasoning = MARK_0,
    .marks = {"[TOOL_CALLS]"},
    .sign = "[TOOL_CALLS][{\"name\":\"called\",\"arguments\":{\"a\":\"b\"}",
    .short_ids = true};

#define MISTRAL_SYNTAX                                                                             \
    .opens = {MARK_0}, .closes = {""}, .between = "", .after_text = true,                          \
    .ends_reasoning = MARK_0, .short_ids = true
static const call_syntax mistral = {MISTRAL_SYNTAX, .middles = {MARK_1},
                                    .marks = {"[TOOL_CALLS]", "[ARGS]"},
                                    .sign = "[TOOL_CALLS]called[ARGS]{\"a\":\"b\"}"};
static const call_syntax mistral_ids = {
    MISTRAL_SYNTAX, .middles = {MARK_1, MARK_2 SHORT_ID MARK_1},
    .marks = {"[TOOL_CALLS]", "[ARGS]", "[CALL_ID]"},
    .sign = "[TOOL_CALLS]called[CALL_ID]abcdefghi[ARGS]{\"a\":\"b\"}"};

static const struct {
    const call_syntax *required, *or_text;
} formats[TOOL_FORMATS] = {
    [TOOLS_UNTAUGHT] = {&tagged, &tagged},
    [TOOLS_QWEN] = {&tagged, &tagged},
    [TOOLS_LLAMA3] = {&bare, &bare_or_text},
    [TOOLS_FOREIGN] = {&bare, &bare_or_text},
    [TOOLS_XML] = {&xml, &xml},
    [TOOLS_XML_PYTHON] = {&xml_python, &xml_python},
    [TOOLS_HARMONY] = {&harmony, &harmony},
    [TOOLS_GEMMA4] = {&gemma4, &gemma4},
    [TOOLS_MISTRAL_LIST] = {&mistral_list, &mistral_list},
    [TOOLS_MISTRAL] = {&mistral, &mistral},
    [TOOLS_MISTRAL_IDS] = {&mistral_ids, &mistral_ids},
};

const call_syntax *call_syntax_of(tool_format format, bool may_answer)
{
    return may_answer ? formats[format].or_text : formats[format].required;
}

const call_syntax *call_syntax_for_spelling(tool_format format)
{
    return formats[format].required->marks[0] ? &tagged : formats[format].required;
}

const think_syntax think_syntaxes[THINK_SYNTAXES] = {
    {THINK_START, THINK_END, .label = ""},
    {"[THINK]", "[/THINK]", .label = ""},
    {"<|channel>", "<channel|>", .label = "thought\n", .when_asked = true, .reopens = true},
};

const think_syntax marked_think = {MARK_4, MARK_5, .label = ""};
