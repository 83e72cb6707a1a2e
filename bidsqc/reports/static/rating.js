// The rating widget: one scan's answers, by keyboard or pointer, and the time spent on them.

// Seconds for which this tab has been in view.
const secondsInView = (() => {
  let away = 0;
  let since = 0;
  document.addEventListener("visibilitychange", () => {
    if (document.hidden) since = performance.now();
    else away += performance.now() - since;
  });
  return () => ((document.hidden ? since : performance.now()) - away) / 1000;
})();

class Questions {
  constructor(root, viewer, earlier) {
    this.root = root;
    this.viewer = viewer;
    this.opened = secondsInView();
    this.scale = root.querySelector("[name=rating]");
    this.bands = [...root.querySelectorAll(".bands button")];
    this.bands.forEach((band, index) => band.addEventListener("click", () => this.slide(this.scale, index + 0.5)));
    for (const slider of root.querySelectorAll("input[type=range]")) {
      for (const kind of ["input", "click"]) slider.addEventListener(kind, () => this.slide(slider, slider.value));
    }
    viewer.addEventListener("marks", () => (root.querySelector(".marked").value = [...viewer.marked].join(", ") || "none"));
    if (earlier) this.fill(earlier);
  }

  fill(answers) {
    for (const field of this.root.querySelectorAll("[name]")) {
      const answer = answers[field.name];
      if (answer === undefined) continue;
      if (field.type === "range") this.slide(field, answer);
      else if (field.type === "textarea") field.value = answer;
      else field.checked = [answer].flat().map(String).includes(field.value);
    }
    if (answers.bad_slices?.length && this.root.querySelector(".marked")) this.viewer.setMarks(answers.bad_slices);
  }

  // What was left untouched is left out, so that no default passes for a person's judgement.
  get answers() {
    const answers = { artifacts: [], bad_slices: [...this.viewer.marked] };
    for (const field of this.root.querySelectorAll("input[type=range]:not(.unset), input:checked, textarea")) {
      if (field.type === "checkbox") answers.artifacts.push(field.value);
      else answers[field.name] = field.type === "range" || field.name === "confidence" ? Number(field.value) : field.value;
    }
    return answers;
  }

  get seconds() {
    return Math.round(10 * (secondsInView() - this.opened)) / 10;
  }

  slide(slider, value) {
    slider.value = value;
    slider.classList.remove("unset");
    const names = slider.dataset.bands.split(" ");
    const band = Math.min(Math.floor(slider.value), names.length - 1);
    const words = `${Number(slider.value).toFixed(2)} ${names[band]}`;
    slider.setAttribute("aria-valuetext", words);
    slider.parentElement.querySelector("output").value = slider === this.scale ? words : names[band];
    if (slider === this.scale) this.bands.forEach((each, index) => each.setAttribute("aria-pressed", index === band));
  }

  onKey(key, target) {
    const nudge = { ArrowLeft: -0.1, ArrowRight: 0.1 }[key];
    const owner = [...this.root.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
    if (/^[1-4]$/.test(key)) this.slide(this.scale, key - 0.5);
    else if (nudge && !target.matches("[type=range], [type=radio]")) this.slide(this.scale, Number(this.scale.value) + nudge);
    else if (owner) this.advance([...owner.querySelectorAll("[name]")]);
    else return false;
    return true;
  }

  advance(fields) {
    const [field] = fields;
    if (field.type === "textarea") field.focus();
    else if (field.type === "checkbox") field.checked = !field.checked;
    else if (field.type === "radio") fields[(fields.findIndex((each) => each.checked) + 1) % fields.length].checked = true;
    else this.slide(field, field.matches(".unset") ? 0.5 : ((Math.floor(field.value) + 1) % field.max) + 0.5);
  }
}

function showStatus(text, tone = "") {
  Object.assign(document.querySelector("#status"), { textContent: text, className: tone });
}

// The answers with the time spent, or null after saying what is missing.
function completeAnswers(questions) {
  if ("rating" in questions.answers) return { ...questions.answers, time_sec: questions.seconds };
  showStatus("Choose a quality first: press 1 to 4.", "review");
  return null;
}

// `current` gives the scan in view, or nothing while there is none.
function listenForKeys(form, current) {
  addEventListener("keydown", (event) => {
    const questions = current();
    if (!questions) return;
    const key = shortcut(event);
    const hasOwnEnter = event.target.matches("a, summary, select, button:not([tabindex])");
    if (event.key === "Escape" && event.target.matches("textarea, input[type=text]")) {
      event.target.blur();
    } else if (event.key === "Enter" && !event.shiftKey && !event.isComposing && !hasOwnEnter) {
      event.preventDefault();
      if (!event.repeat) form.requestSubmit();
    } else if (key && (questions.viewer.onKey(key) || questions.onKey(key, event.target))) {
      event.preventDefault();
    }
  });
}
