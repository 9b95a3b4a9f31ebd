// Arranges a run's tasks in levels, each below its predecessors. It does not touch the DOM.

const MAX_NODES_PER_LEVEL = 6;

/**
 * Returns `levels` of nodes, and `edges` as pairs of nodes. A node has an `id` and its `tasks`: one, or
 * several where a level is too wide to read. A map's items are represented by their parent's node.
 */
export function layOut(runState) {
  const withSubAgents = (task) => [
    task,
    ...task.children.filter((child) => !child.is_item).flatMap(withSubAgents),
  ];
  const tasks = runState.roots.flatMap(withSubAgents);
  const before = predecessors(tasks);
  const depths = new Map();
  const depthOf = (task) => {
    if (!depths.has(task)) depths.set(task, Math.max(-1, ...before.get(task).map(depthOf)) + 1);
    return depths.get(task);
  };
  const levels = [...Map.groupBy(tasks, depthOf)]
    .sort(([a], [b]) => a - b)
    .map(([, level]) => nodesOf(level));
  const nodeOf = new Map(levels.flat().flatMap((node) => node.tasks.map((task) => [task, node])));
  const edges = levels.flat().flatMap((node) => {
    const sources = new Set(node.tasks.flatMap((task) => before.get(task).map((each) => nodeOf.get(each))));
    return [...sources].map((source) => [source, node]);
  });
  untangle(levels, edges);
  return { levels, edges };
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

/** Maps each task to its predecessors. Rounds run in order: Planner, tasks by their needs, then Inspector. */
function predecessors(tasks) {
  const byId = new Map(tasks.map((task) => [task.id, task]));
  const before = new Map(tasks.map((task) => [task, task.parent ? [byId.get(task.parent)] : []]));
  let ends = [];
  for (const round of Map.groupBy(
    tasks.filter((task) => !task.parent),
    (task) => task.round,
  ).values()) {
    for (const role of ["plan", "execute", "inspect"]) {
      const stage = new Set(round.filter((task) => task.role === role));
      const needed = new Set();
      for (const task of stage) {
        const needs = task.needs.map((id) => byId.get(id)).filter((need) => stage.has(need));
        for (const need of needs) needed.add(need);
        before.set(task, needs.length ? needs : ends);
      }
      if (stage.size) ends = [...stage].filter((task) => !needed.has(task));
    }
  }
  return before;
}

function nodesOf(level) {
  const groupings = [(task) => task.id, (task) => task.agent, () => ""];
  const groups = groupings
    .map((keyOf) => Map.groupBy(level, keyOf))
    .find(({ size }) => size <= MAX_NODES_PER_LEVEL);
  return [...groups.values()].map((tasks) => ({ id: tasks[0].id, tasks }));
}
