// The pane that shows what is chosen in its source image. It can be zoomed and dragged.

const LEAST_FOCUS = 22; // On the screen. A focus that would be smaller opens as a close-up.
const CLOSE_FOCUS = 1 / 5; // Of the pane's shorter side.
const LOCATOR = 96;
const MOST_SCALE = 24;

class Viewer {
  /** `controls` go under the picture. A scene's `onclick(row, column)` gets clicks on it. */
  constructor(...controls) {
    const button = (text, label, onclick) => element("button", { class: "plain", title: label, "aria-label": label, onclick }, text);
    this.canvas = element("canvas", { role: "img" });
    this.locator = element("canvas", { class: "locator", hidden: true, onclick: () => this.look(this.wholeCamera()) });
    this.stage = element("div", { class: "stage" }, this.canvas, this.locator);
    this.title = element("h3", { "aria-live": "polite" });
    this.remark = element("p", { class: "note" });
    this.closer = button("Close-up", "Close-up", () => this.look(this.closeCamera()));
    const buttons = [
      button("Whole", "Whole image", () => this.look(this.wholeCamera())),
      this.closer,
      button("−", "Zoom out", () => this.zoom(1 / 2)),
      button("+", "Zoom in", () => this.zoom(2)),
    ];
    const top = element("div", { class: "bar" }, this.title, element("span", { class: "zoom" }, buttons));
    this.node = pane("viewer", top, this.stage, this.remark, controls);
    this.listen();
    new ResizeObserver(() => this.scene && this.size().width && this.look(this.isMoved ? this.camera : undefined)).observe(this.stage);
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

  /** Show a scene, which has a `remark` too. The camera stays while the image and the focus do. */
  async show(scene, isCurrent) {
    if (scene.image) await unpackScene(scene);
    if (!isCurrent()) return;
    const isSame = this.scene?.image === scene.image && String(this.scene?.focus) === String(scene.focus);
    const { image, remark } = scene;
    this.scene = image && scene;
    this.node.classList.toggle("empty", !image);
    refill(this.title, image && [image.name, " ", small(`${whole(image.width)} × ${whole(image.height)}`)]);
    refill(this.remark, remark, image && absenceOf(image));
    if (!image) return;
    this.title.title = image.file;
    this.canvas.setAttribute("aria-label", image.name);
    this.closer.hidden = !scene.focus;
    this.look(isSame && this.isMoved ? this.camera : undefined);
  }

  /** Draw the scene with a camera of the user's, or with its own. It never leaves the image. */
  look(camera) {
    const [size, { image }] = [this.size(), this.scene];
    if (!size.width || !size.height) return;
    this.isMoved = camera !== undefined;
    camera ??= this.openingCamera();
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

  /** Zoom about a pixel, by default the one in the middle. */
  zoom(factor, about = this.camera.middle) {
    const { middle, scale } = this.camera;
    factor = Math.min(factor, Math.max(1, MOST_SCALE / scale));
    this.look({ middle: middle.map((at, i) => about[i] + (at - about[i]) / factor), scale: factor * scale });
  }

  pixelAt({ offsetX, offsetY }) {
    const [{ middle, scale }, { width, height }] = [this.camera, this.size()];
    return [middle[0] + (offsetY - height / 2) / scale, middle[1] + (offsetX - width / 2) / scale];
  }

  listen() {
    let drag;
    const onpointerdown = (event) => {
      drag = { x: event.clientX, y: event.clientY, camera: this.camera, hasMoved: false };
      this.canvas.setPointerCapture(event.pointerId);
    };
    const onpointermove = ({ clientX, clientY, buttons }) => {
      if (!drag || !buttons || !(drag.hasMoved ||= Math.hypot(clientX - drag.x, clientY - drag.y) > 5)) return;
      const { middle, scale } = drag.camera;
      this.look({ middle: [middle[0] - (clientY - drag.y) / scale, middle[1] - (clientX - drag.x) / scale], scale });
    };
    const onclick = (event) => drag?.hasMoved || this.scene.onclick?.(...this.pixelAt(event));
    const onwheel = (event) => {
      event.preventDefault();
      this.zoom(2 ** clamp(-event.deltaY / 300, -0.5, 0.5), this.pixelAt(event));
    };
    filled(this.canvas, { onpointerdown, onpointermove, onclick, onwheel }, []);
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

const imageEntries = (images, placeOf) =>
  images.map((image) => ({ text: image.name, file: image.file, place: placeOf(image) }));
