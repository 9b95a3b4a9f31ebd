// Names a task's steps in plain words.

import { duration } from "./format.js";

export const [SLEEP, WAIT_FOR, STEP] = ["flow:sleep", "flow:wait_for", "flow:step"];
const UNDO = "undo:";

/** Returns a call's `title`, and a `caption` that says what kind of step it is. */
export function describeCall({ tool, args, handoff }, isInWorkflow) {
  if (handoff) return { title: `Hand off to ${handoff}`, caption: "Handoff" };
  if (!isInWorkflow) return { title: tool, caption: "Tool" };
  if (tool === STEP) return { title: `${args?.function ?? "A function"}`, caption: "Function" };
  if (tool === SLEEP) return { title: `Sleep for ${span(args?.seconds * 1000)}`, caption: "Sleep" };
  if (tool === WAIT_FOR) return { title: `Wait for ${args?.name ?? "a signal"}`, caption: "Signal" };
  if (tool === "ask_user") return { title: "Ask the user", caption: "Question" };
  if (tool.startsWith(UNDO)) return { title: `Undo ${tool.slice(UNDO.length)}`, caption: "Undo" };
  return { title: tool, caption: tool.includes(":") ? "Step" : "Tool" };
}

const span = (ms) => duration(ms).replace(/ 0 (s|min)$/, "");

/** Returns a task's ID without the part that only makes it unique under a workflow. */
export function titleOf({ id, agent, entry, scope, parent, continues, undoes, code }) {
  if (code) return "Program";
  if (undoes) return "Undo";
  if (continues) return agent;
  return entry ?? (scope && parent ? agent : id.replace(`~${scope}`, ""));
}
