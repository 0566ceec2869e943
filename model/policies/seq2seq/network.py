"""A recurrent encoder-decoder and its model runner. Without an encoder it is a language model.

Adapters target only the two layers after the RNN, so all versions share one recurrent state.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils.rnn import pad_sequence

from model.nn.lora import LoraAdapter
from model.nn.protocols import MASKED_LOGIT, CacheBudget, Chunk
from model.policies.seq2seq.architecture import Architecture
from model.policies.seq2seq.encoder import EncoderOutput, HistoryEncoder, create_rnn, pad_batch
from model.policies.seq2seq.vocabulary import END, START, UNKNOWN
from model.types import TokenizedExample


@dataclass(frozen=True)
class DecoderState:
    """The state of a batch of replies."""

    encoder_output: EncoderOutput | None
    hidden: Tensor  # [reply, component, hidden]; an LSTM has two components, and a GRU one
    lengths: Tensor  # [reply], the number of tokens fed so far

    def __getitem__(self, rows: Tensor) -> DecoderState:
        encoder_output = self.encoder_output and self.encoder_output[rows]
        return DecoderState(encoder_output, self.hidden[rows], self.lengths[rows])


class Seq2Seq(nn.Module):
    """The names of submodules, parameters and adapter layers are stored in versions."""

    max_tokens_per_pass = 16_384

    def __init__(self, architecture: Architecture, vocabulary_size: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.vocabulary_size = vocabulary_size
        embedding_size, hidden_size = architecture.embedding, architecture.hidden
        has_encoder = architecture.encoder != "none"
        has_bridge = has_encoder and architecture.hand_over == "transform"
        has_attention = has_encoder and architecture.attention
        self._concatenates_summary = has_encoder and architecture.hand_over == "input"
        self._component_count = 2 if architecture.cell == "lstm" else 1
        input_size = embedding_size + (hidden_size if self._concatenates_summary else 0)
        self.feature_size = hidden_size + (hidden_size + embedding_size if has_attention else 0)

        self.words = nn.Embedding(vocabulary_size, embedding_size)  # tied to the output layer
        self.word_bias = nn.Parameter(torch.zeros(vocabulary_size))
        self.dropout = nn.Dropout(architecture.dropout)
        self.embed = nn.Sequential(self.words, nn.RMSNorm(embedding_size), self.dropout)
        self.encoder = HistoryEncoder(architecture, self.embed) if has_encoder else None
        self.recurrence = create_rnn(architecture.cell, input_size, hidden_size)
        state_size = self._component_count * hidden_size
        self.bridge = nn.Linear(hidden_size, state_size) if has_bridge else None
        self.query = nn.Linear(hidden_size, hidden_size, bias=False) if has_attention else None
        self.readout = nn.Linear(self.feature_size, embedding_size)
        self.norm = nn.RMSNorm(embedding_size)
        nn.init.normal_(self.words.weight, std=0.3 * embedding_size**-0.5)
        self.adapter_shapes = {
            "readout": (embedding_size, self.feature_size),
            "words": (vocabulary_size, embedding_size),
        }
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.word_bias.device

    def train(self, mode: bool = True) -> Self:
        """Set the mode of dropout only, because cuDNN has no RNN backward pass in eval mode."""
        self.dropout.train(mode)
        return self

    def compute_reply_logits(
        self, examples: Sequence[TokenizedExample], adapter: LoraAdapter | None
    ) -> Tensor:
        features, mask = self.compute_reply_features(examples)
        positions = mask.nonzero()[:, 1]
        return self.compute_logits(features[mask], positions, adapter)

    def compute_reply_features(self, examples: Sequence[TokenizedExample]) -> tuple[Tensor, Tensor]:
        """Return the features before each reply token, [example, token, feature], and a mask."""
        decoder_inputs = [example.input_ids[len(example.prompt_ids) - 1 :] for example in examples]
        input_ids, mask = pad_batch(decoder_inputs, self.device)
        state = self.encode_prompts([example.prompt_ids for example in examples])
        features, _ = self.decode_embeddings(state, self.embed(input_ids))
        return features, mask

    def create_runner(self, budget: CacheBudget) -> Seq2SeqModelRunner:
        return Seq2SeqModelRunner(self)

    def encode_prompts(self, prompts: Sequence[Sequence[int]]) -> DecoderState:
        """Return the decoder's initial state, before `START` is fed."""
        hidden_shape = len(prompts), self._component_count, self.architecture.hidden
        hidden = torch.zeros(hidden_shape, device=self.device)
        encoder_output = self.encoder(prompts, self.device) if self.encoder else None
        if encoder_output and self.bridge:
            hidden = self.bridge(encoder_output.summary).tanh().view_as(hidden)
        elif encoder_output and not self._concatenates_summary:
            hidden = encoder_output.summary[:, None].expand_as(hidden)
        lengths = torch.zeros(len(prompts), dtype=torch.long, device=self.device)
        return DecoderState(encoder_output, hidden, lengths)

    def decode_embeddings(
        self, state: DecoderState, embeddings: Tensor
    ) -> tuple[Tensor, DecoderState]:
        """Feed `embeddings`, [reply, token, size]. Return [reply, token, feature] and the state."""
        encoder_output = state.encoder_output
        token_count = embeddings.shape[1]
        if encoder_output and self._concatenates_summary:
            summaries = encoder_output.summary[:, None].expand(-1, token_count, -1)
            embeddings = torch.cat([embeddings, summaries], -1)
        components = state.hidden.transpose(0, 1).contiguous().split(1)
        if len(components) > 1:
            features, next_components = self.recurrence(embeddings, components)
            hidden = torch.cat(next_components)
        else:
            features, hidden = self.recurrence(embeddings, components[0])
        if encoder_output and self.query:
            keys = encoder_output.memory[..., : self.architecture.hidden]
            scores = self.query(features) @ keys.mT
            is_padding = ~encoder_output.attention_mask[:, None]
            weights = scores.masked_fill(is_padding, MASKED_LOGIT).softmax(-1)
            features = torch.cat([features, weights @ encoder_output.memory], -1)
        lengths = state.lengths + token_count
        return features, DecoderState(encoder_output, hidden.transpose(0, 1), lengths)

    def step(
        self, state: DecoderState, token_ids: Tensor, adapter: LoraAdapter | None
    ) -> tuple[Tensor, DecoderState]:
        """Feed `token_ids`, [reply]. Return the next logits, [reply, vocabulary], and the state."""
        features, next_state = self.decode_embeddings(state, self.embed(token_ids[:, None]))
        return self.compute_logits(features[:, 0], state.lengths, adapter), next_state

    def compute_logits(
        self, features: Tensor, positions: Tensor, adapter: LoraAdapter | None
    ) -> Tensor:
        """Return [token, vocabulary] for `features`, [token, feature], at reply `positions`."""

        def add_lora(layer: str, inputs: Tensor, outputs: Tensor) -> Tensor:
            if adapter is None:
                return outputs
            lora_a, lora_b = adapter.factors[layer]
            return outputs.addmm(inputs @ lora_a.T, lora_b.T)

        features = self.dropout(features)
        hidden = self.norm(add_lora("readout", features, self.readout(features)).float())
        bias = self.word_bias.clone()
        bias[START] = bias[UNKNOWN] = MASKED_LOGIT  # these tokens have no text
        logits = add_lora("words", hidden, linear(hidden, self.words.weight, bias))
        fixed_length = self.architecture.length
        if fixed_length is not None:
            with torch.no_grad():  # END is forced at `fixed_length`, and masked before it
                logits[:, END] = torch.where(positions < fixed_length, MASKED_LOGIT, -MASKED_LOGIT)
        return logits


