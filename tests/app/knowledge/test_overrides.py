import numpy as np

from app.knowledge.index import KnowledgeIndex
from app.knowledge.overrides import AnswerOverrides
from app.settings import Settings
from app.store import knowledge_answers
from app.store.batch_writer import BatchWriter
from app.store.knowledge import ItemRow
from app.store.knowledge_documents import NewDocument, NewItem, replace_document


def test_refresh_overrides_sheet_questions_until_removal(database):
    index = KnowledgeIndex(database, Settings(reward_encoder="none"))

    def get_indexed_questions():
        return {item.text: item.questions for item in index.refresh().search_index.list_answers()}

    with database.write() as session:
        answer_id = knowledge_answers.add_answer(session, ["when", "where"], "New.").id
    index.refresh()
    items = [
        NewItem("answer", "At nine.", questions=["When?", "How late?"], id="a"),
        NewItem("answer", "Here.", questions=["Where?"], id="b"),
    ]
    replace_document(BatchWriter(database), NewDocument("faq.csv", "sheet", "FAQ", items))
    assert get_indexed_questions() == {"New.": ("when", "where"), "At nine.": ("How late?",)}
    with database.write() as session:
        knowledge_answers.remove_answer(session, answer_id)
    assert get_indexed_questions() == {"At nine.": ("When?", "How late?"), "Here.": ("Where?",)}


def test_update_index_drops_embeddings_of_overridden_questions():
    embeddings_by_id = {}

    class RecordingIndex:
        def upsert(self, item, embeddings):
            embeddings_by_id[item.id] = embeddings.ravel().tolist()

    overrides = AnswerOverrides()
    for item_id, questions in (("old", ["a", "b", "c"]), ("new", ["b"])):
        embeddings = np.arange(1 + len(questions), dtype="<f2").tobytes()
        fields = ("answer", "", "Text.", questions, None, None, "encoder", embeddings)
        overrides.stage_answer(ItemRow(0, "", None, item_id, *fields))
    overrides.update_index(RecordingIndex(), ["old", "new"])
    assert embeddings_by_id == {"old": [0, 1, 3], "new": [0, 1]}
