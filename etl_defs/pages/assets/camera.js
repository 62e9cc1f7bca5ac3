// Zooming and panning. The viewport scrolls as any element does, so keys, touch and focus need no help.

const ZOOM = { least: 0.1, leastFitted: 0.5, most: 2, step: 1.25 };
/** The pixels that a mouse may move during a click. */
const SLIP = 5;

class Camera {
  #size = { width: 0, height: 0 };
  #scale = 1;
  #fitted = true;
  #dragged = 0;

  constructor(viewport, world) {
    this.viewport = viewport;
    this.world = world;
    addEventListener("resize", () => this.#fitted && this.fit());
    viewport.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    viewport.addEventListener("pointerdown", () => (this.#dragged = 0));
    viewport.addEventListener("pointermove", (event) => this.#drag(event));
    // A drag ends in a click, which should select nothing.
    viewport.addEventListener("click", (event) => event.detail && this.#dragged > SLIP && event.stopPropagation());
  }

  /** The scale at which all of a drawing shows. */
  scaleFor({ width, height }) {
    const tallest = parseFloat(getComputedStyle(this.viewport).maxHeight);
    return Math.min(1, (this.viewport.offsetWidth - 2) / width, (tallest - 2) / height);
  }

  show(size) {
    this.#size = size;
    if (this.#fitted) this.fit();
    else this.#apply(this.#scale);
  }

  fit() {
    this.#fitted = true;
    this.#apply(Math.max(ZOOM.leastFitted, this.scaleFor(this.#size)));
  }

  /** Keeps the point of the screen `at` in place: by default, the middle of the viewport. */
  zoom(factor, at = this.#middle()) {
    const [before, scale] = [this.world.getBoundingClientRect(), this.#scale];
    this.#fitted = false;
    this.#apply(Math.min(ZOOM.most, Math.max(ZOOM.least, scale * factor)));
    const [after, growth] = [this.world.getBoundingClientRect(), this.#scale / scale];
    this.viewport.scrollBy(after.x + (at.x - before.x) * growth - at.x, after.y + (at.y - before.y) * growth - at.y);
  }

  /** Scrolls the viewport, and not the page, so that an element is in its middle. */
  centre(element) {
    const [box, middle] = [element.getBoundingClientRect(), this.#middle()];
    this.viewport.scrollBy(box.x + box.width / 2 - middle.x, box.y + box.height / 2 - middle.y);
  }

  #middle() {
    const { x, y, width, height } = this.viewport.getBoundingClientRect();
    return { x: x + width / 2, y: y + height / 2 };
  }

  #apply(scale) {
    const { width, height } = this.#size;
    this.#scale = scale;
    Object.assign(this.world.style, { width: `${width}px`, height: `${height}px`, scale });
    Object.assign(this.world.parentElement.style, { width: `${width * scale}px`, height: `${height * scale}px` });
  }

  #drag({ pointerType, buttons, movementX, movementY }) {
    if (pointerType !== "mouse" || buttons !== 1) return;
    this.#dragged += Math.hypot(movementX, movementY);
    this.viewport.scrollBy(-movementX, -movementY);
  }

  /** Browsers tell a pinch on a touchpad as the wheel with Ctrl. */
  #wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.zoom(ZOOM.step ** Math.max(-1, Math.min(1, -event.deltaY / 40)), event);
  }
}
