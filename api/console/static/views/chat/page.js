// The chat page. A conversation is a session, and each of its turns is a run.

import { get, path, post, randomId, submit } from "../../lib/api.js";
import { hasEnded } from "../../lib/run-state.js";
import { fill, h } from "../../lib/dom.js";
import { icon } from "../../lib/icons.js";
import { empty, live, timeAgo } from "../../lib/components.js";
import { link, replaceUrl } from "../../lib/router.js";
import { composer } from "./composer.js";
import { turn } from "./turn.js";

const RECENT_RUNS = 200;
const TURNS_SHOWN = 50;

export async function chatView({ me, id, signal }) {
  if (!me.entries.length)
    return empty("lock", "There is no agent for you", "Each one needs a scope that you do not have.");
  const session = id ?? `chat-${randomId()}`;
  const own = { user: me.user, tenant: me.tenant };
  const earlierRuns = id ? await get("runs", { ...own, session, limit: TURNS_SHOWN }, signal) : { items: [] };
  const thread = h("div.thread", { role: "log", "aria-label": "Conversation" });
  const welcome = empty(
    "chat",
    "What shall we work on?",
    "Ask a question or hand over a job. You can attach files.",
  );
  const list = h("nav", { "aria-label": "Conversations" });
  const reloadList = live(list, { every: 30_000, signal }, () => conversations(own, session, signal));
  let latest = null;

  const input = composer(me.entries, earlierRuns.items[0]?.entry, {
    async send(goal, entry, files) {
      const run = await submit({ goal, entry, session }, files);
      if (signal.aborted) return;
      replaceUrl(`chat/${session}`);
      add(run);
      reloadList();
      thread.parentNode.scrollTop = 0;
    },
    stop: () => post(path`runs/${latest}/cancel`),
  });

  function add(run) {
    latest = run.id;
    welcome.remove();
    input.setBusy(!hasEnded(run.status));
    thread.append(turn(run, me, signal, (status) => run.id === latest && input.setBusy(!hasEnded(status))));
  }

  fill(
    thread,
    earlierRuns.next && h("p.muted", `The last ${TURNS_SHOWN} turns. Earlier ones are under Runs.`),
    welcome,
  );
  earlierRuns.items.toReversed().forEach(add);
  const restart = () => (location.hash === link("chat") ? input.focus() : (location.hash = link("chat")));
  const fresh = h("button", { onclick: restart, "aria-keyshortcuts": "n" }, icon("plus"), "New conversation");
  return h(
    "div.chat",
    h("aside.conversations", fresh, list),
    h("section.chat-main", h("div.scroller", thread), input.element),
  );
}

async function conversations(own, current, signal) {
  const { items } = await get("runs", { ...own, limit: RECENT_RUNS }, signal);
  const sessions = [
    ...Map.groupBy(
      items.filter((run) => run.session),
      (run) => run.session,
    ),
  ];
  if (!sessions.length) return h("p.muted", "Your conversations will be listed here.");
  return sessions.map(([session, runs]) => {
    const properties = {
      href: link(`chat/${session}`),
      "aria-current": session === current,
      "data-stop": true,
    };
    return h("a", properties, h("span.truncate", runs.at(-1).title), h("small", timeAgo(runs[0].created_at)));
  });
}
