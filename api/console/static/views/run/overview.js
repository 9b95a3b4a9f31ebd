import { hasEnded } from "../../lib/board.js";
import { h } from "../../lib/dom.js";
import { moment, number } from "../../lib/format.js";
import { facts, failure, notice } from "../../lib/parts.js";
import { link } from "../../lib/place.js";
import { answer, code, fileButton } from "../../lib/values.js";

const MOST_FILES = 200;

export function part(title, ...content) {
  return h("section.part", { "data-key": title, "aria-label": title }, h("h4", title), content);
}

export function overview({ run, board }, me) {
  const files = [...board.files.values()];
  const isWhole = me.owns(run) || me.has("*");
  const { goal = run.title, input } = board.request ?? {};
  const details = facts({
    User: `${run.user} (${run.tenant})`,
    Submitted: moment(run.created_at),
    Session:
      run.session &&
      (me.owns(run) ? h("a", { href: link(`chat/${run.session}`) }, run.session) : run.session),
    Label: run.label,
    Version: h("span.mono", run.version),
    "Trace ID": h("span.mono.copyable", run.trace_id),
    Audit: me.may["records.read"] && h("a", { href: link("audit", { run_id: run.id }) }, "This run's rows"),
  });
  return h(
    "div.panel",
    { "data-key": "overview" },
    h("header", h("h2", "Overview")),
    !isWhole &&
      notice("queued", `This run is ${run.user}'s, so you see it redacted, and cannot open its files.`),
    run.untrusted && notice("waiting", `It was shown untrusted content: ${run.untrusted}.`),
    part("Goal", goal.length > 1000 ? code(goal) : h("p.reason", goal), input != null && code(input)),
    run.error && part("Error", failure(run.error)),
    run.status === "succeeded" && part("Result", answer(run.output)),
    !hasEnded(run.status) && part("Result", h("p.muted", "None yet. Choose a task to follow its work.")),
    files.length > 0 &&
      part(
        "Files",
        files
          .slice(-MOST_FILES)
          .map((file) =>
            h("div.sourced", fileButton(file), h("small.cut", file.task ? `from ${file.task}` : "given")),
          ),
        files.length > MOST_FILES &&
          h("p.muted", `The last ${MOST_FILES} of ${number(files.length)}. Each task has its own.`),
      ),
    part("Details", details),
  );
}
