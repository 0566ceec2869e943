// The dashboard's views, in the order of the navigation.

import { createCompareView } from "./compare.js";
import { createConversationsView } from "./conversations.js";
import { createCorrectionsView } from "./corrections.js";
import { createGetStartedView } from "./get-started.js";
import { createHandoffsView } from "./handoffs.js";
import { createImportView } from "./imports.js";
import { createKnowledgeView } from "./knowledge.js";
import { createRatersView } from "./raters.js";
import { createRatingsView } from "./ratings.js";
import { createReportView } from "./report.js";
import { createSettingsView } from "./settings.js";
import { createTopicsView } from "./topics.js";
import { createTrainingView } from "./training.js";

/**
 * A view is at `#name`. `create(params)` returns its elements, which include an h1. `icon` defaults
 * to `name`. `countKey` names the field of the status that is shown beside `title`.
 */
export const VIEWS = [
  { group: "", name: "report", title: "Report", create: createReportView },
  { group: "Inbox", name: "topics", title: "Topics", create: createTopicsView },
  {
    group: "Inbox",
    name: "corrections",
    title: "Corrections",
    create: createCorrectionsView,
    countKey: "pending_corrections",
  },
  {
    group: "Inbox",
    name: "handoffs",
    title: "Handoffs",
    create: createHandoffsView,
    countKey: "open_handoffs",
  },
  { group: "Content", name: "knowledge", title: "Knowledge", create: createKnowledgeView },
  {
    group: "Content",
    name: "conversations",
    title: "Conversations",
    create: createConversationsView,
  },
  {
    group: "Content",
    name: "ratings",
    title: "Ratings",
    create: createRatingsView,
    icon: "thumbUp",
  },
  { group: "Content", name: "import", title: "Import", create: createImportView, icon: "upload" },
  { group: "Learning", name: "training", title: "Training", create: createTrainingView },
  { group: "Learning", name: "compare", title: "Compare", create: createCompareView },
  { group: "Learning", name: "raters", title: "Raters", create: createRatersView },
  { group: "Setup", name: "start", title: "Get started", create: createGetStartedView },
  { group: "Setup", name: "settings", title: "Settings", create: createSettingsView },
];
