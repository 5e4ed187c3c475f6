"""The HTTP routes, from their OpenAPI description, without what pydantic adds by itself."""

import json

import casework
from casework.http import asgi

from support.surface import spelling


def lines(description=None):
    description = description or asgi(casework.App("never-opened.db")).openapi()
    schemas = description["components"]["schemas"]
    sent, received = _Schemas(schemas, sent=True), _Schemas(schemas, sent=False)
    yield from received.lines("any problem:", "body", schemas["Problem"])
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            yield from _route(f"{method.upper()} {path}", operation, sent, received)


def _route(route, operation, sent, received):
    parameters, body = operation.get("parameters", ()), operation.get("requestBody", {})
    needs = [f"scope {scope}" for each in operation["security"] for scope in each["token"]]
    needs += sorted(
        each["name"] for each in parameters if each.get("required") and each["in"] != "path"
    )
    needs += ["a body"] * body.get("required", False)
    yield f"{route}: is {operation['operationId']}, needs {', '.join(needs) or 'nothing'}"
    for each in parameters:
        if each["in"] != "path":
            yield from sent.lines(f"{route}:", f"{each['in']} {each['name']}", each["schema"])
    for media_type, content in body.get("content", {}).items():
        yield from sent.lines(f"{route}:", _named("body", media_type), content["schema"])
    for status, response in operation["responses"].items():
        if status.startswith("2"):
            if "content" not in response:
                yield f"{route}: answer {status} is empty"
            for media_type, content in response.get("content", {}).items():
                name = _named(f"answer {status}", media_type)
                yield from received.lines(f"{route}:", name, content.get("schema", {}))


def _named(name, media_type):
    return name if media_type == "application/json" else f"{name} ({media_type})"


class _Schemas:
    """The library's own records go by name, and are spelt out once. Other names are no promise."""

    def __init__(self, schemas, *, sent):
        self._schemas, self._sent = schemas, sent

    def lines(self, route, name, schema):
        below = []
        line = f"{route} {name} is {self._kind(route, name, schema, below)}"
        if self._sent and schema.get("default") is not None:
            line += f", default {json.dumps(schema['default'])}"
        return [line, *below]

    def _kind(self, route, name, schema, below):
        if "$ref" in schema:
            schema = self._schemas[schema["$ref"].rpartition("/")[2]]
            title = schema.get("title", "").partition("[")[0]
            if title in casework.__all__:
                below += self._members("record", title, schema)
                return title
        if "anyOf" in schema:
            return spelling.either(self._kind(route, name, each, below) for each in schema["anyOf"])
        if "const" in schema or "enum" in schema:
            allowed = schema.get("enum") or [schema["const"]]
            below += [f"{route} {name} may be {json.dumps(each)}" for each in allowed]
            return "string"
        if "items" in schema:
            return f"array of ({self._kind(route, f'{name}[]', schema['items'], below)})"
        below += self._members(route, name, schema)
        if self._sent and schema.get("required"):
            return f"object with {', '.join(sorted(schema['required']))}"
        return schema.get("type", "any")

    def _members(self, route, name, schema):
        members = schema.get("properties", {}).items()
        return [line for key, each in members for line in self.lines(route, f"{name}.{key}", each)]
