import numpy as np
import pytest

from model.policies.selector.encoders import ENGLISH_ENCODER, SearchEncoder, load_search_encoder

EXAMPLE_RULES = """
    intents:
      hours: {examples: When are you open?, reply: Noon.}
      price: {examples: Сколько это стоит?, reply: Nothing.}
"""


class FakeEncoder:
    """Gives one embedding to texts that contain "rain", and another to all others."""

    def encode(self, texts, *, pooling):
        return np.array([[0.0, 1.0] if "rain" in text else [1.0, 0.0] for text in texts])


def get_matched_intents(engine, run_dialogue, *messages):
    return [reply and reply.intent for reply in run_dialogue(engine, *messages)]


def test_find_nearest_intent_uses_trigrams_without_encoder(load_rules, run_dialogue):
    messages = ["when are you opn", "сколько стоит", "Your hours?", "?"]
    assert get_matched_intents(load_rules(EXAMPLE_RULES), run_dialogue, *messages) == [
        "hours",
        "price",
        None,
        None,
    ]


def test_find_nearest_intent_uses_encoder_for_latin_script_only(load_rules, run_dialogue):
    messages = ["Your hours?", "Will it rain?", "Сколько это стоит", "Как дела?"]
    engine = load_rules(EXAMPLE_RULES, lambda: SearchEncoder(ENGLISH_ENCODER, FakeEncoder()))
    assert get_matched_intents(engine, run_dialogue, *messages) == ["hours", None, "price", None]


@pytest.mark.slow
def test_find_nearest_intent_calibrates_high_cosines(load_rules, run_dialogue):
    """This encoder gives even unrelated texts a cosine near 0.8."""
    engine = load_rules(EXAMPLE_RULES, lambda: load_search_encoder("intfloat/e5-small-v2"))
    messages = ["My cat is sick", "What time do you open?"]
    assert get_matched_intents(engine, run_dialogue, *messages) == [None, "hours"]


def test_find_nearest_intent_respects_similarity_setting(load_rules, run_dialogue):
    engine = load_rules(EXAMPLE_RULES + "    similarity: 1")
    assert get_matched_intents(engine, run_dialogue, "when are you opn", "when are you open") == [
        None,
        "hours",
    ]


def test_read_rules_loads_no_encoder_without_examples(load_rules):
    load_rules("intents: {a: {patterns: a, reply: b}}", lambda: pytest.fail("asked for an encoder"))


@pytest.mark.parametrize("text", ["{x}", "{x|reflect}", "{0} %s ${x}", "{{ 7*7 }}", r"\1 \g<0>"])
def test_render_does_not_interpret_user_text(load_rules, run_dialogue, text):
    engine = load_rules("intents: {echo: {patterns: 'say (?P<x>.+)', reply: '{{{x}}}'}}")
    assert run_dialogue(engine, f"say {text}")[0].text == "{" + text + "}"


def test_generate_reply_skips_unrenderable_templates(load_rules, run_dialogue):
    engine = load_rules(
        "intents: {hi: {patterns: ['I am {name}', hi], reply: ['Hi {name}', Hello]}}"
    )
    assert {reply.text for reply in run_dialogue(engine, "hi", "hi", "hi")} == {"Hello"}
    assert {reply.text for reply in run_dialogue(engine, "I am Al", "I am Al")} == {
        "Hi Al",
        "Hello",
    }


def test_choose_template_cycles_through_variants(eliza_engine, run_dialogue):
    texts = [reply.text for reply in run_dialogue(eliza_engine, *["I need my sleep."] * 6)]
    assert len(set(texts[:3])) == 3
    assert texts[3:] == texts[:3]
    assert all("your sleep" in text for text in texts)


def test_generate_reply_eliza_matches_every_message(eliza_engine, run_dialogue):
    messages = ["Hello", "I'm sad", "I want to die", "Why?", "天気", "..."]
    expected = ["greeting", "state", "crisis", "question", "anything_else", "anything_else"]
    assert get_matched_intents(eliza_engine, run_dialogue, *messages) == expected


def test_generate_reply_custom_reflections_and_cancel_rule(load_rules, run_dialogue):
    engine = load_rules("""
        reflections: {mein: dein, dein: mein}
        cancel: {patterns: abbrechen, reply: Gut.}
        intents:
          suche:
            patterns: ich suche
            slots: {was: Was denn?}
            reply: Du suchst {was|reflect}.
    """)
    assert run_dialogue(engine, "Ich suche", "Mein Buch, my")[-1].text == "Du suchst dein Buch, my."
    assert run_dialogue(engine, "Ich suche", "Abbrechen!")[-1].text == "Gut."
