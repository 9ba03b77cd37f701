"""Drives tests/tools/chat_driver.cpp, which prepares conversations and parses scripted replies without a model."""

import contextlib
import json
import subprocess

SYSTEM, USER, ASSISTANT, TOOL = range(4)
AUTO, NEVER, REQUIRED, NAMED = range(4)
ASK = [{"role": USER, "content": "When is high tide?"}]


def tool(name, strict=False, required=(), **properties):
    described = {key: {"description": "A " + key} | schema for key, schema in properties.items()}
    schema = {"type": "object", "properties": described, "required": list(required)}
    return {"name": name, "description": f"All about {name}", "parameters": schema, "strict": strict}


def parts(reply):
    return reply["reasoning"], reply["content"], reply["calls"]


def read_templates(shared_data):
    return {path.stem: path.read_text(encoding="utf-8") for path in (shared_data / "templates").iterdir()}


@contextlib.contextmanager
def driving(build, templates, specials):
    """Yields a function that prepares a conversation under a template, given by name or as source. `specials` has
    each template's special tokens. Every reply is also parsed in random chunks, which must give the same result."""
    with subprocess.Popen([build / "tests/chat_driver"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:

        def ask(name, **fields):
            request = {"template": templates.get(name, name), "turns": ASK, "specials": specials.get(name, [])}
            driver.stdin.write(json.dumps(request | fields).encode() + b"\n")
            driver.stdin.flush()
            result = json.loads(driver.stdout.readline())
            for reply in result.get("replies", []) + result.get("samples", []):
                assert reply["stable"], reply
                reply["calls"] = [[called, json.loads(arguments)] for called, arguments in reply["calls"]]
            return result

        yield ask
