// One run, live: its graph, trace or tasks, beside its overview or the chosen task.

import { get, path, post } from "../../lib/api.js";
import { hasEnded } from "../../lib/board.js";
import { fill, h, patch } from "../../lib/dom.js";
import { clip, compact, money, number, runTime, tokensOf, words } from "../../lib/format.js";
import { dialog } from "../../lib/forms.js";
import { icon } from "../../lib/icons.js";
import { badge, facts, loading, notice, toast, when } from "../../lib/parts.js";
import { link, remember } from "../../lib/place.js";
import { watchRun } from "../../lib/watch.js";
import { decisionList } from "../decision.js";
import { graphTab } from "./graph.js";
import { overview } from "./overview.js";
import { taskPanel } from "./task.js";
import { tasksTab } from "./tasks.js";
import { traceTab } from "./trace.js";

/** A tab takes `{choice, choose, signal}`, and gives its `element` and a function to `draw` a board in it. */
const TABS = { graph: graphTab, trace: traceTab, tasks: tasksTab };

export async function runView({ me, id, query, signal }) {
  const [run, dashboard] = await Promise.all([get(path`runs/${id}`, {}, signal), findDashboard(me, signal)]);
  const choice = { tab: Object.hasOwn(TABS, query.tab) ? query.tab : null, task: query.task, step: null };
  const [top, decisions, bar, stage] = [
    h("header.run-top"),
    h("div.stack.decisions"),
    h("div.tabs"),
    h("div.stage", loading()),
  ];
  const side = h("aside.side", { "aria-label": "Details" });
  const state = watchRun(run, signal, draw);
  const showDecisions = decisionList(decisions, me, state.refresh);
  let tab = null;

  function choose(change) {
    if (change.tab && change.tab !== choice.tab) tab = null;
    Object.assign(choice, { step: null, only: null }, change);
    remember(`runs/${id}`, { tab: choice.tab, task: choice.task });
    draw();
    side.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }

  function draw() {
    const { run, board } = state;
    // A lone agent's graph is one node, so its trace says more.
    if (board.roots.length) choice.tab ??= board.roots[0].id === run.entry ? "trace" : "graph";
    if (!tab && choice.tab) fill(stage, (tab = TABS[choice.tab]({ choice, choose, signal })).element);
    const task = board.tasks.get(choice.task);
    patch(top, header(state, dashboard));
    showDecisions(run.waiting_on);
    patch(
      bar,
      Object.keys(TABS).map((name) =>
        h(
          "button",
          { "aria-pressed": name === choice.tab, onclick: () => choose({ tab: name }) },
          words(name),
        ),
      ),
    );
    tab?.draw(board);
    patch(side, task ? taskPanel(task, state, choice, choose) : overview(state, me));
  }

  const close = ({ key, target }) => key === "Escape" && !target.closest("dialog") && choose({ task: null });
  addEventListener("keydown", close, { signal });
  document.title = `${clip(run.title, 60)} · Triga`;
  return h("div.run", top, decisions, h("div.split", h("section.work", bar, stage), side));
}

async function findDashboard(me, signal) {
  const status = me.may["installation.read"] && (await get("status", {}, signal).catch(() => null));
  return /^https?:/.test(status?.dashboard_url) ? status.dashboard_url : null;
}

function header({ run, board, trouble, refresh }, dashboard) {
  const steer = (action) => post(path`runs/${run.id}/${action}`).then(refresh);
  const cancel = () => {
    const warning = h(
      "p",
      "Its model calls, tools and sub-agents stop. What it has already done stays done.",
    );
    dialog("Cancel this run?", warning, h("button.danger", "Cancel the run"), () => steer("cancel"));
  };
  const canPause = !hasEnded(run.status) && !run.waiting_on.some(({ kind }) => kind === "paused");
  const ray = {
    href: dashboard,
    target: "_blank",
    rel: "noreferrer",
    title: "Filter its task table by the trace ID",
  };
  const figures = {
    Entry: run.entry,
    Started: when(run.created_at),
    Duration: runTime(run),
    Tasks: number(board.tasks.size),
    "Model calls": number(run.usage.model_calls),
    "Tool calls": number(run.usage.tool_calls),
    Tokens: compact(tokensOf(run.usage)),
    Cost: money(run.usage.cost_usd, run.usage.unpriced_calls),
  };
  return [
    h("div.crumbs", h("a", { href: link("runs") }, "Runs"), icon("chevron"), h("span.mono", run.id)),
    h(
      "div.title",
      h("h1.cut", { title: run.title }, run.title),
      badge(run.status),
      board.isScripted &&
        h("span.tag", { title: "A script wrote the replies, not a language model" }, "Scripted model"),
      h(
        "div.actions",
        dashboard && h("a.button", ray, "Ray dashboard", icon("external")),
        canPause &&
          h(
            "button",
            { "data-key": "pause", onclick: () => steer("pause").catch((error) => toast(error.message)) },
            "Pause",
          ),
        !hasEnded(run.status) && h("button.danger", { "data-key": "cancel", onclick: cancel }, "Cancel"),
      ),
    ),
    facts(figures, "strip"),
    trouble && notice("failed", trouble.message, trouble.isPassing && " Reconnecting…"),
  ];
}
