// Scrubbers, outlines and the enlarged view. Each slice is a window on one sheet of tiles.

// The letter or name of a key that is meant as a shortcut, and not as typing.
function shortcut(event) {
  const typing = event.target.matches("textarea, select, input[type=text]");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return null;
  const digit = /^Digit(\d)$/.exec(event.code); // some layouts need Shift for digits
  return digit ? digit[1] : event.key.length === 1 ? event.key.toLowerCase() : event.key;
}

class Viewer extends EventTarget {
  // Marching squares: for each pattern of four pixels, the midpoints (top, right, bottom, left) to join.
  static JOINS = ["", "30", "01", "31", "12", "3012", "02", "32", "23", "02", "0123", "12", "13", "01", "03", ""];
  static MIDPOINTS = [[0, -0.5], [0.5, 0], [0, 0.5], [-0.5, 0]];

  constructor(root, { outlines, found = [] } = {}) {
    super();
    this.root = root;
    this.found = new Set(found);
    this.marked = new Set();
    this.series = [...root.querySelectorAll(".sheets image")].map((sheet) => ({ ...JSON.parse(sheet.dataset.series), sheet }));
    this.switches = [...root.querySelectorAll(".outlines input")];
    this.dialog = root.querySelector("dialog");
    this.active = root.querySelector(".view");
    if (outlines) this.switches.forEach((each, bit) => (each.checked = outlines[bit]));

    root.addEventListener("input", (event) => this.onInput(event.target));
    root.addEventListener("click", (event) => this.onClick(event.target));
    for (const kind of ["pointermove", "focusin"]) {
      root.addEventListener(kind, (event) => (this.active = event.target.closest(".views .view") ?? this.active));
    }
    this.dialog.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.step(Math.sign(-event.deltaY));
    });
    Promise.all(this.series.map((each) => this.loadMasks(each))).then(() => this.drawAll());
  }

  get outlines() {
    return this.switches.map((each) => each.checked);
  }

  async loadMasks(series) {
    const image = new Image();
    await new Promise((resolve) => Object.assign(image, { onload: resolve, src: series.sheet.dataset.masks }));
    const canvas = Object.assign(document.createElement("canvas"), { width: image.width, height: image.height });
    series.masks = canvas.getContext("2d", { willReadFrequently: true });
    series.masks.drawImage(image, 0, 0);
  }

  drawAll() {
    this.root.querySelectorAll(".slice[data-series]").forEach((slice) => this.draw(slice));
  }

  draw(slice) {
    const series = this.series[slice.dataset.series];
    const position = Number(slice.dataset.position);
    const box = [...series.corners[position], ...series.tile];
    slice.querySelector("svg").setAttribute("viewBox", box.join(" "));
    slice.querySelector(".place").textContent = series.labels[position];
    slice.querySelector("g").innerHTML = series.masks ? this.paths(series.masks, box) : "";
    const mark = slice.querySelector(".mark");
    if (!mark) return;
    const marked = this.marked.has(series.indices[position]);
    mark.setAttribute("aria-pressed", marked);
    mark.textContent = marked ? "✓ bad" : "mark bad";
    slice.classList.toggle("found-bad", this.found.has(series.indices[position]));
  }

  paths(masks, [left, top, width, height]) {
    const pixels = masks.getImageData(left - 1, top - 1, width + 2, height + 2).data;
    const row = 4 * (width + 2);
    const path = (colour, bit) => {
      const inside = (at) => (pixels[at] >> (bit + 3)) & 1; // the low three bits are spare
      let lines = "";
      for (let y = 0; y <= height; y++) {
        for (let x = 0, at = y * row; x <= width; x++, at += 4) {
          const joins = Viewer.JOINS[inside(at) | (inside(at + 4) << 1) | (inside(at + row + 4) << 2) | (inside(at + row) << 3)];
          for (let end = 0; end < joins.length; end++) {
            const [dx, dy] = Viewer.MIDPOINTS[joins[end]];
            lines += `${end % 2 ? "L" : "M"}${left + x + dx} ${top + y + dy}`;
          }
        }
      }
      return lines && `<path stroke="${colour}" d="${lines}"/>`;
    };
    return this.switches.map((each, bit) => (each.checked ? path(each.dataset.colour, bit) : "")).join("");
  }

  onInput(input) {
    const slice = input.closest(".view")?.querySelector(".slice");
    if (!slice) return this.drawAll();
    slice.dataset.position = input.value;
    this.draw(slice);
  }

  onClick(target) {
    if (target === this.dialog || target.matches(".close")) this.dialog.close();
    else if (target.matches(".mark")) this.toggleMark(target.closest(".slice"));
    else if (target.closest(".slice") && !this.dialog.open) this.enlarge(target.closest(".slice"));
  }

  onKey(key) {
    const first = (this.dialog.open ? this.dialog : this.root).querySelector(".slice");
    if (key === "j" || key === "k") this.step(key === "k" ? 1 : -1);
    else if (key === "o") this.toggleOutlines();
    else if (key === "x" && first.querySelector(".mark")) this.toggleMark(first);
    else if (key === "z" && this.dialog.open) this.dialog.close();
    else if (key === "z") this.enlarge((document.activeElement.closest(".mosaic") ?? this.active).querySelector(".slice"));
    else return false;
    return true;
  }

  step(by) {
    const input = (this.dialog.open ? this.dialog : this.active).querySelector("input");
    input.stepUp(by);
    this.onInput(input);
  }

  toggleOutlines() {
    const shown = this.outlines;
    const wanted = shown.includes(true) ? [] : (this.lastShown ?? [true]);
    this.lastShown = shown;
    this.switches.forEach((each, bit) => (each.checked = Boolean(wanted[bit])));
    this.drawAll();
  }

  toggleMark(slice) {
    const index = this.series[slice.dataset.series].indices[slice.dataset.position];
    this.setMarks(this.marked.has(index) ? [...this.marked].filter((each) => each !== index) : [...this.marked, index]);
  }

  setMarks(indices) {
    this.marked = new Set([...indices].sort((a, b) => a - b));
    this.root.querySelectorAll(".slice:has(.mark)").forEach((slice) => this.draw(slice));
    this.dispatchEvent(new Event("marks"));
  }

  enlarge(slice) {
    const series = this.series[slice.dataset.series];
    const copy = slice.cloneNode(true);
    copy.style.aspectRatio = series.mm.join("/");
    copy.querySelector("svg").style.cssText = "width: 100%; height: 100%";
    this.dialog.style.setProperty("--aspect", series.mm[0] / series.mm[1]);
    this.dialog.querySelector(".slice").replaceWith(copy);
    this.dialog.querySelector("figcaption span").textContent = series.title;
    Object.assign(this.dialog.querySelector("input"), { max: series.indices.length - 1, value: slice.dataset.position });
    this.dialog.showModal();
  }
}

const foundSlices = (root) => JSON.parse(root.querySelector(".found")?.dataset.slices ?? "[]");
