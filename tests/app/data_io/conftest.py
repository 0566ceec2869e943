"""Runs `rapport import` and `rapport export` in the test's process, on temporary stores."""

import json
from dataclasses import dataclass
from itertools import count
from operator import itemgetter
from pathlib import Path

import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from app.data_io.importer import ImportOptions, ImportSummary, read_file
from app.store.database import Database
from tests.support.database_templates import copy_sqlite_template


@dataclass(frozen=True)
class StoreCli:
    data_dir: Path
    variables: dict[str, str]

    def run_command(self, *arguments, exit_code=0):
        if arguments[0] == "import" and not self.variables.get("RAPPORT_DATABASE_URL"):
            copy_sqlite_template(self.data_dir)
        variables = {"RAPPORT_DATA_DIR": str(self.data_dir), **self.variables}
        result = CliRunner().invoke(
            cli, list(map(str, arguments)), env=variables, catch_exceptions=False
        )
        assert result.exit_code == exit_code, result.output
        return result

    def run_import(self, *arguments):
        """Return the output, with its whitespace collapsed."""
        return " ".join(self.run_command("import", *arguments).output.split())

    def run_failing_import(self, *arguments):
        """Assert that the import fails and changes nothing, and return its output."""
        records_before = self.export_rows() if self.data_dir.exists() else []
        output = self.run_command("import", *arguments, exit_code=1).output
        assert self.export_rows() == records_before
        return output

    def export_rows(self, *arguments):
        text = self.run_command("export", *arguments).stdout
        return [json.loads(line) for line in text.split("\n") if line]

    def list_replies(self):
        """Return a tuple for each reply: its last message, its text and its ratings' scores."""
        return [
            (row["messages"][-1]["content"], row["text"], *map(itemgetter("score"), row["ratings"]))
            for row in self.export_rows()
            if row["type"] == "reply"
        ]


@pytest.fixture
def create_store(tmp_path):
    indices = count()

    def create_store(data_dir=None, **variables):
        return StoreCli(data_dir or tmp_path / f"store-{next(indices)}", variables)

    return create_store


@pytest.fixture
def store(create_store):
    return create_store()


@pytest.fixture
def get_store(create_store):
    """A function that returns the store of a running service."""

    def get_store(service):
        settings = service.services.settings
        url = settings.database_url.get_secret_value() if settings.database_url else ""
        return create_store(
            settings.data_dir, RAPPORT_DATABASE_URL=url, RAPPORT_MODEL=settings.model
        )

    return get_store


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    database = Database(copy_sqlite_template(tmp_path_factory.mktemp("empty")))
    yield database
    database.close()


@pytest.fixture
def read_records(empty_database):
    """A function that returns the records of a file without storing them."""

    def read_records(path, summary=None, **options):
        records = []
        with empty_database.read() as session:
            summary = summary or ImportSummary()
            read_file(session, path, ImportOptions(**options), records.append, summary)
        return records

    return read_records


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text, bytes, or a list of rows as JSON Lines, and returns the path."""

    def write_file(content, name="data.txt"):
        if isinstance(content, list):
            content = "".join(f"{json.dumps(row)}\n" for row in content)
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file