@dataclass
class _SequenceState:
    adapter: LoraAdapter | None
    prompt_ids: list[int] = field(default_factory=list)
    decoder_state: DecoderState | None = None  # None until the prompt is complete


class Seq2SeqModelRunner:
    """A `ModelRunner` that decodes all the sequences of one adapter in one batch."""

    def __init__(self, network: Seq2Seq) -> None:
        self._network = network
        self._sequences: dict[int, _SequenceState] = {}

    def add_sequence(
        self,
        sequence_id: int,
        adapter: LoraAdapter | None,
        prefix_ids: Sequence[int],
        max_length: int,
    ) -> int:
        self._sequences[sequence_id] = _SequenceState(adapter)
        return 0

    def step(self, chunks: Sequence[Chunk]) -> Tensor:
        network = self._network
        sequences = [self._sequences[chunk.sequence_id] for chunk in chunks]
        self._prefill_prompts(sequences, chunks)
        logits = torch.zeros(len(chunks), network.vocabulary_size, device=network.device)
        for adapter in {sequence.adapter for sequence in sequences}:
            states = {
                row: sequence.decoder_state
                for row, sequence in enumerate(sequences)
                if sequence.decoder_state and sequence.adapter is adapter
            }
            if not states:
                continue
            last_ids = [chunks[row].token_ids[-1] for row in states]
            token_ids = torch.tensor(last_ids, device=network.device)
            batch_state = _concatenate_states(list(states.values()))
            logits[list(states)], next_state = network.step(batch_state, token_ids, adapter)
            for index, (row, state) in enumerate(states.items()):
                sequences[row].decoder_state = DecoderState(
                    state.encoder_output,
                    next_state.hidden[index : index + 1],
                    next_state.lengths[index : index + 1],
                )
        return logits

    def remove_sequence(self, sequence_id: int) -> None:
        del self._sequences[sequence_id]

    def reset(self) -> None:
        self._sequences.clear()

    def _prefill_prompts(
        self, sequences: Sequence[_SequenceState], chunks: Sequence[Chunk]
    ) -> None:
        """Buffer the prompt chunks, and encode the prompts that they complete."""
        completed = []
        for sequence, chunk in zip(sequences, chunks, strict=True):
            if sequence.decoder_state is None:
                sequence.prompt_ids += chunk.token_ids
                if chunk.token_ids[-1] == START:
                    completed.append(sequence)
        if completed:
            state = self._network.encode_prompts([sequence.prompt_ids for sequence in completed])
            for row, sequence in enumerate(completed):
                sequence.decoder_state = state[torch.tensor([row])]


def _concatenate_states(states: Sequence[DecoderState]) -> DecoderState:
    """Return the single-reply `states` as one batch, with their memories padded."""
    outputs = [state.encoder_output for state in states if state.encoder_output]
    encoder_output = None
    if outputs:
        encoder_output = EncoderOutput(
            torch.cat([output.summary for output in outputs]),
            pad_sequence([output.memory[0] for output in outputs], batch_first=True),
            pad_sequence([output.attention_mask[0] for output in outputs], batch_first=True),
        )
    hidden = torch.cat([state.hidden for state in states])
    lengths = torch.cat([state.lengths for state in states])
    return DecoderState(encoder_output, hidden, lengths)
