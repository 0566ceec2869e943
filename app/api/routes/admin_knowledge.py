"""Admin routes for the knowledge base: documents, passages, approved answers, and a search."""

from fastapi import APIRouter, Depends, UploadFile
from fastapi.sse import EventSourceResponse

from app.analytics import knowledge_usage
from app.analytics.knowledge_usage import Usage, UsageOrder
from app.api.auth import require_admin
from app.api.dependencies import AppServices, Pagination
from app.api.progress_stream import stream_progress
from app.api.schemas.admin_knowledge import (
    AddedDocumentOut,
    AnswerIn,
    AnswerList,
    AnswerOut,
    AnswerPatch,
    CandidateOut,
    DocumentList,
    DocumentOut,
    KnowledgeSearchIn,
    KnowledgeSearchOut,
    ListedAnswerOut,
    ListedDocumentOut,
    ListedPassageOut,
    PassageList,
    PassageOut,
    PassagePatch,
)
from app.api.search_parameters import INDEXING_SECONDS, SearchQuery
from app.api.services import Services
from app.api.streaming import STREAMING_RESPONSES
from app.chat.explanation import explain_reply
from app.data_io.importer import ProgressCallback
from app.errors import NotFoundError, RequestError
from app.knowledge.ingestion import add_documents
from app.knowledge.parsers.types import DocumentError
from app.knowledge.reading import read_document
from app.store import (
    knowledge_answers,
    knowledge_documents,
    knowledge_listing,
    knowledge_passages,
    live_settings,
    search,
)
from app.store.tables import KnowledgeItem, KnowledgeItemKind
from app.text_fields import Id

router = APIRouter(prefix="/v1/admin", tags=["admin"], dependencies=[Depends(require_admin)])

_MAX_CANDIDATES = 10


@router.post("/documents", response_model=AddedDocumentOut, responses=STREAMING_RESPONSES)
def add_document(
    file: UploadFile, services: AppServices, stream: bool = False
) -> AddedDocumentOut | EventSourceResponse:
    """Add a document or a sheet, or update the one with the same file name.

    With `stream`, the response is `progress` events and then a `done` event with the document.
    """
    name = file.filename or ""
    try:
        document = read_document(services.database, name, file.file.read())
    except DocumentError as error:
        raise RequestError(f"file: {name} was not added. {error}", "file") from error

    def store_document(on_progress: ProgressCallback) -> AddedDocumentOut:
        (result,) = add_documents(services.database, services.settings, [document], on_progress)
        services.knowledge.refresh()  # so that the admin waits for the load, and no user does
        fields = DocumentOut.model_validate(result.document).model_dump()
        return AddedDocumentOut(**fields, outcome=result.outcome)

    if stream:
        return stream_progress(store_document)
    return store_document(lambda stage, fraction: None)


@router.get("/documents")
def list_documents(
    services: AppServices,
    page: Pagination,
    search_text: SearchQuery = "",
    sort: UsageOrder | None = None,
) -> DocumentList:
    """List the documents and sheets, by name unless `sort` is given."""
    search.index_pending_replies(services.database, INDEXING_SECONDS)
    with services.database.snapshot() as session:
        documents = knowledge_listing.search_documents(session, search_text)
        usage = knowledge_usage.count_document_usage(session)
    knowledge_usage.sort_by_usage(documents, sort, lambda document: usage[document.number])
    rows = [
        ListedDocumentOut(**dict(DocumentOut.model_validate(row)), usage=usage[row.number])
        for row in documents[page.offset : page.offset + page.limit]
    ]
    return DocumentList(data=rows, total=len(documents))


@router.delete("/documents/{id}", status_code=204)
def delete_document(id: str, services: AppServices) -> None:
    if not knowledge_documents.delete_documents(services.database, [id]):
        raise NotFoundError("id names no document.", "id")


@router.post("/answers")
def add_answer(body: AnswerIn, services: AppServices) -> AnswerOut:
    with services.database.write() as session:
        answer = knowledge_answers.add_answer(session, body.questions, body.answer)
    services.knowledge.refresh()
    return AnswerOut.from_item(answer, None)


