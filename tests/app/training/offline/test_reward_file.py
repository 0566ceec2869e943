import sys

import pytest

from app.training.offline.output import TrainingError
from app.training.offline.reward_file import load_reward_file

PICKLING_REWARD = """
import pickle
from model.types import Scorer

def score(messages, reply):
    import model.types
    assert model.types.Scorer is Scorer
    return pickle.loads(pickle.dumps(Scorer())).value
"""


def get_rapport_modules():
    modules = sys.modules.items()
    return {name: module for name, module in modules if name.split(".")[0] in ("app", "model")}


@pytest.fixture
def load_reward(tmp_path, monkeypatch):
    """A function that writes `files`, and loads `reward.py:score` from among them."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write_and_load(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(content)
        return load_reward_file(f"{tmp_path / 'reward.py'}:score")

    return write_and_load


@pytest.mark.parametrize("init_file", [{"model/__init__.py": ""}, {}], ids=["regular", "namespace"])
def test_load_reward_file_sibling_package_shadows_only_in_scope(load_reward, init_file):
    rapport_modules = get_rapport_modules()
    files = {"reward.py": PICKLING_REWARD, "model/types.py": "class Scorer: value = 5"}
    reward_file = load_reward(files | init_file)
    for _ in range(2):
        assert get_rapport_modules() == rapport_modules
        with reward_file.import_scope.activate():
            assert reward_file.function([], "") == 5
    assert get_rapport_modules() == rapport_modules


def test_load_reward_file_error_restores_modules(load_reward):
    rapport_modules = get_rapport_modules()
    finders = list(sys.meta_path)
    with pytest.raises(TrainingError, match="ZeroDivisionError"):
        load_reward({"reward.py": "import app\n1 / app.ZERO", "app.py": "ZERO = 0"})
    assert get_rapport_modules() == rapport_modules
    assert sys.meta_path == finders


def test_load_reward_file_directory_without_sources_does_not_shadow(load_reward):
    source = "import model.types\ndef score(messages, reply): return model.types"
    reward_file = load_reward({"reward.py": source, "model/weights.bin": ""})
    assert reward_file.function([], "") is sys.modules["model.types"]


def test_load_reward_file_digests_cover_sibling_package(load_reward):
    files = {"reward.py": PICKLING_REWARD, "model/types.py": "class Scorer: value = 5"}
    digests = load_reward(files).source_digests
    assert load_reward(files).source_digests == digests
    assert load_reward({"model/types.py": "class Scorer: value = 66"}).source_digests != digests
