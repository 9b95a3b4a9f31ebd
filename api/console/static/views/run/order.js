// Works out what the graph shows, and what each item comes after. It does not touch the DOM.

export const MAX_PER_LEVEL = 6;
const LEVELS_KEPT = { first: 6, last: 10 };
const MAX_ITEMS = 200; // beyond these, a workflow's child is drawn as its step alone

/**
 * Maps each item to its predecessors. An item is a task, a workflow's step, or a fold, whose `members` are
 * steps that there is no room for.
 */
export function predecessorsIn(runState) {
  const before = new Map();

  /** Adds a task with all that it started, and returns the items that it ends with. */
  function addTask(task, after) {
    before.set(task, after);
    if (task.is_workflow) return addWorkflow(task);
    for (const child of task.children) if (!child.is_item && !child.continues) addTask(child, [task]);
    return task.successor ? addTask(task.successor, [task]) : [task];
  }

  /** Rounds run in order: Planner, tasks by their needs, then Inspector. */
  function addRounds(tasks, after) {
    let ends = after;
    const first = tasks.filter((task) => !task.continues);
    for (const round of Map.groupBy(first, (task) => task.round).values()) {
      for (const role of ["plan", "execute", "inspect"]) {
        const stage = new Map(round.filter((task) => task.role === role).map((task) => [task.id, task]));
        const endsOf = new Map([...stage].map(([id, task]) => [id, addTask(task, ends)]));
        const needed = new Set();
        for (const task of stage.values()) {
          const needs = task.needs.filter((id) => stage.has(id));
          for (const id of needs) needed.add(id);
          if (needs.length)
            before.set(
              task,
              needs.flatMap((id) => endsOf.get(id)),
            );
        }
        if (stage.size) ends = [...endsOf].flatMap(([id, last]) => (needed.has(id) ? [] : last));
      }
    }
    return ends;
  }

  function addWorkflow(task) {
    let ends = [task];
    for (const level of foldedLevels(task)) {
      const after = ends;
      ends = level.flatMap((item) => {
        if (item.child && before.size < MAX_ITEMS) return addRounds([item.child, ...item.child.team], after);
        before.set(item, after);
        return [item];
      });
    }
    return task.undo ? addTask(task.undo, ends) : ends;
  }

  addRounds(runState.roots, []);
  return before;
}

/** Folds the middle of a long workflow into one item, and a wide level into one item for each name. */
function foldedLevels({ levels }) {
  const { first, last } = LEVELS_KEPT;
  if (levels.length <= first + last + 2) return levels.map(narrowed);
  const middle = fold(levels.slice(first, -last).flat());
  return [...levels.slice(0, first).map(narrowed), [middle], ...levels.slice(-last).map(narrowed)];
}

function narrowed(steps) {
  if (steps.length <= MAX_PER_LEVEL) return steps;
  const byName = [...Map.groupBy(steps, ({ name }) => name).values()];
  return byName.length <= MAX_PER_LEVEL ? byName.map(fold) : [fold(steps)];
}

const fold = (members) => (members.length === 1 ? members[0] : { id: members[0].id, members });
