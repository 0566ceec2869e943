"""Generates rapport_client/generated_types.py from the API's OpenAPI schema."""

import json
import subprocess
import sys
from pathlib import Path

from app.main import create_routed_app

OUTPUT_PATH = Path(__file__).parents[1] / "rapport_client" / "generated_types.py"
# Patterns of the response components. Those that they reference are included too.
_INCLUDED_SCHEMAS = (
    *("*Out", "*List", "*Page", "RoundDetail", "RebuildCost", "Report"),
    *("Outcomes", "Transcript", "TranslationCatalogs"),
)
_FILE_HEADER = "# Generated from the OpenAPI schema by `make client-types`. Do not edit."
# The client's public names, by the name of the schema component.
_CLIENT_NAMES = {
    "AddedDocumentOut": "AddedDocument",
    "AnswerOut": "ApprovedAnswer",
    "ArmComparison": "Contrast",
    "ArmComparisons": "Contrasts",
    "CappedRater": "Flood",
    "ChangeOut": "Change",
    "CheckOut": "Check",
    "ComparisonArm": "Side",
    "ComparisonOut": "Comparison",
    "ConversationMetrics": "Conduct",
    "ConversationOut": "Conversation",
    "CorrectionOut": "Correction",
    "ListedDocumentOut": "Document",
    "ErasureOut": "Erasure",
    "RaterSummary": "Rater",
    "RatingMetrics": "Figures",
    "RatingOut": "Rating",
    "RefusalOut": "Refusal",
    "ReplyOut": "Reply",
    "RoundOut": "Round",
    "RuleOut": "Rule",
    "StandingOut": "StandingChange",
    "StatusOut": "Status",
    "TimeBucket": "Step",
    "TrainingStepOut": "TrainingStep",
    "TurnOut": "Turn",
    "VersionOut": "Version",
    "VersionRatingMetrics": "VersionFigures",
    "VoteOut": "Vote",
}


def generate_types(output_path: Path) -> None:
    """Write one TypedDict for each response component of the schema to `output_path`."""
    document = create_routed_app().openapi()
    # A response has every field, but the schema marks a dataclass field with a default as optional.
    for component in document["components"]["schemas"].values():
        component["required"] = list(component.get("properties", ()))
    command = [
        *(sys.executable, "-m", "datamodel_code_generator"),
        *("--input-file-type", "openapi"),
        *("--output", str(output_path)),
        *("--output-model-type", "typing.TypedDict"),
        *("--target-python-version", "3.15"),
        *("--openapi-include-schemas", *_INCLUDED_SCHEMAS),
        *("--model-name-map", json.dumps(_CLIENT_NAMES)),
        *("--custom-file-header", _FILE_HEADER),
        *("--formatters", "builtin"),
        "--collapse-root-models",
        "--disable-future-imports",
        "--no-use-closed-typed-dict",  # it would import typing_extensions
        "--use-double-quotes",
    ]
    subprocess.run(command, input=json.dumps(document), text=True, check=True)


if __name__ == "__main__":
    generate_types(OUTPUT_PATH)
