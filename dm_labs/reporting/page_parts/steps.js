// The view "Step by step": a diagram of the model beside one step's code and numbers.
const WIDE = 16;  // columns. A wider tensor starts as colours alone
const MARGIN = 8;  // pixels that are kept between the panel and the edge of the screen

function drawSteps() {
  const { blocks, steps } = pass(), step = steps[state.step];
  const path = [];  // the step's block, and those around it
  for (let at = step.block; at !== null; at = blocks[at].parent) path.push(at);
  drawDiagram(path);

  const isLast = state.step === steps.length - 1;
  $("count").textContent = `${state.step + 1} / ${steps.length}`;
  $("back").disabled = !state.step && !state.pass;
  $("next").disabled = isLast && state.pass === data.passes.length - 1;
  const lessons = Object.keys(data.anchors || {}).sort();  // dm01 to dm09
  emptied("lesson").append(new Option(words().toLesson, ""), ...lessons.map((name, at) => new Option(words().lesson(at + 1), name)));
  $("lesson").hidden = !lessons.length;
  $("lesson").setAttribute("aria-label", words().toLesson);

  const panel = emptied("step"), title = add(panel, "h2", said(step.title));
  if (step.lesson) {
    add(title, "small", words().lesson(step.lesson), "lesson");
    add(panel, "p", said(step.text));
    addFormula(add(panel, "p", "", "formula"), step.formula);
  } else {
    add(title, "small", "  " + path.map(at => blocks[at].name).filter(Boolean).reverse().join(" › "));
  }
  if (step.code) add(add(panel, "pre", step.code, step.failed ? "failed" : ""), "small", step.place);
  if (step.failed) add(panel, "p", words().failed);
  const figures = add(panel, "div", "", "figures");
  step.tensors.forEach(tensor => addHeatMap(figures, tensor));
  if (step.bars) addBars(figures, step.bars);
  if (step.attention) addPickedSum(panel, ...step.attention);
  const attention = step.attention || path.map(at => blocks[at].attention).find(Boolean);
  if (attention) {
    addChoice(add(panel, "p"), "to-attention", words().toAttention, { view: "attention", stack: attention[0], layer: attention[1] });
  }
}

// After the last step comes the next word's pass, from the first step that changes.
function moveStep(by) {
  const step = state.step + by, last = pass().steps.length - 1;
  if (step > last && data.passes[state.pass + 1]) choose({ pass: state.pass + 1, step: data.again, query: Infinity });
  else if (state.pass && step === data.again - 1 && by < 0) choose({ pass: state.pass - 1, step: last });
  else choose({ step });
}

// As in a document: first through the rest of this step, and only then to its neighbour.
function movePage(by) {
  const hidden = side => {
    const { top, bottom } = $("panel").getBoundingClientRect();
    return side > 0 ? bottom - document.documentElement.clientHeight : -top;
  };
  if (hidden(by) > 2 * MARGIN) {
    scrollBy(0, by * Math.min(hidden(by) + MARGIN, 0.8 * innerHeight));
  } else if (!$(by > 0 ? "next" : "back").disabled) {
    moveStep(by);
    if (by < 0 && hidden(1) > 2 * MARGIN) scrollBy(0, hidden(1) + MARGIN);
  }
}

