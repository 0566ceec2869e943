import csv
import json
from pathlib import Path

import pytest

from model.config import SelectorConfig
from model.policies.selector.encoders import (
    ENGLISH_ENCODER,
    MULTILINGUAL_ENCODER,
    choose_encoder_name,
    load_search_encoder,
)
from model.policies.selector.excerpts import MAX_PROSE_WORDS, extract_excerpts
from model.policies.selector.index import SearchIndex
from model.policies.selector.reranker import load_reranker
from model.policies.selector.types import Decision, Item
from tests.support.selector import ANSWERS, ask, build_index, get_choice_id

INPUTS = Path(__file__).parent / "inputs"
AMBIGUOUS_QUESTION = "How do I change my address?"
AMBIGUOUS_ANSWERS = [
    Item("home", "answer", "Call us.", questions=("How do I change my home address?",)),
    Item("mail", "answer", "See Settings.", questions=("How do I change my mail address?",)),
    *ANSWERS,
]
CARGO_QUESTION = "How much is it to hire a cargo bike?"


@pytest.fixture(scope="module", params=["none", pytest.param("default", marks=pytest.mark.slow)])
def models(request):
    if request.param == "none":
        return None, None
    return load_search_encoder(ENGLISH_ENCODER), load_reranker()


@pytest.fixture(scope="module")
def error_codes():
    with (INPUTS / "error-codes.csv").open() as file:
        return [
            Item(row["question"], "answer", row["answer"], questions=(row["question"],))
            for row in csv.DictReader(file)
        ]


@pytest.fixture(scope="module")
def shop(models):
    sections = (INPUTS / "table-and-steps.md").read_text().split("## ")[1:]
    pairs = [section.strip().split("\n\n", 1) for section in sections]
    return build_index([Item(title, "passage", text, title) for title, text in pairs], *models)


def test_select_sheet_question_always_gets_its_answer(error_codes):
    index = build_index(error_codes)
    for item in error_codes:
        selection = ask(index, item.questions[0].lower(), temperature=2.0)
        assert (selection.choice.text, selection.choice.probability) == (item.text, 1)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What does error E999 mean?", None),
        ("What does error 999 mean?", None),
        ("what does e-103 mean", "What does error E103 mean?"),
        ("I get error E102", "What does error E102 mean?"),
    ],
)
def test_select_matches_codes(models, error_codes, question, expected):
    assert get_choice_id(build_index(error_codes, *models), question) == expected


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Do you ship to Norway?", None),
        ("do you ship to norway", None),
        ("Do you ship parcels to Sweden?", "sweden"),
        ("How much is the 50 GB plan?", None),
        ("How much does the 20 GB plan cost?", "plan"),
    ],
)
def test_select_matches_names_and_numbers(models, question, expected):
    items = [
        Item("sweden", "answer", "Yes, in five days.", questions=("Do you ship to Sweden?",)),
        Item("plan", "answer", "It is $9.", questions=("How much is the 20 GB plan?",)),
    ]
    assert get_choice_id(build_index(items + ANSWERS, *models), question) == expected


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        (
            "What do I need to return an item?",
            "To return an item, you need the following:\n\n"
            "- the receipt\n- the original box\n- a photo ID",
        ),
        (
            "How much is shipping to Sweden?",
            "| Country | Days | Price in euros | Free above |\n| --- | --- | --- | --- |\n"
            "| Sweden | 5 | 34 | 180 |",
        ),
        (
            "How do I update the firmware?",
            "To update the bike's firmware, run these commands:\n\n"
            "```sh\n# stop the motor first\nbikectl stop\nbikectl flash latest\n```",
        ),
    ],
)
def test_select_keeps_block_structure(shop, question, expected):
    assert ask(shop, question).choice.text == expected


