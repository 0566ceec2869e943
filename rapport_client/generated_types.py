# Generated from the OpenAPI schema by `make client-types`. Do not edit.

from typing import Any, Literal, TypedDict


class AddedDocument(TypedDict):
    id: str
    name: str
    kind: Literal["document", "sheet"]
    title: str
    item_count: int
    updated_at: str
    outcome: Literal["added", "updated", "unchanged"]


class ApprovedAnswer(TypedDict):
    id: str
    questions: list[str]
    answer: str
    document: str | None
    correction_id: int | None
    updated_at: str


class CandidateOut(TypedDict):
    id: str
    kind: Literal["answer", "passage", "link", "out_of_scope"]
    document: str | None
    title: str
    text: str
    full_text: str
    score: float
    features: dict[str, float]
    is_chosen: bool


class Change(TypedDict):
    action: Literal["promoted", "canary", "withdrawn", "rolled_back"]
    version: int
    reason: str
    created_at: str


class Check(TypedDict):
    name: str
    passed: bool
    detail: str


class Comparison(TypedDict):
    id: int
    first: str
    second: str


class FixOut(TypedDict):
    id: str
    kind: Literal["answer", "link", "out_of_scope"]
    questions: list[str]
    answer: str | None
    item_id: str | None
    is_live: bool
    caught_count: int
    created_at: str


class HandoffOut(TypedDict):
    id: str
    conversation_id: str
    status: Literal["waiting", "answered", "closed"]
    contact: str | None
    message: str | None
    created_at: str
    updated_at: str
    answered_at: str | None


class ImportOut(TypedDict):
    id: int
    file_name: str
    added_counts: dict[str, int] | None
    created_at: str
    undone_at: str | None


class ItemOut(TypedDict):
    id: str
    kind: Literal["answer", "passage"]
    document: str | None
    title: str
    text: str


class KnowledgeSearchOut(TypedDict):
    source: Literal[
        "rule",
        "moderation",
        "small_talk",
        "answer",
        "excerpt",
        "generated",
        "fallback",
        "human",
    ]
    reply: str | None
    candidates: list[CandidateOut]


class LiveOut(TypedDict):
    live_version: int


class PassageOut(TypedDict):
    id: str
    document: str | None
    title: str
    text: str
    page: int | None


class Rating(TypedDict):
    id: int
    reply_id: str | None
    conversation_id: str | None
    user: str
    score: float
    comment: str | None
    correction: str | None
    created_at: str


class RebuildCost(TypedDict):
    learned_from: int
    lost: int


class Round(TypedDict):
    id: int
    trigger: Literal["timer", "request", "rebuild"]
    state: Literal["queued", "running", "done", "failed"]
    stage: str | None
    progress: float | None
    seconds_left: int | None
    outcome: Literal["promoted", "canary", "held", "rejected", "skipped"] | None
    reason: str | None
    version: int | None
    checks: list[Check]
    created_at: str
    started_at: str | None
    finished_at: str | None


class Rule(TypedDict):
    intent: str
    slots: dict[str, str]
    complete: bool


class ScaleOut(TypedDict):
    column: str
    worst: float
    best: float


class SettingsOut(TypedDict):
    bot_name: str
    greeting: str | None
    suggested_questions: list[str]
    accent_color: str | None
    language: str
    translations: dict[str, dict[str, str]]
    system_prompt: str
    fallback_reply: str
    handoff_enabled: bool
    logo_url: str | None
    variables: dict[str, str]
    webhook_secret: str | None


class StandingChange(TypedDict):
    user: str
    standing: Literal["ordinary", "trusted", "blocked"]
    withdrawn: int
    versions: list[int]
    round: Round | None


class Status(TypedDict):
    live_version: int
    deployed_version: int
    canary_version: int | None
    paused: bool
    model: str
    replies: int
    ratings: int
    new_ratings: int
    pending_corrections: int
    open_handoffs: int
    replies_running: int
    replies_waiting: int
    learning: str
    failing_cases: list[str]
    last_round: Round | None
    last_change: Change | None
    problem: str | None


