"""Conversations in the forms that chat templates meet."""


def message(role, content, **more):
    return {"role": role, "content": content, **more}


def call(number, name, arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, description, properties, required):
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def result(number, name, content):
    return message("tool", content, tool_call_id=f"call0000{number}", name=name)


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


SYSTEM = message("system", "You are terse.\n")
USER = message("user", "When is high tide?")
TURNS = [USER, message("assistant", " At six. "), message("user", "And low?\n\n")]
UNICODE = " ñandú 🦔 𠮷 \u3000'single' \"double\" <b>&amp; \\n {{ 1 + 1 }} {% if %}\r\n\t\x01\u2028\xa0"

PORT = {"port": {"type": "string", "description": 'The port\'s name, as in "Brest" <é>'}}
TIDE = tool("get_tide", "Tide & time", PORT, ["port"])
PLAN = tool(
    "plan",
    "Plans a trip.\nSlow.",
    {
        "unit": {"type": "string", "description": "Unit", "enum": ["m", "ft"], "default": "m"},
        "days": {"type": "integer", "description": "Days", "minimum": 1, "maximum": 2**64 - 1},
        "depth": {"type": "number", "description": "Depth", "default": 1e-7, "nullable": True},
        "stops": {"type": "array", "description": "Stops", "items": {"type": "string"}},
        "boat": {"type": "object", "description": "Boat", "properties": PORT, "required": ["port"]},
    },
    ["days"],
)
ODD = tool(
    "odd",
    "",
    {
        "items": {"type": ["string", "null"]},
        "either": {"oneOf": [{"type": "boolean"}, {"type": "array", "items": {"type": "object", "properties": PORT}}]},
    },
    [],
)
TRIP = {"days": 3, "depth": 2.0, "stops": ["Île d'Yeu", "b"], "boat": {"port": None}, "fast": True}
ONE_CALL = message("assistant", "", tool_calls=[call(1, "get_tide", {"port": "Brest"})])
TWO_CALLS = message("assistant", "Checking.", tool_calls=[call(1, "get_tide", {}), call(2, "plan", TRIP)])
TEXT_CALL = message("assistant", "", tool_calls=[call(1, "get_tide", '{"port": "Brest"}')])
TIDE_RESULT = result(1, "get_tide", '{"high": "06:00"}')
REASONED = {"reasoning_content": "\nThe moon is full.\n", "thinking": "The moon is full."}

CONVERSATIONS = {
    "one message": {"messages": [USER]},
    "system": {"messages": [SYSTEM, USER]},
    "turns": {"messages": TURNS},
    "system and turns": {"messages": [SYSTEM, *TURNS]},
    "finished": {"messages": [SYSTEM, *TURNS[:2]], "add_generation_prompt": False},
    "no messages": {"messages": []},
    "empty texts": {"messages": [message(role, "") for role in ["system", "user", "assistant", "user"]]},
    "late system": {"messages": [SYSTEM, *TURNS[:2], SYSTEM, USER]},
    "two users": {"messages": [USER, USER]},
    "other roles": {"messages": [message("developer", "Be brief."), message("narrator", "Later."), USER]},
    "unicode": {"messages": [message(role, UNICODE) for role in ["system", "user", "assistant", "user"]]},
    "parts": {"messages": [message(role, parts("a ", "b")) for role in ["system", "user", "assistant", "user"]]},
    "image": {"messages": [message("user", [{"type": "image"}, *parts("What is it?")])]},
    "thinking on": {"messages": TURNS, "enable_thinking": True, "thinking": True, "reasoning_effort": "high"},
    "thinking off": {"messages": [SYSTEM, USER], "enable_thinking": False, "thinking": False, "thinking_budget": 0},
    "reasoning": {"messages": [USER, message("assistant", "Six.", **REASONED), USER]},
    "reasoning last": {"messages": [USER, message("assistant", "Six.", **REASONED)], "add_generation_prompt": False},
    "think tags": {"messages": [USER, message("assistant", "<think>\nHm.\n</think>\n\nSix.")] * 2},
    "documents": {"messages": [USER], "documents": [{"doc_id": 1, "title": "Tides", "text": "Twice a day."}]},
    "no tools": {"messages": [USER], "tools": []},
    "tools": {"messages": [USER], "tools": [TIDE]},
    "system and tools": {"messages": [SYSTEM, *TURNS], "tools": [TIDE, PLAN]},
    "odd schema": {"messages": [USER], "tools": [ODD]},
    "call": {"messages": [USER, ONE_CALL, TIDE_RESULT], "tools": [TIDE]},
    "call last": {"messages": [USER, {**ONE_CALL, **REASONED}], "tools": [TIDE], "add_generation_prompt": False},
    "call with null": {"messages": [USER, {**ONE_CALL, "content": None}, TIDE_RESULT], "tools": [TIDE]},
    "call as text": {"messages": [USER, TEXT_CALL, TIDE_RESULT, *TURNS[1:]], "tools": [TIDE]},
    "two calls": {
        "messages": [SYSTEM, USER, TWO_CALLS, TIDE_RESULT, result(2, "plan", UNICODE), *TURNS[1:]],
        "tools": [TIDE, PLAN],
    },
    "built-in tools": {"messages": [USER, ONE_CALL, TIDE_RESULT], "tools": [TIDE], "builtin_tools": ["get_tide"]},
}


def with_text_everywhere(text):
    """Conversations with `text` in each place that a user, a tool or a model writes."""
    tools = [tool(text, text, {text: {"type": "string", "description": text, "enum": [text]}}, [text])]
    turns = [message("system", text), message("user", text), message("assistant", text, reasoning_content=text)]
    calls = [message("assistant", "", tool_calls=[call(1, text, {text: text})]), result(1, text, text)]
    return [
        {"messages": turns[:2]},
        {"messages": [*turns[1:], turns[1]]},
        {"messages": [*turns, message("user", parts(text))]},
        {"messages": [*turns, turns[1], *calls], "tools": tools},
    ]


def long_conversation(count, size):
    texts = (f"{i}: " + "Tides turn, é. " * (size // 16) for i in range(count))
    return {"messages": [message("assistant" if i % 2 else "user", text) for i, text in enumerate(texts)]}
