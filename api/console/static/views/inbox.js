import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { empty, heading, live, toast } from "../lib/components.js";
import { decisionList } from "./decision.js";

const SHOWN = 100;

export function inboxView({ me, signal }) {
  const [list, rest] = [h("div.stack"), h("div")];
  const show = decisionList(list, me, () => {
    toast("Your answer is recorded.");
    reload();
  });
  const reload = live(rest, { every: 5000, signal }, async () => {
    const page = await get("decisions", { limit: SHOWN }, signal);
    show(page.items);
    if (page.next) return h("p.muted", `These are the oldest ${SHOWN}. More appear as they are answered.`);
    const advice = "Calls to approve, questions and unknown outcomes appear here.";
    return !page.items.length && h("section.card", empty("inbox", "Nothing waits for you", advice));
  });
  return h("div.page.narrow", heading("Inbox", "What waits for a person, the oldest first."), list, rest);
}
