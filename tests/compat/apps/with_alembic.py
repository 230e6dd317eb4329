"""SQLAlchemy models, kept in step by Alembic's autogenerate. orms.rs describes the command line."""

import sys

import sqlalchemy as sa
from alembic.autogenerate import produce_migrations, render_python_code
from alembic.migration import MigrationContext
from alembic.operations import Operations

version = int(sys.argv[1])
models = sa.MetaData()


def table(name, key_type, *key_options, more=()):
    key = sa.Column("id", key_type, *key_options, primary_key=True)
    sa.Table(name, models, key, sa.Column("note", sa.Text), *more)


table("customer", sa.Integer, more=[sa.Column("rank", sa.Integer, sa.Identity())] if version > 1 else [])
table("purchase", sa.BigInteger)
table("invoice", sa.Integer, sa.Identity(always=True, start=1000))
table("payment", sa.BigInteger, sa.Identity(always=version > 1, increment=10 if version > 1 else 1))
if version > 1:
    table("refund", sa.SmallInteger)


def context(connection):
    return MigrationContext.configure(connection, opts={"compare_server_default": True})


def pending(connection):
    return produce_migrations(context(connection), models).upgrade_ops


def sync(connection):
    changes, operations = pending(connection), Operations(context(connection))
    for change in changes.ops:
        for step in getattr(change, "ops", [change]):
            operations.invoke(step)
    print(render_python_code(changes))


def verify(connection):
    changes = pending(connection)
    assert changes.is_empty(), render_python_code(changes)


def write(connection):
    for model in models.sorted_tables:
        insert = model.insert().returning(model, sort_by_parameter_order=True)
        print(model.name, connection.execute(insert, [{"note": "a"}, {"note": "b"}]).all())


def empty(connection):
    connection.exec_driver_sql(f"TRUNCATE {', '.join(models.tables)} RESTART IDENTITY")


def inspect(connection):
    for name in models.tables:
        print(name, *sa.inspect(connection).get_columns(name), sep="\n")


engine = sa.create_engine("postgresql+psycopg://")
for command in sys.argv[2:]:
    print(f"{command}:")
    with engine.begin() as connection:
        {function.__name__: function for function in (sync, verify, write, empty, inspect)}[command](connection)
