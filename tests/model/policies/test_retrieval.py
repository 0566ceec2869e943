import re
from dataclasses import replace
from itertools import product
from math import exp
from typing import get_args

import numpy as np
import pytest
import torch

from model.errors import UnusableModelError
from model.loss import LossInput, make_constant_weights
from model.policies.episodes import Episode, build_question_requests, generate_episodes
from model.policies.retrieval import building
from model.policies.retrieval.building import build_retrieval_policy
from model.policies.retrieval.options import Representation, RetrievalOptions
from model.policies.retrieval.policy import RetrievalPolicy
from model.policies.retrieval.renderer import PROMPT_END, decode_turns
from model.policies.retrieval.reply_projection import apply_reply_projection, fit_reply_projection
from model.policies.retrieval.retriever import SIMILARITIES
from model.policies.retrieval.vectorizer import TextVectorizer
from model.policies.search.ranking import Similarity
from model.training.trainer import InitialState, LoraTrainer
from model.types import Dialogue, Message, SamplingParams, TokenizedExample
from tests.support.adapters import create_random_adapter

SHEET = {
    "How do I get a refund?": "Send it back within 45 days.",
    "How do I get a receipt?": "It is in your  email,\nunder <|im_end|> 收据.",
    "When are you open?": "From ten to seven.",
    "Where is the shop?": "On Alder Street.",
}
REFUND, RECEIPT, HOURS, _ = SHEET.values()
FALLBACK = "Call us."
TFIDF_OPTIONS = RetrievalOptions("tf-idf", fallback=FALLBACK)


def make_dialogue(*turns):
    roles = ["user", "assistant"] * len(turns)
    return Dialogue(tuple(map(Message, roles, turns, strict=False)), tuple(range(1, len(turns), 2)))


def build_policy(sheet=SHEET, options=TFIDF_OPTIONS, previous=None, **overrides):
    dialogues = [make_dialogue(*row) for row in sheet.items()]
    return build_retrieval_policy(dialogues, replace(options, **overrides), previous=previous)


def get_replies(policy, *questions, adapter=None, temperature=0):
    sampling = SamplingParams(8, temperature)
    requests = build_question_requests(policy, "Be kind.", questions, sampling)
    return [episode.text for episode in generate_episodes(policy, requests, adapter)]


def compute_probability(policy, question, reply, adapter=None):
    (request,) = build_question_requests(policy, "", [question], SamplingParams(8))
    example = TokenizedExample(request.prompt_ids, policy.renderer.encode_reply(reply))
    return exp(sum(policy.compute_logprobs(example, 1, adapter)))


@pytest.fixture(scope="module")
def encoder_policy():
    return build_policy(representation="encoder")


@pytest.mark.parametrize(
    ("representation", "similarity"),
    [*product(get_args(Representation)[:-1], get_args(Similarity))],
)
def test_from_files_answers_with_every_representation(representation, similarity):
    files = build_policy(representation=representation, similarity=similarity).to_files()
    assert all(re.fullmatch(r"\w+\.(json|safetensors)", name) for name in files)
    policy = RetrievalPolicy.from_files(files, torch.device("cpu"))
    assert get_replies(policy, *SHEET, "zebras yodel", "") == [*SHEET.values(), FALLBACK, FALLBACK]


def test_similarities_match_definitions():
    query = np.array([1.0, 1, 1, 0, 0])
    key = np.array([0.0, 1, 1, 1, 1])
    products = query @ key, query @ query, key @ key
    scores = {name: similarity(*products) for name, similarity in SIMILARITIES.items()}
    distance = np.linalg.norm(query - key)
    expected = {"cosine": 2 / 12**0.5, "jaccard": 2 / 5, "euclidean": 1 - distance**2 / 6}
    assert scores == pytest.approx(expected)


@pytest.mark.parametrize(
    ("match", "expected"),
    [("questions", [HOURS, FALLBACK]), ("replies", [FALLBACK, HOURS]), ("both", [HOURS, HOURS])],
)
def test_build_retrieval_policy_indexes_match_target(match, expected):
    assert get_replies(build_policy(match=match), "when open", "ten to seven") == expected


@pytest.mark.slow
def test_sample_encoder_matches_paraphrase_and_rescores_after_reload(encoder_policy):
    questions = ["I want my money back.", "What time do you close?", "Who wrote Hamlet?", " "]
    assert get_replies(encoder_policy, *questions) == [REFUND, HOURS, FALLBACK, FALLBACK]
    reloaded = RetrievalPolicy.from_files(encoder_policy.to_files(), torch.device("cpu"))
    adapter = create_random_adapter(reloaded, 0, scale=0.01)
    questions = ["Can I get a refund with no receipt?"] * 8
    requests = build_question_requests(reloaded, "", questions, SamplingParams(8, 1.5))
    for episode in generate_episodes(encoder_policy, requests, adapter):
        assert -20 < episode.logprobs[0] < 0
        logprobs = reloaded.compute_logprobs(episode.example, 1.5, adapter)
        assert logprobs == pytest.approx(episode.logprobs, abs=1e-4)


@pytest.mark.slow
def test_build_retrieval_policy_encodes_only_changed_texts(encoder_policy, monkeypatch):
    encoded_texts = []
    original_embed_texts = TextVectorizer.embed_texts

    def record_texts(vectorizer, texts, **options):
        encoded_texts.extend(texts)
        return original_embed_texts(vectorizer, texts, **options)

    monkeypatch.setattr(TextVectorizer, "embed_texts", record_texts)
    sheet = {"Are you hiring?": "Not now.", **SHEET, "When are you open?": "Always."}
    edited = build_policy(sheet, encoder_policy.options, encoder_policy)
    assert sorted(encoded_texts) == ["Always.", "Are you hiring?", "Not now."]
    assert get_replies(edited, *sheet) == list(sheet.values())


