"""A correction becomes an approved answer on the next request, and is removed as fast."""

import json

import pytest
from sqlalchemy import delete
from typer.testing import CliRunner

from app.cli.main import cli
from app.store import erasure, knowledge_answers
from app.store.columns import get_current_time
from app.store.tables import KnowledgeItem, Reply
from rapport_client import Admin

QUESTION = "What is my phone number?"
CORRECTION = "Your number is 555-0142."


@pytest.fixture
def service(start_service, database_url):
    return start_service(database_url=database_url, max_reply_tokens=1)


def submit_correction(service, correction=CORRECTION, *, user="ann", **chat_fields):
    """Return the fields of the rating, and its id."""
    reply = service.send_chat(**{"message": QUESTION, "user": user, **chat_fields})
    fields = {"reply_id": reply["id"], "user": user, "score": -1, "correction": correction}
    return fields, service.send_rating(**fields)["id"]


def post_admin(service, path, **fields):
    return service.admin.post(f"/v1/admin/{path}", json=fields or None).raise_for_status().json()


def list_corrections(service, review):
    response = service.admin.get("/v1/admin/corrections", params={"review": review})
    return response.raise_for_status().json()["data"]


def find_answer(service, question=QUESTION):
    """Return the text that the search index of `service` has for exactly `question`."""
    answer = service.services.knowledge.refresh().search_index.find_exact_answer(question)
    return answer and answer.text


def delete_conversations(service, user):
    for conversation in service.admin.get(f"/v1/conversations?user={user}").json()["data"]:
        url = f"/v1/conversations/{conversation['id']}?user={user}"
        service.admin.delete(url).raise_for_status()


def expire_conversations(service):
    erasure.delete_expired_batch(service.services.database, get_current_time(), keep_rated=False)


def run_cli(data_directory, *arguments, **variables):
    variables["RAPPORT_DATA_DIR"] = str(data_directory)
    result = CliRunner().invoke(cli, list(map(str, arguments)), None, variables, False)
    assert result.exit_code == 0, result.output
    return result.output


REVOCATIONS = {
    "refuse": lambda service, fields, id: post_admin(service, f"corrections/{id}/refuse"),
    "edit": lambda service, fields, id: service.send_rating(**fields | {"correction": "Other."}),
    "clear": lambda service, fields, id: service.send_rating(**fields | {"correction": None}),
    "withdraw": lambda service, fields, id: service.http.delete(
        f"/v1/ratings/{fields['reply_id']}?user=ann"
    ),
    "delete": lambda service, fields, id: delete_conversations(service, "ann"),
    "block": lambda service, *_: post_admin(service, "raters", user="ann", standing="blocked"),
    "erase": lambda service, *_: post_admin(service, "erasures", user="ann"),
}


@pytest.mark.slow
def test_approve_serves_until_revoked_on_every_replica(service, start_service, database_url):
    replica = start_service(database_url=database_url)
    service.send_chat(user="bob")
    for name, revoke in REVOCATIONS.items():
        post_admin(service, "raters", user="ann", standing="ordinary")
        fields, rating_id = submit_correction(service)
        assert find_answer(replica) is None, name
        approval = post_admin(service, f"corrections/{rating_id}/approve")
        assert (approval["question"], approval["needs_question"]) == (QUESTION, False)
        assert find_answer(replica) == CORRECTION, name
        revoke(service, fields, rating_id)
        assert find_answer(replica) is None, name


def test_chat_serves_sole_users_correction_until_second_user(service, start_service, database_url):
    replica = start_service(database_url=database_url, max_reply_tokens=1)
    submit_correction(service)
    reply = replica.send_chat(QUESTION, user="ann")
    assert (reply["reply"], reply["source"]) == (CORRECTION, "answer")
    assert QUESTION not in json.dumps(reply["citations"])
    assert replica.send_chat("Zebras yodel loudly", user="ann")["source"] == "generated"
    for server in (replica, service):
        assert server.send_chat(QUESTION, user="bob")["source"] == "generated"
    (correction,) = list_corrections(service, "pending")
    post_admin(service, f"corrections/{correction['id']}/approve")
    assert replica.send_chat(QUESTION, user="bob")["reply"] == CORRECTION


def test_chat_serves_correction_of_an_approved_answer(service):
    post_admin(service, "answers", questions=[QUESTION], answer="Unknown.")
    fields, _ = submit_correction(service)
    assert service.get_logged_reply(fields["reply_id"]).text == "Unknown."
    assert service.send_chat(QUESTION, user="ann")["reply"] == CORRECTION


