"""The instruction policy: from each group, at most one instruction joins the system prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from typing import Any, Self

import numpy as np
from safetensors.numpy import load, save
lazy from scipy.special import softmax

from model.policies.transformer.rag_prompt import remove_passages
from model.types import Floats, Message

type InstructionGroups = Mapping[str, Sequence[str]]  # mutually exclusive texts, by group name

BUILT_IN_GROUPS: InstructionGroups = {
    "tone": ("Use a warm, casual and enthusiastic tone.", "Use a formal, matter-of-fact tone."),
    "length": ("Answer in one short sentence.", "Give a thorough answer, with details."),
    "asking_back": ("End your reply with a question for the user.",),
    "lists": (
        "Format your reply as a bulleted list.",
        "Write plain sentences, without lists or headings.",
    ),
}

# Relative to the logit of adding no instruction, which is 0.
_PRIOR_LOGIT = -2.0
# Every option keeps a share of this, so that a change of preference shows in the ratings.
_UNIFORM_PROBABILITY = 0.15


def get_instruction_id(text: str) -> str:
    """Return the id of `text`. An edited instruction is a new one, which starts untrained."""
    return sha256(text.encode()).hexdigest()[:12]


@dataclass(frozen=True)
class InstructionChoice:
    """What the policy chose for one reply. The field names are stored in the reply log."""

    texts: list[str]
    # For each group, the probability of each instruction by id. Empty if the choice was greedy.
    probabilities: list[dict[str, float]]

    @property
    def instruction_ids(self) -> set[str]:
        return set(map(get_instruction_id, self.texts))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class InstructionPolicy:
    """A softmax over each group. The default instance is untrained: greedily, it adds nothing."""

    logit_offsets: Mapping[str, float] = field(default_factory=dict)  # by instruction id

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls({name: float(offset) for name, offset in load(data).items()})

    def to_bytes(self) -> bytes:
        return save({name: np.array(offset) for name, offset in self.logit_offsets.items()})

    def compute_probabilities(self, instruction_ids: Sequence[str]) -> Floats:
        """Return the probability of each of a group's instructions, preceded by that of none."""
        offsets = np.array([self.logit_offsets.get(name, 0.0) for name in instruction_ids])
        logits = np.append(0.0, _PRIOR_LOGIT + offsets)
        uniform_share = _UNIFORM_PROBABILITY / len(logits)
        return np.asarray((1 - _UNIFORM_PROBABILITY) * softmax(logits) + uniform_share)

    def choose_instructions(
        self, groups: InstructionGroups, rng: np.random.Generator | None
    ) -> InstructionChoice:
        """Sample from each of `groups`, or take its most probable option if `rng` is None."""
        texts = []
        probabilities = []
        for variants in groups.values():
            instruction_ids = list(map(get_instruction_id, variants))
            probs = self.compute_probabilities(instruction_ids)
            index = int(rng.choice(len(probs), p=probs) if rng else probs.argmax())
            if index:
                texts.append(variants[index - 1])
            if rng:
                probabilities.append(dict(zip(instruction_ids, probs[1:].tolist(), strict=True)))
        return InstructionChoice(texts, probabilities)


def add_instructions(messages: Sequence[Message], texts: Sequence[str]) -> list[Message]:
    """Return `messages` with `texts` in the first system message, before any passages."""
    index = next(index for index, message in enumerate(messages) if message.role == "system")
    content = messages[index].content
    system_prompt = remove_passages(content)
    content = "\n\n".join([system_prompt, *texts]) + content.removeprefix(system_prompt)
    return [*messages[:index], Message("system", content), *messages[index + 1 :]]
