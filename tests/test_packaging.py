"""The server's and the client's wheels work without the checkout."""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import distributions
from pathlib import Path

import pytest

from tests.support.server import Server, build_environment

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[1]
PACKAGES = ["app", "migrations", "model", "rapport_client"]

# The editable install would supply whatever the wheel lacks.
HIDE_CHECKOUT = f"""
import os, sys
sys.path[:] = [path for path in sys.path if os.path.realpath(path) != {str(CHECKOUT.resolve())!r}]
"""


@pytest.fixture(scope="module")
def server_directory(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return install_wheel(CHECKOUT, tmp_path_factory)


@pytest.fixture(scope="module")
def client_directory(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return install_wheel(CHECKOUT / "rapport_client", tmp_path_factory)


def install_wheel(project: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Build `project`, install it without dependencies, and return the target directory."""
    output_directory = tmp_path_factory.mktemp("dist")
    target = tmp_path_factory.mktemp("installed")
    # Built from the sdist, so that a file missing from either archive is detected.
    run_module("build", "--no-isolation", "--outdir", output_directory, project)
    (wheel,) = output_directory.glob("*.whl")
    run_module("pip", "install", "--no-deps", "--no-index", "--target", target, wheel)
    (target / "sitecustomize.py").write_text(HIDE_CHECKOUT)
    return target


def run_module(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-P", "-m", *arguments], check=True)


def list_files(root: Path, package: str) -> set[Path]:
    paths = (path.relative_to(root) for path in (root / package).rglob("[!.]*") if path.is_file())
    return {path for path in paths if "__pycache__" not in path.parts}


@pytest.mark.parametrize("package", PACKAGES)
def test_wheel_contains_every_package_file(server_directory: Path, package: str) -> None:
    assert list_files(server_directory, package) == list_files(CHECKOUT, package)


def test_wheel_installs_command(server_directory: Path) -> None:
    command = shutil.which("rapport", path=server_directory / "bin")
    assert command
    variables = build_environment({"PYTHONPATH": server_directory})
    assert "serve" in subprocess.check_output([command, "--help"], env=variables, text=True)


def test_wheel_migrates_chats_and_serves_page(
    server_directory: Path,
    start_server: Callable[..., Server],
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.chdir(tmp_path)
    # In float32, the start does not wait for this copy's kernels to compile.
    server = start_server(
        PYTHONPATH=server_directory, RAPPORT_MAX_REPLY_TOKENS=4, RAPPORT_PRECISION="float32"
    )

    reply = server.http.post("/v1/chat", json={"message": "hello"}).raise_for_status().json()
    server.http.post("/v1/ratings", json={"reply_id": reply["id"], "score": 1})
    assert server.admin.get("/v1/admin/status").json()["ratings"] == 1

    linked_paths = re.findall(r'"(static/[^"]+)"', server.http.get("/").text)
    assert "static/main.js" in linked_paths
    paths = [*linked_paths, "widget", "static/widget.js"]
    assert {server.http.get(path).status_code for path in paths} == {200}


def test_client_wheel_contains_only_client_and_requires_only_httpx(
    client_directory: Path, server_directory: Path
) -> None:
    (client,) = distributions(path=[str(client_directory)])
    (server,) = distributions(path=[str(server_directory)])
    assert (client.name, client.version) == ("rapport-client", server.version)
    assert client.requires == [name for name in server.requires if name.startswith("httpx>")]
    assert {file.parts[0] for file in client.files if file.suffix == ".py"} == {"rapport_client"}
    expected_files = list_files(CHECKOUT, "rapport_client")
    expected_files.remove(Path("rapport_client/pyproject.toml"))
    assert list_files(client_directory, "rapport_client") == expected_files


def test_client_wheel_imports_only_httpx_and_standard_library(
    client_directory: Path, tmp_path: Path
) -> None:
    code = """
import sys, httpx
preloaded = set(sys.modules)
import rapport_client
print(rapport_client.__file__)
print(*{name.partition(".")[0] for name in set(sys.modules) - preloaded} - sys.stdlib_module_names)
"""
    variables = build_environment({"PYTHONPATH": client_directory})
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=variables, cwd=tmp_path, text=True
    )
    module_path, imported_packages = output.splitlines()
    assert Path(module_path).is_relative_to(client_directory)
    assert imported_packages == "rapport_client"
