"""File names in the data directory, apart from `app.settings`, which is slow to import."""

from platformdirs import user_data_path

DEFAULT_DATA_DIR = user_data_path("rapport", appauthor=False)
ADMIN_KEY_FILE = "admin-key"
ANCHOR_CACHE_FILE = "anchor-cache.json"
SIGNING_KEY_FILE = "visitor-signing-key"
CASES_FILE = "cases.yaml"
DATABASE_FILE = "rapport.db"
INSTRUCTIONS_FILE = "instructions.yaml"
RULES_FILE = "rules.yaml"
CHECKPOINTS_DIRECTORY = "training"
