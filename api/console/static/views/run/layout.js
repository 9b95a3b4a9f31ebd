// Arranges a run's tasks and steps in levels, each below its predecessors. It does not touch the DOM.

import { MAX_PER_LEVEL, predecessorsIn } from "./order.js";

/**
 * Returns `levels` of nodes, and `edges` as pairs of nodes. A node has an `id` and its `members`: one task or
 * step, or several where there are too many to read. A map's items are represented by their parent's node.
 */
export function layOut(runState) {
  const before = predecessorsIn(runState);
  const depths = new Map();
  const depthOf = (item) => {
    if (!depths.has(item)) depths.set(item, Math.max(-1, ...before.get(item).map(depthOf)) + 1);
    return depths.get(item);
  };
  const levels = [...Map.groupBy(before.keys(), depthOf)]
    .sort(([a], [b]) => a - b)
    .map(([, level]) => nodesOf(level));
  const nodeOf = new Map(levels.flat().flatMap((node) => node.items.map((item) => [item, node])));
  const edges = levels.flat().flatMap((node) => {
    const sources = new Set(node.items.flatMap((item) => before.get(item).map((each) => nodeOf.get(each))));
    return [...sources].map((source) => [source, node]);
  });
  const routed = runState.roots[0]?.is_workflow ? throughLanes(levels, edges) : edges;
  untangle(levels, routed);
  return { levels, edges: routed };
}

/**
 * Gives an edge an empty place in each level that it skips. A workflow's branches differ in length, and a short
 * one's edge would otherwise pass behind a long one's nodes.
 */
function throughLanes(levels, edges) {
  const depths = new Map(levels.flatMap((level, depth) => level.map((node) => [node, depth])));
  const [lanes, routed] = [new Map(), []];
  for (const [from, to] of edges) {
    let last = from;
    for (let depth = depths.get(from) + 1; depth < depths.get(to); depth++) {
      if (!lanes.has(last)) {
        lanes.set(last, { isLane: true, members: from.members });
        levels[depth].push(lanes.get(last));
        routed.push([last, lanes.get(last)]);
      }
      last = lanes.get(last);
    }
    routed.push([last, to]);
  }
  return routed;
}

/** Moves each node towards its predecessors, so that fewer edges cross. */
function untangle(levels, edges) {
  const into = Map.groupBy(edges, ([, to]) => to);
  const offsets = new Map();
  const pull = (node) => {
    const sources = into.get(node) ?? [];
    return sources.reduce((sum, [from]) => sum + offsets.get(from) / sources.length, 0);
  };
  for (const level of levels) {
    level.sort((a, b) => pull(a) - pull(b));
    level.forEach((node, n) => offsets.set(node, n - (level.length - 1) / 2));
  }
}

function nodesOf(level) {
  const groupings = [(item) => item.id, (item) => item.agent ?? item.name, () => ""];
  const groups = groupings
    .map((keyOf) => Map.groupBy(level, keyOf))
    .find(({ size }) => size <= MAX_PER_LEVEL);
  return [...groups.values()].map((items) => ({
    id: items[0].id,
    items,
    members: items.flatMap((item) => item.members ?? item),
  }));
}
