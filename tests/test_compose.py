"""The commands, variables and health checks of the Compose file and the image, as processes.

Only what a container would supply is replaced: its directories, its port and the database's host.
"""

import json
import os
import re
import shlex
import subprocess
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
import yaml
from sqlalchemy import make_url

from rapport_client import Admin, Client
from tests.support.object_store import find_free_ports
from tests.support.postgresql import create_scratch_database
from tests.support.server import build_environment
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

CHECKOUT = Path(__file__).parents[1]
SERVICES = yaml.safe_load((CHECKOUT / "docker-compose.yml").read_text())["services"]
LAST_STAGE = (CHECKOUT / "Dockerfile").read_text().replace("\\\n", "").rpartition("\nFROM ")[2]


def get_instruction(name):
    return re.search(rf"^{name} (.*)", LAST_STAGE, re.MULTILINE)[1]


def interpolate_variables(text, variables):
    def substitute_variable(match):
        name, kind, default = match.groups()
        assert variables.get(name) or kind == "-", f"{name}: {default}"
        return variables.get(name) or default

    return re.sub(r"\$\{(\w+):([-?])([^}]*)\}", substitute_variable, text)


class ComposeStack:
    def __init__(self, directory, database_url, model):
        example = (CHECKOUT / ".env.example").read_text()
        secrets = {name: f"the{name.title()}" for name in re.findall(r"^(\w+)=$", example, re.M)}
        self.dotenv = secrets | {"RAPPORT_MODEL": str(model), "RAPPORT_MAX_REPLY_TOKENS": "8"}
        self.directory, self.database_url = directory, database_url
        (self.port,) = find_free_ports(1)

    def localize_text(self, text):
        text = text.replace(f":{get_instruction('EXPOSE')}/", f":{self.port}/")
        return re.sub(r"(?<!\S)/(data|models|tmp)\b/?", rf"{self.directory}/\1-", text)

    def build_variables(self, name):
        image = dict(pair.split("=") for pair in shlex.split(get_instruction("ENV")))
        image = {key: self.localize_text(value) for key, value in image.items()}
        image["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
        del image["NUMBA_CACHE_DIR"]  # an empty one would have every kernel compiled again
        service_variables = {
            key: interpolate_variables(template, self.dotenv)
            for key, template in SERVICES[name]["environment"].items()
        }
        parsed_url = make_url(service_variables["RAPPORT_DATABASE_URL"])
        server = SERVICES[parsed_url.host]["environment"]
        assert parsed_url.username == parsed_url.database == server["POSTGRES_USER"]
        assert parsed_url.password == interpolate_variables(
            server["POSTGRES_PASSWORD"], self.dotenv
        )
        return build_environment(
            image | self.dotenv | service_variables | {"RAPPORT_DATABASE_URL": self.database_url}
        )

    def start_service(self, name, *extra_arguments):
        command = map(
            self.localize_text,
            [*json.loads(get_instruction("ENTRYPOINT")), *SERVICES[name]["command"]],
        )
        return subprocess.Popen(
            [*command, *extra_arguments], env=self.build_variables(name), cwd=self.directory
        )

    def is_healthy(self, name):
        image = ["CMD", *json.loads(get_instruction("HEALTHCHECK").partition(" CMD ")[2])]
        kind, *arguments = SERVICES[name].get("healthcheck", {}).get("test", image)
        command = ["sh", "-c"] * (kind == "CMD-SHELL") + list(map(self.localize_text, arguments))
        return not subprocess.run(
            command, env=self.build_variables(name), capture_output=True
        ).returncode


@pytest.mark.skipif(os.name != "posix", reason="the worker's check is a shell command")
@pytest.mark.slow
def test_compose_services_migrate_train_and_stop(tiny_model, tmp_path):
    with create_scratch_database() as url, ExitStack() as exit_stack:
        stack, processes = ComposeStack(tmp_path, url, tiny_model), {}
        assert stack.start_service("migrate").wait(TIMEOUT_SECONDS) == 0
        with psycopg.connect(url) as connection:
            connection.execute("SELECT FROM ratings")
        for name, extra_arguments in {"api": ["--port", str(stack.port)], "worker": []}.items():
            assert not stack.is_healthy(name)
            process = processes[name] = exit_stack.enter_context(
                stack.start_service(name, *extra_arguments)
            )
            exit_stack.callback(process.kill)
            wait_until(lambda p=process, n=name: p.poll() is not None or stack.is_healthy(n), name)
            assert process.poll() is None

        address, keys = f"http://127.0.0.1:{stack.port}", stack.dotenv
        client = exit_stack.enter_context(Client(address, keys["RAPPORT_API_KEY"], trust_env=False))
        admin = exit_stack.enter_context(Admin(address, keys["RAPPORT_ADMIN_KEY"], trust_env=False))
        client.rate(client.chat("Hello")["id"], 1)
        assert admin.wait_for_round(admin.request_round()["id"])["state"] == "done"

        for process in processes.values():
            process.terminate()
            process.wait(TIMEOUT_SECONDS)
        assert processes["api"].returncode == 0
        (heartbeat,) = tmp_path.glob("tmp-*")
        os.utime(heartbeat, (0, 0))
        assert not stack.is_healthy("worker")
