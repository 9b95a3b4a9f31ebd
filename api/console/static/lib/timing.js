// Polling and throttling, which stop when their view's signal aborts.

export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal.addEventListener("abort", wake);
  });
}

/** Runs `work` now, and then every `ms` while the tab is visible. */
export async function poll(ms, signal, work) {
  for (let isFirst = true; !signal.aborted; isFirst = false) {
    if (isFirst || !document.hidden) await work();
    await sleep(ms, signal);
  }
}

/** Returns a trigger for `work`. Runs never overlap, are `ms` apart, and one always follows the last call. */
export function throttled(ms, signal, work) {
  let isDue = false;
  let isBusy = false;
  return async () => {
    isDue = true;
    if (isBusy) return;
    isBusy = true;
    try {
      while (isDue && !signal.aborted) {
        isDue = false;
        await work();
        await sleep(ms, signal);
      }
    } finally {
      isBusy = false;
    }
  };
}
