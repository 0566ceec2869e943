"""Revision pinning and remote code, against a temporary hub cache in offline mode."""

import json
import shutil
from unittest.mock import Mock

import pytest
from huggingface_hub import constants
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from app.settings import Settings
from model import hub
from model.errors import UnusableModelError
from model.policies.retrieval.options import RetrievalOptions
from model.policies.transformer.loading import load_policy, load_remote_policy
from model.policies.transformer.merging import save_merged_model
from model.text.encoder import load_encoder
from tests.support.tiny_model import save_model

NAME = "example/chat-model"
PINNED_REVISION = "1" * 40
OTHER_REVISION = "2" * 40


@pytest.fixture
def add_revision(tmp_path, monkeypatch):
    """Return a function that caches a new model as a revision of `NAME`, and returns its base."""
    repository = tmp_path / "cache" / "models--example--chat-model"
    (repository / "refs").mkdir(parents=True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setitem(hub.PINNED_REVISIONS, NAME, PINNED_REVISION)

    def cache_revision(revision, *, is_main=False):
        directory = save_model(repository / "snapshots" / revision, seed=int(revision[0]))
        if is_main:
            (repository / "refs" / "main").write_text(revision)
        return load_remote_policy(str(directory), context_length=64).base

    return cache_revision


def load_fingerprint(loader=load_policy, **options):
    return loader(NAME, context_length=64, **options).base.fingerprint


def test_pinned_revisions_cover_default_models():
    fields = Settings.model_fields
    defaults = {fields[name].default for name in ("model", "reward_encoder", "abuse_model")}
    assert defaults | {RetrievalOptions.encoder} <= hub.PINNED_REVISIONS.keys()


def test_load_policy_prefers_pinned_revision_to_main(add_revision):
    pinned_base = add_revision(PINNED_REVISION)
    add_revision(OTHER_REVISION, is_main=True)
    assert load_fingerprint() == pinned_base.fingerprint
    assert load_fingerprint(fingerprint="unknown") == pinned_base.fingerprint


def test_load_policy_cached_model_sends_no_request(add_revision, monkeypatch):
    pinned_base = add_revision(PINNED_REVISION)
    get_metadata = Mock(side_effect=AssertionError("a request was sent to the hub"))
    monkeypatch.setattr("huggingface_hub.file_download.get_hf_file_metadata", get_metadata)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert load_fingerprint() == pinned_base.fingerprint
    get_metadata.assert_not_called()


@pytest.mark.parametrize("loader", [load_policy, load_remote_policy])
def test_load_policy_keeps_revision_of_existing_versions(add_revision, loader):
    add_revision(PINNED_REVISION, is_main=True)
    fingerprint = add_revision(OTHER_REVISION).fingerprint
    assert load_fingerprint(loader) != fingerprint
    assert load_fingerprint(loader, fingerprint=fingerprint) == fingerprint


def test_save_merged_model_uses_revision_of_version(add_revision, tmp_path):
    add_revision(PINNED_REVISION)
    base = add_revision(OTHER_REVISION)
    save_merged_model(NAME, base.revision, None, tmp_path / "merged")
    merged_policy = load_remote_policy(str(tmp_path / "merged"), context_length=64)
    assert merged_policy.base.revision == base.revision


def test_load_policy_falls_back_to_cached_main_offline(add_revision, caplog):
    base = add_revision(OTHER_REVISION, is_main=True)
    assert load_fingerprint() == base.fingerprint
    assert f"Can't download revision {PINNED_REVISION}" in caplog.text


def test_load_pretrained_downloads_pinned_revision(add_revision, tiny_model, monkeypatch):
    add_revision(OTHER_REVISION, is_main=True)
    downloaded_revisions = []

    def load_or_download(name, *, revision, local_files_only, **options):
        if local_files_only:
            return AutoModelForCausalLM.from_pretrained(name, revision=revision, **options)
        downloaded_revisions.append(revision)
        return AutoModelForCausalLM.from_pretrained(tiny_model, **options)

    monkeypatch.setattr(hub, "AutoTokenizer", Mock())
    hub.load_pretrained(NAME, Mock(from_pretrained=load_or_download))
    assert downloaded_revisions == [PINNED_REVISION]


@pytest.mark.parametrize(
    "load",
    [
        lambda name: load_policy(name, context_length=64),
        lambda name: load_remote_policy(name, context_length=64),
        lambda name: save_merged_model(name, "", None, None),
        lambda name: hub.load_pretrained(name, AutoModelForSequenceClassification),
        load_encoder,
    ],
    ids=["policy", "remote-policy", "merge", "classifier", "encoder"],
)
def test_loaders_never_prompt_for_remote_code(load, tiny_model, tmp_path, monkeypatch):
    directory = shutil.copytree(tiny_model, tmp_path / "model")
    marker_path = tmp_path / "executed"
    (directory / "custom.py").write_text(f"open({str(marker_path)!r}, 'w').close()")
    auto_classes = ["Config", "Model", "ModelForCausalLM", "ModelForSequenceClassification"]
    auto_map = {f"Auto{suffix}": "custom.Custom" for suffix in auto_classes}
    config = {"model_type": "custom", "auto_map": auto_map}
    (directory / "config.json").write_text(json.dumps(config))
    prompt_user = Mock(return_value="y")
    monkeypatch.setattr("builtins.input", prompt_user)
    with pytest.raises((UnusableModelError, ValueError), match="custom code"):
        load(str(directory))
    prompt_user.assert_not_called()
    assert not marker_path.exists()
