import { hasEnded } from "../../lib/run-state.js";
import { h } from "../../lib/dom.js";
import { dateTime, number } from "../../lib/format.js";
import { detailList, failure, notice } from "../../lib/components.js";
import { link } from "../../lib/router.js";
import { answer, code, fileButton } from "../../lib/values.js";

const MAX_FILES = 200;

export function part(title, ...content) {
  return h("section.part", { "data-key": title, "aria-label": title }, h("h4", title), content);
}

const text = (words) => (words.length > 1000 ? code(words) : h("p.reason", words));

export function overview({ run, runState }, me) {
  const files = [...runState.files.values()];
  const isUnredacted = me.owns(run) || me.has("*");
  const { goal = "", input } = runState.request ?? { goal: run.title };
  const sent = runState.steps.filter(({ kind }) => kind === "sent").map(({ data }) => data.text);
  const messages = sent.slice(0, sent.length - (run.unread_messages?.length ?? 0));
  const details = detailList({
    User: `${run.user} (${run.tenant})`,
    Submitted: dateTime(run.created_at),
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
    !isUnredacted &&
      notice("queued", `This run is ${run.user}'s, so you see it redacted, and cannot open its files.`),
    run.untrusted && notice("waiting", `It was shown untrusted content: ${run.untrusted}.`),
    goal && part("Goal", text(goal), input != null && code(input)),
    !goal && input != null && part("Input", code(input)),
    run.unread_messages?.length > 0 &&
      part(
        "Unread messages",
        notice("waiting", "The run ended before a model had read these."),
        run.unread_messages.map(text),
      ),
    messages.length > 0 && part("Messages", messages.map(text)),
    run.error && part("Error", failure(run.error)),
    run.status === "succeeded" && part("Result", answer(run.output)),
    !hasEnded(run.status) && part("Result", h("p.muted", "None yet. Choose a task to follow its work.")),
    files.length > 0 &&
      part(
        "Files",
        files
          .slice(-MAX_FILES)
          .map((file) =>
            h(
              "div.sourced",
              fileButton(file),
              h("small.truncate", file.task ? `from ${file.task}` : "given"),
            ),
          ),
        files.length > MAX_FILES &&
          h("p.muted", `The last ${MAX_FILES} of ${number(files.length)}. Each task has its own.`),
      ),
    part("Details", details),
  );
}
