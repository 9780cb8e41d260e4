#include "request/call_syntax.h"

static const call_syntax tagged = {.opens = {"<tool_call>\n{\"name\": \""},
                                   .middles = {"\", \"arguments\": "},
                                   .close = "}\n</tool_call>",
                                   .between = "\n",
                                   .trigger = "<tool_call>",
                                   .markers = {"<tool_call>", "</tool_call>"},
                                   .after_text = true};

static const call_syntax bare = {
    .opens = {"{\"name\": \""}, .middles = {"\", \"parameters\": "}, .close = "}"};

static const call_syntax bare_or_text = {
    .opens = {"~{~\"name\"~:~\"", "~{~\"type\"~:~\"function\"~,~\"name\"~:~\""},
    .middles = {"\"~,~\"parameters\"~:~", "\"~,~\"arguments\"~:~"},
    .close = "~}",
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
     .close = "\n</tool_call>",                                                                    \
     .between = "\n",                                                                              \
     .trailing = "\n",                                                                             \
     .trigger = "<tool_call>",                                                                     \
     .markers = {"<tool_call>", "</tool_call>"},                                                   \
     .after_text = true}
static const call_syntax xml = XML_SYNTAX(false), xml_python = XML_SYNTAX(true);

static const struct {
    const call_syntax *required, *or_text;
} formats[TOOL_FORMATS] = {
    [TOOLS_UNTAUGHT] = {&tagged, &tagged},
    [TOOLS_QWEN] = {&tagged, &tagged},
    [TOOLS_LLAMA3] = {&bare, &bare_or_text},
    [TOOLS_FOREIGN] = {&bare, &bare_or_text},
    [TOOLS_XML] = {&xml, &xml},
    [TOOLS_XML_PYTHON] = {&xml_python, &xml_python},
};

const call_syntax *call_syntax_of(tool_format format, bool may_answer)
{
    return may_answer ? formats[format].or_text : formats[format].required;
}
