// The views "Attention" and "All layers". A head of -1 stands for all the heads.
const stack = () => pass().stacks[state.stack];
const stackName = one => one.name.includes(".") && words()[one.name] || one.name;
const MOST_NAMED = 3;  // of the keys that a query looks most at
let isHeld = false;  // the pointer no longer changes the query

function weightsOf(one) {
  if (typeof one.weights === "string" && !one.hasFloatWeights) {
    one.weights = new Float32Array(unpacked(one, "weights", Uint16Array)).map(level => level / 65535);
  }
  return unpacked(one, "weights");
}

// Each part of a stack is [layer, head, token, numbers]. This is one token's numbers.
function rowOf(one, part, layer, head, token) {
  const numbers = part === "weights" ? weightsOf(one) : unpacked(one, part);
  const tokens = (part === "key" || part === "value" ? one.keys : one.queries).length;
  const heads = one.heads.length + (part === "cutBest" ? 1 : 0);  // its last head is the mean
  const width = numbers.length / (one.layers.length * heads * tokens);
  const start = ((layer * heads + head) * tokens + token) * width;
  return numbers.subarray(start, start + width);
}

function addCutNote(parent, one) {
  const [queries, keys] = one.sizes || [0, 0], shown = Math.max(one.queries.length, one.keys.length);
  if (Math.max(queries, keys) > shown) add(parent, "small", words().someTokens(shown, Math.max(queries, keys)), "cut");
}

function drawAttention() {
  const one = stack(), menus = {
    stack: pass().stacks.map((each, at) => [stackName(each), at]),
    layer: one.layers.map((name, at) => [name, at]),
    head: [[words().all, -1], ...one.heads.map((name, at) => [name, at])],
  };
  for (const [id, options] of Object.entries(menus)) {
    emptied(id).append(...options.map(([name, at]) => new Option(name, at, false, at === state[id])));
    $(id).onchange = () => choose({ [id]: +$(id).value });
  }
  $("help").textContent = words().help + (one.name === "decoder.src_attn" && !one.sizes ? words().chose : "");
  addCutNote($("help"), one);
  add(emptied("maps"), "small", words().maps);
  addMaps(add($("maps"), "div", "", "maps"), state.stack, state.layer, true);
  drawQueries();
  drawWeights();
  const top = $(`query-${state.query}`).getBoundingClientRect().top - $("view").getBoundingClientRect().top;
  if (top < 0 || top > $("view").clientHeight - 40) $("view").scrollTop += top - $("view").clientHeight / 2;
}

function drawQueries() {
  const list = emptied("queries"), last = stack().queries.length - 1;
  function point(query) {
    if (query === state.query) return;
    state.query = query;
    drawWeights();
    remember();
  }
  stack().queries.forEach((token, at) => {
    const button = add(list, "button", visible(token));
    button.id = `query-${at}`;
    button.title = token;
    button.onpointermove = event => event.pointerType === "mouse" && !isHeld && point(at);
    button.onclick = () => {
      isHeld = !(isHeld && state.query === at);
      list.classList.toggle("held", isHeld);
      point(at);
    };
  });
  list.onkeydown = event => {
    const by = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1, Home: -last, End: last }[event.key];
    if (by === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    point(Math.max(0, Math.min(state.query + by, last)));
    list.children[state.query].focus();
  };
}

function drawWeights() {
  const one = stack(), { queries, keys } = one, { layer, query } = state;
  const heads = state.head < 0 ? range(one.heads.length) : [state.head], several = heads.length > 1;
  const columns = heads.map(head => rowOf(one, "weights", layer, head, query));
  const means = keys.map((_, key) => columns.reduce((sum, column) => sum + column[key], 0) / heads.length);
  [...$("queries").children].forEach((button, at) => {
    button.setAttribute("aria-pressed", at === query);
    button.tabIndex = at === query ? 0 : -1;
  });
  $("maps").querySelectorAll("i").forEach(mark => {
    mark.style.cssText = `top: ${100 * query / queries.length}%; height: ${100 / queries.length}%`;
  });

  const rows = Math.max(queries.length, keys.length);
  $("lines").setAttribute("viewBox", `0 0 1 ${rows}`);
  $("lines").style.height = `calc(${rows} * var(--row))`;
  $("lines").innerHTML = means.map((mean, key) => !(mean > 0 && mean <= 1) ? "" :
    `<line x1="0" y1="${query + 0.5}" x2="1" y2="${key + 0.5}" stroke-width="${1 + 5 * mean}" opacity="${Math.sqrt(mean)}"/>`).join("");

  const table = emptied("keys"), headings = add(add(table, "thead"), "tr"), body = add(table, "tbody");
  const names = several ? [words().mean, ...one.heads] : [words().headNamed(one.heads[heads[0]])];
  ["", ...names].forEach(name => add(headings, "th", name));
  keys.forEach((token, key) => {
    const row = addRow(body, token);
    (several ? [means, ...columns] : columns).forEach(column => addWeight(row, column[key], several ? 2 : 3));
  });
  $("status").textContent = summary(one, means);
  emptied("sum");
  if (one.sizes) addSum($("sum"), one, layer, heads[0], query);
}

