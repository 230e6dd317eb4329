"""Migrates, inserts and migrates again, in a project made in the current folder. Prints the IDs."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from sqlalchemy_models import Base, Order

ENVIRONMENT = """
from alembic import context

with context.config.attributes["engine"].begin() as connection:
    context.configure(connection, target_metadata=context.config.attributes["metadata"], compare_server_default=True)
    context.run_migrations()
"""

engine = create_engine("postgresql+psycopg://")
config = Config("alembic.ini", stdout=sys.stderr, attributes={"engine": engine, "metadata": Base.metadata})
with redirect_stdout(sys.stderr):
    command.init(config, "migrations")
    Path("migrations/env.py").write_text(ENVIRONMENT)
    config.set_main_option("script_location", "migrations")
    command.revision(config, autogenerate=True)
    command.upgrade(config, "head")
    # Raises if it would write another migration.
    command.check(config)

with Session(engine, expire_on_commit=False) as session:
    orders = [Order(), Order(), Order()]
    session.add_all(orders)
    session.commit()
for order in orders:
    print(order.id, order.number, sep="|")
