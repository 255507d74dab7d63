// The pane that shows what is chosen in its source image. It can be zoomed, pinched and dragged.

const LEAST_FOCUS = 22; // On the screen. A focus that would be smaller opens as a close-up.
const CLOSE_FOCUS = 1 / 5; // Of the pane's shorter side.
const LOCATOR = 96;
const MOST_SCALE = 24;

class Viewer {
  /** `controls` go under the picture. A scene's `onclick(row, column)` gets clicks on it. */
  constructor(...controls) {
    this.canvas = element("canvas", { role: "img" });
    this.locator = element("canvas", { class: "locator", hidden: true, onclick: () => this.look(this.wholeCamera()) });
    this.stage = element("div", { class: "stage" }, this.canvas, this.locator);
    this.title = element("h3", { "aria-live": "polite" });
    this.remark = element("p", { class: "note" });
    this.closer = plainButton("Close-up", "Close-up", () => this.look(this.closeCamera()));
    const buttons = [
      plainButton("Whole", "Whole image", () => this.look(this.wholeCamera())),
      this.closer,
      plainButton("−", "Zoom out", () => this.zoom(1 / 2)),
      plainButton("+", "Zoom in", () => this.zoom(2)),
    ];
    const top = element("div", { class: "bar" }, this.title, element("span", { class: "zoom" }, buttons));
    this.node = pane("viewer", top, this.stage, this.remark, controls);
    this.listen();
    new ResizeObserver(() => this.scene && this.draw()).observe(this.stage);
  }

  size() {
    return { width: this.stage.clientWidth, height: this.stage.clientHeight };
  }

  wholeCamera() {
    return cameraOn(wholeBox(this.scene.image), this.size());
  }

  closeCamera() {
    const { focus, closeUp } = this.scene;
    const scale = closeUp ? cameraOn(closeUp, this.size()).scale : CLOSE_FOCUS * cameraOn(focus, this.size()).scale;
    return { middle: middleOf(focus), scale };
  }

  openingCamera() {
    const [{ focus }, camera] = [this.scene, this.wholeCamera()];
    return focus && camera.scale < 0.5 && camera.scale * Math.max(focus[2], focus[3]) < LEAST_FOCUS ? this.closeCamera() : camera;
  }

  /** A zoom is "whole", or the row and column in the middle and the pixels across the pane's shorter side. */
  zoomOf({ middle, scale }) {
    const { width, height } = this.size();
    return scale <= this.wholeCamera().scale ? "whole" : [...middle, Math.min(width, height) / scale].map((value) => +value.toFixed(2)).join("_");
  }

  cameraOf(zoom) {
    if (zoom === "whole") return this.wholeCamera();
    const [{ width, height }, [row, column, span]] = [this.size(), String(zoom).split("_").map(Number)];
    return Number.isFinite(row + column + span) && span > 0 ? { middle: [row, column], scale: Math.min(width, height) / span } : this.openingCamera();
  }

  /**
   * Show a scene, which has a `remark` too. An address that was followed gives the zoom. Otherwise the zoom
   * stays after a click in the image, and while the image and the focus do.
   */
  async show(scene, isCurrent) {
    if (scene.image) await unpackScene(scene);
    if (!isCurrent()) return;
    const { image, remark } = scene;
    const stays = this.scene?.image === image && (this.clickedZoom || String(this.scene?.focus) === String(scene.focus));
    this.userZoom = here.isFollowed ? here.zoom : stays ? (this.clickedZoom ?? this.userZoom) : undefined;
    [this.scene, this.clickedZoom] = [image && scene, undefined];
    this.node.classList.toggle("empty", !image);
    refill(this.title, image && [nameLabel(image.name), " ", small(`${whole(image.width)} × ${whole(image.height)}`)]);
    refill(this.remark, remark, image && absenceOf(image));
    if (!image) return;
    this.canvas.setAttribute("aria-label", image.name);
    this.closer.hidden = !scene.focus;
    this.draw();
    if (!here.isFollowed) noteZoom(this.userZoom);
  }

  /** Move the camera as the user asks. */
  look(camera) {
    this.draw(camera);
    noteZoom((this.userZoom = this.zoomOf(this.camera)));
  }

  /** Draw the scene. The camera never leaves the image. */
  draw(camera) {
    const [size, { image }] = [this.size(), this.scene];
    if (!size.width || !size.height) return;
    camera ??= this.cameraOf(this.userZoom);
    const least = this.wholeCamera().scale;
    const scale = clamp(camera.scale, least, Math.max(least, MOST_SCALE));
    const along = (at, length, room) => (length <= room / scale ? length / 2 : clamp(at, room / scale / 2, length - room / scale / 2));
    const middle = [along(camera.middle[0], image.height, size.height), along(camera.middle[1], image.width, size.width)];
    this.camera = { middle, scale };
    drawScene(this.canvas, this.scene, this.camera, size);
    this.locator.hidden = scale < 1.5 * least;
    this.stage.classList.toggle("zoomed", scale > least);
    if (!this.locator.hidden) this.locate(size);
  }

