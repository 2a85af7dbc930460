"""pypaimon behind a pipe. Each verb is a function, and the other members are its arguments."""

import datetime
import json
import sys
import traceback

import pyarrow as pa
from pypaimon import CatalogFactory, Schema
from pypaimon.api.auth.dlf_signer import DLFDefaultSigner, DLFOpenApiSigner
from pypaimon.api.token_loader import DLFToken
from pypaimon.api.typedef import RESTAuthParameter
from pypaimon.data.generic_variant import GenericVariant
from pypaimon.schema.data_types import AtomicType, DataField, PyarrowFieldParser


def catalog(warehouse):
    return CatalogFactory.create({"warehouse": warehouse})


def create(warehouse, columns, keys, options):
    fields = [DataField(at, name, AtomicType(kind)) for at, (name, kind) in enumerate(columns)]
    catalog(warehouse).create_database("default", True)
    schema = Schema(fields=fields, primary_keys=keys, options=options)
    catalog(warehouse).create_table("default.t", schema, False)


def write(warehouse, columns):
    table = catalog(warehouse).get_table("default.t")
    schema, arrays = PyarrowFieldParser.from_paimon_schema(table.fields), []
    for field, arrow, values in zip(table.fields, schema, columns, strict=True):
        if str(field.type).startswith("VARIANT"):
            variants = [GenericVariant.from_python(value) for value in values]
            arrays.append(GenericVariant.to_arrow_array(variants))
        elif str(field.type).startswith("BLOB"):
            arrays.append(pa.array([value and value.encode() for value in values], arrow.type))
        else:
            arrays.append(pa.array(values, arrow.type))
    builder = table.new_batch_write_builder()
    writer = builder.new_write()
    writer.write_arrow(pa.table(arrays, schema=schema))
    builder.new_commit().commit(writer.prepare_commit())
    writer.close()


def update(warehouse, column, row_ids, values):
    builder = catalog(warehouse).get_table("default.t").new_batch_write_builder()
    rows = pa.table({"_ROW_ID": pa.array(row_ids, pa.int64()), column: values})
    changes = builder.new_update().with_update_type([column]).update_by_arrow_with_row_id(rows)
    builder.new_commit().commit(changes)


def read(warehouse, columns):
    builder = catalog(warehouse).get_table("default.t").new_read_builder().with_projection(columns)
    rows = builder.new_read().to_arrow(builder.new_scan().plan().splits()).to_pylist()

    def plain(value):
        is_variant = isinstance(value, dict)
        return GenericVariant.from_arrow_struct(value).to_python() if is_variant else value

    return sorted([plain(row[column]) for column in columns] for row in rows)


def sign(method, path, query, headers, body, keys):
    """Returns the headers that pypaimon would add, at the time and with the nonce of `headers`."""
    signer = DLFOpenApiSigner() if "x-acs-version" in headers else DLFDefaultSigner("cn-hangzhou")
    now = datetime.datetime.now(datetime.UTC)
    signed = signer.sign_headers(body, now, keys[2], headers["host"])
    for name in signed:
        if name.lower() in ("date", "x-dlf-date", "x-acs-signature-nonce"):
            signed[name] = headers[name.lower()]
    request = RESTAuthParameter(method, path, body, query)
    signed["authorization"] = signer.authorization(request, DLFToken(*keys, None), headers["host"], signed)
    return {name.lower(): value for name, value in signed.items()}


def serve(verb, **arguments):
    return globals()[verb](**arguments)


for line in sys.stdin:
    try:
        reply = {"result": serve(**json.loads(line))}
    except Exception:
        reply = {"error": traceback.format_exc()}
    print(json.dumps(reply, default=float))
