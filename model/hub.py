"""Loads pretrained models: at pinned revisions, from the cache first, never running their code."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from huggingface_hub import constants, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils.tqdm import enable_progress_bars
lazy from transformers import AutoConfig, AutoTokenizer, PreTrainedModel
lazy from transformers.utils.hub import cached_file
lazy from transformers.utils.logging import disable_progress_bar

from model.errors import UnusableModelError

log = logging.getLogger(__name__)

# The hub commit of each default model. Any other model is loaded at its `main` branch.
PINNED_REVISIONS = {
    "cross-encoder/ms-marco-MiniLM-L6-v2": "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    "cross-encoder/nli-MiniLM2-L6-H768": "b95119ce93d3e065de6214e38cd4a97b0f2f2c6d",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "a10cc1512eabd3dde888204e902eca88bddb4951",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
    ),
    "unitary/toxic-bert": "4d6c22e74ba2fdd26bc4f7238f50766b045a0d94",
}

_MAIN_BRANCH = "main"
_WEIGHT_SCALE_PATTERN = re.compile(r"(weight_scale\w*|scale_weight|\.scales?)$")


class Checkpoint(NamedTuple):
    tokenizer: Any
    model: Any  # a `PreTrainedModel`: `NamedTuple` would evaluate that annotation, and import it


class ModelSource(NamedTuple):
    """One revision of a hub model, or a directory, in which case `revision` has no effect."""

    name: str
    revision: str
    local_files_only: bool

    def load_config(self) -> Any:
        return AutoConfig.from_pretrained(self.name, **self._get_options())

    def load_tokenizer(self, tokenizer_class: Any) -> Any:
        return tokenizer_class.from_pretrained(self.name, **self._get_options())

    def load_model(
        self, model_class: Any, *, is_chat_model: bool = False, **model_options: Any
    ) -> PreTrainedModel:
        """`model_options` go to `from_pretrained` of the transformers class `model_class`.

        With `is_chat_model`, a missing weight raises `UnusableModelError`.
        """
        _configure_progress_bars()
        if not self.local_files_only:
            log.info("Downloading %s", self.name)  # progress bars appear on a terminal only
        model, loading_info = model_class.from_pretrained(
            self.name,
            output_loading_info=True,
            # With peft installed, an auto class looks for an adapter, by default on the hub.
            adapter_kwargs={"local_files_only": self.local_files_only},
            **self._get_options() | model_options,
        )
        if is_chat_model:
            _check_loading_info(self.name, loading_info)
        return cast("PreTrainedModel", model)

    def load_checkpoint(
        self, model_class: Any, *, is_chat_model: bool = False, **model_options: Any
    ) -> Checkpoint:
        """With `is_chat_model`, a missing chat template raises `UnusableModelError` too."""
        load_model = partial(
            self.load_model, model_class, is_chat_model=is_chat_model, **model_options
        )
        _configure_progress_bars()
        # The weights are downloaded last, so their absence identifies a partial download.
        model = load_model() if self.local_files_only else None
        tokenizer = self.load_tokenizer(AutoTokenizer)
        if is_chat_model and not tokenizer.chat_template:
            raise UnusableModelError(f"{self.name} has no chat template")
        return Checkpoint(tokenizer, load_model() if model is None else model)

    def _get_options(self) -> dict[str, Any]:
        return {
            "revision": self.revision,
            "local_files_only": self.local_files_only,
            "trust_remote_code": False,  # if unset, transformers prompts on the terminal
        }


def load_from_hub[Loaded](
    name: str,
    load: Callable[[ModelSource], Loaded],
    is_expected: Callable[[Loaded], bool] | None = None,
) -> Loaded:
    """Return `load(source)` for the pinned revision of the model `name`, or for `main`.

    `load` raises `OSError` if a file is missing. The cache is tried first, so that startup needs no
    network and a new upload to the hub cannot replace the base model of existing adapters.

    `is_expected` recognizes the checkpoint that stored versions were trained on. If it rejects a
    pinned revision, the other cached revisions and the hub's `main` are tried. If it rejects all
    of them, the pinned revision is returned.
    """
    if is_expected and name in PINNED_REVISIONS:
        for source in _iter_candidate_sources(name):
            with suppress(OSError):
                loaded = load(source)
                if is_expected(loaded):
                    return loaded
    revision = PINNED_REVISIONS.get(name, _MAIN_BRANCH)
    try:
        return load(ModelSource(name, revision, local_files_only=True))
    except OSError:
        if Path(name).is_dir():
            raise
    try:
        return load(ModelSource(name, revision, local_files_only=False))
    except OSError:
        # An offline machine may have cached only another revision.
        with suppress(OSError):
            loaded = load(ModelSource(name, _MAIN_BRANCH, local_files_only=True))
            log.warning("Can't download revision %s of %s. Using the cached one.", revision, name)
            return loaded
        raise


def load_pretrained(name: str, model_class: Any, **model_options: Any) -> Checkpoint:
    """Return the tokenizer and the model of the hub name or directory `name`."""
    return load_from_hub(name, lambda source: source.load_checkpoint(model_class, **model_options))


def find_checkpoint_directory(name: str, revision: str | None = None) -> Path | None:
    """Return the local directory of the model `name`, or None if it has not been downloaded."""
    if Path(name).is_dir():
        return Path(name).resolve()
    revision = revision or PINNED_REVISIONS.get(name, _MAIN_BRANCH)
    with suppress(HFValidationError):
        path = try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(path, str):
            return Path(path).parent
    return None


def load_json_file(name: str, file_name: str) -> Any:
    """Return the parsed file `file_name` of the model `name`. Raises `OSError` if it is missing."""
    return json.loads(fetch_file(name, file_name).read_bytes())


def fetch_file(name: str, file_name: str) -> Path:
    """Return the local path of `file_name` of the model `name`, or raise `OSError`."""
    directory = find_checkpoint_directory(name)
    if directory and (directory / file_name).is_file():
        return directory / file_name  # without importing transformers

    def fetch_from_source(source: ModelSource) -> Path:
        path = cached_file(
            name, file_name, revision=source.revision, local_files_only=source.local_files_only
        )
        if path is None:
            raise FileNotFoundError(f"{name} has no file {file_name}")
        return Path(path)

    return load_from_hub(name, fetch_from_source)


def summarize_error(error: Exception) -> str:
    """Return the first line of a loader's `error`, without a final period.

    If the hub denied access, return how to get it.
    """
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, GatedRepoError):
            return (
                "it is gated: accept its license on huggingface.co, and set HF_TOKEN to an access "
                "token of that account"
            )
        if isinstance(cause, RepositoryNotFoundError):
            return "the hub has no such model, or it is private and HF_TOKEN gives no access to it"
        cause = cause.__cause__
    return str(error).strip().partition("\n")[0].rstrip(".")


def _configure_progress_bars() -> None:
    """Show progress bars for downloads only."""
    disable_progress_bar()  # disables the bars of both transformers and huggingface_hub
    if not constants.HF_HUB_DISABLE_PROGRESS_BARS:
        enable_progress_bars()


def _iter_candidate_sources(name: str) -> Iterator[ModelSource]:
    """Yield the revisions to try for a pinned model, cached ones first."""
    pinned = PINNED_REVISIONS[name]
    repository = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=name, repo_type="model"))
    cached_revisions = {snapshot.name for snapshot in repository.glob("snapshots/*")}
    for revision in (pinned, *sorted(cached_revisions - {pinned})):
        yield ModelSource(name, revision, local_files_only=True)
    for revision in (pinned, _MAIN_BRANCH):
        yield ModelSource(name, revision, local_files_only=False)


def _check_loading_info(name: str, loading_info: dict[str, Any]) -> None:
    # transformers initializes missing weights randomly.
    if missing_keys := loading_info["missing_keys"]:
        raise UnusableModelError(f"{name} has no weights for {min(missing_keys)}")
    # It also casts quantized values to the model's dtype, and drops the scales that it didn't use.
    scale_keys = [
        key for key in loading_info["unexpected_keys"] if _WEIGHT_SCALE_PATTERN.search(key)
    ]
    if scale_keys:
        raise UnusableModelError(
            f"{name} is quantized in a format that can't be loaded: {min(scale_keys)} is unused"
        )
