"""Compare chat models on grounded answers, instructions, languages, speed and training cost.

    python -m benchmarks.models TASK_DIRECTORY MODEL...

TASK_DIRECTORY is as in `benchmarks.answers`. Each question gets a paragraph that contains its
answer, so retrieval plays no part. Decoding is greedy, and times are CPU seconds.
"""

import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import typer

from app.cli.processes import configure_service_process
from app.settings import Settings
from benchmarks.answers import load_questions
from model.types import Message, SamplingParams
lazy from model.loss import LossInput, make_constant_weights
lazy from model.policies.episodes import Episode, build_request, generate_episodes
lazy from model.policies.policy import Policy
lazy from model.policies.transformer.loading import load_policy
lazy from model.policies.transformer.rag_prompt import add_passages

_MAX_TOKENS = 64
_TRAINING_BATCH_SIZE = 8
_LORA_RANK = 8
# A model-written prompt -> a regex that the whole reply must match.
_INSTRUCTIONS = {
    "Answer with one word: what is the capital of Italy?": r"\W*Rome\W*",
    "Is the sun a star? Reply with only yes or no.": r"(?i)yes\W*",
    "Write a greeting in capital letters only.": r"[^a-z]+",
    "Describe a cat in lowercase letters only.": r"[^A-Z]+",
    "Name three fruits as a numbered list, with nothing else.": r"1\. .+\n2\. .+\n3\. .+",
    "Name two rivers as bullet points, with nothing else.": r"[-*] .+\n[-*] .+",
    "Describe the sea in at most eight words.": r"\S+( \S+){0,7}",
    "Describe a train in one sentence without any comma.": r"[^,]+",
    "Say what tea is in one sentence, and end with the word DONE.": r"(?s).+DONE\W*",
    'Give a JSON object with the key "color" and any value.': (
        r'(?s)(```json\s*)?\{.*"color".*\}[\s`]*'
    ),
    "What is 12 + 30? Reply with the number alone.": r"42\W*",
    "Thank a customer in one sentence inside double quotation marks.": r'".+"',
}
# A model-written question -> common words of its language.
_LANGUAGE_QUESTIONS = {
    "Warum ist der Himmel blau?": "der die das ist und",
    "Wie kann ich mein Passwort zurücksetzen?": "sie ihr das und zu du",
    "Pourquoi les feuilles tombent-elles en automne ?": "les des est et du",
    "¿Cómo puedo preparar un buen café?": "el para y los puedes",
    "Come posso imparare a nuotare?": "di per il che è",
    "Waarom is slaap belangrijk?": "het een van voor en",
}


def split_words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def contains_span(text: str, spans: Sequence[str]) -> bool:
    words = f" {' '.join(split_words(text))} "
    return any(f" {' '.join(split_words(span))} " in words for span in spans)


def find_paragraph(paragraphs: Sequence[str], question: str, spans: Sequence[str]) -> str:
    """Return the paragraph with one of `spans` that shares the most words with `question`."""
    question_words = set(split_words(question))
    candidates = [paragraph for paragraph in paragraphs if contains_span(paragraph, spans)]
    return max(candidates, key=lambda text: len(question_words.intersection(split_words(text))))


def build_history(question: str) -> list[Message]:
    return [Message("system", Settings().system_prompt), Message("user", question)]


def generate_replies(policy: Policy, histories: Sequence[Sequence[Message]]) -> list[Episode]:
    sampling = SamplingParams(_MAX_TOKENS, temperature=0)
    requests = [build_request(policy, history, sampling) for history in histories]
    return generate_episodes(policy, requests, None)


def measure_cpu_seconds(operation: Callable[[], object]) -> float:
    start_time = time.process_time()
    operation()
    return time.process_time() - start_time


def report_count(label: str, episodes: Sequence[Episode], results: Sequence[bool]) -> None:
    for episode, is_correct in zip(episodes, results, strict=True):
        typer.echo(f"{is_correct} {episode.exchange.prompt!r} {episode.text!r}", err=True)
    print(f"  {label}: {sum(results)} of {len(results)}", flush=True)


def report_grounded_answers(policy: Policy, task_directory: Path, question_count: int) -> None:
    documents = sorted((task_directory / "knowledge").iterdir())
    paragraphs = [text for path in documents for text in path.read_text("utf-8").split("\n\n")]
    questions = [row for row in load_questions(task_directory / "test.jsonl") if row.expected]
    questions = questions[:question_count]
    histories = [
        add_passages(build_history(row.text), [find_paragraph(paragraphs, row.text, row.expected)])
        for row in questions
    ]
    episodes = generate_replies(policy, histories)
    results = [
        contains_span(episode.text, row.expected)
        for episode, row in zip(episodes, questions, strict=True)
    ]
    report_count("grounded answers", episodes, results)


def report_instructions(policy: Policy) -> None:
    episodes = generate_replies(policy, [build_history(prompt) for prompt in _INSTRUCTIONS])
    results = [
        bool(re.fullmatch(pattern, episode.text.strip()))
        for episode, pattern in zip(episodes, _INSTRUCTIONS.values(), strict=True)
    ]
    report_count("instructions followed", episodes, results)
    episodes = generate_replies(policy, [build_history(prompt) for prompt in _LANGUAGE_QUESTIONS])
    results = [
        len(set(common_words.split()).intersection(split_words(episode.text))) >= 2
        for episode, common_words in zip(episodes, _LANGUAGE_QUESTIONS.values(), strict=True)
    ]
    report_count("replies in the question's language", episodes, results)


def report_costs(policy: Policy) -> None:
    sampling = SamplingParams(_MAX_TOKENS, seed=0, ignore_eos=True)
    request = build_request(policy, build_history("Tell me about the sea."), sampling)
    seconds = measure_cpu_seconds(lambda: generate_episodes(policy, [request], None))
    print(f"  one stream: {_MAX_TOKENS / seconds:.1f} tokens per CPU second", flush=True)
    questions = list(_INSTRUCTIONS)[:_TRAINING_BATCH_SIZE]
    requests = [build_request(policy, build_history(text), sampling) for text in questions]
    inputs = [
        LossInput(episode.example, make_constant_weights(1.0), kl_coef=0.1)
        for episode in generate_episodes(policy, requests, None)
    ]
    adapter = policy.initialize_adapter(_LORA_RANK).copy(policy.device, trainable=True)
    policy.accumulate_gradients(adapter, None, inputs[:1])  # compiles the kernels
    seconds = measure_cpu_seconds(lambda: policy.accumulate_gradients(adapter, None, inputs))
    print(f"  a training step on {len(inputs)} replies: {seconds:.1f} CPU seconds", flush=True)


def main(task_directory: Path, models: list[str], question_count: int = 40) -> None:
    for name in models:
        print(name, flush=True)
        policy = load_policy(name, context_length=2048, for_training=True)
        report_instructions(policy)
        report_grounded_answers(policy, task_directory, question_count)
        report_costs(policy)


if __name__ == "__main__":
    with configure_service_process():
        typer.run(main)
