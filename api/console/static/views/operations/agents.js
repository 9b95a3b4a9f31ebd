import { h } from "../../lib/dom.js";
import { compact, duration, money, number, tokensOf } from "../../lib/format.js";
import { empty, select, table } from "../../lib/components.js";
import { link } from "../../lib/router.js";

const PERIODS = [
  ["1", "Today (UTC)"],
  ["7", "7 days"],
  ["30", "30 days"],
];
const TOOLS_NAMED = 4;
const latency = (ms) => (ms == null ? "–" : duration(ms));
const COLUMNS = [
  ["Agent", ({ agent }) => h("a", { href: link("audit", { agent }), title: "Its rows in the audit" }, agent)],
  ["Tool calls", (each) => h("span.gauge", sparkline(each.timeline), compact(each.tool_calls)), "figure"],
  [
    "Per minute",
    (each) => h("span", { title: "Over the last five minutes" }, number(each.calls_per_minute)),
    "figure",
  ],
  ["Tool mix", toolMix, "wide"],
  ["Success", successOf, "figure"],
  ["Median", (each) => latency(each.median_ms), "figure"],
  ["p95", (each) => latency(each.p95_ms), "figure"],
  ["Model calls", (each) => compact(each.model_calls), "figure"],
  ["Tokens", (each) => compact(tokensOf(each)), "figure"],
  ["Cost", (each) => money(each.cost_usd, each.uncharged_calls), "figure"],
];

export const agents = {
  title: "Agents",
  about: "Success and latency are those of each agent's tool calls.",
  every: 15_000,
  controls(options, reload) {
    const onchange = ({ target }) => {
      options.days = target.value;
      reload();
    };
    return select({ "aria-label": "Period", onchange }, PERIODS);
  },
  async draw({ get, options }) {
    const { items } = await get("agents", options);
    if (!items.length)
      return empty("operations", "No agent has worked in this period", "Figures appear with the first call.");
    return table(COLUMNS, items, ({ agent }) => agent);
  },
};

function successOf({ succeeded, tool_calls: calls }) {
  if (!calls) return "–";
  const percent = Math.floor((1000 * succeeded) / calls) / 10; // so that one failure never rounds to 100
  return h(
    "span.toned",
    { "data-status": percent >= 95 ? "succeeded" : percent >= 80 ? "waiting" : "failed" },
    `${percent}%`,
  );
}

function sparkline(timeline) {
  const most = Math.max(...timeline);
  return h(
    "span.sparkline",
    { "aria-hidden": true },
    timeline.map((n) => h("i", { style: { height: `${(100 * n) / most}%` } })),
  );
}

function toolMix({ tools, tool_calls: calls }) {
  const ranked = Object.entries(tools).sort(([, a], [, b]) => b - a);
  const shares = ranked.map(([name, n]) => `${name} ${Math.round((100 * n) / calls)}%`);
  const parts = ranked
    .slice(0, TOOLS_NAMED)
    .map(([, n]) => h("i", { style: { width: `${(100 * n) / calls}%` } }));
  return (
    calls > 0 &&
    h(
      "div.mix",
      { title: shares.join("\n") },
      h("span.meter", parts),
      h("small.truncate", shares.join(" · ")),
    )
  );
}
