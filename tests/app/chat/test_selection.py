"""Replies from the knowledge base, through the chat routes."""

import csv
from dataclasses import replace
from pathlib import Path

import pytest

from app.chat.selection import generates_from_passages
from app.knowledge.ingestion import add_file
from app.settings import Settings
from app.store import knowledge_answers
from model.policies.selector.encoders import ENGLISH_ENCODER
from model.policies.selector.types import Decision
from tests.support.service import parse_events, run_service

INPUTS_DIRECTORY = Path(__file__).parent / "inputs"
FALLBACK_REPLY = "Sorry, I don't have an answer to that."
SHEET = "question,answer\nHow do I get a refund?,Within 45 days.\nWhen do you open?,At ten.\n"
UNCOVERED_QUESTION = "Why do zebras yodel?"


def add_document(service, name, text):
    add_file(service.services.database, service.services.settings, name, text.encode())


def add_answer(service, question, text):
    with service.services.database.write() as session:
        knowledge_answers.add_answer(session, [question], text)


def stream_events(service, path, **fields):
    with service.http.stream("POST", path, json={"stream": True, **fields}) as response:
        return [data for _, data in parse_events(response)]


@pytest.fixture
def sheet_service(start_service):
    service = start_service()
    add_document(service, "faq.csv", SHEET)
    return service


@pytest.fixture(
    scope="module", params=["none", pytest.param(ENGLISH_ENCODER, marks=pytest.mark.slow)]
)
def shop_service(request, tmp_path_factory):
    """Has every file of `INPUTS_DIRECTORY`, with lexical search and with the default models."""
    settings = Settings(
        model="none",
        data_dir=tmp_path_factory.mktemp("data"),
        reward_encoder=request.param,
        abuse_model="none",
        moderation_encoder="none",
    )
    with run_service(settings) as service:
        for path in INPUTS_DIRECTORY.iterdir():
            add_document(service, path.name, path.read_text())
        yield service


def test_chat_sheet_question_gets_its_own_answer(shop_service):
    with (INPUTS_DIRECTORY / "error-codes.csv").open() as file:
        for row in csv.DictReader(file):
            response = shop_service.send_chat(row["question"], temperature=2)
            assert (response["reply"], response["source"]) == (row["answer"], "answer")


def test_chat_unknown_code_gets_fallback(shop_service):
    response = shop_service.send_chat("What does error E999 mean?")
    assert (response["reply"], response["source"]) == (FALLBACK_REPLY, "fallback")
    assert response["citations"] == response["passages"] == []


@pytest.mark.parametrize(
    ("question", "expected_text"),
    [
        ("Can I bring my dog into the shop?", "No, sorry. Only assistance animals are allowed."),
        ("Do you offer a student discount?", "Yes, 15% with a valid card."),
        ("Is there parking?", "Six spaces, behind the bakery next door."),
        ("Can I pay by cheque?", "Not since 2024."),
        ("What do I need to return an item?", "- the receipt\n- the original box\n- a photo ID"),
        (
            "How much is shipping to Sweden?",
            "| Price in euros | Free above |\n| --- | --- | --- | --- |\n| Sweden | 5 | 34 | 180 |",
        ),
        ("How do I update the firmware?", "# stop the motor first\nbikectl stop\nbikectl flash"),
        ("Hi, how much is it to hire a tandem?", "$40"),
    ],
)
def test_chat_document_question(shop_service, question, expected_text):
    assert expected_text in shop_service.send_chat(question)["reply"]


@pytest.mark.parametrize("interjections", [[], ["Thanks!"]])
def test_chat_follow_up_keeps_subject(shop_service, interjections):
    first = shop_service.send_chat("How much is it to hire a cargo bike?")
    assert first["reply"] == "Hiring a cargo bike costs $55 a day."
    for message in [*interjections, "And the deposit?"]:
        response = shop_service.send_chat(message, conversation_id=first["conversation_id"])
    assert (response["reply"], response["source"]) == (
        "The deposit for a cargo bike is $250.",
        "excerpt",
    )
    assert response["passages"] == ["Cargo bike deposit"]
    assert response["citations"][0]["document"] == "table-and-steps.md"


def test_chat_answer_fields_on_every_route(sheet_service):
    question = "How do I get my refund?"
    response = sheet_service.send_chat(question, max_tokens=1)
    assert (response["reply"], response["finish_reason"]) == ("Within 45 days.", "stop")
    expected = {name: response[name] for name in ("source", "confidence", "citations", "passages")}
    assert (expected["source"], expected["passages"]) == ("answer", ["How do I get a refund?"])
    assert 0.5 < expected["confidence"] <= 1
    (citation,) = expected["citations"]
    assert citation.keys() == {"document", "title", "text", "url", "page"}
    assert (citation["document"], citation["text"]) == ("faq.csv", "Within 45 days.")

    _, delta, done = stream_events(sheet_service, "/v1/chat", message=question)
    messages = [{"role": "user", "content": question}]
    chunks = stream_events(sheet_service, "/v1/chat/completions", messages=messages)
    assert delta["delta"] == chunks[1]["choices"][0]["delta"]["content"] == "Within 45 days."
    (turn,) = sheet_service.admin.get(f"/v1/conversations/{done['conversation_id']}").json()[
        "turns"
    ]
    for body in (done, chunks[0], turn, sheet_service.send_completion(question)):
        assert {name: body[name] for name in expected} == expected


def test_completions_fixed_reply_has_logprobs_on_request(sheet_service):
    (choice,) = sheet_service.send_completion("When do you open?", logprobs=True)["choices"]
    entries = choice["logprobs"]["content"]
    assert "".join(entry["token"] for entry in entries).startswith("At ten.")
    assert {entry["logprob"] for entry in entries} == {0}


