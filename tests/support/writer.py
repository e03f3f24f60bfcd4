"""A model that writes, for the stand-in server. It knows the toy pages by their colours."""

import json

import numpy as np

from support import served, toy

ROUTE = "/v1/chat/completions"
TOPICS = ["pump", "valve", "belt", "motor", "gasket", "filter", "sensor", "bearing"]
TOPICS += ["nozzle", "piston", "ferry", "harbour"]


def parts(request):
    given = request.body["messages"][-1]["content"]
    return ["sound" if part["type"] == "input_audio" else served.content(part) for part in given]


def form(request):
    """Name the JSON that is asked for by its first key."""
    schema = request.body.get("response_format", {}).get("json_schema", {}).get("schema", {})
    return next(iter(schema.get("properties", ())), None)


def topic(page):
    """Return what a toy page, or a text, is about."""
    if isinstance(page, str):
        return next((word for word in TOPICS if word in page), None)
    colours = {word: toy.colours(word).transpose(2, 0, 1).ravel() / 127.5 - 1 for word in TOPICS}
    return next((w for w in TOPICS if np.allclose(colours[w], served.vector(page), atol=0.1)), None)


def sensible(request):
    first, last = parts(request)[0], parts(request)[-1]
    match form(request):
        case "language":
            return {
                "language": "English",
                "text": f"on a {topic(first)}",
                "table": "",
                "figure": "",
            }
        case "question":
            return {"question": f"{topic(first)} servicing interval", "answer": "yearly"}
        case "stands_alone":
            return {"stands_alone": True}
        case "evidence":
            return {"evidence": "full" if topic(first) == topic(last) else "none"}
    return str(topic(first))


def serve(server, write=sensible):
    """Have the server chat. `write` gives JSON, a text, or a text and its finish_reason."""

    def chat(request):
        said = write(request)
        text, ending = said if isinstance(said, tuple) else (said, "stop")
        message = {"content": text if isinstance(text, str | None) else json.dumps(text)}
        usage = {"prompt_tokens": server.count(parts(request))}
        return {"choices": [{"message": message, "finish_reason": ending}], "usage": usage}

    server.count = len
    server.routes[ROUTE] = chat
    return server.flags("openai:writer", "--model")
