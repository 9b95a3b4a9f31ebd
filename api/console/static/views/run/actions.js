// What a person can send to a run: a signal, a message, or the request to undo its writes.

import { path, post, randomId, request } from "../../lib/api.js";
import { hasEnded } from "../../lib/run-state.js";
import { h } from "../../lib/dom.js";
import { count, number } from "../../lib/format.js";
import { dialog, field, readJson } from "../../lib/forms.js";
import { notice, toast } from "../../lib/components.js";
import { link } from "../../lib/router.js";

const MAX_LISTED = 10;

/** Returns a notice for each signal that the run waits for. */
export function awaitedSignals({ run, refresh }, me) {
  const names = hasEnded(run.status) ? [] : (run.awaited_signals ?? []);
  const line = (name) =>
    h(
      "div.awaited",
      { "data-key": name },
      notice("waiting", "It waits for the signal ", h("code", name), "."),
      me.can("run.signal", run) &&
        h(
          "button",
          { "aria-label": `Send ${name}`, onclick: () => askForSignal(run, name, refresh) },
          "Send…",
        ),
    );
  const more = names.length - MAX_LISTED;
  return [names.slice(0, MAX_LISTED).map(line), more > 0 && h("p.muted", `And ${number(more)} more.`)];
}

function askForSignal(run, name, refresh) {
  const key = randomId(); // so that sending again after a lost response counts once
  const text = h("textarea.mono", { name: "value", rows: 4 });
  const content = field("Value", text, 'Any JSON, such as {"amount": 12} or "yes". It may be left empty.');
  dialog(`Send the signal ${name}`, content, h("button.primary", "Send"), async ({ value }) => {
    const options = { json: { value: readJson(value, "value") }, headers: { "Idempotency-Key": key } };
    await request("POST", path`runs/${run.id}/signals/${name}`, options);
    refresh();
  });
}

export function messageButton({ run, runState }, me) {
  const [first] = runState.roots;
  if (hasEnded(run.status) || !first || first.is_workflow || !me.can("run.send", run)) return null;
  const onclick = () => {
    const text = h("textarea", { name: "text", rows: 4, required: true });
    const content = field("Message", text, "Its agent or Planner reads this before its next model call.");
    dialog("Send a message", content, h("button.primary", "Send"), async (values) => {
      await post(path`runs/${run.id}/messages`, values);
      toast("The message was sent.");
    });
  };
  return h("button", { "data-key": "message", onclick }, "Message…");
}

export function undoButton({ run, runState }, me) {
  if (!hasEnded(run.status) || run.undoes || !me.can("run.undo", run)) return null;
  const writes = runState.standingWrites();
  if (!writes.length) return null;
  const onclick = () => {
    const tools = [...Map.groupBy(writes, ({ name }) => name)].slice(0, MAX_LISTED);
    const content = [
      h("p", `It made ${count(writes.length, "write")}:`),
      h(
        "span.tags",
        tools.map(([name, calls]) => h("span.tag", `${name} × ${number(calls.length)}`)),
      ),
      h("p", "A new run undoes them, the latest first. A write whose tool has no undo stays done."),
    ];
    dialog("Undo this run?", content, h("button.danger", "Undo the writes"), async () => {
      location.hash = link(`runs/${(await post(path`runs/${run.id}/undo`)).id}`);
    });
  };
  return h("button.danger", { "data-key": "undo", onclick }, "Undo…");
}