def test_chat_logs_decision_only_if_learnable(sheet_service):
    row = sheet_service.get_logged_reply(sheet_service.send_chat("How do I get my refund?")["id"])
    decision = Decision.from_json(row.decision)
    assert (decision.query, decision.choice_index) == ("How do I get my refund?", 0)
    assert (row.learn, row.prompt_ids, row.token_ids) == (True, [], [])

    private = sheet_service.send_chat("How do I get my refund?", learn=False)
    follow_up = sheet_service.send_chat("And when?", conversation_id=private["conversation_id"])
    for response in (private, follow_up):
        row = sheet_service.get_logged_reply(response["id"])
        assert (row.learn, row.decision) == (False, None)


def test_chat_explores_only_if_learnable_and_sampled(start_service):
    service = start_service(model="none")
    sheet = "question,answer\nHow do I return a red bike?,A.\nHow do I return a tan bike?,B.\n"
    add_document(service, "faq.csv", sheet)

    def collect_replies(**fields):
        question = "How do I return a bike?"
        return {service.send_chat(question, seed=seed, **fields)["reply"] for seed in range(8)}

    assert len(collect_replies()) > 1
    assert len(collect_replies(temperature=0) | collect_replies(learn=False)) == 1


@pytest.mark.parametrize("message", ["Hi", "When do you open?", UNCOVERED_QUESTION])
def test_chat_stays_trainable_after_fixed_reply(sheet_service, message):
    conversation_id = sheet_service.send_chat(message)["conversation_id"]
    response = sheet_service.send_chat(conversation_id=conversation_id, knowledge=False)
    row = sheet_service.get_logged_reply(response["id"])
    assert (row.source, row.learn) == ("generated", True)


def test_chat_declines_once_document_is_added(start_service):
    service = start_service(fallback_reply="No idea.")
    add_answer(service, "Is my order for Ann Lee late?", "It ships today.")
    response = service.send_chat("Is my order for Ann Lee late?")
    assert response["reply"] == "It ships today."
    assert "Ann Lee" not in str(response)
    assert service.send_chat(UNCOVERED_QUESTION)["source"] == "generated"
    assert service.send_chat("Hi")["source"] == "generated"
    add_document(service, "faq.csv", SHEET)
    assert service.send_chat(UNCOVERED_QUESTION)["reply"] == "No idea."


def test_chat_knowledge_only_overrides_default(start_service):
    assert start_service(knowledge_only=True).send_chat(UNCOVERED_QUESTION)["source"] == "fallback"
    service = start_service(knowledge_only=False)
    add_document(service, "faq.csv", SHEET)
    assert service.send_chat(UNCOVERED_QUESTION)["source"] == "generated"
    assert service.send_chat("When do you open?")["source"] == "answer"


def test_completions_exempt_requests_are_generated(sheet_service):
    def get_source(message, **headers):
        body = {"messages": [{"role": "user", "content": message}]}
        response = sheet_service.http.post("/v1/chat/completions", json=body, headers=headers)
        return response.json()["source"]

    task_prompt = "### Task: write a title <chat_history>"
    assert get_source("When do you open?", **{"X-Rapport-Task": "title"}) == "generated"
    assert get_source(task_prompt) == "generated"
    assert get_source(task_prompt, **{"X-Rapport-Task": ""}) == "fallback"
    response = sheet_service.send_completion("When do you open?", knowledge=False)
    assert (response["source"], response["confidence"]) == ("generated", None)


def test_chat_visitor_cannot_turn_off_knowledge(start_service):
    service = start_service(model="none", public=True)
    response = service.http.post("/v1/chat", json={"message": "Hi", "knowledge": False})
    assert (response.status_code, response.json()["error"]["param"]) == (403, "knowledge")


def test_chat_small_talk_prefers_approved_answer(sheet_service):
    response = sheet_service.send_chat("Hey!")
    assert (response["reply"], response["source"]) == ("Hello! How can I help?", "small_talk")
    assert not sheet_service.get_logged_reply(response["id"]).learn
    assert sheet_service.send_chat("Hi, how do I get a refund?")["reply"] == "Within 45 days."
    add_document(sheet_service, "faq.csv", f"{SHEET}Hello,Welcome to the shop.\n")
    assert sheet_service.send_chat("Hey!")["reply"] == "Welcome to the shop."
    assert sheet_service.send_chat("Thank you")["source"] == "small_talk"


def test_chat_without_generator(start_service):
    service = start_service(model="none", knowledge_only=False, answer_mode="generate")
    assert service.send_chat(UNCOVERED_QUESTION)["reply"] == FALLBACK_REPLY
    add_document(service, "hire.md", "# Tandem hire\n\nHiring a tandem costs $40 a day.")
    assert service.send_chat("What does tandem hire cost?")["source"] == "excerpt"
    response = service.send_completion(knowledge=False, n=2, logprobs=True, logit_bias={"5": 1})
    assert [choice["message"]["content"] for choice in response["choices"]] == [FALLBACK_REPLY] * 2
    assert (service.get_status()["model"], service.get_status()["problem"]) == ("none", None)


def test_generates_from_passages_auto_depends_on_model_size(service):
    small_policy = service.services.policy
    large_policy = replace(small_policy, parameter_count=8_000_000_000)
    assert small_policy.parameter_count > 0
    assert not generates_from_passages(small_policy, Settings())
    assert generates_from_passages(large_policy, Settings())
    assert not generates_from_passages(large_policy, Settings(answer_mode="excerpt"))
