"""Searches the knowledge base as the live version does, without loading the generator."""

import numpy as np

from app.knowledge.index import KnowledgeIndex
from app.serving.loader import PolicyLoader
from app.settings import Settings
from app.store import versions
from app.store.artifacts import ArtifactStore
from app.store.database import Database
from app.store.knowledge import Citation
from model.policies.selector.policy import select
from model.policies.selector.types import Selection
from model.types import Message


def search_knowledge(
    settings: Settings, database: Database, artifacts: ArtifactStore, question: str
) -> tuple[Selection, list[Citation | None]]:
    """Return the selection for `question` at temperature 0, and each candidate's citation."""
    with database.read() as session:
        deployment = versions.find_active_deployment(session, settings.model)
        version = versions.find_version(session, deployment.live_version) if deployment else None
    weights = PolicyLoader(settings, database, artifacts, for_training=False).load_selector(version)
    knowledge = KnowledgeIndex(database, settings).refresh()
    history = [Message("user", question)]
    selection = select(knowledge.search_index, history, weights, 0, np.random.default_rng())
    citations = [knowledge.get_citation(candidate.item_id) for candidate in selection.candidates]
    return selection, citations
