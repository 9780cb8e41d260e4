"""One conversation, as each dialect says it; and what two coding agents send unasked."""

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TIDE = {"name": "tide", "description": "High water."}
TOOLS = [TIDE, {"name": "wind", "description": "Its force."}]
CORK, BREST = '{"port": "Cork"}', '{"port": "Brest"}'
USER = {"role": "user", "content": "When is high tide?"}


def texts(kind, *parts):
    return [{"type": kind, "text": part} for part in parts]


def chat_call(name, arguments):
    return {"id": name, "type": "function", "function": {"name": "tide", "arguments": arguments}}


CONVERSATION = {
    CHAT: {
        "messages": [
            {"role": "system", "content": "Be brief.\nBe right."},
            USER,
            {"role": "assistant", "content": "Looking.", "reasoning": "Two ports."}
            | {"tool_calls": [chat_call("a", CORK), chat_call("b", BREST)]},
            {"role": "tool", "tool_call_id": "a", "content": "noon"},
            {"role": "tool", "tool_call_id": "b", "content": "one\no'clock"},
        ],
        "tools": [{"type": "function", "function": tool | {"parameters": PORT}} for tool in TOOLS],
        "max_tokens": 24,
    },
    RESPONSES: {
        "instructions": "Be brief.\nBe right.",
        "input": [
            {"role": "user", "content": texts("input_text", USER["content"])},
            {"type": "reasoning", "summary": [], "content": texts("reasoning_text", "Two ports.")},
            {"type": "message", "role": "assistant", "content": texts("output_text", "Looking.")},
            {"type": "function_call", "call_id": "a", "name": "tide", "arguments": CORK},
            {"type": "function_call", "call_id": "b", "name": "tide", "arguments": BREST},
            {"type": "function_call_output", "call_id": "a", "output": "noon"},
            {"type": "function_call_output", "call_id": "b"}
            | {"output": texts("input_text", "one", "o'clock")},
        ],
        "tools": [{"parameters": PORT, "strict": False, "type": "function"} | t for t in TOOLS],
        "max_output_tokens": 24,
    },
    MESSAGES: {
        "system": texts("text", "Be brief.", "Be right."),
        "messages": [
            USER,
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Two ports.", "signature": "s"},
                    {"type": "text", "text": "Looking."},
                    {"type": "tool_use", "id": "a", "name": "tide", "input": {"port": "Cork"}},
                    {"type": "tool_use", "id": "b", "name": "tide", "input": {"port": "Brest"}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "a", "content": "noon"},
                    {"type": "tool_result", "tool_use_id": "b", "is_error": False}
                    | {"content": texts("text", "one", "o'clock")},
                ],
            },
        ],
        "tools": [{"input_schema": PORT} | tool for tool in TOOLS],
        "max_tokens": 24,
    },
}

# Each asks the same in a chat, a response and a message.
SCHEMA = {"type": "json_schema", "schema": PORT}
OPTIONS = {
    "plain": ({}, {}, {}),
    "a named tool": (
        {"tool_choice": {"type": "function", "function": {"name": "tide"}}},
        {"tool_choice": {"type": "function", "name": "tide"}},
        {"tool_choice": {"type": "tool", "name": "tide"}},
    ),
    "one call of any tool": (
        {"tool_choice": "required", "parallel_tool_calls": False},
        {"parallel_tool_calls": False}
        | {
            "tool_choice": {"type": "allowed_tools", "mode": "required"}
            | {"tools": [{"type": "function", "name": tool["name"]} for tool in TOOLS]}
        },
        {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
    ),
    "a schema": (
        {"response_format": {"type": "json_schema", "json_schema": {"name": "p", "schema": PORT}}},
        {"text": {"format": SCHEMA | {"name": "p", "strict": True}}},
        {"output_config": {"format": SCHEMA}},
    ),
    "no reasoning": (
        {"reasoning_effort": "none"},
        {"reasoning": {"effort": "none"}},
        {"thinking": {"type": "disabled"}},
    ),
    "a budget and a stop": (
        {"thinking_token_budget": 3, "stop": "e", "tool_choice": "none"},
        {"thinking_token_budget": 3, "stop": "e", "tool_choice": "none"},
        {"thinking": {"type": "enabled", "budget_tokens": 3}, "stop_sequences": ["e"]}
        | {"tool_choice": {"type": "none"}},
    ),
}

CACHED = {"cache_control": {"type": "ephemeral"}}
FUNCTION = {"type": "function", "strict": False, "parameters": PORT} | TIDE
AGENTS = {
    RESPONSES: {
        "instructions": "Be brief.",
        "input": [
            {"type": "message", "role": "developer", "content": texts("input_text", "Sandboxed.")},
            {"type": "message", "role": "user", "content": texts("input_text", "Tide?")},
            {"type": "reasoning", "summary": [], "content": None, "encrypted_content": None},
        ],
        "tools": [
            {"type": "namespace", "name": "sea", "description": "d", "tools": [FUNCTION]},
            {"type": "web_search", "external_web_access": False},
        ],
        **{"tool_choice": "auto", "parallel_tool_calls": False, "reasoning": {"summary": "auto"}},
        **{"store": False, "include": ["reasoning.encrypted_content"], "prompt_cache_key": "k"},
        **{"client_metadata": {"a": "b"}, "previous_response_id": None, "truncation": "disabled"},
    },
    MESSAGES: {
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=1f2e3;"},
            {"type": "text", "text": "Be brief."} | CACHED,
        ],
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Tide?"} | CACHED]}],
        "tools": [{"input_schema": PORT} | TIDE | CACHED],
        **{"metadata": {"user_id": "u7"}, "max_tokens": 32000, "stop_sequences": []},
        **{"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    },
}
