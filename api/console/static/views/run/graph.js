import { gapsOf, hasEnded, countByStatus } from "../../lib/run-state.js";
import { h, patch } from "../../lib/dom.js";
import { count, number } from "../../lib/format.js";
import { loading, statusIcon, meter } from "../../lib/components.js";
import { layOut } from "./layout.js";
import { taskTime } from "./task.js";

const NODE = { narrowest: 128, widest: 220, height: 56 };
const GAP = { across: 14, down: 34 };
const MARGIN = 22;

export function graphTab({ choice, choose, signal }) {
  const element = h("div.graph", { role: "group", "aria-label": "Graph of tasks" });
  let [runState, layout, laidOut] = [null, null, 0];

  function draw(latest) {
    runState = latest;
    if (!runState.tasks.size) return patch(element, loading());
    if (laidOut !== runState.tasks.size) [layout, laidOut] = [layOut(runState), runState.tasks.size];
    const { nodeWidth, width, height } = positionNodes(layout.levels, element.clientWidth);
    const nodes = layout.levels.flat().map((node) => nodeButton(node, nodeWidth, choice, choose));
    const edges = h(
      "svg.edges",
      { width, height, "aria-hidden": true },
      layout.edges.map((pair) => edge(pair, nodeWidth, choice.task)),
    );
    patch(element, h("div.canvas", { style: { width: `${width}px`, height: `${height}px` } }, edges, nodes));
  }

  addEventListener("resize", () => element.isConnected && draw(runState), { signal });
  return { element, draw };
}

/** Sets each node's `x` (its centre) and `y` (its top), and returns the graph's dimensions. */
function positionNodes(levels, room) {
  const most = Math.max(...levels.map((level) => level.length));
  const fitting = Math.floor((room - 2 * MARGIN + GAP.across) / most) - GAP.across;
  const nodeWidth = Math.min(NODE.widest, Math.max(NODE.narrowest, fitting));
  const width = most * (nodeWidth + GAP.across) - GAP.across + 2 * MARGIN;
  levels.forEach((level, depth) =>
    level.forEach((node, n) => {
      node.x = width / 2 + (n - (level.length - 1) / 2) * (nodeWidth + GAP.across);
      node.isAlone = level.length === 1;
      node.y = MARGIN + depth * (NODE.height + GAP.down);
    }),
  );
  return { nodeWidth, width, height: levels.length * (NODE.height + GAP.down) - GAP.down + 2 * MARGIN };
}

function edge([from, to], nodeWidth, chosen) {
  const isChosen = [from, to].some(({ tasks }) => tasks.some(({ id }) => id === chosen));
  return h("path", {
    d: route(from, to, nodeWidth),
    "data-status": statusOf(to.tasks),
    class: isChosen && "chosen",
  });
}

function route(from, to, nodeWidth) {
  const [top, half] = [from.y + NODE.height, GAP.down / 2];
  const start = `M${from.x} ${top}`;
  if (to.y - top > GAP.down) {
    const lane = from.x + (nodeWidth + GAP.across) / 2; // beside the levels that it skips
    return `${start}${cross(from.x, lane, top + half)}V${to.y - GAP.down}${cross(lane, to.x, to.y - half)}V${to.y}`;
  }
  if (from.isAlone || to.isAlone) return `${start}${cross(from.x, to.x, top + half)}V${to.y}`;
  // Between two wide levels, square edges would merge, and hide which task needs which.
  return `${start}C${from.x} ${top + half} ${to.x} ${top + half} ${to.x} ${to.y}`;
}

function cross(from, to, y) {
  const radius = Math.min(10, Math.abs(to - from) / 2);
  const turn = Math.sign(to - from) * radius;
  return `V${y - radius}q0 ${radius} ${turn} ${radius}H${to - turn}q${turn} 0 ${turn} ${radius}`;
}

function statusOf(tasks) {
  const counts = countByStatus(tasks);
  return ["running", "waiting", "queued", "pending", "failed", "cancelled", "succeeded", "skipped"].find(
    (each) => counts[each],
  );
}

function nodeButton({ id, tasks, x, y }, width, choice, choose) {
  const [task] = tasks;
  const isGroup = tasks.length > 1;
  const members = isGroup ? tasks : task.children.filter((child) => child.is_item);
  const total = isGroup ? tasks.length : task.items;
  const status = statusOf(tasks);
  const gaps = gapsOf(task).length;
  const agents = [...new Set(tasks.map(({ agent }) => agent))].join(", ");
  const ended = members.filter((member) => hasEnded(member.status)).length;
  const properties = {
    "data-key": id,
    "data-stop": true,
    "data-status": status,
    "aria-pressed": tasks.some((each) => each.id === choice.task),
    class: !isGroup && task.superseded ? "replaced" : total ? "several" : "",
    title: isGroup ? agents : `${id}\n${task.instruction?.slice(0, 300) ?? ""}`,
    style: { left: `${x - width / 2}px`, top: `${y}px`, width: `${width}px`, height: `${NODE.height}px` },
    onclick: () => choose(isGroup ? { tab: "tasks", only: tasks } : { task: id }),
  };
  return h(
    "button.node",
    properties,
    h("span.line", statusIcon(status), h("b.truncate", isGroup ? count(tasks.length, "task") : id)),
    h(
      "span.line",
      h("small.truncate", agents),
      gaps
        ? h("small.toned", { "data-status": "waiting" }, count(gaps, "gap"))
        : h("small", total ? `${number(ended)} of ${number(total)}` : taskTime(task)),
    ),
    total > 0 && meter(Object.entries(countByStatus(members)), total),
  );
}
