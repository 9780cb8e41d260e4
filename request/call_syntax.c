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

const call_syntax *call_syntax_of(tool_format format, bool may_answer)
{
    if (format == TOOLS_QWEN || format == TOOLS_UNTAUGHT)
        return &tagged;
    return may_answer ? &bare_or_text : &bare;
}
