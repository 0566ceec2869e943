"""The recurrent model as a policy, and its serialization to a version's files."""

import json
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from typing import Self

import torch
from safetensors.torch import load, save
from tokenizers import Tokenizer
from torch import Tensor

from model.identity import CUSTOM_BASE
from model.nn.lora import LoraAdapter
from model.policies.policy import Policy
from model.policies.seq2seq.architecture import Architecture
from model.policies.seq2seq.beam_search import beam_search, select_best_reply
from model.policies.seq2seq.encoder import pad_batch
from model.policies.seq2seq.network import DecoderState, Seq2Seq
from model.policies.seq2seq.sampling import sample_token_ids
from model.policies.seq2seq.vocabulary import END, MAX_TURN_TOKENS, START, UNKNOWN, TurnRenderer
from model.precision import get_native_dtype
from model.types import TokenizedExample

ARCHITECTURE_FILE = "seq2seq.json"

_TOKENIZER_FILE = "tokenizer.json"
_WEIGHTS_FILE = "model.safetensors"
_BACKWARD_WEIGHTS_FILE = "backward.safetensors"
_MAX_REPLY_TOKENS = 256
_ROLLOUT_BATCH_SIZE = 256  # small enough for the logits to stay in the CPU cache
_MIN_AUTOCAST_HIDDEN_SIZE = 128  # below it, converting to bfloat16 costs more than it saves


@dataclass(frozen=True, eq=False)
class Seq2SeqPolicy(Policy):
    network: Seq2Seq
    backward_model: Seq2Seq | None = None  # P(message | reply)

    kind = "seq2seq"
    is_pretrained = False
    supports_passages = False
    supports_beam_search = True
    unknown_token_id = UNKNOWN

    @classmethod
    def initialize(cls, architecture: Architecture, tokenizer: Tokenizer) -> Self:
        """Return a policy with random weights."""
        turn_count = architecture.input_turn_count
        # A prompt and a reply may each use half of the context.
        context_length = 2 * max(_MAX_REPLY_TOKENS, turn_count * MAX_TURN_TOKENS + 1)
        network = Seq2Seq(architecture, tokenizer.get_vocab_size())
        return cls(CUSTOM_BASE, TurnRenderer(tokenizer, turn_count), network, context_length)

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], device: torch.device) -> Self:
        """Return the policy that `to_files` serialized, frozen and on `device`."""
        architecture = Architecture(**json.loads(files[ARCHITECTURE_FILE]))
        policy = cls.initialize(architecture, Tokenizer.from_buffer(files[_TOKENIZER_FILE]))
        if _BACKWARD_WEIGHTS_FILE in files:
            policy = policy.with_backward_model()
        for file_name, network in policy._get_networks_by_file().items():
            network.load_state_dict(load(files[file_name]))
            network.requires_grad_(False).to(device)
        return policy

    def to_files(self) -> dict[str, bytes]:
        files = {
            ARCHITECTURE_FILE: json.dumps(asdict(self.network.architecture), indent=1).encode(),
            _TOKENIZER_FILE: self.renderer.tokenizer.to_str().encode(),
        }
        for file_name, network in self._get_networks_by_file().items():
            # Copied, because safetensors rejects shared tensors, and the embedding is shared.
            tensors = network.state_dict().items()
            files[file_name] = save({key: tensor.to("cpu", copy=True) for key, tensor in tensors})
        return files

    @property
    def uses_history(self) -> bool:
        return self.network.encoder is not None

    def get_trainable_parameters(self) -> list[Tensor]:
        return list(self.network.parameters())

    def copy_trainable_parameters(self) -> Self:
        return replace(self, network=deepcopy(self.network))

    @contextmanager
    def enable_train_mode(self) -> Generator[None]:
        """Enable dropout, and autocast to bfloat16 if the device supports it natively."""
        network = self.network
        use_autocast = (
            network.architecture.hidden >= _MIN_AUTOCAST_HIDDEN_SIZE
            and get_native_dtype(network.device) == torch.bfloat16
        )
        with torch.autocast(network.device.type, torch.bfloat16, use_autocast, cache_enabled=False):
            try:
                network.train()
                yield
            finally:
                network.eval()

    def get_backward_policy(self) -> Self | None:
        return replace(self, network=self.backward_model) if self.backward_model else None

    def with_backward_model(self) -> Self:
        """Return this policy with an untrained backward model."""
        architecture = replace(self.network.architecture, length=None)
        backward_model = Seq2Seq(architecture, self.network.vocabulary_size)
        return replace(self, backward_model=backward_model.to(self.network.device))

    def search_reply(
        self,
        prompt_ids: list[int],
        adapter: LoraAdapter | None,
        beam_width: int,
        max_tokens: int,
        backward_weight: float,
    ) -> list[int]:
        hypotheses = beam_search(self.network, prompt_ids, adapter, beam_width, max_tokens)
        return select_best_reply(prompt_ids, hypotheses, self.backward_model, backward_weight)

    @torch.no_grad()
    def sample_rollouts(
        self,
        examples: Sequence[TokenizedExample],
        prefixes: Sequence[tuple[int, int]],
        adapter: LoraAdapter | None,
        max_tokens: int,
        temperature: float = 1.0,
    ) -> list[list[int]]:
        """As `Policy.sample_rollouts`, but decodes each example once for all of its prefixes."""
        network = self.network
        decoder_inputs = [[START, *example.token_ids] for example in examples]
        input_ids, _ = pad_batch(decoder_inputs, network.device)
        states = [network.encode_prompts([example.prompt_ids for example in examples])]
        for position in range(max(length for _, length in prefixes)):
            embeddings = network.embed(input_ids[:, position, None])
            states.append(network.decode_embeddings(states[-1], embeddings)[1])
        # [example, prefix length, component, hidden]
        hidden = torch.stack([state.hidden for state in states], 1)
        continuations: list[list[int]] = []
        for batch in torch.tensor(prefixes, device=network.device).split(_ROLLOUT_BATCH_SIZE):
            indices, lengths = batch.T
            state = replace(states[0][indices], hidden=hidden[indices, lengths], lengths=lengths)
            continuations += self._sample_continuations(
                state, input_ids[indices, lengths], adapter, max_tokens, temperature
            )
        return [
            examples[index].token_ids[:length] + continuation
            for (index, length), continuation in zip(prefixes, continuations, strict=True)
        ]

    def _sample_continuations(
        self,
        state: DecoderState,
        token_ids: Tensor,
        adapter: LoraAdapter | None,
        max_tokens: int,
        temperature: float,
    ) -> list[list[int]]:
        """Feed `token_ids`, [reply], and sample until `END` or a length of `max_tokens`."""
        continuations: list[list[int]] = [[] for _ in range(len(token_ids))]
        active_rows = torch.arange(len(token_ids), device=token_ids.device)
        while len(active_rows):
            logits, state = self.network.step(state, token_ids, adapter)
            if temperature != 1:
                logits /= temperature
            token_ids = sample_token_ids(logits)
            for row, token_id in zip(active_rows.tolist(), token_ids.tolist(), strict=True):
                continuations[row].append(token_id)
            is_active = (token_ids != END) & (state.lengths < max_tokens)
            if not is_active.all():
                active_rows = active_rows[is_active]
                token_ids = token_ids[is_active]
                state = state[is_active]
        return continuations

    def _get_networks_by_file(self) -> dict[str, Seq2Seq]:
        networks = {_WEIGHTS_FILE: self.network}
        if self.backward_model:
            networks[_BACKWARD_WEIGHTS_FILE] = self.backward_model
        return networks
