import json
import subprocess
import sys

import pytest

from model.policies.transformer.loading import load_policy
from tests.support.server import build_environment

# Together they take as long to import as PyTorch, and 250 MB.
SLOW_MODULES = {"sklearn", "sympy", "transformers.modeling_utils"}
LIST_MODULES_SCRIPT = """
import json, sys
from app.main import create_app
from app.server import http_server
from app.settings import Settings

create_app(Settings.from_environment())
print(json.dumps(list(sys.modules)))
"""


@pytest.mark.slow
def test_create_app_second_start_imports_no_slow_module(tiny_model, tmp_path):
    load_policy(str(tiny_model), context_length=64)
    variables = {"RAPPORT_MODEL": tiny_model, "RAPPORT_DATA_DIR": tmp_path}
    command = [sys.executable, "-c", LIST_MODULES_SCRIPT]

    output = subprocess.check_output(command, env=build_environment(variables))

    assert not SLOW_MODULES.intersection(json.loads(output))
