// One message, and the work and the answer that follow it.

import { draftOf, hasEnded } from "../../lib/board.js";
import { h, patch } from "../../lib/dom.js";
import { count, runTime, words } from "../../lib/format.js";
import { mark, notice } from "../../lib/parts.js";
import { link } from "../../lib/place.js";
import { answer, fileButton, filesIn, prose } from "../../lib/values.js";
import { watchRun } from "../../lib/watch.js";
import { decisionList } from "../decision.js";

const STEPS_SHOWN = 6;
const FILES_SHOWN = 20;

export function turn(run, me, signal, onStatus) {
  const [asked, reply, decisions, footer] = [
    h("div.asked"),
    h("div.reply"),
    h("div.stack"),
    h("footer.muted"),
  ];
  const state = watchRun(run, signal, draw);
  const showDecisions = decisionList(decisions, me, state.refresh);

  function draw({ run, board, trouble }) {
    const { goal = run.title, files = [] } = board.request ?? {};
    const status = board.ending?.status ?? run.status;
    patch(asked, h("p", goal), h("div.files", files.filter((file) => !file.earlier).map(fileButton)));
    patch(
      reply,
      h("div.progress", progress(board)),
      h("div.said", outcome(board, status)),
      trouble && notice("failed", trouble.message),
    );
    showDecisions(run.waiting_on);
    const notes = [run.entry, runTime(run), board.isScripted && "scripted model"].filter(Boolean);
    patch(
      footer,
      hasEnded(status) && [`${notes.join(" · ")} · `, h("a", { href: link(`runs/${run.id}`) }, "Details")],
    );
    onStatus(status);
  }

  return h("article.turn", asked, reply, decisions, footer);
}

function progress(board) {
  const calls = [...board.tasks.values()].flatMap((task) => task.steps.filter(({ kind }) => kind === "tool"));
  calls.sort((a, b) => a.start - b.start);
  const line = ({ name, status, data }) =>
    h("div.doing", mark(status), words(name), h("span.cut.muted", data.message));
  const earlier = calls.length - STEPS_SHOWN;
  return [
    earlier > 0 && h("div.doing.muted", count(earlier, "earlier step")),
    calls.slice(-STEPS_SHOWN).map(line),
  ];
}

function outcome(board, status) {
  const { output, error } = board.ending ?? {};
  if (board.ending && status === "succeeded") {
    const known = new Set(filesIn([output, board.request.files]).map(({ id }) => id));
    const made = filesIn(output).length ? [] : [...board.files.values()].filter(({ id }) => !known.has(id));
    return [answer(output), h("div.files", made.slice(-FILES_SHOWN).map(fileButton))];
  }
  const said = prose(textSoFar(board));
  if (board.ending)
    return [said, status === "cancelled" ? h("p.muted", "Stopped.") : notice("failed", error?.message)];
  if (status === "waiting") return said;
  const done = board.roots.filter((task) => hasEnded(task.status)).length;
  const doing =
    board.roots.length > 1 ? `Working: ${done} of ${count(board.roots.length, "task")} done` : "Working…";
  return [said, h("div.doing.muted", mark("running"), doing)];
}

/** Only of a task whose words are the answer. The others write for each other. */
function textSoFar(board) {
  const task = board.roots.findLast(({ answers, role }) => answers === "whole" && role === "execute");
  if (!task) return "";
  return draftOf(task) || (task.steps.findLast(({ type }) => type === "model.replied")?.data.text ?? "");
}
