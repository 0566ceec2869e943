import numpy as np
import pytest

from model.config import TrainingConfig
from model.policies.episodes import Episode, GenerationRequest
from model.policies.transformer.rag_prompt import add_passages
from model.rewards.relevance import RelevanceScorer
from model.training.advantages import AdvantageSample
from model.training.online.relevance import add_relevance_advantages
from model.types import Exchange, Message, SamplingParams
from tests.model.rewards.word_count_encoder import WordCountEncoder

HISTORIES = [(Message("user", f"tell me about topic{index}"),) for index in range(24)]


@pytest.fixture
def scorer():
    return RelevanceScorer(WordCountEncoder(), HISTORIES)


@pytest.mark.parametrize(
    ("reply", "is_relevant"),
    [
        ("topic0 is about cats", True),
        ("topic1 is about cats", False),
        ("what a question", False),
        ("tell me about topic0", False),
        ("", False),
    ],
    ids=["on-topic", "off-topic", "stock", "copy", "empty"],
)
def test_predict_matches_reply_to_own_prompt(scorer, reply, is_relevant):
    (score,) = scorer.predict([Exchange(HISTORIES[0], reply, True)])
    assert score == pytest.approx(float(is_relevant), abs=0.1)


def test_predict_takes_topic_from_earlier_message(scorer):
    history = (Message("user", "zebras"), Message("assistant", "ok"), Message("user", "why"))
    assert scorer.predict([Exchange(history, "zebras like me", True)]) > 0.9


@pytest.mark.parametrize("reply", ["tell me about striped zebras", "striped zebras are horses"])
def test_predict_gives_nothing_for_copy_of_earlier_message(scorer, reply):
    history = (
        Message("user", "tell me about striped zebras"),
        Message("assistant", "striped zebras are horses"),
        Message("user", "why"),
    )
    assert scorer.predict([Exchange(history, reply, True)]) == 0


def test_predict_reads_start_of_long_message(scorer):
    history = (Message("user", "zebras " + "." * 1000),)
    assert scorer.predict([Exchange(history, "zebras like me", True)]) > 0.9


def test_predict_ignores_paraphrases_among_distractors():
    paraphrases = [(Message("user", f"reset my lost password now{index}"),) for index in range(8)]
    scorer = RelevanceScorer(WordCountEncoder(), [*paraphrases, *HISTORIES])
    assert scorer.predict([Exchange(paraphrases[0], "a password link is sent", True)]) > 0.9


def test_add_relevance_advantages_credits_tokens_up_to_topic(scorer):
    filler = [f" word{index}" for index in range(23)]
    samples = []
    words_by_id = {}
    for index, history in enumerate(HISTORIES):
        words = words_by_id[index] = ["well" if index % 2 else f"topic{index}", *filler]
        request = GenerationRequest(history, [index], SamplingParams(24))
        episode = Episode(request, [0] * 24, "".join(words), True, None)
        samples.append(AdvantageSample(episode, np.zeros(24), np.ones(24)))

    relevant, stock, *_ = add_relevance_advantages(
        samples, scorer, lambda example: words_by_id[example.prompt_ids[0]], TrainingConfig()
    )
    # Half of the replies score 1, so the whole advantage is 0.5 times the weight.
    weight = TrainingConfig().relevance.weight
    assert relevant.advantages[0] > 0.4 * weight
    assert stock.advantages[0] < -0.4 * weight
    assert abs(relevant.advantages[12:]).max() < 0.1 * weight


@pytest.mark.parametrize("ungrounded_count", [0, 1])
def test_add_relevance_advantages_skips_replies_from_passages(scorer, ungrounded_count):
    grounded = tuple(add_passages([Message("system", "Be kind."), *HISTORIES[0]], ["In 1973."]))
    samples = []
    for history in [grounded, *HISTORIES[:ungrounded_count]]:
        request = GenerationRequest(history, [0], SamplingParams(1))
        episode = Episode(request, [0], "1973", True, None)
        samples.append(AdvantageSample(episode, np.ones(1), np.ones(1)))

    updated = add_relevance_advantages(samples, scorer, lambda example: ["1973"], TrainingConfig())
    assert updated[0] is samples[0]
    assert [sample.advantages[0] for sample in updated] == pytest.approx([1] * len(samples))