class TopicExampleOut(TypedDict):
    reply_id: str
    message: str


class TopicMessageOut(TypedDict):
    role: str
    content: str


class TrainingStep(TypedDict):
    step: int | None
    kl: float | None
    entropy: float | None
    clip_fraction: float | None
    mean_reward: float | None


class TranslationCatalogs(TypedDict):
    source_strings: list[str]
    shipped: dict[str, dict[str, str]]


class TrendPointOut(TypedDict):
    start: str
    question_count: int
    failure_count: int


class UndoOut(TypedDict):
    versions: list[int]
    round: Round | None


class Version(TypedDict):
    number: int
    parent: int | None
    anchor: int
    live: bool
    state: Literal["kept", "pinned", "tainted", "retired"]
    measures: dict[str, Any]
    training_config: dict[str, Any] | None
    seed: int | None
    created_at: str


class VisitorOut(TypedDict):
    user: str
    token: str


class Answer(TypedDict):
    finding: Literal["better", "worse", "unclear", "too_few"] | Literal["no_comparison"]
    sentence: str
    cautions: list[str]


class Flood(TypedDict):
    user: str
    ratings: int
    counted_as: float


class Citation(TypedDict):
    document: str | None
    title: str
    text: str
    url: str | None
    page: int | None


class ConversationMatch(TypedDict):
    conversation_id: str | None
    reply_id: str
    user: str
    message: str
    reply: str
    source: Literal[
        "rule",
        "moderation",
        "small_talk",
        "answer",
        "excerpt",
        "generated",
        "fallback",
        "human",
    ]
    up_count: int
    down_count: int
    reply_count: int
    created_at: str


class ConversationSummary(TypedDict):
    id: str
    title: str
    created_at: str
    updated_at: str


class HandoffTurn(TypedDict):
    id: str
    message: str
    reply: str | None
    source: (
        Literal[
            "rule",
            "moderation",
            "small_talk",
            "answer",
            "excerpt",
            "generated",
            "fallback",
            "human",
        ]
        | None
    )


class OutcomeBucket(TypedDict):
    question_count: int
    answered_count: int
    declined_count: int
    thumbs_down_count: int
    start: str


class OutcomeCounts(TypedDict):
    question_count: int
    answered_count: int
    declined_count: int
    thumbs_down_count: int


class RatedReply(TypedDict):
    id: int
    user: str
    score: float
    comment: str | None
    correction: str | None
    review: Literal["pending", "approved", "refused"] | None
    created_at: str
    whole_conversation: bool
    reply_id: str
    message: str
    reply: str
    source: Literal["served", "imported", "other_model"]
    version: int | None
    control: bool
    learn: bool
    superseded: bool


class Rater(TypedDict):
    user: str
    standing: Literal["ordinary", "trusted", "blocked"]
    agreement: float | None
    ratings: int


class TranscriptMessage(TypedDict):
    role: str
    content: str


class TranscriptRating(TypedDict):
    user: str
    score: float
    comment: str | None
    correction: str | None


class TranscriptTurn(TypedDict):
    reply_id: str
    message: str | None
    question: str
    reply: str
    source: (
        Literal[
            "rule",
            "moderation",
            "small_talk",
            "answer",
            "excerpt",
            "generated",
            "fallback",
            "human",
        ]
        | None
    )
    confidence: float | None
    citations: list[Citation]
    version: int | None
    learn: bool
    superseded: bool
    ratings: list[TranscriptRating]
    created_at: str


class Usage(TypedDict):
    use_count: int
    up_count: int
    down_count: int


class Counts(TypedDict):
    replies: int
    turns: int
    conversations: int
    frustration: int
    topic_changes: int
    repeated_questions: int
    classified: int
    abusive_messages: int
    abusive_replies: int
    conversations_up: int
    conversations_down: int


class Estimate(TypedDict):
    value: float
    low: float
    high: float


class VersionCounts(TypedDict):
    replies: int
    turns: int
    conversations: int
    frustration: int
    topic_changes: int
    repeated_questions: int
    classified: int
    abusive_messages: int
    abusive_replies: int
    conversations_up: int
    conversations_down: int
    version: int


