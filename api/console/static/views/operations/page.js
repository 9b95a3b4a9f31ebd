import { get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { heading, live } from "../../lib/components.js";
import { agents } from "./agents.js";
import { alerts, breakers, summary, versions } from "./health.js";
import { pools } from "./pools.js";
import { rates } from "./rates.js";
import { rollout } from "./rollout.js";

/**
 * The panels, in order. To add one, list it here.
 *
 * A panel has a `title`, and an async `draw({status, get, reload, options})` that gives its content. It is
 * redrawn `every` so many milliseconds, and all are after `reload()`. It may have an `about` line, be
 * `half` as wide, and have `controls(options, reload)` in its header, which keep their state in `options`.
 */
const PANELS = [summary, rollout, pools, agents, breakers, alerts, rates, versions];
const TENANT_PANELS = [agents, alerts];

export function operationsView({ me, signal }) {
  const isAdmin = me.may["installation.read"];
  let pendingStatus = null;
  const status = () => (pendingStatus ??= get("status", {}, signal).finally(() => (pendingStatus = null)));
  const reloads = [];
  const reload = () => reloads.forEach((each) => each());

  const panels = isAdmin ? PANELS : TENANT_PANELS;
  const cards = panels.map(({ title, about, half, every = 3000, controls, draw }) => {
    const options = {};
    const header =
      about && h("header", h("div", h("h2", title), h("p.muted", about)), controls?.(options, reload));
    const card = h(
      "section",
      { "aria-label": title, class: `${about ? "card" : ""} ${half ? "half" : ""}` },
      header,
    );
    const tools = { status, reload, options, get: (route, query) => get(route, query, signal) };
    reloads.push(live(card, { every, signal }, () => draw(tools)));
    return card;
  });
  return h(
    "div.page",
    heading("Operations", `${isAdmin ? "The whole installation" : `The tenant ${me.tenant}`}, as it is now.`),
    h("div.panels", cards),
  );
}