@router.get("/answers")
def list_answers(
    services: AppServices,
    page: Pagination,
    search_text: SearchQuery = "",
    sort: UsageOrder | None = None,
    document_id: Id | None = None,
) -> AnswerList:
    """List the approved answers, the newest first unless `sort` is given."""
    rows, total = _list_items(services, "answer", page, search_text, sort, document_id)
    answers = [
        ListedAnswerOut(**dict(AnswerOut.from_item(item, sheet_name)), usage=usage)
        for item, sheet_name, usage in rows
    ]
    return AnswerList(data=answers, total=total)


@router.patch("/answers/{id}")
def update_answer(id: str, body: AnswerPatch, services: AppServices) -> AnswerOut:
    """An edit of a sheet's answer lasts until the sheet is added again."""
    with services.database.write() as session:
        answer = knowledge_answers.update_answer(
            session, id, questions=body.questions, text=body.answer
        )
        return AnswerOut.from_item(answer, knowledge_answers.find_sheet_name(session, answer))


@router.delete("/answers/{id}", status_code=204)
def delete_answer(id: str, services: AppServices) -> None:
    with services.database.write() as session:
        knowledge_answers.remove_answer(session, id)


@router.get("/passages")
def list_passages(
    services: AppServices,
    page: Pagination,
    search_text: SearchQuery = "",
    sort: UsageOrder | None = None,
    document_id: Id | None = None,
) -> PassageList:
    """List the passages, in their documents' order unless `sort` is given."""
    rows, total = _list_items(services, "passage", page, search_text, sort, document_id)
    passages = [
        ListedPassageOut(**dict(PassageOut.from_item(item, document_name)), usage=usage)
        for item, document_name, usage in rows
    ]
    return PassageList(data=passages, total=total)


@router.patch("/passages/{id}")
def update_passage(id: str, body: PassagePatch, services: AppServices) -> PassageOut:
    """The edit lasts until the document is added again."""
    with services.database.write() as session:
        passage, document_name = knowledge_passages.update_passage(session, id, body.text)
    services.knowledge.refresh()
    return PassageOut.from_item(passage, document_name)


@router.delete("/passages/{id}", status_code=204)
def delete_passage(id: str, services: AppServices) -> None:
    with services.database.write() as session:
        knowledge_passages.remove_passage(session, id)


@router.post("/knowledge/search")
def search_knowledge(body: KnowledgeSearchIn, services: AppServices) -> KnowledgeSearchOut:
    """Show what the live version would reply at temperature 0, and why. Nothing is logged."""
    knowledge = services.knowledge.refresh()
    settings = live_settings.load_live_settings(services.database, services.settings)
    live_version = services.version_manager.live_version
    explanation = explain_reply(knowledge, body.question, live_version, settings)
    selection = explanation.selection
    candidates = selection.candidates[:_MAX_CANDIDATES] if selection else ()
    with services.database.read() as session:
        kinds = knowledge_listing.get_item_kinds(session, [row.item_id for row in candidates])
    rows = [
        CandidateOut.from_candidate(
            candidate,
            kinds.get(candidate.item_id, candidate.kind),
            knowledge.get_citation(candidate.item_id),
            is_chosen=selection is not None and candidate == selection.choice,
        )
        for candidate in candidates
    ]
    plan = explanation.plan
    reply = None if plan.is_generated else plan.text
    return KnowledgeSearchOut(source=plan.source, reply=reply, candidates=rows)


def _list_items(
    services: Services,
    kind: KnowledgeItemKind,
    page: Pagination,
    search_text: str,
    sort: UsageOrder | None,
    document_id: str | None,
) -> tuple[list[tuple[KnowledgeItem, str | None, Usage]], int]:
    """Return a page of items with their documents' names and their usage, and the total."""
    search.index_pending_replies(services.database, INDEXING_SECONDS)
    with services.database.snapshot() as session:
        keys = knowledge_listing.search_items(session, kind, search_text, document_id)
        if kind == "answer":
            keys.reverse()
        usage = knowledge_usage.count_item_usage(session)
        knowledge_usage.sort_by_usage(keys, sort, lambda key: usage[key.id])
        rows = knowledge_listing.load_items(session, keys[page.offset : page.offset + page.limit])
    return [(item, document_name, usage[item.id]) for item, document_name in rows], len(keys)