class Side(TypedDict):
    up: int
    down: int
    neutral: int
    raters: int
    enough: bool
    approval: Estimate | None
    versions: list[int]
    control: bool
    name: str


class AdminHandoffOut(TypedDict):
    id: str
    conversation_id: str
    status: Literal["waiting", "answered", "closed"]
    contact: str | None
    message: str | None
    created_at: str
    updated_at: str
    answered_at: str | None
    user: str
    question: str
    turns: list[HandoffTurn]
    webhook_error: str | None
    webhook_due_at: str | None


class ChangeList(TypedDict):
    data: list[Change]


class ConversationList(TypedDict):
    data: list[ConversationSummary]


class ConversationPage(TypedDict):
    data: list[ConversationMatch]
    unsearched: int


class Correction(TypedDict):
    id: int
    user: str
    earlier_messages: list[TranscriptMessage]
    message: str
    reply: str
    comment: str | None
    correction: str
    review: Literal["pending", "approved", "refused"]
    trainable: bool
    question: str | None
    needs_question: bool
    answer_id: str | None
    created_at: str


class CreatedFixOut(TypedDict):
    caught_count: int
    is_lower_bound: bool
    examples: list[TopicExampleOut]
    near_misses: list[TopicExampleOut]
    id: str
    kind: Literal["answer", "link", "out_of_scope"]
    questions: list[str]
    answer: str | None
    item_id: str | None
    is_live: bool
    created_at: str


class Erasure(TypedDict):
    replies: int
    ratings: int
    versions: list[int]
    round: Round | None


class FixList(TypedDict):
    data: list[FixOut]


class FixPreviewOut(TypedDict):
    caught_count: int
    is_lower_bound: bool
    examples: list[TopicExampleOut]
    near_misses: list[TopicExampleOut]


class ImportList(TypedDict):
    data: list[ImportOut]


class ListedAnswerOut(TypedDict):
    id: str
    questions: list[str]
    answer: str
    document: str | None
    correction_id: int | None
    updated_at: str
    usage: Usage


class Document(TypedDict):
    id: str
    name: str
    kind: Literal["document", "sheet"]
    title: str
    item_count: int
    updated_at: str
    usage: Usage


class ListedPassageOut(TypedDict):
    id: str
    document: str | None
    title: str
    text: str
    page: int | None
    usage: Usage


class Outcomes(TypedDict):
    total: OutcomeCounts
    step_seconds: int
    over_time: list[OutcomeBucket]


class PassageList(TypedDict):
    data: list[ListedPassageOut]
    total: int


class RatedPage(TypedDict):
    data: list[RatedReply]
    total: int
    more_than_total: bool
    unsearched: int


class RaterList(TypedDict):
    data: list[Rater]


class Refusal(TypedDict):
    id: int
    user: str
    earlier_messages: list[TranscriptMessage]
    message: str
    reply: str
    comment: str | None
    correction: str
    review: Literal["pending", "approved", "refused"]
    trainable: bool
    question: str | None
    needs_question: bool
    answer_id: str | None
    created_at: str
    versions: list[int]
    round: Round | None


class Reply(TypedDict):
    id: str
    conversation_id: str
    version: int
    reply: str
    finish_reason: Literal["stop", "length", "cancelled"]
    rule: Rule | None
    passages: list[str]
    source: Literal[
        "rule",
        "moderation",
        "small_talk",
        "answer",
        "excerpt",
        "generated",
        "fallback",
        "human",
    ]
    confidence: float | None
    citations: list[Citation]


class RoundDetail(TypedDict):
    id: int
    trigger: Literal["timer", "request", "rebuild"]
    state: Literal["queued", "running", "done", "failed"]
    stage: str | None
    progress: float | None
    seconds_left: int | None
    outcome: Literal["promoted", "canary", "held", "rejected", "skipped"] | None
    reason: str | None
    version: int | None
    checks: list[Check]
    created_at: str
    started_at: str | None
    finished_at: str | None
    steps: list[TrainingStep]


class RoundList(TypedDict):
    data: list[Round]