@pytest.mark.parametrize(
    "question",
    [
        "My order number is A123. What do I need to return an item?",
        "What do I need to return an item? Order ORD-2024-55821",
        "What do I need to return an item from order #48213?",
        "What do I need to return item ZX9938271?",
    ],
)
def test_select_ignores_order_number_that_no_passage_has(shop, question):
    assert get_choice_id(shop, question) == "Returns"


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("When was order A55821 shipped?", "A55821"),
        ("When was order A99999 shipped?", None),
        ("What does error 0x80070099 mean?", None),
        ("What does error E999 mean?", None),
    ],
)
def test_select_rejects_passage_about_another_record_or_code(models, question, expected):
    items = [
        Item("A55821", "passage", "Order A55821 was shipped on Monday."),
        Item("A55822", "passage", "Order A55822 was shipped on Friday."),
        Item("access", "passage", "Error 0x80070005 means that access is denied."),
    ]
    assert get_choice_id(build_index(items, *models), question) == expected


@pytest.mark.parametrize("question", ["My cat is sick", "How much is shipping to Japan?", "", "?"])
def test_select_declines_uncovered_question(shop, question):
    assert ask(shop, question).choice is None


@pytest.mark.parametrize(
    ("questions", "expected"),
    [
        ([CARGO_QUESTION, "And the deposit?"], "Cargo bike deposit"),
        (["How much is it to hire a tandem?", "And the deposit?"], "Tandem deposit"),
        ([CARGO_QUESTION, "What about a tandem?"], "Tandem hire"),
        (["Can I hire a tandem?", "and how much is that?"], "Tandem hire"),
        ([CARGO_QUESTION, "What do I need to return an item?"], "Returns"),
        ([CARGO_QUESTION, "And how do I update the firmware?"], "Updating the firmware"),
        ([CARGO_QUESTION, "And what about the weather?"], None),
    ],
)
def test_select_resolves_follow_up(shop, questions, expected):
    assert get_choice_id(shop, *questions) == expected


@pytest.mark.parametrize(
    ("follow_up", "expected"),
    [("What are the valid values?", "level"), ("What are the valid coupons?", "coupons")],
)
def test_select_short_question_keeps_subject_only_if_all_terms_match(follow_up, expected):
    items = [
        Item("mode", "passage", "The valid values are on and off.", "Sleep mode"),
        Item("level", "passage", "The valid values are 1 to 5.", "Assist level"),
        Item("coupons", "passage", "The valid coupons are listed online.", "Coupons"),
    ]
    assert get_choice_id(build_index(items), "What is the assist level?", follow_up) == expected


def test_select_explores_only_plausible_candidates():
    index = build_index(AMBIGUOUS_ANSWERS)
    selections = [ask(index, AMBIGUOUS_QUESTION, temperature=1.0, seed=seed) for seed in range(200)]
    first = selections[0]
    probabilities = {c.item_id: c.probability for c in first.candidates if c.probability}
    assert probabilities.keys() == {"home", "mail"}
    assert sum(probabilities.values()) + first.fallback_probability == pytest.approx(1)
    mail_count = sum(bool(s.choice) and s.choice.item_id == "mail" for s in selections)
    assert mail_count / 200 == pytest.approx(probabilities["mail"], abs=0.1)


@pytest.mark.parametrize(
    ("question", "temperature"), [(AMBIGUOUS_QUESTION, 0), ("opening hours", 1)]
)
def test_select_is_greedy_when_sure_or_at_temperature_zero(question, temperature):
    selection = ask(build_index(AMBIGUOUS_ANSWERS), question, temperature=temperature)
    probabilities = [c.probability for c in selection.candidates]
    assert max(*probabilities, selection.fallback_probability) == 1
    assert (selection.confidence >= SelectorConfig().sure_score) == bool(temperature)


def test_select_empty_index_declines():
    assert ask(SearchIndex(), "Hello?", temperature=1.0).fallback_probability == 1


def test_decision_json_round_trip(shop):
    decision = ask(shop, CARGO_QUESTION).to_decision()
    assert Decision.from_json(json.loads(json.dumps(decision.to_json()))) == decision


def test_upsert_scores_equal_a_fresh_index(models):
    index = build_index(ANSWERS, *models)
    for number in range(9):
        index.upsert(Item("edited", "answer", "Old.", questions=(f"bank card {number}", "card")))
    index.remove("edited")
    index.upsert(ANSWERS[1])
    expected = ask(build_index(ANSWERS, *models), "card").candidates
    scores = {c.item_id: c.score for c in ask(index, "card").candidates}
    assert scores == pytest.approx({c.item_id: c.score for c in expected}, abs=1e-3)


