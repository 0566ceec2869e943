"""A training round: load the dataset, train the candidate, evaluate it, and publish it."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from time import monotonic
from typing import Self

from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as DatabaseTimeoutError

from app.errors import StartupError
from app.knowledge.index import KnowledgeIndex
from app.serving.base_model import get_base_fingerprint
from app.serving.loader import LoadedVersion, PolicyLoader
from app.settings import Settings
from app.store import rounds, versions
from app.store.artifacts import (
    OPTIMIZER_FILE,
    ArtifactStore,
    CorruptArtifactError,
    DamagedArtifactError,
)
from app.store.database import Database
from app.store.opening import open_store
from app.store.rounds import LeaseLostError
from app.store.tables import Round
from app.store.version_parts import INSTRUCTIONS, SELECTOR
from app.training.anchor_cache import open_anchor_cache
from app.training.config import load_round_config
from app.training.context import RoundContext, load_round_context
from app.training.distributed import init_distributed
from app.training.instructions import fit_instructions
from app.training.part_result import PartResult
from app.training.priority import run_at_low_priority, run_at_normal_priority
from app.training.publish import CanaryPredicate, GeneratorResult, Publisher
from app.training.rescoring import backfill_policy_logprobs
from app.training.selector import fit_selector
from model.errors import PromptTooLongError, UnusableModelError
from model.policies.episodes import Episode
from model.policies.selector.weights import SelectorWeights
from model.rewards.discriminator import DISCRIMINATOR_FILE, Discriminator
from model.rewards.feedback import normalize_log_odds
from model.rewards.preference.reward_model import RewardModelTrainer
from model.training.online.evaluate import evaluate_candidate
from model.training.online.policy_gradient import ExtraReward
from model.training.online.selector import has_outdated_exemplars
from model.training.online.train import train_candidate
from model.training.trainer import InitialState
from model.types import Floats

log = logging.getLogger(__name__)


@dataclass
class RoundRunner:
    """Runs claimed rounds. Nothing that is served changes before the publish step."""

    settings: Settings
    database: Database
    artifacts: ArtifactStore
    policies: PolicyLoader
    record_progress: Callable[[], None] = lambda: None
    on_before_publish: Callable[[], None] = lambda: None

    @classmethod
    def open(cls, settings: Settings) -> Self:
        """Open the store and identify the base model, so that an unloadable one fails early."""
        database, artifacts = open_store(settings)
        process_group = init_distributed(settings, get_base_fingerprint(settings, database))
        policies = PolicyLoader(
            settings,
            database,
            artifacts,
            for_training=True,
            on_demand=True,
            process_group=process_group,
        )
        policies.get_active_base()
        return cls(settings, database, artifacts, policies)

    @property
    def base(self) -> str:
        """The fingerprint of the active base model."""
        return self.policies.get_active_base()

    @cached_property
    def reward_model_trainer(self) -> RewardModelTrainer:
        return RewardModelTrainer(self.settings.reward_encoder)

    def unload_models(self) -> None:
        """Release the models that only a round needs."""
        self.policies.unload_network()
        if "reward_model_trainer" in vars(self):  # a selector's round doesn't create it
            self.reward_model_trainer.unload_models()

    @cached_property
    def knowledge(self) -> KnowledgeIndex:
        return KnowledgeIndex(self.database, self.settings)

    def run_round(self, claimed_round: Round, should_start_canary: CanaryPredicate) -> None:
        """Run `claimed_round`, whose lease the caller renews, and store its outcome or failure.

        An `OperationalError` propagates: the round stays claimed, and is retried after the outage.
        """
        log.info("Round %d starts", claimed_round.id)
        try:
            self._run_steps(claimed_round, should_start_canary)
        except LeaseLostError:
            log.warning("Round %d was taken over by another worker", claimed_round.id)
            return
        except OperationalError, DatabaseTimeoutError:
            raise
        except CorruptArtifactError as error:
            with suppress(LeaseLostError), self.database.write() as session:
                rounds.lock_claimed_round(session, claimed_round)
                versions.retire_damaged(session, error.version)
            self._fail_round(claimed_round, f"{error}, so it is retired.")
        except (DamagedArtifactError, StartupError, UnusableModelError) as error:
            self._fail_round(claimed_round, f"{str(error).rstrip('.')}.")
        except PromptTooLongError as error:
            reason = (
                f"One of the round's own prompts is too long: {error}. "
                "Shorten the system prompt or your cases, or raise RAPPORT_CONTEXT_TOKENS."
            )
            self._fail_round(claimed_round, reason)
        except Exception as error:
            log.exception("Round %d failed", claimed_round.id)
            os_message = error.strerror if isinstance(error, OSError) else None
            cause = os_message or type(error).__name__
            self._fail_round(claimed_round, f"{cause}. See the worker's log.")
        with self.database.read() as session:
            finished_round = rounds.get_round(session, claimed_round.id)
        # The reason is not logged, because it can quote a prompt.
        log.info("Round %d: %s", finished_round.id, finished_round.outcome or finished_round.state)

    def _run_steps(self, claimed_round: Round, should_start_canary: CanaryPredicate) -> None:
        start_time = monotonic()
        context = self._load_dataset(claimed_round)
        # A rejected round stores no version, so this line is the only record of its seed.
        log.info("Round %d trains with seed %d", claimed_round.id, context.seed)
        refitted = {}
        if context.has_selector_data or context.selector_inputs.rated_rewards:
            parent_selector = self.policies.load_selector(context.parent)
            if context.has_selector_data or self._is_selector_outdated(parent_selector):
                refitted[SELECTOR] = self._train_selector(context, parent_selector)
        if context.has_instruction_data:
            refitted[INSTRUCTIONS] = self._train_instructions(context)
        generator = None
        if context.has_generator_data:
            generator = self._train_generator(context, start_time)
        self.on_before_publish()
        publisher = Publisher(
            self.settings, self.database, self.artifacts, context, should_start_canary
        )
        publisher.publish_results(generator, refitted)

    def _load_dataset(self, claimed_round: Round) -> RoundContext:
        base = self.base
        backfill_policy_logprobs(self.database, self.policies, base)
        with self.database.read() as session:
            return load_round_context(
                session, self.settings, self.policies, self.artifacts, base, claimed_round
            )

    def _is_selector_outdated(self, selector: SelectorWeights) -> bool:
        return has_outdated_exemplars(selector, self.knowledge.refresh().search_index)

    def _train_selector(self, context: RoundContext, parent: SelectorWeights) -> PartResult:
        self._report_progress(context.claimed_round, "Training the selector", 0.01)
        search_index = self.knowledge.refresh().search_index
        return run_at_low_priority(
            fit_selector, context.selector_inputs, search_index, parent, context.seed
        )

    def _train_instructions(self, context: RoundContext) -> PartResult:
        self._report_progress(context.claimed_round, "Training the instruction policy", 0.02)
        parent = self.policies.load_instruction_policy(context.parent)
        return run_at_low_priority(fit_instructions, context.instruction_inputs, parent)

    def _train_generator(self, context: RoundContext, start_time: float) -> GeneratorResult:
        initial_state = self._load_initial_state(context)
        dataset = context.inputs.dataset
        anchor_version = self.policies.find_version(context.anchor.number)
        base = context.deployment.base
        with open_anchor_cache(self.settings, base, anchor_version, dataset) as ref_cache:
            config = replace(
                load_round_config(self.settings, self.database),
                seed=context.seed,
                rejection_count=context.rejection_count,
                is_rebuild=context.is_rebuild,
                extra_reward=self._load_discriminator_reward(context.anchor),
                ref_cache=ref_cache,
                start_time=start_time,
                report_progress=partial(self._report_progress, context.claimed_round),
            )
            training = run_at_low_priority(
                train_candidate,
                context.anchor.policy,
                self.reward_model_trainer,
                dataset,
                initial_state,
                config,
            )
            result = run_at_low_priority(evaluate_candidate, training)
        return GeneratorResult(result, config)

    def _load_initial_state(self, context: RoundContext) -> InitialState:
        """Return the parent's adapter, optimizer state and KL, with the anchor as reference."""
        parent = context.parent
        ref_adapter = context.anchor.adapter
        if parent is None or parent.number == context.anchor.number:
            return InitialState(ref_adapter, ref_adapter)
        optimizer_state = None
        if OPTIMIZER_FILE in parent.checksums:
            optimizer_state = self.artifacts.read_file(parent, OPTIMIZER_FILE)
        adapter = self.policies.load_version(parent.number).adapter
        parent_kl = parent.measures.get("drift", 0.0)
        return InitialState(adapter, ref_adapter, optimizer_state, parent_kl)

    def _load_discriminator_reward(self, anchor: LoadedVersion) -> ExtraReward | None:
        """Return the weighted reward of the discriminator stored with `anchor`, if it has one."""
        weight = self.settings.discriminator_weight
        version = self.policies.find_version(anchor.number)
        if not (weight and version and DISCRIMINATOR_FILE in version.checksums):
            return None
        weights_file = self.artifacts.read_file(version, DISCRIMINATOR_FILE)
        discriminator = Discriminator.from_bytes(weights_file)

        def compute_rewards(episodes: Sequence[Episode]) -> Floats:
            log_odds = discriminator.predict_log_odds([episode.example for episode in episodes])
            return weight * normalize_log_odds(log_odds)

        return compute_rewards

    def _report_progress(self, claimed_round: Round, stage: str, progress: float) -> None:
        def store_progress() -> None:
            with self.database.write() as session:
                round_ = rounds.lock_claimed_round(session, claimed_round)
                round_.stage = stage
                round_.progress = progress

        self.record_progress()
        run_at_normal_priority(store_progress)

    def _fail_round(self, claimed_round: Round, reason: str) -> None:
        with suppress(LeaseLostError), self.database.write() as session:
            rounds.fail_round(rounds.lock_claimed_round(session, claimed_round), reason)
