// Vectors as points, along the two directions in which they vary most.

class PlaneViewer {
  constructor() {
    this.title = element("h3", { "aria-live": "polite" });
    this.remark = element("p", { class: "note" });
    this.canvas = element("canvas", { role: "img", "aria-label": "The vectors on a plane", onclick: (event) => this.chooseAt(event) });
    this.stage = element("div", { class: "stage plane" }, this.canvas);
    this.node = pane("viewer", this.title, this.stage, this.remark);
    this.node.classList.toggle("empty", !rows.patches[0]?.at);
    new ResizeObserver(() => this.draw()).observe(this.stage);
  }

  showRow(row, others, onchoose) {
    Object.assign(this, { row, others, onchoose });
    const cluster = row?.cluster !== undefined && ["In ", linkTo(rowViews.clusters, { cluster: row.cluster, patch: row.id }, `cluster ${row.cluster}`), ` at distance ${brief(row.distance)}. `];
    const about = rows.patches[0]?.at && `Behind it is a sample of ${counted(rows.random, ROW)}, along the two directions in which they vary most. Points that are near here may be far apart in full.`;
    refill(this.title, row && describeRow(row));
    refill(this.remark, cluster, about);
    this.draw();
  }

  draw() {
    const size = { width: this.stage.clientWidth, height: this.stage.clientHeight };
    if (size.width && this.others) this.placeOf = drawPlane(this.canvas, size, this.others, this.row);
  }

  chooseAt({ offsetX, offsetY }) {
    const away = (row) => Math.hypot(...this.placeOf(row).map((at, i) => at - [offsetX, offsetY][i]));
    const nearest = greatest([...this.others, ...rows.patches], (row) => -away(row));
    if (this.others.includes(nearest)) this.onchoose(nearest);
    else if (nearest.cluster !== undefined) go(rowViews.clusters, { cluster: nearest.cluster, patch: nearest.id });
  }
}

/** Draw the sample, some rows in orange and one in yellow. Return the function that gives a row's place. */
function drawPlane(canvas, { width, height }, marked = [], chosen = undefined) {
  const ratio = window.devicePixelRatio;
  Object.assign(canvas, { width: ratio * width, height: ratio * height });
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  // Far outliers would squeeze the rest into a corner, so they are drawn at the edge.
  const spans = [0, 1].map((axis) => {
    const values = rows.patches.map((row) => row.at[axis]).sort((a, b) => a - b);
    const [low, high] = [0.005, 0.995].map((share) => values[Math.round(share * (values.length - 1))]);
    return { middle: (low + high) / 2, length: 1.15 * (high - low) || 1 };
  });
  const scale = Math.min(width / spans[0].length, height / spans[1].length);
  const placeOf = ({ at }) => [width, height].map((room, axis) => clamp(room / 2 + scale * (at[axis] - spans[axis].middle), 7, room - 7));
  const dot = (row, radius, colour, isRimmed) => {
    context.beginPath();
    context.arc(...placeOf(row), radius, 0, 2 * Math.PI);
    Object.assign(context, { fillStyle: colour, strokeStyle: SHADOW });
    context.fill();
    if (isRimmed) context.stroke();
  };
  const strength = marked.length ? 0.4 : 0.85;
  for (const row of rows.patches) dot(row, 2.2, `rgba(${row.cluster === undefined ? "130,140,160" : labelColour(row.cluster)}, ${strength})`);
  for (const row of marked) dot(row, 3.5, MARK, true);
  if (chosen) dot(chosen, 6, CHOSEN, true);
  return placeOf;
}

const planeThumbnail = (marked) =>
  lazily(element("canvas", { class: "thumbnail" }), (canvas) => drawPlane(canvas, { width: canvas.clientWidth, height: canvas.clientHeight }, marked));
