// The card of one decision: what will run, why a person is asked, and the possible answers.

import { parse, path, post } from "../lib/api.js";
import { h, keyed } from "../lib/dom.js";
import { humanize } from "../lib/format.js";
import { dialog, field, form } from "../lib/forms.js";
import { badge, notice, timeAgo } from "../lib/components.js";
import { currentRoute, link } from "../lib/router.js";
import { code, isRecord, escapeInvisible } from "../lib/values.js";

const KINDS = {
  approval: {
    title: ({ tool }) => ["A call of ", h("code", tool), " waits for approval"],
    call: "What will run",
  },
  unknown_outcome: {
    title: ({ tool }) => ["Did the call of ", h("code", tool), " happen?"],
    call: "What was called",
  },
  question: { title: ({ agent }) => `${agent ?? "The run"} has a question` },
  version: { title: () => "The code that this run began on cannot be served" },
  paused: { title: () => "This run is paused" },
};
const LABELS = {
  happened: "It happened",
  retry: "Run it again",
  continue: "Continue on the current code",
  fail: "Fail the run",
};
const NOTES = { approval: "Reason, if you deny it", unknown_outcome: "Its result, if it happened" };
const CLICK_GUARD = 600; // ms

/** Returns the function that shows these decisions in `parent`. */
export function decisionList(parent, me, onAnswered) {
  const show = keyed(parent, (decision) => decisionCard(decision, me, onAnswered));
  let known = "";
  return (decisions) => {
    show(decisions);
    const ids = decisions.map(({ id }) => id).join();
    if (ids === known) return;
    dispatchEvent(new Event("decisions"));
    // A card may have moved under the pointer. A click that was meant for another must not approve it.
    if (known) parent.animate({ pointerEvents: ["none", "none"] }, CLICK_GUARD);
    known = ids;
  };
}

function decisionCard(decision, me, onAnswered) {
  const kind = KINDS[decision.kind] ?? { title: () => humanize(decision.kind) };
  const answer = async (answer, value) => {
    await post(path`decisions/${decision.id}`, { answer, value });
    onAnswered();
  };
  const canOpen = me.can("run.read", decision) && currentRoute().id !== decision.run_id;
  const run = canOpen && h("a", { href: link(`runs/${decision.run_id}`) }, "Open the run");
  const about = [`For ${decision.user}`, decision.agent && `by ${decision.agent}`].filter(Boolean).join(", ");
  const why = h(
    "section",
    kind.call && h("h4", "Why it is asked"),
    h("p.reason", escapeInvisible(decision.reason)),
  );
  const call =
    kind.call &&
    h(
      "section",
      h("h4", kind.call),
      code(decision.args ?? {}, { whole: true }),
      decision.idempotency_key && h("small.muted", "Idempotency key ", h("code", decision.idempotency_key)),
    );
  const expiry = decision.kind === "version" ? [] : ["Expires ", timeAgo(decision.expires_at), ". "];
  return h(
    "article.card.decision",
    { tabindex: -1, "data-stop": true, "aria-label": humanize(decision.kind) },
    h("header", h("h3", kind.title(decision)), badge("waiting", humanize(decision.kind))),
    h("div.columns", call, h("div", why, h("p.muted.about", `${about}. `, ...expiry, run))),
    isForMe(decision, me) ? answers(decision, me, answer) : notice("queued", whoAnswers(decision)),
  );
}

/** Hides buttons that the service would refuse. The service still enforces the rules. */
function isForMe(decision, me) {
  const maySettle = me.can("decision.settle", decision);
  if (decision.tool === "ask_person") return maySettle;
  if (maySettle && ["unknown_outcome", "paused", "version"].includes(decision.kind)) return true;
  if (me.owns(decision) && !decision.self_approval) return false;
  if (decision.approver && me.tenant === decision.tenant) return me.has(decision.approver);
  return me.has("*") || (!decision.approver && me.owns(decision));
}

function whoAnswers({ user, approver, self_approval, tool }) {
  if (tool === "ask_person") return "This waits for an operator.";
  if (!approver) return `This waits for ${user}.`;
  return `This waits for someone ${self_approval ? "" : "else "}with the scope “${approver}”.`;
}

function answers(decision, me, answer) {
  const label = NOTES[decision.kind];
  const note =
    decision.kind === "question"
      ? h("textarea", {
          name: "note",
          rows: 2,
          required: true,
          "aria-label": "Your reply",
          placeholder: "Your reply",
        })
      : label && h("input", { name: "note", "aria-label": label, placeholder: label });
  // Enter in the note must not press the first button, which approves.
  if (label) note.onkeydown = (event) => event.key !== "Enter";
  const buttons = decision.answers.map((value, n) =>
    h("button", { value, class: n ? "" : "primary" }, LABELS[value] ?? humanize(value)),
  );
  const edit =
    decision.kind === "approval" &&
    (decision.editable || me.can("run.plan", decision)) &&
    h("button", { type: "button", onclick: () => editArguments(decision, answer) }, "Edit…");
  const send = ({ note }, { value }) =>
    answer(value, (["deny", "reply", "happened"].includes(value) && note) || null);
  return form(send, h("footer.actions", buttons, edit, note));
}

function editArguments({ tool, args }, answer) {
  const text = h("textarea.mono", { name: "args", rows: 10 }, escapeInvisible(JSON.stringify(args, null, 2)));
  const content = field("Arguments", text, "They are checked, and meet every policy again.");
  dialog(`Change the call of ${tool}`, content, h("button.primary", "Approve with changes"), (values) => {
    const edited = parse(values.args);
    if (!isRecord(edited)) throw new Error("The arguments must be a JSON object.");
    const missing = Object.keys(args).find((name) => !Object.hasOwn(edited, name));
    if (missing) throw new Error(`An argument can be changed but not removed. Give “${missing}” a value.`);
    const changes = Object.entries(edited).filter(
      ([name, value]) => JSON.stringify(value) !== JSON.stringify(args[name]),
    );
    return answer("approve", changes.length ? Object.fromEntries(changes) : null);
  });
}
