"""A small OpenAPI document with one of each kind of operation."""

NODE = {"$ref": "#/components/schemas/Node"}
TEXT = {"type": "string"}
UPLOAD = {"properties": {"doc": {"format": "binary"}}}


def body(kind, schema):
    return {"requestBody": {"content": {kind: {"schema": schema}}}}


DOCUMENT = {
    "openapi": "3.0.3",
    "paths": {
        "/nodes/{id}": {
            "parameters": [
                {"in": "header", "name": "X-Note"},
                {"in": "header", "name": "Host"},
                {"in": "query", "name": "key", "required": True},
                {"in": "query", "name": "where", "style": "deepObject", "schema": {"type": "object"}},
            ],
            "get": {"operationId": "look"},
            "post": {"operationId": "add", **body("application/json", NODE)},
            "put": {"operationId": "attach", **body("multipart/form-data", UPLOAD)},
            "patch": {"operationId": "far", **body("application/json", {"$ref": "other.yaml#/Node"})},
            "delete": {"operationId": "xml", **body("application/xml", NODE)},
        }
    },
    "components": {
        "schemas": {
            "Node": {
                "allOf": [{"properties": {"serial": TEXT | {"readOnly": True}}, "required": ["serial"]}],
                "properties": {"size": {"type": "integer", "nullable": True}, "next": NODE},
            }
        }
    },
}  # fmt: skip
