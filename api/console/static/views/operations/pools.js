import { path, request } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { clip, duration, number } from "../../lib/format.js";
import { dialog, field } from "../../lib/forms.js";
import { badge, meter, table } from "../../lib/components.js";

export const pools = {
  title: "Pools and queues",
  about: "Each tool pool and each role has a queue and workers of its own.",
  async draw({ status, reload }) {
    const button = (pool) =>
      h("button.small", { "aria-label": `Scale ${pool.name}`, onclick: () => scale(pool, reload) }, "Scale");
    const columns = [
      ["Name", (pool) => [h("b", pool.name), " ", h("span.tag", pool.concurrency ? "tools" : "role")]],
      ["State", stateOf],
      ["Running", load],
      ["Queued", (pool) => number(pool.queued), "figure"],
      ["Longest wait", (pool) => (pool.queued ? duration(1000 * pool.waited) : "–"), "figure"],
      ["Workers", (pool) => number(pool.workers), "figure"],
      [
        "Scaling",
        ({ min_workers: least, max_workers: most }) => (least < most ? `${least} to ${most}` : "Fixed"),
        "muted",
      ],
      ["", button, "figure"],
    ];
    return table(columns, (await status()).pools);
  },
};

function stateOf({ error, pending, workers, queued, running }) {
  if (error) return [badge("failed", "Cannot start"), h("small.truncate", { title: error }, clip(error, 60))];
  if (pending) return badge("running", `Starting ${pending}`);
  if (!workers) return badge("failed", "No workers");
  if (queued) return badge("waiting", "Backlog");
  return running ? badge("running", "Busy") : badge("succeeded", "Idle");
}

function load({ running, concurrency }) {
  if (!concurrency) return number(running);
  return h(
    "span.gauge",
    meter([["running", running]], concurrency),
    `${number(running)} of ${number(concurrency)}`,
  );
}

function scale(pool, reload) {
  const input = (name, value) => h("input", { name, value, type: "number", min: 1, required: true });
  const content = [
    field("Workers", input("least", pool.min_workers)),
    field(
      "At most",
      input("most", pool.max_workers),
      "Above the number of workers, it scales with its queue.",
    ),
  ];
  const reset = h("button", { value: "reset", formnovalidate: true }, "Reset");
  dialog(
    `Scale ${pool.name}`,
    content,
    [h("button.primary", "Scale"), reset],
    async ({ least, most }, { value }) => {
      const json = { workers: +least, max_workers: Math.max(+least, +most) };
      await (value === "reset"
        ? request("DELETE", path`pools/${pool.name}`)
        : request("PUT", path`pools/${pool.name}`, { json }));
      reload();
    },
  );
}