def test_upsert_rating_keeps_answer_and_question_after_score_change(service):
    fields, rating_id = submit_correction(service)
    approval = post_admin(service, f"corrections/{rating_id}/approve", question="Ann's number?")
    revision_id = service.send_rating(**fields | {"score": 0})["id"]
    (correction,) = list_corrections(service, "approved")
    assert (correction["id"], correction["answer_id"]) == (revision_id, approval["answer_id"])
    post_admin(service, f"corrections/{revision_id}/refuse")
    post_admin(service, f"corrections/{revision_id}/approve")
    assert (find_answer(service, "Ann's number?"), find_answer(service)) == (CORRECTION, None)


def test_set_rater_status_serves_unreviewed_corrections_while_trusted(service):
    service.send_chat(user="bob")
    questions = ["Approved?", "Refused?", "Pending?", "Later?"]
    rating_ids = [submit_correction(service, message=message)[1] for message in questions[:3]]
    post_admin(service, f"corrections/{rating_ids[0]}/approve")
    post_admin(service, f"corrections/{rating_ids[1]}/refuse")
    submit_correction(service, user="bob")
    post_admin(service, "raters", user="ann", standing="trusted")
    submit_correction(service, message="Later?")

    def list_answered():
        return [question for question in [*questions, QUESTION] if find_answer(service, question)]

    assert list_answered() == ["Approved?", "Pending?", "Later?"]
    post_admin(service, "raters", user="ann", standing="ordinary")
    assert list_answered() == ["Approved?"]


@pytest.mark.parametrize("review", ["approve", "trust"])
def test_register_user_keeps_reviewed_answer(service, review):
    _, rating_id = submit_correction(service)
    if review == "approve":
        post_admin(service, f"corrections/{rating_id}/approve")
    else:
        post_admin(service, "raters", user="ann", standing="trusted")
    service.send_chat(user="bob")
    assert find_answer(service) == CORRECTION


@pytest.mark.parametrize("removal", ["deletion", "retention", "erasure"])
def test_sync_answers_counts_a_removed_user_who_only_chatted(service, removal):
    service.send_chat(user="bob", learn=False)
    if removal == "deletion":
        delete_conversations(service, "bob")
    elif removal == "retention":
        expire_conversations(service)
    else:
        post_admin(service, "erasures", user="bob")
    assert service.count_rows(Reply) == 0
    submit_correction(service)
    assert find_answer(service) is None


def test_sync_answers_counts_a_user_who_only_rated(service):
    reply_id = service.send_chat(QUESTION)["id"]
    service.send_rating(reply_id=reply_id, user="bob", score=-1, correction=CORRECTION)
    assert find_answer(service) is None


def test_sync_answers_ends_sole_user_trust_after_a_keyed_chat(service, start_service, database_url):
    submit_correction(service)
    assert find_answer(service) == CORRECTION
    settings = {"database_url": database_url, "data_dir": service.services.settings.data_dir}
    keyed = start_service(**settings, api_key="a-shared-api-key-0123456789", max_reply_tokens=1)
    keyed.admin.post("/v1/chat", json={"message": "hi", "user": "ann"}).raise_for_status()
    assert find_answer(service) is None
    submit_correction(service)
    assert find_answer(service) is None


def test_approve_never_serves_learn_false_exchange(service):
    _, rating_id = submit_correction(service, learn=False)
    approval = post_admin(service, f"corrections/{rating_id}/approve", question=QUESTION)
    assert not (approval["trainable"] or approval["needs_question"] or approval["answer_id"])
    assert service.count_rows(KnowledgeItem) == 0


@pytest.mark.parametrize("context", ["follow-up", "system prompt"])
def test_approve_waits_for_standalone_question(service, context):
    if context == "follow-up":
        conversation_id = service.send_chat("Who am I?", user="ann")["conversation_id"]
        _, rating_id = submit_correction(service, conversation_id=conversation_id)
    else:
        messages = [{"role": "system", "content": "Be Ann."}, {"role": "user", "content": QUESTION}]
        reply_id = service.send_completion(messages=messages)["id"]
        rating_id = service.send_rating(reply_id=reply_id, score=-1, correction=CORRECTION)["id"]
    with Admin(service.url, service.services.admin_key, trust_env=False) as admin:
        assert admin.corrections()[0]["needs_question"]
        approval = admin.approve(rating_id)
        assert (approval["needs_question"], approval["answer_id"]) == (True, None)
        assert admin.corrections("needs_question") == [approval]
        assert service.count_rows(KnowledgeItem) == 0
        assert not admin.approve(rating_id, question=" Ann's number? ")["needs_question"]
        assert admin.corrections("needs_question") == []
    assert (find_answer(service, "Ann's number?"), find_answer(service)) == (CORRECTION, None)