// Where the query looks most, among all the keys: also those that are cut from the list.
function summary(one, means) {
  const token = quoted(one.queries[state.query]), ranked = means.map((mean, key) => [quoted(one.keys[key]), mean]);
  const cut = one.cutKeys ? rowOf(one, "cutBest", state.layer, state.head < 0 ? one.heads.length : state.head, state.query) : [];
  for (let at = 0; at < cut.length; at += 2) {
    ranked.push([`${quoted(one.cutKeys[cut[at]])} (#${one.keys.length + cut[at]})`, cut[at + 1]]);
  }
  const broken = ranked.find(([, weight]) => !Number.isFinite(weight));
  if (broken) return words().broken(token, written(broken[1]));
  const most = ranked.filter(([, weight]) => weight > 0).sort((a, b) => b[1] - a[1]).slice(0, MOST_NAMED);
  if (!most.length) return words().looksNowhere(token);
  return words().looks(token, most.map(([name, weight]) => `${name} ${written(weight)}`).join(", "));
}

const addWeight = (row, weight, digits = 3) => addCell(row, weight, Math.sqrt(weight), digits);

// One query's attention in full: q · k, the scale, the mask, the softmax and the mix of values.
function addSum(parent, one, layer, head, query) {
  const row = (part, token = query) => rowOf(one, part, layer, head, token), scale = one.scales[layer];
  const [q, products, scores, weights, mixed] = ["query", "products", "scores", "weights", "mixed"].map(part => row(part));
  const [keys, values] = ["key", "value"].map(part => one.keys.map((_, token) => row(part, token)));
  const features = q.length, both = add(parent, "div", "", "figures sum");
  const mostOf = vectors => largest(vectors.flatMap(vector => [...vector]));
  const addVector = (line, vector, most) => vector.forEach(value => addCell(line, value, most));
  const total = weights.reduce((sum, weight) => sum + weight, 0);

  const scoring = add(both, "figure"), most = mostOf([q, ...keys]);
  add(scoring, "h3", words().scoring(quoted(one.queries[query]), one.heads[head]));
  const steps = ["q · k", `× ${scale === null ? "?" : +scale.toPrecision(3)}`, words().masked, "softmax"];
  const first = addTable(scoring, ["", ...range(features).map(at => `k${at}`), ...steps]);
  addVector(addRow(first, "q", "marked"), q, most);
  one.keys.forEach((token, key) => {
    const line = addRow(first, token, isMasked(scores[key]) ? "masked" : "");
    addVector(line, keys[key], most);
    add(line, "td", written(products[key]), "apart");
    add(line, "td", scale === null ? "?" : written(products[key] * scale));
    add(line, "td", written(scores[key] <= -1e30 ? -Infinity : scores[key]));  // a mask of the lowest float stands for -∞
    addWeight(line, weights[key]);
  });
  const last = addRow(first, one.cutKeys ? words().sumShown : words().sum);
  add(last, "td", written(total, 3)).colSpan = features + steps.length;

  const mixing = add(both, "figure"), mostValue = mostOf(values);
  add(mixing, "h3", words().mixing);
  const second = addTable(mixing, ["", words().weight, "", ...range(mixed.length).map(at => `v${at}`)]);
  one.keys.forEach((token, key) => {
    const line = addRow(second, token, isMasked(scores[key]) ? "masked" : "");
    addWeight(line, weights[key]);
    add(line, "td", "×");
    addVector(line, values[key], mostValue);
  });
  const output = addRow(second, words().output, "marked");
  add(output, "td", "Σ =").colSpan = 2;
  addVector(output, mixed, mostValue);

  const width = one.sizes[2];
  if (features < width) add(add(parent, "p"), "small", words().someFeatures(features, width));
  addCutNote(parent, one);
}

// A small picture of each head of one layer.
function addMaps(parent, stackNumber, layer, isChosen) {
  const one = pass().stacks[stackNumber], width = one.keys.length, size = width * one.queries.length;
  const weights = weightsOf(one), style = getComputedStyle(document.body);
  const [colour, red] = ["--above", "--broken"].map(name => style.getPropertyValue(name).split(",").map(Number));
  one.heads.forEach((name, head) => {
    const isPressed = isChosen && head === state.head;
    const change = { view: "attention", stack: stackNumber, layer, head: isPressed ? -1 : head };
    const button = addChoice(parent, `map-${isChosen}-${stackNumber}-${layer}-${head}`, words().headNamed(name), change, isPressed);
    const frame = add(button, "div"), canvas = add(frame, "canvas"), picture = new ImageData(width, one.queries.length);
    if (isChosen) add(frame, "i");
    const start = (layer * one.heads.length + head) * size;
    for (let at = 0; at < size; at++) {
      const weight = weights[start + at];
      picture.data.set(isBroken(weight) ? red : colour, 4 * at);
      picture.data[4 * at + 3] = isBroken(weight) ? 255 : 255 * Math.sqrt(weight);
    }
    Object.assign(canvas, { width, height: picture.height }).getContext("2d").putImageData(picture, 0, 0);
  });
}

function drawLayers() {
  add(emptied("layers"), "p", words().maps);
  pass().stacks.forEach((one, stackNumber) => {
    const section = add($("layers"), "section");
    add(section, "h3", stackName(one));
    addCutNote(section, one);
    one.layers.forEach((name, layer) => {
      const row = add(section, "div", "", "maps");
      add(row, "span", words().layerNamed(name));
      addMaps(row, stackNumber, layer, false);
    });
  });
}
