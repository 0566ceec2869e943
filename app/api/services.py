"""The long-lived objects of one API process."""

from dataclasses import dataclass
from typing import Self

from app import keys
from app.api.concurrency_limits import ConcurrencyLimiter
from app.api.handoff_webhook import HandoffWebhook
from app.api.rate_limits import RateLimiter
from app.api.session_cookies import SessionCookies
from app.api.visitor_tokens import VisitorTokens
from app.chat.preprocessing import RequestPreprocessor
from app.chat.service import ChatService
from app.knowledge.index import KnowledgeIndex
from app.serving.backends.dispatcher import BackendDispatcher
from app.serving.loader import PolicyLoader
from app.serving.version_manager import VersionManager
from app.settings import Settings
from app.store.database import REQUEST_WRITE_TIMEOUT_SECONDS, Database
from app.store.opening import open_store
from model.policies.policy import Policy


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    knowledge: KnowledgeIndex
    version_manager: VersionManager
    chat: ChatService
    admin_key: str
    visitor_tokens: VisitorTokens
    session_cookies: SessionCookies
    rate_limiter: RateLimiter
    concurrency_limiter: ConcurrencyLimiter
    handoff_webhook: HandoffWebhook

    @classmethod
    def open(cls, settings: Settings) -> Self:
        database, artifacts = open_store(settings)
        knowledge = KnowledgeIndex(database, settings)
        # Created first, so that an invalid rules or passages file fails before the model loads.
        preprocessor = RequestPreprocessor(settings, database, knowledge)
        backend = BackendDispatcher(settings)
        policy_loader = PolicyLoader(
            settings,
            database,
            artifacts,
            for_training=False,
            remote=settings.vllm_url is not None,
            prepare_version=backend.prepare_version,
        )
        version_manager = VersionManager(database, policy_loader, settings.model)
        chat = ChatService(settings, database, version_manager, preprocessor, backend)
        signing_key = keys.load_visitor_signing_key(settings)
        knowledge.refresh()  # so that no request waits for the first load
        database.write_timeout = REQUEST_WRITE_TIMEOUT_SECONDS  # after the writes of start-up
        return cls(
            settings,
            database,
            knowledge,
            version_manager,
            chat,
            keys.load_admin_key(settings),
            VisitorTokens(signing_key, database),
            SessionCookies(signing_key),
            RateLimiter(settings),
            ConcurrencyLimiter(settings),
            HandoffWebhook(settings, database, signing_key),
        )

    @property
    def policy(self) -> Policy:
        return self.version_manager.live_version.policy

    @property
    def model_name(self) -> str:
        policy = self.policy
        return self.settings.model if policy.is_pretrained else f"your own {policy.kind} bot"

    @property
    def base(self) -> str:
        return self.policy.base.fingerprint

    async def close(self) -> None:
        await self.chat.close()
        self.version_manager.close()
        self.database.close()