def test_approve_rejects_blank_question(start_service):
    service = start_service(max_reply_tokens=1)
    _, rating_id = submit_correction(service)
    url = f"/v1/admin/corrections/{rating_id}/approve"
    response = service.admin.post(url, json={"question": " "})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "question")
    assert list_corrections(service, "approved") == []


def test_approve_newer_correction_wins_in_any_order(service):
    service.send_chat(user="bob")
    _, older_id = submit_correction(service, "Older.")
    _, newer_id = submit_correction(service, "Newer.", message=QUESTION.lower())
    for rating_id in (newer_id, older_id):
        post_admin(service, f"corrections/{rating_id}/approve")
        assert find_answer(service) == "Newer."
    post_admin(service, f"corrections/{newer_id}/refuse")
    assert find_answer(service) == "Older."


@pytest.mark.parametrize("revocation", ["block", "erase"])
def test_delete_expired_batch_keeps_approved_answer_within_reach(service, revocation):
    _, rating_id = submit_correction(service)
    submit_correction(service, message="Unreviewed?")
    post_admin(service, f"corrections/{rating_id}/approve")
    expire_conversations(service)
    assert service.count_rows(Reply) == 0
    assert (find_answer(service), find_answer(service, "Unreviewed?")) == (CORRECTION, None)
    REVOCATIONS[revocation](service)
    assert service.count_rows(KnowledgeItem) == 0


def test_open_store_serves_earlier_approvals_and_respects_edits(service, start_service):
    """An upgraded store has approved ratings, and no answers for them."""
    questions = ["Upgraded?", "Edited?", "Removed?"]
    rating_ids = [submit_correction(service, message=message)[1] for message in questions]
    upgraded_id, edited_id, removed_id = (
        post_admin(service, f"corrections/{rating_id}/approve")["answer_id"]
        for rating_id in rating_ids
    )
    with service.services.database.write() as session:
        session.execute(delete(KnowledgeItem).where(KnowledgeItem.id == upgraded_id))
        knowledge_answers.update_answer(session, edited_id, text="Edited.")
        knowledge_answers.remove_answer(session, removed_id)
    settings = service.services.settings
    restarted = start_service(database_url=settings.database_url, data_dir=settings.data_dir)
    answers = [find_answer(restarted, question) for question in questions]
    assert answers == [CORRECTION, "Edited.", None]


def test_import_serves_approved_corrections_until_undone(service, database_url, tmp_path):
    def build_record(question, review, earlier_messages=()):
        rating = {"user": "ann", "score": -1, "correction": CORRECTION, "review": review}
        messages = [*earlier_messages, {"role": "user", "content": question}]
        reply = {"id": question, "user": "ann", "messages": messages, "text": "No idea."}
        return {"type": "reply", **reply, "ratings": [rating]}

    earlier_messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hi"}]
    records = [
        build_record(QUESTION, "approved"),
        build_record("Pending?", "pending"),
        build_record("And mine?", "approved", earlier_messages),
        build_record("And hers?", "approved", earlier_messages),
    ]
    records[-1]["ratings"][0]["question"] = "Ann's number?"
    path = tmp_path / "export.jsonl"
    path.write_text("\n".join(map(json.dumps, records)))
    store = service.services.settings.data_dir
    run_cli(store, "import", path, RAPPORT_DATABASE_URL=database_url)
    assert find_answer(service) == find_answer(service, "Ann's number?") == CORRECTION
    assert service.count_rows(KnowledgeItem) == 2
    run_cli(store, "import", path, "--undo", RAPPORT_DATABASE_URL=database_url)
    assert service.count_rows(KnowledgeItem) == 0


def test_approve_command_asks_for_a_question(start_service):
    service = start_service(max_reply_tokens=1)
    conversation_id = service.send_chat("Who am I?", user="ann")["conversation_id"]
    _, rating_id = submit_correction(service, conversation_id=conversation_id)

    def run_command(*arguments):
        return run_cli(service.services.settings.data_dir, *arguments, RAPPORT_URL=service.url)

    assert run_command("corrections").count("--question") == 1
    assert "--question" in run_command("approve", rating_id)
    assert "--question" in run_command("corrections")
    assert "Ann's number?" in run_command("approve", rating_id, "--question", "Ann's number?")
    assert run_command("corrections") == "No correction is waiting for review.\n"
    assert find_answer(service, "Ann's number?") == CORRECTION
