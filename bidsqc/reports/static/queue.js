// The rating server's page: one scan at a time, with the next one loaded behind it.
(() => {
  const find = (id) => document.getElementById(id);
  const form = find("rating");
  let queue = null;
  let done = [];
  let position = null;
  let questions = null;
  let shownAnswers = "";
  let outlines;
  let busy = false;
  const loaded = new Map();
  const drafts = new Map(); // answers that were left without saving

  const address = (at) => `scans/${queue}/${at}`;
  const changed = () => questions !== null && JSON.stringify(questions.answers) !== shownAnswers;

  async function ask(path, options) {
    const response = await fetch(path + location.search, options).catch(() => {
      throw new Error("The server does not answer. Start bidsqc rate again, and open its new link.");
    });
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }

  function load(at) {
    const key = address(at);
    if (!loaded.has(key)) {
      loaded.set(key, ask(key));
      loaded.get(key).catch(() => loaded.delete(key));
    }
    return loaded.get(key);
  }

  // The next unrated scan, round past the end; null when there is none.
  function unratedAfter(at) {
    const next = done.indexOf(false, at + 1) >= 0 ? done.indexOf(false, at + 1) : done.indexOf(false);
    return next < 0 ? null : next;
  }

  function showProgress() {
    const count = done.filter(Boolean).length;
    find("count").textContent = `${count} rated`;
    find("queue").value = queue;
    Object.assign(find("progress"), { max: done.length || 1, value: count });
  }

  function leave() {
    if (changed()) drafts.set(address(position), questions.answers);
    outlines = questions?.viewer.outlines ?? outlines;
    questions = null;
  }

  async function show(at) {
    leave();
    const total = done.length;
    const failure = (error) => ({ error });
    const scan = at === null ? null : await load(at).catch(failure);
    position = at;
    showProgress();
    find("work").hidden = at === null;
    find("finished").hidden = at !== null;
    if (at === null) {
      find("finished").querySelector("h1").textContent = total ? `${total} of ${total} rated and saved` : "This queue is empty";
      find("revisit").hidden = !total;
      return;
    }
    find("position").textContent = `Scan ${at + 1} of ${total}`;
    find("rated").hidden = !done[at];
    find("previous").disabled = at === 0;
    find("next").disabled = at === total - 1;
    draw(scan, drafts.get(address(at)));
    drafts.delete(address(at));
    loaded.delete(address(at)); // its answers are about to change
    const following = unratedAfter(at);
    if (following !== null && following !== at) load(following);
  }

  function draw({ summary = "", pictures = "", questions: asked = "", answers, error }, draft) {
    find("summary").innerHTML = summary;
    find("stage").innerHTML = `<div id="pictures">${pictures}</div>`;
    form.querySelector(".questions").innerHTML = asked;
    document.activeElement.blur(); // keys must reach the new scan, not the last button
    scrollTo(0, 0);
    if (error) return showStatus(`This scan cannot be shown. ${error.message}`, "exclude");
    const viewer = new Viewer(find("pictures"), { outlines, found: foundSlices(find("summary")) });
    questions = new Questions(form.querySelector(".questions"), viewer, draft ?? answers);
    shownAnswers = draft ? "" : JSON.stringify(questions.answers);
  }

  async function save() {
    const answers = questions && completeAnswers(questions);
    if (!answers) return;
    showStatus("Saving…");
    try {
      ({ done } = await ask(address(position), { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(answers) }));
    } catch (error) {
      return showStatus(`Not saved. ${error.message}`, "exclude");
    }
    const saved = `Saved: scan ${position + 1}, rated ${answers.rating.toFixed(2)}.`;
    shownAnswers = JSON.stringify(questions.answers);
    await show(unratedAfter(position));
    if (questions || position === null) showStatus(saved, "accept");
  }

  async function openQueue() {
    const chosen = find("queue").value;
    try {
      ({ done } = await ask(`scans/${chosen}`));
    } catch (error) {
      showProgress();
      return showStatus(error.message, "exclude");
    }
    leave();
    loaded.clear(); // a scan in two queues may have been rated in the other
    queue = chosen;
    await show(unratedAfter(-1));
  }

  // One thing at a time, or a quick second Enter would rate a scan that nobody has seen.
  const alone = (work) => async (event) => {
    event?.preventDefault();
    if (busy) return;
    busy = true;
    await work().finally(() => (busy = false));
  };
  const move = (by) => {
    showStatus(changed() ? `Scan ${position + 1} has changes that you have not saved.` : "", "review");
    return show(position + by);
  };

  form.addEventListener("submit", alone(save));
  find("previous").addEventListener("click", alone(() => move(-1)));
  find("next").addEventListener("click", alone(() => move(1)));
  find("revisit").addEventListener("click", alone(() => show(0)));
  find("queue").addEventListener("change", alone(openQueue));
  listenForKeys(form, () => (busy ? null : questions));
  addEventListener("keydown", (event) => {
    const button = { p: position === null ? "revisit" : "previous", n: "next" }[shortcut(event)];
    if (button && find(button).offsetParent) find(button).click();
  });
  addEventListener("beforeunload", (event) => (changed() || drafts.size > 0) && event.preventDefault());
  alone(openQueue)();
})();