@pytest.mark.slow
def test_upsert_uses_stored_embeddings():
    encoder = load_search_encoder(ENGLISH_ENCODER)
    index = SearchIndex(encoder)
    [hours] = encoder.embed_items(ANSWERS[:1])
    index.upsert(ANSWERS[1], hours)
    assert ([q.vector for q in index.get_questions("lost")] == hours[1:]).all()
    with pytest.raises(ValueError, match="must have 2 rows, not 1"):
        index.upsert(ANSWERS[1], hours[:1])


def test_extract_excerpts_limits_prose():
    text = " ".join(f"Sentence {i} is about item{i} and nothing else." for i in range(40))
    excerpts = extract_excerpts(text + " Then" + " more" * 150, lambda part: "item17 " in part)
    assert "Sentence 17 is about item17 and nothing else." in excerpts[0].text
    assert max(len(excerpt.text.split()) for excerpt in excerpts) <= MAX_PROSE_WORDS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("What are the opening hours of the café?", ENGLISH_ENCODER),
        ("Wie kann ich mein Passwort ändern?", MULTILINGUAL_ENCODER),
        ("你们几点开门", MULTILINGUAL_ENCODER),
    ],
)
def test_choose_encoder_name_by_language(text, expected):
    assert choose_encoder_name([text, "E101"]) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", [ENGLISH_ENCODER, MULTILINGUAL_ENCODER, "intfloat/e5-small-v2"])
def test_select_is_calibrated_to_encoder(name):
    encoder = load_search_encoder(name)
    assert encoder.calibration == pytest.approx(encoder.measure_calibration(), abs=0.01)
    index = build_index(ANSWERS, encoder)
    assert get_choice_id(index, "My cat is sick") is None
    assert get_choice_id(index, "What time do you open?") == "hours"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "paraphrase", "unrelated"),
    [
        (
            [("Wann haben Sie geöffnet?", "Von 9 bis 17 Uhr."), ("Gibt es Parkplätze?", "Ja.")],
            "Um wie viel Uhr öffnen Sie?",
            "Meine Katze ist krank",
        ),
        (
            [("你们几点开门", "早上九点开门。"), ("有停车位吗", "有。")],
            "你们什么时候开门",
            "我的猫生病了",
        ),
    ],
)
def test_select_multilingual_sheet(rows, paraphrase, unrelated):
    items = [Item(question, "answer", answer, questions=(question,)) for question, answer in rows]
    index = build_index(items, load_search_encoder(MULTILINGUAL_ENCODER))
    assert get_choice_id(index, paraphrase) == rows[0][0]
    assert get_choice_id(index, unrelated) is None


@pytest.mark.parametrize("message", ["Who are you?", "no", "\U0001f44d"])
def test_select_message_without_terms_does_not_repeat_answer(message):
    assert get_choice_id(build_index(), "Is there parking nearby?", message) is None


def test_select_bare_question_keeps_subject():
    assert get_choice_id(build_index(), "Is there parking nearby?", "Where?") == "parking"


@pytest.mark.parametrize(
    ("stored", "other"),
    [
        ("Can I pay in $?", "Can I pay in €?"),
        ("What does > do?", "What does < do?"),
        ("दिन क्या है?", "दान क्या है?"),
    ],
)
def test_find_exact_answer_distinguishes_symbols_and_marks(stored, other):
    index = build_index([Item("stored", "answer", "Yes.", questions=(stored,))])
    assert index.find_exact_answer(stored.lower().rstrip("?")).id == "stored"
    assert index.find_exact_answer(other) is None


@pytest.mark.parametrize(
    ("stored", "question", "is_candidate"),
    [
        ("Wie lange dauert die Lieferung?", "Wie lange dauert der Versand?", True),
        ("Liefern Sie nach Schweden?", "Liefern Sie nach Norwegen?", False),
        ("Liefern Sie in die Schweiz?", "Liefern Sie in die Türkei?", False),
    ],
)
def test_search_answers_german_common_noun_is_no_name(stored, question, is_candidate):
    index = build_index([Item("stored", "answer", "Ja.", questions=(stored,))])
    assert bool(ask(index, question).candidates) == is_candidate
