"""What pandas notes about a frame when it saves one as Parquet or Arrow."""

import json

from broadloom.tables.io.fragment import Annotation


def pandas_annotations(document: str | bytes | None) -> dict[str, Annotation]:
    """The columns that were the index, or were declared to hold categories.

    Args:
        document: The JSON under the key `pandas`, if there is one. It is only advice, so a malformed one says nothing.
    """
    found: dict[str, Annotation] = {}
    try:
        metadata = json.loads(document or "{}")
        for column in metadata.get("columns", ()):
            if column["pandas_type"] == "categorical":
                found[column["field_name"]] = "ordered category" if column["metadata"]["ordered"] else "category"
        for index in metadata.get("index_columns", ()):
            if isinstance(index, str):  # an index of consecutive numbers is described here, and has no column
                found[index] = "index"
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
    return found