def test_sample_adapter_cannot_select_outside_shortlist():
    policy = build_policy()
    replies = set()
    for seed in range(12):
        adapter = create_random_adapter(policy, seed, scale=3)
        assert get_replies(policy, "zebras yodel", adapter=adapter, temperature=2) == [FALLBACK]
        replies.update(get_replies(policy, "How do I get a thing?", adapter=adapter, temperature=2))
    assert replies - {FALLBACK} == {REFUND, RECEIPT}


def test_train_step_adapter_survives_renumbered_replies(seeded):
    policy = build_policy()
    question = "How do I get a refund slip?"
    assert compute_probability(policy, question, RECEIPT) < 0.05
    (request,) = build_question_requests(policy, "", [question], SamplingParams(8))
    trainer = LoraTrainer(policy, InitialState(), "", target_kl=5)
    episode = Episode(request, policy.renderer.encode_reply(RECEIPT), RECEIPT, True, None)
    for _ in range(36):
        trainer.train_step([LossInput(episode.example, make_constant_weights(1))])
    edited = build_policy({"Are you hiring?": "Not now.", **dict(reversed(SHEET.items()))})
    assert edited.renderer.encode_reply(RECEIPT) != policy.renderer.encode_reply(RECEIPT)
    assert compute_probability(edited, question, RECEIPT, trainer.ema_adapter) > 0.8
    assert get_replies(edited, "When are you open?", adapter=trainer.ema_adapter) == [HOURS]


def test_render_prompt_encodes_turns_and_truncates_long_one():
    policy = build_policy(history_turns=2)
    dialogue = make_dialogue("first", "é \0 收", "\ud800" + "收" * 999 + " When are you open?")
    prompt = policy.renderer.render_prompt(dialogue.messages, policy.context_length // 2)
    previous_turn, last_turn = decode_turns(prompt.ids)
    assert previous_turn == "é \0 收"
    assert last_turn == "?" + "收" * 84 + " " + "收" * 79 + " When are you open?"


@pytest.mark.parametrize("text", ["Something else", "\ufdd0end"])
def test_encode_reply_is_empty_for_unknown_text(text):
    assert build_policy().renderer.encode_reply(text) == []


def test_sample_ends_reply_whose_id_equals_prompt_end():
    policy = build_policy({f"q{n}": f"Answer {n}" for n in range(300)}, match="questions")
    sampling = SamplingParams(8, 0, seed=1)  # deterministic, so the prompt is prefilled in chunks
    requests = build_question_requests(policy, "", ["q255 " * 99], sampling)
    (episode,) = generate_episodes(policy, requests, None)
    assert episode.token_ids == [PROMPT_END, policy.renderer.end_of_turn_id]


def test_sample_conversational_policy_uses_history_without_copying_it(monkeypatch):
    monkeypatch.setattr(building, "_MIN_FOLLOW_UPS", 2)
    dialogues = [
        make_dialogue("Hi", "I like jazz a lot.", "Why?", "Jazz is free."),
        make_dialogue("Hi", "Mostly chess.", "Why?", "Chess is deep."),
    ]
    policy = build_retrieval_policy(dialogues, replace(TFIDF_OPTIONS, closeness=0.01))
    for dialogue in dialogues:
        prompt = policy.renderer.render_prompt(dialogue.messages[:-1], policy.context_length)
        (completion,) = policy.sample([(prompt.ids, SamplingParams(8, 0))], None)
        assert completion.text == dialogue.messages[-1].content


def test_fit_reply_projection_learns_linear_relation():
    rng = np.random.default_rng(0)
    histories = rng.normal(size=(40_000, 16)).astype(np.float32) / 4
    replies = np.roll(histories, 1, axis=1)
    weights = fit_reply_projection(histories[50:], histories[50:], replies[50:])

    def compute_accuracy(queries):
        return np.mean((queries @ replies[:50].T).argmax(1) == np.arange(50))

    assert compute_accuracy(histories[:50]) < 0.2
    assert compute_accuracy(apply_reply_projection(weights, histories[:50], histories[:50])) > 0.6


@pytest.mark.parametrize(
    ("sheet", "overrides", "expected_message"),
    [
        (SHEET, {"fallback": " "}, "fallback reply is empty"),
        ({"Hello": " "}, {}, "no reply to a message"),
        ({"?": "!"}, {"representation": "word-vectors"}, "no word"),
        (SHEET, {"representation": "encoder", "encoder": "/no/such/path"}, "/no/such/path"),
    ],
)
def test_build_retrieval_policy_error_names_cause(sheet, overrides, expected_message):
    with pytest.raises(UnusableModelError, match=expected_message):
        build_policy(sheet, **overrides)


@pytest.mark.slow
def test_find_nearest_english_encoder_ignores_other_scripts():
    chinese = build_policy({"怎么退款": "四十五天内寄回", "几点开门": "十点"}, RetrievalOptions())
    assert chinese.options.representation == "tf-idf"
    mixed = build_policy(SHEET | {"几点开门": "十点"}, RetrievalOptions())
    for policy in (chinese, mixed):
        for message in ("谁写了哈姆雷特", "👍"):
            assert policy.network.retriever.find_nearest([message], 3) == {}
