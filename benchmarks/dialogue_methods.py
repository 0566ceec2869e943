"""Decoding, adversarial training and self-play on dialogues. Each prints lines of JSON.

    python -m benchmarks.dialogue_methods start DATA MODEL
    python -m benchmarks.dialogue_methods compare DATA MODEL mle beam mmi seqgan-whole seqgan regs
    python -m benchmarks.dialogue_methods self-play DATA MODEL

DATA is a directory with {train,valid,test}.jsonl.gz, whose lines have `messages`. `start` trains
whichever the directory MODEL lacks: a seq2seq model and its backward model.
"""

import gzip
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Annotated, Literal

import torch
import typer

from benchmarks.offline.commands import Result, print_result
from benchmarks.offline.dialogue_metrics import (
    GREEDY_TEMPERATURE,
    compute_conversation_metrics,
    compute_reply_metrics,
)
from benchmarks.offline.runs import (
    BATCH_SIZE,
    METHODS,
    MleConfig,
    load_seq2seq_policy,
    run_timed_training,
    save_policy,
)
from model.policies.seq2seq.architecture import Architecture
from model.policies.seq2seq.beam_search import beam_search, reverse_example, select_best_reply
from model.policies.seq2seq.policy import Seq2SeqPolicy
from model.policies.seq2seq.vocabulary import MAX_TURN_TOKENS
from model.training.offline.config import AdversarialConfig, SelfPlayConfig
from model.training.offline.corpus import tokenize_dialogues
from model.training.offline.initialization import VocabularyConfig
from model.training.offline.mle import MaximumLikelihood
from model.training.offline.on_policy import RolloutContext
from model.training.offline.self_play import SelfPlay, get_opening_messages
from model.training.offline.trainable_policy import TrainablePolicy
from model.types import Dialogue, Message, TokenizedExample

Split = Annotated[Literal["valid", "test"], typer.Option(help="Choose on valid, report on test.")]

_RL_DIALOGUE_COUNT = 4000
_EVAL_EXAMPLE_COUNT = 2400
_OPENING_COUNT = 300
_BACKWARD_STEPS = 600
_BEAM_WIDTH = 8
_BACKWARD_WEIGHT = 0.5
_BACKWARD_WEIGHTS = {"beam": 0.0, "mmi": _BACKWARD_WEIGHT}
_LOWER_TEMPERATURES = (0.85, 0.7, 0.5, GREEDY_TEMPERATURE)

cli = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)


@cli.command("start")
def pretrain_models(
    data: Path, model: Path, embedding: int = 192, hidden: int = 384, epochs: int = 3
) -> None:
    if not model.exists():
        architecture = Architecture(embedding=embedding, hidden=hidden)
        mle_config = MleConfig(architecture, VocabularyConfig(), epochs, learning_rate=4e-3)
        mle_method, steps = mle_config.create_method(
            _read_split(data, "train"), _read_split(data, "valid"), 0
        )
        print_result(run_timed_training(mle_method, steps, 0))
        save_policy(mle_method.trainable.policy, model)
    if (policy := load_seq2seq_policy(model)).backward_model is None:
        # The backward model is initialized from the trained forward model.
        backward_policy = load_seq2seq_policy(model)
        examples = list(
            map(reverse_example, tokenize_dialogues(policy, _read_split(data, "train"), ""))
        )
        method = MaximumLikelihood(
            TrainablePolicy(backward_policy, None, 1e-3, MAX_TURN_TOKENS), examples, [], BATCH_SIZE
        )
        print_result(run_timed_training(method, _BACKWARD_STEPS, 0))
        save_policy(replace(policy, backward_model=backward_policy.network), model)


