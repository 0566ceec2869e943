"""A service with a small sheet, whose topics the test updates itself."""

from app.worker.topics import TopicUpdater
from tests.support.service import Service

SHEET = b"""question,answer
What are your opening hours?,We open at nine.
Is there parking nearby?,Behind the bakery.
"""
REFUND_QUESTIONS = [
    "How do I get a refund for my order?",
    "How can I get a refund for my order?",
    "Can I get a refund for my order?",
]


class Inbox:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.admin = service.admin
        services = service.services
        self.updater = TopicUpdater(services.database, services.knowledge, services.settings)
        self.add_document("faq.csv", SHEET)

    def add_document(self, name, data):
        response = self.admin.post("/v1/admin/documents", files={"file": (name, data)})
        return response.raise_for_status().json()

    def get_json(self, path):
        return self.admin.get(f"/v1/admin/{path}").raise_for_status().json()

    def ask(self, message, user="ann", score=None, comment=None, **fields):
        reply = self.service.send_chat(message, user=user, temperature=0, **fields)
        if score is not None:
            self.service.send_rating(reply_id=reply["id"], user=user, score=score, comment=comment)
        return reply

    def get_reply_text(self, message):
        return self.ask(message, learn=False)["reply"]

    def list_topics(self):
        self.updater.update_topics()
        return self.get_json("topics")["data"]

    def find_answer_id(self, text):
        return next(row["id"] for row in self.get_json("answers")["data"] if row["answer"] == text)

    def add_fix(self, kind, questions, *, path="fixes", **fields):
        body = {"kind": kind, "questions": questions, **fields}
        response = self.admin.post(f"/v1/admin/{path}", json=body)
        assert response.is_success, response.text
        return response.json()

    def undo_fix(self, fix):
        self.admin.delete(f"/v1/admin/fixes/{fix['id']}").raise_for_status()

    def erase_user(self, user):
        self.admin.post("/v1/admin/erasures", json={"user": user}).raise_for_status()
