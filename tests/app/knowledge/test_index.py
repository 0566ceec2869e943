import pytest

from app.knowledge.index import KnowledgeIndex
from app.settings import Settings
from app.store import knowledge_answers
from app.store.batch_writer import BatchWriter
from app.store.knowledge import Citation
from app.store.knowledge_documents import NewDocument, NewItem, replace_document


@pytest.fixture
def index(database):
    return KnowledgeIndex(database, Settings(reward_encoder="none"))


def test_refresh_follows_standalone_answer(database, index):
    assert index.refresh().is_empty
    with database.write() as session:
        answer_id = knowledge_answers.add_answer(session, ["When?"], "At nine.").id
    assert index.refresh().get_citation(answer_id) == Citation(None, "", "At nine.", None, None)
    assert not index.refresh().has_documents
    with database.write() as session:
        knowledge_answers.update_answer(session, answer_id, text="At ten.")
        knowledge_answers.add_answer(session, ["Where?"], "Here.")
    assert index.refresh().search_index.find_exact_answer("When?").text == "At ten."
    with database.write() as session:
        knowledge_answers.remove_answer(session, answer_id)
    assert index.refresh().search_index.find_exact_answer("When?") is None


def test_refresh_follows_replaced_document(database, index):
    for item_ids in ("ab", "bc"):
        items = [NewItem("passage", f"Text {i}.", page=2, id=i) for i in item_ids]
        replace_document(BatchWriter(database), NewDocument("a.pdf", "document", "Guide", items))
        knowledge = index.refresh()
        assert knowledge.search_index.item_ids == set(item_ids)
        assert knowledge.get_citation("b") == Citation("a.pdf", "Guide", "Text b.", None, 2)
        assert knowledge.has_documents
