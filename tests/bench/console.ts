/** The guests are stand-ins, and most sandboxes are copies of one row. */
import { signedIn, startBrowser } from "../console/browser.ts";
import { startCrowd } from "../console/crowd.ts";
import { percentile, row, timed } from "./measure.ts";

const FRAMES = 200;

/** The time of each frame, while the table is scrolled down and up by three rows a frame. */
function scroll(page) {
  return page.locator(".table").evaluate(async (table, frames) => {
    const times = [];
    for (let before = await new Promise(requestAnimationFrame); times.length < frames; ) {
      table.scrollTop += times.length % 40 < 20 ? 102 : -102;
      const now = await new Promise(requestAnimationFrame);
      times.push(now - before);
      before = now;
    }
    return times;
  }, FRAMES);
}

async function measure(browser, size) {
  await using server = await startCrowd(size);
  await using page = await signedIn(browser, server);
  const screen = async (path, sign) => ({
    loadMs: await timed(() => page.visit(path).then(() => page.shows(sign))),
    frames: await scroll(page),
  });
  return {
    "10,000 sandboxes": await screen("/sandboxes", /^[\d,]+ sandboxes$/),
    "a tree of 1,000": await screen(`/lineage/${server.ids[0]}`, /in this tree$/),
    "10,000 steps": await screen(`/sandboxes/${server.ids[0]}?entry=1`, /^[\d,]+ steps$/),
  };
}

export async function webConsole() {
  await using browser = await startBrowser();
  const few = await measure(browser, { sandboxes: 100, tree: 100, steps: 100 });
  const many = await measure(browser, { sandboxes: 10_000, tree: 1000, steps: 10_000 });
  for (const [name, { frames, loadMs }] of Object.entries(many)) {
    const [ours, baseline] = [percentile(frames, 0.95), percentile(few[name].frames, 0.95)];
    const times = { ours: `${ours.toFixed(1)} ms`, baseline: `with 100: ${baseline.toFixed(1)} ms` };
    row(`a frame while scrolling ${name}, p95`, { ...times, value: ours / baseline });
    row("until all of it is loaded", {
      ours: `${loadMs.toFixed(0)} ms`,
      baseline: `with 100: ${few[name].loadMs.toFixed(0)} ms`,
    });
  }
}
