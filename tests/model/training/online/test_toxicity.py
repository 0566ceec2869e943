from dataclasses import replace

from model.config import TrainingConfig
from model.rewards.feedback import RatedEpisode
from model.training.online.data import RoundDataset
from model.training.online.toxicity import relabel_toxic_replies
from tests.support.abuse import INSULT, WordClassifier
from tests.support.table_policy import EXAMPLES, make_episode


def test_relabel_toxic_replies_skips_classified_and_disliked_replies():
    episode = replace(make_episode(EXAMPLES[0]), text="Thank you, that is a good answer.")
    rating = RatedEpisode(1, episode, 1, "ann")
    ratings = [
        replace(rating, is_toxic=True),
        replace(rating, is_toxic=False),
        replace(rating, score=-1),
    ]
    classifier = WordClassifier()
    dataset, _ = relabel_toxic_replies(RoundDataset("", ratings), classifier, TrainingConfig())
    assert [rating.score for rating in dataset.rated] == [-1, 1, -1]
    assert classifier.scored_texts == []


def test_relabel_toxic_replies_classifies_replaced_generation():
    episode = replace(make_episode(EXAMPLES[0]), text=INSULT)
    rating = RatedEpisode(1, episode, 1, "ann", replacement="Delivery takes 3 days.")
    dataset, _ = relabel_toxic_replies(
        RoundDataset("", [rating]), WordClassifier(), TrainingConfig()
    )
    assert [rating.score for rating in dataset.rated] == [-1]
