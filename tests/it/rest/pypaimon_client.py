"""Drives the test service with pypaimon's REST client. The arguments are the catalog's options."""

import sys

import pyarrow as pa
from pypaimon import CatalogFactory, Schema
from pypaimon.catalog.catalog_exception import (
    DatabaseAlreadyExistException,
    TableAlreadyExistException,
    TableNotExistException,
)
from pypaimon.schema.data_types import AtomicType
from pypaimon.schema.schema_change import SchemaChange
from pypaimon.table.instant import Instant

catalog = CatalogFactory.create(dict(argument.split("=", 1) for argument in sys.argv[1:]))


def write(name, schema, *columns):
    builder = catalog.get_table(name).new_batch_write_builder()
    writer = builder.new_write()
    writer.write_arrow(pa.table(list(columns), schema=schema))
    builder.new_commit().commit(writer.prepare_commit())
    writer.close()


def read(name):
    builder = catalog.get_table(name).new_read_builder()
    rows = builder.new_read().to_arrow(builder.new_scan().plan().splits()).to_pylist()
    return sorted(tuple(row.values()) for row in rows)


def refused(error, call, *arguments):
    try:
        call(*arguments)
    except error:
        return True
    return False


assert read("d.ours") == [(1, "a"), (2, "B")]
write("d.ours", pa.schema([pa.field("k", pa.int32(), False), ("w", pa.string())]), [3], ["c"])

for database in "efg":
    catalog.create_database(database, False)
assert refused(DatabaseAlreadyExistException, catalog.create_database, "e", False)
assert catalog.get_database("e").name == "e"
catalog.drop_database("g")
assert catalog.list_databases() == ["d", "e", "f"]

columns = pa.schema([("k", pa.int32()), ("p", pa.string())])
schema = Schema.from_pyarrow_schema(columns, partition_keys=["p"])
for table in ["d.new", "d.spare"]:
    catalog.create_table(table, schema, False)
assert refused(TableAlreadyExistException, catalog.create_table, "d.new", schema, False)
catalog.rename_table("d.new", "d.theirs")
assert catalog.list_tables("d") == ["ours", "spare", "theirs"]
catalog.drop_table("d.spare")
assert refused(TableNotExistException, catalog.get_table, "d.spare")

write("d.theirs", columns, [1], ["x"])
catalog.create_tag("d.theirs", "first")
write("d.theirs", columns, [2], ["y"])
assert read("d.theirs") == [(1, "x"), (2, "y")]
assert catalog.list_tags_paged("d.theirs").elements == ["first"]
assert catalog.get_tag("d.theirs", "first").snapshot.id == 1
catalog.create_branch("d.theirs", "b", "first")
assert catalog.list_branches("d.theirs") == ["b"]
assert read("d.theirs$branch_b") == [(1, "x")]
catalog.drop_branch("d.theirs", "b")
catalog.rollback_to("d.theirs", Instant.snapshot(1))
assert catalog.load_snapshot("d.theirs").snapshot.id == 1

changes = [SchemaChange.add_column("n", AtomicType("INT")), SchemaChange.set_option("owner", "me")]
catalog.alter_table("d.theirs", changes)
catalog.alter_table("d.theirs", [SchemaChange.update_column_type("n", AtomicType("BIGINT"))])
assert read("d.theirs") == [(1, "x", None)]
