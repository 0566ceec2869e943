"""Adapters that hold a correction, as those of an upgraded store can."""

from app.store.database import Database
from app.store.tables import CorrectionStatus, LearnedCorrection


def record_learned_correction(
    database: Database, version: int, rating_id: int, status: CorrectionStatus
) -> None:
    with database.write() as session:
        session.add(LearnedCorrection(rating_id=rating_id, version=version, status=status))
