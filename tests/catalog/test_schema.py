"""Keys, and the index's schema and migrations."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from voxlex import Workspace
from voxlex_catalog import database, schema
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.keys import content_key
from voxlex_catalog.manifest import RESERVED_NAMES

UNIT = {
    "job": "j",
    "version": 1,
    "parameters": {"a": 1, "b": ["x"]},
    "labels": {"subject": "01"},
    "details": {},
    "files": {"f": "00"},
    "inputs": {"i": ["k1", "k2"]},
}


def test_the_key_of_a_unit_never_changes():
    assert content_key(**UNIT) == "57c07b0fc693bfc2d50e61149febc61b"
    assert content_key(**UNIT | {"parameters": {"b": ["x"], "a": 1}}) == content_key(**UNIT)


def test_every_part_of_a_unit_is_in_its_key():
    others = {
        "job": "k",
        "version": 2,
        "parameters": {"a": "1", "b": ["x"]},
        "labels": {"subject": "1"},
        "details": {"tr": 2},
        "files": {"g": "00"},
        "inputs": {"i": ["k2", "k1"]},
    }
    keys = {content_key(**UNIT | {name: value}) for name, value in others.items()}
    assert len(keys | {content_key(**UNIT)}) == len(others) + 1


def test_the_migrations_lead_to_the_schema(tmp_path):
    with database.writing(database.connect_sqlite(tmp_path / "db")) as connection:
        database.upgrade(connection)
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []
    assert {*schema.metadata.tables, "alembic_version"} == RESERVED_NAMES


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "workspace.json").write_text('{"format": 2}')
    with pytest.raises(WorkspaceError, match="Upgrade voxlex"):
        Workspace(tmp_path)
