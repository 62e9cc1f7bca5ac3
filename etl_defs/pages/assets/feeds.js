// The ways in which a run reaches the page while it goes on. Each calls `show` with the file's JSON.

const POLL_MS = 500;
const SILENCE_MS = 15_000;

/** For a page on a server. `fail` gets the reason why the file could not be read. */
function followUrl(url, show, fail) {
  poll(async () => {
    try {
      const response = await fetch(url, { cache: "no-store" });
      if (!response.ok) throw new Error(`the server answers ${response.status}`);
      show(await response.json());
    } catch (error) {
      fail(`Cannot read ${url}: ${error.message}.`);
    }
  });
}

/** A page opened from a file may not fetch, but it may load a script, which `etl docs --follow` keeps rewriting. */
function followScript(url, show) {
  window.etlProgress = show;
  poll(async () => {
    const script = Object.assign(html("script"), { src: `${url}?${Date.now()}` });
    await new Promise((settle) => document.head.append(Object.assign(script, { onload: settle, onerror: settle })));
    script.remove();
  });
}

/** It goes on after a run has ended, since the next run writes the same file. */
async function poll(look) {
  for (;;) {
    await look();
    await new Promise((wake) => setTimeout(wake, POLL_MS));
  }
}