  /** Show in a corner where the close-up lies. */
  locate({ width, height }) {
    const [{ image, layers }, { middle, scale }] = [this.scene, this.camera];
    const shrink = Math.min(LOCATOR, width / 4, height / 3) / Math.max(image.width, image.height);
    const size = { width: Math.max(8, shrink * image.width), height: Math.max(8, shrink * image.height) };
    Object.assign(this.locator.style, { width: `${size.width}px`, height: `${size.height}px` });
    const pen = drawScene(this.locator, { image, layers }, cameraOn(wholeBox(image), size), size);
    pen.boxes([[middle[0] - height / scale / 2, middle[1] - width / scale / 2, height / scale, width / scale]], CHOSEN, 1.5, 5);
  }

  /** Return where a pointer is, down and across from the middle of the pane. */
  offsetOf({ clientX, clientY }) {
    const box = this.canvas.getBoundingClientRect();
    return [clientY - box.top - box.height / 2, clientX - box.left - box.width / 2];
  }

  pixelAt(offset) {
    return this.camera.middle.map((at, i) => at + offset[i] / this.camera.scale);
  }

  /** Zoom, and bring the pixel at one offset from the middle to another. */
  zoom(factor, from = [0, 0], to = from) {
    const least = this.wholeCamera().scale;
    const scale = clamp(factor * this.camera.scale, least, Math.max(least, MOST_SCALE));
    this.look({ middle: this.pixelAt(from).map((at, i) => at - to[i] / scale), scale });
  }

  listen() {
    const pointers = new Map(); // The offset of each that is down.
    let isDragged = false;
    const grip = () => {
      const [first, second = first] = pointers.values();
      return { middle: first.map((at, i) => (at + second[i]) / 2), width: Math.hypot(...first.map((at, i) => at - second[i])) || 1 };
    };
    const onpointerdown = (event) => {
      isDragged = pointers.size > 0;
      pointers.set(event.pointerId, this.offsetOf(event));
      this.canvas.setPointerCapture(event.pointerId);
    };
    const onpointermove = (event) => {
      const [last, offset] = [pointers.get(event.pointerId), this.offsetOf(event)];
      if (!last || !(isDragged ||= Math.hypot(offset[0] - last[0], offset[1] - last[1]) > 5)) return;
      const before = grip();
      pointers.set(event.pointerId, offset);
      this.zoom(grip().width / before.width, before.middle, grip().middle);
    };
    const onpointerup = (event) => pointers.delete(event.pointerId);
    const onclick = (event) => {
      if (isDragged) return;
      const [turn, zoom] = [shownTurn, this.zoomOf(this.camera)];
      this.scene.onclick?.(...this.pixelAt(this.offsetOf(event)));
      if (shownTurn !== turn) this.clickedZoom = zoom;
    };
    const onwheel = (event) => {
      event.preventDefault();
      const perDoubling = event.ctrlKey ? 70 : 300; // A pinch on a touchpad comes as small turns with Ctrl.
      this.zoom(2 ** clamp(-event.deltaY / perDoubling, -0.5, 0.5), this.offsetOf(event));
    };
    filled(this.canvas, { onpointerdown, onpointermove, onpointerup, onpointercancel: onpointerup, onclick, onwheel }, []);
  }
}

function absenceOf(image) {
  if (image.frames.some(({ box }) => String(box) === String(wholeBox(image)))) return "";
  const listed = "as only the images of what is listed first have a picture in this file";
  return ` The whole image is not drawn, ${image.reason ? `as ${image.reason}` : listed}.`;
}

/** A slider for how strongly a map covers its image, from 0 to 100. */
function opacitySlider(onchange, ...legend) {
  const oninput = () => inPlace(() => onchange(+input.value));
  const input = element("input", { type: "range", min: 0, max: 100, step: 5, autocomplete: "off", oninput });
  return { input, node: element("div", { class: "bar" }, element("label", { class: "opacity" }, "Opacity", input), legend) };
}

const opacityIn = (place, usual) => (typeof place.opacity === "number" ? clamp(place.opacity, 0, 100) : usual);

/** Say how many of a result's images are in this file. */
function imagesRemark(count, all) {
  return count === all ? counted(all, "image") : `${whole(count)} of ${counted(all, "image")}`;
}

const imageEntries = (images) => images.map(({ id, name, file }) => ({ text: name, file, place: { image: id } }));

/** Return the pixel that a place's `top` and `left` name, if they do. */
const pixelIn = ({ top, left }) => (typeof top === "number" && typeof left === "number" ? [top, left] : undefined);
