import { get, submit } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { compact, money, number, runTime, tokensOf, humanize } from "../lib/format.js";
import { dialog, field, readJson } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { badge, empty, heading, live, select, table, timeAgo } from "../lib/components.js";
import { link, replaceUrl } from "../lib/router.js";

const STATUSES = ["queued", "running", "waiting", "succeeded", "failed", "cancelled"];
const COLUMNS = [
  ["Status", (run) => badge(run.status)],
  ["Goal", goalOf, "wide"],
  ["Entry", (run) => h("span.tag", run.entry)],
  ["User", (run) => h("span", { title: `Tenant ${run.tenant}` }, run.user)],
  ["Started", (run) => timeAgo(run.created_at), "muted"],
  ["Duration", runTime, "figure"],
  ["Tool calls", (run) => number(run.usage.tool_calls), "figure"],
  ["Tokens", (run) => compact(tokensOf(run.usage)), "figure"],
  ["Cost", (run) => money(run.usage.cost_usd, run.usage.unpriced_calls), "figure"],
];

function goalOf(run) {
  return [
    h("a.truncate.row-link", { href: link(`runs/${run.id}`), "data-stop": true }, run.title || run.id),
    h("small.truncate.mono", [run.id, run.label, run.error?.code].filter(Boolean).join(" · ")),
  ];
}

export function runsView({ me, query, signal }) {
  let filters = query;
  const cursors = [];
  const list = h("section.card");
  const reload = live(list, { every: 3000, signal }, async () => {
    const page = await get("runs", { ...filters, after: cursors.at(-1) }, signal);
    if (page.items.length || cursors.length) return [table(COLUMNS, page.items), pager(page.next)];
    if (Object.values(filters).some(Boolean)) return empty("search", "No run matches", "Try fewer filters.");
    return empty("runs", "No runs yet", "Give an agent or a team a goal, and watch it work here.");
  });

  function pager(next) {
    const turn = (move) => () => {
      move();
      reload();
    };
    return (
      (next || cursors.length > 0) &&
      h(
        "footer.actions",
        h("button.small", { disabled: !cursors.length, onclick: turn(() => cursors.pop()) }, "Newer"),
        h(
          "button.small",
          { disabled: !next, onclick: turn(() => cursors.includes(next) || cursors.push(next)) },
          "Older",
        ),
      )
    );
  }

  function onFilter(given) {
    filters = given;
    cursors.length = 0;
    replaceUrl("runs", filters);
    reload();
  }

  const properties = {
    onclick: () => askForGoal(me),
    disabled: !me.entries.length,
    "aria-keyshortcuts": "n",
  };
  const about = {
    own: "The goals that you have given.",
    tenant: `Every goal of the tenant ${me.tenant}.`,
    all: "Every goal that this service was given.",
  }[me.may["run.read"]];
  const top = heading("Runs", about, h("button.primary", properties, icon("plus"), "New run"));
  return h("div.page", top, filterBar(me, query, onFilter), list);
}

function filterBar(me, query, onFilter) {
  const text = (name, label, type = "text") =>
    h("input", { name, type, value: query[name], placeholder: label, "aria-label": label, maxlength: 255 });
  const choice = (name, options) =>
    select({ name, "aria-label": humanize(name) }, [["", `Any ${name}`], ...options], query[name]);
  const bar = h(
    "form.filters",
    { role: "search", onsubmit: (event) => event.preventDefault() },
    text("text", "Search by goal, run ID or trace ID", "search"),
    choice(
      "status",
      STATUSES.map((status) => [status, humanize(status)]),
    ),
    choice(
      "entry",
      me.entries.map((entry) => [entry, entry]),
    ),
    text("label", "Label"),
    me.may["run.read"] !== "own" && text("user", "User"),
    me.may["run.read"] === "all" && text("tenant", "Tenant"),
  );
  bar.oninput = () =>
    onFilter(Object.fromEntries([...new FormData(bar)].map(([name, value]) => [name, value.trim()])));
  return bar;
}

function askForGoal(me) {
  const files = h("input", { type: "file", multiple: true });
  const content = [
    field(
      "Goal",
      h("textarea", { name: "goal", rows: 4, placeholder: "What is to be done?" }),
      "A workflow needs none.",
    ),
    field(
      "Agent, team or workflow",
      select(
        { name: "entry" },
        me.entries.map((entry) => [entry, entry]),
      ),
    ),
    field(
      "Input",
      h("textarea.mono", { name: "input", rows: 2 }),
      "A workflow's parameters as a JSON object, or any JSON for every task to be shown.",
    ),
    field("Files", files),
    h(
      "details",
      h("summary", "More"),
      field("Label", h("input", { name: "label" }), "The business line that its cost is put down to."),
    ),
  ];
  dialog("New run", content, h("button.primary", "Start"), async ({ goal, entry, input, label }) => {
    const run = await submit({ goal, entry, input: readJson(input, "input"), label: label || null }, [
      ...files.files,
    ]);
    location.hash = link(`runs/${run.id}`);
  });
}