@cli.command("compare")
def compare_methods(
    data: Path, model: Path, methods: list[str], split: Split = "test", steps: int = 600
) -> None:
    if unknown_methods := set(methods) - {"mle", *_BACKWARD_WEIGHTS, *METHODS}:
        raise typer.BadParameter(f"there is no method {unknown_methods.pop()}")
    policy = load_seq2seq_policy(model)
    train_dialogues = _read_rl_dialogues(data)
    real_examples = _create_context(policy, _read_split(data, split), 0).examples[
        :_EVAL_EXAMPLE_COUNT
    ]
    beams = [
        beam_search(policy.network, example.prompt_ids, None, _BEAM_WIDTH, MAX_TURN_TOKENS)
        for example in (real_examples if _BACKWARD_WEIGHTS.keys() & methods else ())
    ]

    def report_metrics(
        name: str, replies: Sequence[TokenizedExample], extra_fields: Result
    ) -> None:
        print_result(
            {"task": "dialogue", "method": name}
            | extra_fields
            | compute_reply_metrics(policy, real_examples, replies)
        )

    for name in methods:
        if name in _BACKWARD_WEIGHTS:
            best_replies = (
                TokenizedExample(
                    example.prompt_ids,
                    select_best_reply(
                        example.prompt_ids,
                        hypotheses,
                        policy.backward_model,
                        _BACKWARD_WEIGHTS[name],
                    ),
                )
                for example, hypotheses in zip(real_examples, beams, strict=True)
            )
            report_metrics(name, list(best_replies), {})
            continue
        context = _create_context(load_seq2seq_policy(model), train_dialogues, 2e-4)
        result = {}
        if name in METHODS:
            adversarial_config = AdversarialConfig(
                "hierarchical", discriminator_warmup_ratio=0.5, teacher_forcing="one"
            )
            result = run_timed_training(METHODS[name](context, adversarial_config), steps, 0)
        result["held_out_nll"] = context.trainable.compute_nll(real_examples)
        for temperature in (1.0, *(_LOWER_TEMPERATURES if name == "mle" else [GREEDY_TEMPERATURE])):
            torch.manual_seed(0)
            replies = context.trainable.sample(
                [example.prompt_ids for example in real_examples], temperature
            )
            report_metrics(name, replies, result | {"temperature": temperature})


@cli.command("self-play")
def run_self_play(
    data: Path,
    model: Path,
    split: Split = "test",
    steps: int = 600,
    rate: float = 2e-4,
    seed: int = 0,
    out: Path | None = None,
) -> None:
    train_dialogues = _read_rl_dialogues(data)
    held_out = _read_split(data, split)
    context = _create_context(load_seq2seq_policy(model), train_dialogues, rate)
    real_examples = _create_context(load_seq2seq_policy(model), held_out, 0).examples[:500]
    opening_messages = get_opening_messages(held_out)[:_OPENING_COUNT]

    def report_metrics(name: str, extra_fields: Result) -> None:
        extra_fields["held_out_nll"] = context.trainable.compute_nll(real_examples)
        for temperature in (GREEDY_TEMPERATURE, 0.7):
            metrics = compute_conversation_metrics(context.trainable, opening_messages, temperature)
            print_result(
                {"task": "self-play", "method": name, "temperature": temperature}
                | extra_fields
                | metrics
            )

    report_metrics("mle", {})
    report_metrics(
        "self-play",
        run_timed_training(
            SelfPlay(context, get_opening_messages(train_dialogues), "", SelfPlayConfig()),
            steps,
            seed,
        ),
    )
    if out:
        save_policy(context.trainable.policy, out)


def _read_split(data: Path, split: str) -> list[Dialogue]:
    """Return the dialogues of `split`, shuffled since the files are ordered by topic."""
    with gzip.open(data / f"{split}.jsonl.gz", "rt", encoding="utf-8") as file:
        chats = [
            tuple(Message(**message) for message in json.loads(line)["messages"]) for line in file
        ]
    Random(0).shuffle(chats)
    return [Dialogue(chat, tuple(range(1, len(chat), 2))) for chat in chats]


def _read_rl_dialogues(data: Path) -> list[Dialogue]:
    return _read_split(data, "train")[:_RL_DIALOGUE_COUNT]


def _create_context(
    policy: Seq2SeqPolicy, dialogues: Sequence[Dialogue], learning_rate: float
) -> RolloutContext:
    torch.manual_seed(0)
    return RolloutContext(
        TrainablePolicy(policy, None, learning_rate, MAX_TURN_TOKENS),
        tokenize_dialogues(policy, dialogues, ""),
        BATCH_SIZE,
    )


if __name__ == "__main__":
    cli()
