import { countByStatus } from "../../lib/run-state.js";
import { h, patch } from "../../lib/dom.js";
import { compact, count, number, humanize } from "../../lib/format.js";
import { statusIcon } from "../../lib/components.js";
import { virtualRows } from "../../lib/virtual-rows.js";
import { taskTime } from "./task.js";

export function tasksTab({ choice, choose, signal }) {
  let [runState, status, only] = [null, null, choice.only];
  const [chips, nothing] = [h("div.actions"), h("div.errors")];
  const label = "Find a task";
  const search = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    oninput: () => draw(runState),
  });
  const rows = virtualRows("Tasks", signal, {
    draw: cells,
    isChosen: (task) => task.id === choice.task,
    choose: (task) => choose({ task: task.id }),
  });
  rows.element.classList.add("task-list");

  function chip(isOn, change, ...content) {
    const onclick = () => {
      change();
      draw(runState);
    };
    return h("button.small", { "aria-pressed": isOn, onclick }, content);
  }

  function draw(latest) {
    runState = latest;
    const text = search.value.trim().toLowerCase();
    const mentions = (task) =>
      [task.id, task.agent, task.instruction].some((each) => each?.toLowerCase().includes(text));
    const found = (only ?? [...runState.tasks.values()]).filter((task) => !text || mentions(task));
    const counts = Object.entries(countByStatus(found)).filter(([name, n]) => n || name === status);
    const shown = status ? found.filter((task) => task.status === status) : found;
    patch(
      chips,
      only && chip(true, () => (only = null), `Group of ${count(only.length, "task")}`),
      counts.map(([name, n]) =>
        chip(
          name === status,
          () => (status = name === status ? null : name),
          statusIcon(name),
          `${humanize(name)} ${number(n)}`,
        ),
      ),
    );
    patch(nothing, !shown.length && h("p.empty", "No task matches."));
    rows.show(shown);
  }

  return { element: h("div.listing", h("div.filters", search, chips), nothing, rows.element), draw };
}

function cells(task) {
  const tokens = task.inputTokens + task.outputTokens;
  return [
    statusIcon(task.status),
    h("b.truncate", task.id),
    h("span.truncate", task.agent),
    h("span.truncate.muted", (task.error?.message ?? task.tool ?? task.instruction)?.slice(0, 200)),
    h("small.figure", tokens > 0 && `${compact(tokens)} tokens`),
    h("small.figure", taskTime(task)),
  ];
}
