"""The retrieval policy, which selects one of the operator's replies, and its serialization."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import torch

from model.identity import CUSTOM_BASE
from model.policies.policy import Policy
from model.policies.retrieval.network import RetrievalModel
from model.policies.retrieval.options import RetrievalOptions
from model.policies.retrieval.renderer import FALLBACK, MAX_TURN_BYTES, ReplyRenderer
from model.policies.retrieval.retriever import Retriever

OPTIONS_FILE = "retrieval.json"

_REPLIES_FILE = "replies.json"
_INDEX_FILE = "index.safetensors"


@dataclass(frozen=True, eq=False)
class RetrievalPolicy(Policy):
    renderer: ReplyRenderer
    network: RetrievalModel

    kind = "retrieval"
    is_pretrained = False
    is_generative = False
    supports_passages = False

    @classmethod
    def from_retriever(cls, replies: Sequence[str], retriever: Retriever) -> Self:
        turn_count = retriever.vectorizer.options.input_turn_count
        renderer = ReplyRenderer(replies, turn_count)
        context_length = 2 * (turn_count * (MAX_TURN_BYTES + 1) + 1)  # the prompt gets half
        return cls(CUSTOM_BASE, renderer, RetrievalModel(retriever, renderer.texts), context_length)

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], device: torch.device) -> Self:
        """Load the policy from `files`. It always runs on the CPU, so `device` is ignored."""
        retriever = Retriever.from_bytes(
            files[_INDEX_FILE], RetrievalOptions(**json.loads(files[OPTIONS_FILE]))
        )
        retriever.find_nearest(["Hello"], 1)  # a missing encoder must fail here, not in a request
        return cls.from_retriever(json.loads(files[_REPLIES_FILE]), retriever)

    def to_files(self) -> dict[str, bytes]:
        return {
            OPTIONS_FILE: json.dumps(asdict(self.options), indent=1).encode(),
            _REPLIES_FILE: json.dumps(self.replies, indent=0, ensure_ascii=False).encode(),
            _INDEX_FILE: self.network.retriever.to_bytes(),
        }

    @property
    def options(self) -> RetrievalOptions:
        return self.network.retriever.vectorizer.options

    @property
    def serves_only_approved_text(self) -> bool:
        """False for a conversation corpus, whose replies were not reviewed individually."""
        return not self.options.conversational

    @property
    def replies(self) -> list[str]:
        """All reply texts, with the fallback first."""
        return self.renderer.texts[FALLBACK:]
