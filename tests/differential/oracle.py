"""Answers from Google's reference evaluator, kept on disk if asked."""

import hashlib
import os
import pickle
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from answers import Answer, Failure, has_null_element, json_value
from tables import DATASET, TABLES

EPOCH = datetime(1970, 1, 1)


def type_name(kind: Any) -> str:
    if kind.HasField("array_type"):
        return f"ARRAY<{type_name(kind.array_type.element_type)}>"
    if kind.HasField("struct_type"):
        fields = [f"{field.field_name} {type_name(field.field_type)}" for field in kind.struct_type.field]
        return f"STRUCT<{', '.join(fields)}>"
    name: str = kind.DESCRIPTOR.fields_by_name["type_kind"].enum_type.values_by_number[kind.type_kind].name
    return name.removeprefix("TYPE_").replace("DOUBLE", "FLOAT64")


def clock(bits: int, microseconds: int) -> time:
    """The evaluator packs seconds and minutes in 6 bits each, and hours in 5."""
    return time(bits >> 12 & 31, bits >> 6 & 63, bits & 63, microseconds)


def decode(value: Any, kind: Any) -> Any:
    if kind.HasField("array_type"):
        return [decode(element, kind.array_type.element_type) for element in value.array_value.element]
    field = value.WhichOneof("value")
    if field is None:
        return None
    held = getattr(value, field)
    match field:
        case "struct_value":
            pairs = zip(held.field, kind.struct_type.field, strict=True)
            return tuple(decode(part, declared.field_type) for part, declared in pairs)
        case "numeric_value":
            return Decimal(f"{int.from_bytes(held, 'little', signed=True)}e-9")
        case "date_value":
            return (EPOCH + timedelta(days=held)).date().isoformat()
        case "time_value":
            return clock(held >> 30, (held & (1 << 30) - 1) // 1000).isoformat()
        case "datetime_value":
            bits = held.bit_field_datetime_seconds
            day = date(bits >> 26, bits >> 22 & 15, bits >> 17 & 31)
            return datetime.combine(day, clock(bits, held.nanos // 1000)).isoformat()
        case "timestamp_value":
            return (EPOCH + timedelta(seconds=held.seconds, microseconds=held.nanos // 1000)).isoformat()
        case "json_value":
            return json_value(held)
    return held


class Evaluator:
    """Calls the service with bare protocol buffers, and registers the tables once: both save time on each query."""

    def __init__(self) -> None:
        # Imported here because it takes seconds, which a run from the cache can save.
        from zetasql.core import ZetaSqlLocalService
        from zetasql.types import LanguageFeature, LanguageOptions, ProductMode
        from zetasql.wasi._pb2.zetasql.local_service import local_service_pb2

        self.messages: Any = local_service_pb2
        self.client: Any = ZetaSqlLocalService.get_instance().wasm_client
        language = LanguageOptions.maximum_features()
        language.product_mode = ProductMode.PRODUCT_EXTERNAL
        language.reserved_keywords = ["QUALIFY"]
        # BigQuery's times end at microseconds.
        language.enabled_language_features = [
            feature
            for feature in language.enabled_language_features
            if not LanguageFeature(feature).name.startswith(("FEATURE_TIMESTAMP_NANOS", "FEATURE_TIMESTAMP_PICO"))
        ]
        self.language = language.to_proto()
        self.catalog = self.register({})
        self.catalog = self.register({name: self.evaluate(sql) for name, sql in TABLES.items()})

    def call(self, method: str, request: Any, response: Any) -> Any:
        return self.client.call_grpc_func(f"ZetaSqlLocalService_{method}", request, response)

    def register(self, tables: dict[str, Any]) -> int:
        request = self.messages.RegisterCatalogRequest()
        request.simple_catalog.name = "inputs"
        request.simple_catalog.builtin_function_options.language_options.CopyFrom(self.language)
        for name, result in tables.items():
            table = request.simple_catalog.table.add(name=f"{DATASET}.{name}")
            for column in result.prepared.columns:
                table.column.add(name=column.name, type=column.type)
            request.table_content[table.name].CopyFrom(result.content)
        return int(self.call("RegisterCatalog", request, self.messages.RegisterResponse).registered_id)

    def evaluate(self, sql: str) -> Any:
        request = self.messages.EvaluateQueryRequest(sql=sql, registered_catalog_id=self.catalog)
        request.options.language_options.CopyFrom(self.language)
        request.options.default_timezone = "UTC"
        return self.call("EvaluateQuery", request, self.messages.EvaluateQueryResponse)

    def answer(self, sql: str) -> Answer | Failure:
        from zetasql.core.exceptions import ServerError

        try:
            result = self.evaluate(sql)
        except ServerError as error:
            return Failure(str(error))
        except Exception as error:
            # After an abort its memory cannot be trusted, so the run ends.
            raise RuntimeError(f"The evaluator aborted. Take this out of the grammar: {sql}") from error
        columns = result.prepared.columns
        rows = [
            tuple(decode(cell, column.type) for cell, column in zip(row.cell, columns, strict=True))
            for row in result.content.table_data.row
        ]
        if has_null_element(rows):
            return Failure("BigQuery cannot store an array that holds a NULL")
        if len({column.name.lower() for column in columns}) < len(columns):
            return Failure("BigQuery cannot store two columns of one name")
        return Answer([f"{column.name} {type_name(column.type)}" for column in columns], rows)


class Oracle:
    def __init__(self, cache: Path | None) -> None:
        self.cache = cache
        # A kept answer holds only for the same evaluator, tables and way of reading it.
        self.setting = repr((version("zetasql"), TABLES, Path(__file__).read_text(encoding="utf-8")))

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator()

    def answer(self, sql: str) -> Answer | Failure:
        if self.cache is None:
            return self.evaluator.answer(sql)
        path = self.cache / hashlib.sha256((self.setting + sql).encode()).hexdigest()
        if path.exists():
            kept: Answer | Failure = pickle.loads(path.read_bytes())
            return kept
        answer = self.evaluator.answer(sql)
        self.cache.mkdir(parents=True, exist_ok=True)
        # Renamed into place, so that a run beside this one never reads half a file.
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(pickle.dumps(answer))
        draft.replace(path)
        return answer