function drawDiagram(path) {
  const { blocks, steps } = pass(), children = new Map([null, ...blocks.keys()].map(at => [at, []]));
  blocks.forEach((block, at) => children.get(block.parent).push(at));

  // Blocks in a row that did the same are drawn once, with a button for each.
  function addBlocks(parent, numbers) {
    const runs = [];
    for (const at of numbers) {
      const run = runs[runs.length - 1], isAlike = run && blocks[at].form && blocks[run[0]].form === blocks[at].form;
      if (isAlike && /\d$/.test(blocks[at].name)) run.push(at);
      else runs.push([at]);
    }
    runs.forEach(run => addBlock(parent, run.find(at => path.includes(at)) ?? run[0], run));
  }

  function addBlock(parent, at, run) {
    const block = blocks[at], box = add(parent, "div", "", at === path[0] ? "block current" : "block");
    box.classList.toggle("flow", block.kind === "other");  // arrows; an attention's projections lie side by side
    box.style.setProperty("--kind", `var(--${block.kind})`);
    const button = addChoice(box, `block-${at}`, said(block.title), { step: block.step });
    if (block.name) add(button, "small", block.name);
    const tensor = block.form && steps[block.step].tensors[0];
    if (tensor) add(button, "code", `[${tensor.shape.join(", ")}]`);
    if (run.length > 1) {
      const choices = add(box, "nav");
      add(choices, "small", `×${run.length}`);
      run.forEach((one, number) => addChoice(choices, `run-${one}`, number + 1, { step: blocks[one].step }, one === at));
    }
    if (block.kind === "other" || path.includes(at)) addBlocks(box, children.get(at));
  }

  addBlocks(emptied("diagram"), children.get(null));
  const top = $(`block-${path[0]}`).getBoundingClientRect().top - $("diagram").getBoundingClientRect().top;
  if (top < 0 || top > $("diagram").clientHeight - 40) $("diagram").scrollTop += top - $("diagram").clientHeight / 2;
}

// _{...} is a subscript, and ^{...} is a superscript.
function addFormula(parent, formula) {
  for (const part of formula.split(/([_^]\{.*?\})/)) {
    const tag = { "_{": "sub", "^{": "sup" }[part.slice(0, 2)];
    add(parent, tag || "span", tag ? part.slice(2, -1) : part);
  }
}

function addHeatMap(parent, tensor) {
  const figure = add(parent, "figure"), caption = add(figure, "figcaption"), numbers = unpacked(tensor, "numbers");
  add(caption, "b", said(tensor.name) || words().result);
  add(caption, "code", `[${tensor.shape.join(", ")}]`);
  if (tensor.axes.some(Boolean)) add(caption, "small", tensor.axes.map(name => name || "_").join(", "));
  if (tensor.index) add(caption, "small", words().part(tensor.index));
  for (const [name, count] of Object.entries(tensor.notFinite || {})) {
    add(caption, "small", words().holds(count, name), name === "-∞" ? "" : "broken");
  }
  if (!numbers.length) return;

  const { columns } = tensor, most = largest(numbers), digits = numbers.every(Number.isInteger) ? 0 : most < 0.1 ? 4 : 2;
  const isDense = columns > WIDE && !state.digits;
  const body = addTable(figure, ["", ...(tensor.headings || range(columns))], tensor.headings ? "tokens" : isDense ? "dense" : "numbers");
  for (const at of range(numbers.length / columns)) {
    const row = addRow(body, tensor.rows ? tensor.rows[at] : String(at));
    numbers.subarray(at * columns, (at + 1) * columns).forEach((value, column) => {
      addCell(row, value, tensor.headings ? Infinity : most, digits).title = `[${at}, ${column}]  ${+value.toPrecision(6)}`;
    });
  }
  if (columns > WIDE) {
    const legend = add(figure, "nav", "", "picker");
    addChoice(legend, `digits-${parent.children.length}`, words().digits, { digits: +!state.digits }, !!state.digits);
    add(legend, "small", `■ -${written(most, digits)}`).style.color = "rgb(var(--below))";
    add(legend, "small", `■ +${written(most, digits)}`).style.color = "rgb(var(--above))";
  }
}

function addBars(parent, bars) {
  const body = addTable(add(parent, "figure"), [], "bars");
  for (const [token, share] of bars) {
    const cell = add(addRow(body, token), "td");
    add(cell, "i").style.width = `calc(${share} * min(22rem, 48vw) + 1px)`;
    add(cell, "span", `${(100 * share).toFixed(2)}%`);
  }
}

function addPickedSum(parent, stackNumber, layer) {
  const stack = pass().stacks[stackNumber], picker = add(parent, "nav", "", "picker");
  const query = Math.min(state.query, stack.queries.length - 1), head = Math.max(state.head, 0);
  add(picker, "small", words().query);
  stack.queries.forEach((token, at) => addChoice(picker, `pick-query-${at}`, visible(token), { query: at }, at === query));
  add(picker, "small", "\u2003" + words().head);
  stack.heads.forEach((name, at) => addChoice(picker, `pick-head-${at}`, name, { head: at }, at === head));
  addSum(parent, stack, layer, head, query);
}
