"""Loads a version by its number: the pretrained or custom policy, its adapter and selector."""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import RLock
from weakref import WeakValueDictionary

import torch

from app.errors import ConflictError, NotFoundError
from app.serving.base_model import get_base_fingerprint, load_base_policy
from app.serving.selector_transfer import register_pretrained_base
from app.settings import Settings
from app.store import versions
from app.store.artifacts import ADAPTER_FILE, INSTRUCTION_POLICY_FILE, SELECTOR_FILE, ArtifactStore
from app.store.database import Database
from app.store.tables import Version
from model.nn.lora import LoraAdapter
from model.policies.instructions import InstructionPolicy
from model.policies.policy import Policy
from model.policies.selector.weights import SelectorWeights
from model.policies.seq2seq.policy import ARCHITECTURE_FILE, Seq2SeqPolicy
from model.policies.transformer.on_demand import OnDemandPolicy
lazy from model.policies.retrieval.policy import RetrievalPolicy
lazy from model.training.distributed import DataParallelGroup


@dataclass(frozen=True)
class LoadedVersion:
    number: int
    policy: Policy
    adapter: LoraAdapter | None
    anchor: int = 0
    selector: SelectorWeights = field(default_factory=SelectorWeights, compare=False)
    instructions: InstructionPolicy = field(default_factory=InstructionPolicy, compare=False)

    @property
    def base(self) -> str:
        return self.policy.base.fingerprint


class PolicyLoader:
    """Loads the pretrained model on first use, so serving a custom model never loads it.

    `register_base` creates its deployment when it is loaded. `remote` loads it without weights,
    for vLLM. With `on_demand`, it holds them only from their first use until `unload_network`.
    `process_group` wraps it for data-parallel training. `prepare_version` runs before a version is
    returned, and raises if the backend cannot serve it.
    """

    def __init__(
        self,
        settings: Settings,
        database: Database,
        artifacts: ArtifactStore,
        *,
        for_training: bool,
        register_base: bool = True,
        remote: bool = False,
        on_demand: bool = False,
        process_group: DataParallelGroup | None = None,
        prepare_version: Callable[[Policy, LoraAdapter | None], None] = lambda *_: None,
    ) -> None:
        self._settings = settings
        self._database = database
        self._artifacts = artifacts
        self._for_training = for_training
        self._registers_base = register_base
        self._is_remote = remote
        self._is_on_demand = on_demand
        self._process_group = process_group
        self._prepare_version = prepare_version
        self._load_lock = RLock()
        self._pretrained_policy: Policy | None = None
        self._custom_policies_by_anchor: WeakValueDictionary[int, Policy] = WeakValueDictionary()
        self._last_custom_policy: Policy | None = None  # keeps it loaded between rounds

    @property
    def pretrained(self) -> Policy:
        return self._pretrained_policy or self._load_pretrained_policy()

    def unload_network(self) -> None:
        """Free the weights of a pretrained model that was loaded `on_demand`."""
        if isinstance(self._pretrained_policy, OnDemandPolicy):
            self._pretrained_policy.unload_network()

    def get_active_base(self) -> str:
        """Return the base fingerprint of the deployment that is being served."""
        with self._database.read() as session:
            custom_deployment = versions.find_active_custom_deployment(session)
        return custom_deployment.base if custom_deployment else self.pretrained.base.fingerprint

    def get_live_number(self) -> int:
        base = self.get_active_base()
        with self._database.read() as session:
            return versions.get_deployment(session, base).live_version

    def find_version(self, number: int) -> Version | None:
        """Return the row of version `number`, or None for version 0.

        Raises `NotFoundError`, or `ConflictError` if it belongs to another pretrained model.
        """
        with self._database.read() as session:
            version = versions.find_version(session, number)
        if number and version is None:
            raise NotFoundError(f"There is no version {number}.", "version")
        if version and version.is_custom:
            return version
        base = self.pretrained.base.fingerprint
        with self._database.read() as session:
            return versions.get_version(session, base, number)

    def load_version(self, number: int) -> LoadedVersion:
        version = self.find_version(number)
        if version is None:
            self._prepare_version(self.pretrained, None)
            return LoadedVersion(0, self.pretrained, None)
        policy = self._get_custom_policy(version.anchor) if version.is_custom else self.pretrained
        adapter = None
        if ADAPTER_FILE in version.checksums:
            adapter = policy.load_adapter(self._artifacts.read_file(version, ADAPTER_FILE))
        self._prepare_version(policy, adapter)
        selector = self.load_selector(version)
        instructions = self.load_instruction_policy(version)
        return LoadedVersion(number, policy, adapter, version.anchor, selector, instructions)

    def load_selector(self, version: Version | None) -> SelectorWeights:
        """Return the selector of `version`, which is the untrained one if it has no file."""
        if version is None or SELECTOR_FILE not in version.checksums:
            return SelectorWeights()
        return SelectorWeights.from_bytes(self._artifacts.read_file(version, SELECTOR_FILE))

    def load_instruction_policy(self, version: Version | None) -> InstructionPolicy:
        if version is None or INSTRUCTION_POLICY_FILE not in version.checksums:
            return InstructionPolicy()
        data = self._artifacts.read_file(version, INSTRUCTION_POLICY_FILE)
        return InstructionPolicy.from_bytes(data)

    def load_custom_policy(self, anchor: int, device: torch.device | None = None) -> Policy:
        """Return an unshared copy of the custom model in version `anchor`.

        `device` defaults to the CPU, where models this small have the lowest latency.
        """
        with self._database.read() as session:
            version = versions.find_version(session, anchor)
        if version is None or not version.is_custom:
            raise ConflictError(f"Version {anchor} is not a custom model.", "version")
        files = {name: self._artifacts.read_file(version, name) for name in version.checksums}
        device = device or torch.device("cpu")
        if ARCHITECTURE_FILE in files:
            return Seq2SeqPolicy.from_files(files, device)
        return RetrievalPolicy.from_files(files, device)

    def _get_custom_policy(self, anchor: int) -> Policy:
        """Return the custom model in version `anchor`, shared among all of its adapters."""
        with self._load_lock:
            policy = self._custom_policies_by_anchor.get(anchor) or self.load_custom_policy(anchor)
            self._custom_policies_by_anchor[anchor] = policy
            self._last_custom_policy = policy
            return policy

    def _load_pretrained_policy(self) -> Policy:
        with self._load_lock:
            if self._pretrained_policy is None:
                policy = load_base_policy(
                    self._settings,
                    for_training=self._for_training,
                    remote=self._is_remote,
                    on_demand=self._is_on_demand,
                    fingerprint=get_base_fingerprint(self._settings, self._database),
                )
                if self._process_group:
                    policy = self._process_group.wrap_policy(policy)
                if self._registers_base:
                    register_pretrained_base(self._database, self._artifacts, policy.base)
                self._pretrained_policy = policy
            return self._pretrained_policy
