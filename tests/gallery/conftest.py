import os
from uuid import uuid4

import pytest
import sqlalchemy as sql

import mien
from tests.sample_images import COLLINS, OBAMA


@pytest.fixture
def postgres_url():
    """The URL of a new database on the server that MIEN_TEST_POSTGRES names."""
    if not (server := os.environ.get("MIEN_TEST_POSTGRES")):
        pytest.skip("no PostgreSQL server: set MIEN_TEST_POSTGRES")
    server_url = sql.make_url(server)
    database_name = f"mien_{uuid4().hex}"
    admin_engine = sql.create_engine(
        server_url.set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT", poolclass=sql.NullPool
    )
    with admin_engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {database_name}")
        yield server_url.set(database=database_name).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP DATABASE {database_name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """The location of a new gallery, in each database. The file name has characters that are special in a URL."""
    return str(tmp_path / "a gallery?#.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def gallery(location, engine):
    with mien.Gallery(location, engine) as gallery:
        gallery.enroll("Barack Obama", OBAMA)
        gallery.enroll("Eileen Collins", COLLINS)
        yield gallery