class TopicConversationOut(TypedDict):
    reply_id: str
    conversation_id: str | None
    question: str
    messages: list[TopicMessageOut]
    reply: str
    source: (
        Literal[
            "rule",
            "moderation",
            "small_talk",
            "answer",
            "excerpt",
            "generated",
            "fallback",
            "human",
        ]
        | None
    )
    confidence: float | None
    score: float | None
    comments: list[str]
    is_open: bool
    created_at: str


class TopicDetailOut(TypedDict):
    id: int
    label: str
    gain: float
    question_count: int
    open_count: int
    fallback_count: int
    thumbs_down_count: int
    low_confidence_count: int
    frustration_count: int
    complaints: dict[str, int]
    trend: list[TrendPointOut]
    needs: Literal["answer", "link"]
    suggestion: ItemOut | None
    examples: list[TopicExampleOut]
    conversations: list[TopicConversationOut]


class TopicOut(TypedDict):
    id: int
    label: str
    gain: float
    question_count: int
    open_count: int
    fallback_count: int
    thumbs_down_count: int
    low_confidence_count: int
    frustration_count: int
    complaints: dict[str, int]
    trend: list[TrendPointOut]
    needs: Literal["answer", "link"]
    suggestion: ItemOut | None
    examples: list[TopicExampleOut]


class Transcript(TypedDict):
    conversation_id: str | None
    user: str
    earlier_messages: list[TranscriptMessage]
    turns: list[TranscriptTurn]
    omitted_count: int
    ratings: list[TranscriptRating]


class Turn(TypedDict):
    id: str
    message: str
    reply: str
    version: int
    finish_reason: Literal["stop", "length", "cancelled"]
    rule: Rule | None
    passages: list[str]
    source: (
        Literal[
            "rule",
            "moderation",
            "small_talk",
            "answer",
            "excerpt",
            "generated",
            "fallback",
            "human",
        ]
        | None
    )
    confidence: float | None
    citations: list[Citation]
    rating: Rating | None
    created_at: str


class VersionList(TypedDict):
    data: list[Version]


class Conduct(TypedDict):
    total: Counts
    by_version: list[VersionCounts]


class Figures(TypedDict):
    up: int
    down: int
    neutral: int
    raters: int
    enough: bool
    approval: Estimate | None
    conversations: int
    down_per_100: Estimate | None


class Step(TypedDict):
    start: str
    served: Figures
    control: Figures


class VersionFigures(TypedDict):
    up: int
    down: int
    neutral: int
    raters: int
    enough: bool
    approval: Estimate | None
    conversations: int
    down_per_100: Estimate | None
    version: int
    control: bool


class VoteTally(TypedDict):
    older: int
    newer: int
    older_wins: int
    newer_wins: int
    ties: int
    newer_share: Estimate | None


class Contrast(TypedDict):
    finding: Literal["better", "worse", "unclear", "too_few"]
    new: Side
    old: Side
    gain: Estimate | None


class AdminHandoffList(TypedDict):
    data: list[AdminHandoffOut]
    handoff_enabled: bool


class AnswerList(TypedDict):
    data: list[ListedAnswerOut]
    total: int


class Conversation(TypedDict):
    id: str
    title: str
    created_at: str
    updated_at: str
    turns: list[Turn]
    rating: Rating | None
    handoff: HandoffOut | None


class CorrectionList(TypedDict):
    data: list[Correction]


class DocumentList(TypedDict):
    data: list[Document]
    total: int


class TopicList(TypedDict):
    data: list[TopicOut]
    total: int
    question_count: int


class Vote(TypedDict):
    first_version: int
    second_version: int
    tally: VoteTally


class Contrasts(TypedDict):
    control: Contrast | None
    earliest: Contrast | None
    previous: Contrast | None


class Report(TypedDict):
    model: str
    live_version: int
    answer: Answer
    contrasts: Contrasts
    total: Figures
    step_seconds: int
    over_time: list[Step]
    by_version: list[VersionFigures]
    versions_left_out: int
    floods: list[Flood]
    conduct: Conduct
