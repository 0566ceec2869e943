"""Lists every name that a user's program can depend on, one line each."""

import inspect
from collections.abc import Iterator
from typing import Any, is_typeddict

import sqlalchemy
from prometheus_client.parser import text_string_to_metric_families
from typer.main import get_command

import rapport_client
from app.cli.main import cli
from app.settings import Settings


def list_commands(command: Any = None, prefix: str = "rapport") -> Iterator[str]:
    """Yield each command, and each of its flags and arguments with its choices and default."""
    command = command or get_command(cli)
    yield prefix
    for index, parameter in enumerate(command.params):
        is_option = parameter.param_type_name == "option"
        for flag in [*parameter.opts, *parameter.secondary_opts] if is_option else [f"<{index}>"]:
            default = getattr(parameter.default, "value", parameter.default)
            yield f"{prefix} {flag} = {default}"
            for choice in parameter.type_descriptor.choices or ():
                yield f"{prefix} {flag} {getattr(choice, 'value', choice)}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_commands(subcommand, f"{prefix} {name}")


def list_variables() -> Iterator[str]:
    for name, field in Settings.model_fields.items():
        default = "" if name == "data_dir" else f" = {field.default}"  # depends on the platform
        yield f"RAPPORT_{name.upper()}{default}"


def list_openapi_names(document: dict[str, Any]) -> Iterator[str]:
    """Yield each operation with its parameters and its request's and responses' fields."""
    schemas = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield f"{route} id {operation['operationId']}"
            for parameter in operation.get("parameters", []):
                yield from _list_fields(
                    parameter["schema"], f"{route} {parameter['in']} {parameter['name']}", schemas
                )
            bodies = {"request": operation.get("requestBody", {}), **operation["responses"]}
            bodies.pop("4XX", None)
            for label, body in bodies.items():
                schema = body.get("content", {}).get("application/json", {}).get("schema", {})
                yield from _list_fields(schema, f"{route} {label}", schemas)
    yield from _list_fields(schemas["ErrorBody"], "error", schemas)


def _list_fields(schema: dict[str, Any], prefix: str, schemas: dict[str, Any]) -> Iterator[str]:
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    yield prefix
    for value in schema.get("enum", ()):
        yield f"{prefix} = {value}"
    for name, field in schema.get("properties", {}).items():
        yield from _list_fields(field, f"{prefix}.{name}", schemas)
    for nested in filter(None, [*schema.get("anyOf", ()), schema.get("items")]):
        yield from _list_fields(nested, prefix, schemas)


def list_client_names() -> Iterator[str]:
    """Yield each exported class's methods with their parameters, and each type's keys."""
    for class_name in rapport_client.__all__:
        for name, member in vars(getattr(rapport_client, class_name)).items():
            if name.startswith("_") and not name.endswith("__"):
                continue
            if isinstance(member, property):
                yield f"{class_name}.{name}"
            elif inspect.isfunction(member) and name != "__annotate_func__":
                for index, parameter in enumerate(inspect.signature(member).parameters.values()):
                    position = "*" if parameter.kind is parameter.KEYWORD_ONLY else index
                    yield f"{class_name}.{name} {position} {parameter.name}"
    for name, member in vars(rapport_client.types).items():
        if is_typeddict(member):
            yield from (f"types.{name}.{key}" for key in member.__annotations__)


def list_metrics(exposition: str) -> Iterator[str]:
    for family in text_string_to_metric_families(exposition):
        yield f"{family.name} {family.type}"


def list_columns(engine: sqlalchemy.Engine) -> Iterator[str]:
    inspector = sqlalchemy.inspect(engine)
    for table in inspector.get_table_names():
        yield from (f"{table}.{column['name']}" for column in inspector.get_columns(table))
