// The two demos of demos.md. NUMBERS comes from force.json and hide.json.
const BLUE = "#0072b2";
const ORANGE = "#d55e00";

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// A row with a label, a bar and a number. The function that it returns draws the last two.
function addRow(parent, tag, ...label) {
  const bar = element("span");
  const text = element("span");
  const track = element("span", { className: "track" }, bar);
  parent.append(element(tag, { className: "row" }, element("span", {}, ...label), track, text));
  return (start, length, colour, words) => {
    bar.style.cssText = `margin-left:${start}%;width:${length}%;background:${colour}`;
    text.textContent = words;
  };
}

function offer(form, images, names, choose, first) {
  const buttons = images.map((src, n) => {
    const button = element("button", { type: "button" }, element("img", { src, alt: names[n] }));
    button.onclick = () => {
      for (const each of buttons) each.setAttribute("aria-pressed", each === button);
      choose(n);
    };
    return button;
  });
  form.querySelector(".choices").append(...buttons);
  buttons[first].click();
}

function force(form, { models, digits }) {
  const { concept, share, moved } = form.elements;
  const rows = models.map((name) => addRow(form.querySelector(".bars"), "div", name));
  let shown;
  share.max = digits[0].odd[0][0].length - 1;
  concept.append(...digits.map((_, n) => new Option(`${n} (${n % 2 ? "odd" : "even"})`, n)));
  form.oninput = () => {
    moved.value = `${Math.round((100 * share.value) / share.max)}%`;
    const changed = [];
    const kept = [];
    rows.forEach((draw, model) => {
      const steps = digits[shown].odd[model][concept.value];
      const odd = steps[share.value];
      const isSame = (odd > 50) === (steps[0] > 50);
      (isSame ? kept : changed).push(models[model]);
      if (odd > 50) draw(50, odd - 50, ORANGE, `odd ${odd}%`);
      else draw(odd, 50 - odd, BLUE, `even ${100 - odd}%`);
    });
    const listed = (names) => names.join(", ") || "none";
    form.querySelector(".verdict").textContent =
      `Changed its answer: ${listed(changed)}. Kept its answer: ${listed(kept)}.`;
  };
  const choose = (digit) => {
    shown = digit;
    concept.value = (digit + 1) % digits.length;
    form.oninput();
  };
  offer(form, digits.map((x) => x.image), digits.map((_, n) => `the digit ${n}`), choose, 7);
}

function hide(form, { cells, classes, birds }) {
  const photo = form.querySelector(".photo");
  const bars = form.querySelector(".bars");
  photo.setAttribute("viewBox", `0 0 ${cells} ${cells}`);

  const choose = (number) => {
    const bird = birds[number];
    photo.replaceChildren(shape("image", { href: bird.image, width: cells, height: cells }));
    bars.replaceChildren();
    const parts = bird.parts.map((part) => {
      const box = element("input", { type: "checkbox", checked: true });
      const squares = part.cells.map((n) => `M${n % cells} ${Math.floor(n / cells)}h1v1h-1z`);
      const veil = shape("path", { d: squares.join(""), "pointer-events": "all" });
      veil.onclick = () => box.click();
      photo.append(veil);
      return { ...part, box, veil, draw: addRow(bars, "label", box, ` ${part.name}`) };
    });
    const [bias, total] = ["bias", "total"].map((name) => addRow(bars, "div", name));
    bars.lastChild.classList.add("total");

    form.oninput = () => {
      const voting = parts.filter((part) => part.box.checked);
      const logits = bird.bias.map((own, k) => voting.reduce((sum, x) => sum + x.votes[k], own));
      const [first, second] = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
      const lead = (scores) => (scores[first] - scores[second]) / 100;
      const odds = logits.map((logit) => Math.exp((logit - logits[first]) / 100));
      const all = odds.reduce((sum, each) => sum + each);
      const named = (k) => `${classes[k]} (${((100 * odds[k]) / all).toFixed(1)}%)`;
      form.querySelector(".answer").replaceChildren(
        `The model says `,
        element("b", {}, named(first)),
        `, and next ${named(second)}. The true species is ${bird.name}.`,
      );
      const votes = [logits, bird.bias, ...voting.map((part) => part.votes)].map(lead);
      const largest = Math.max(...votes.map(Math.abs)) || 1;
      const show = (draw, vote) => {
        const length = (50 * Math.abs(vote)) / largest;
        const words = `${vote < 0 ? "−" : "+"}${Math.abs(vote).toFixed(2)}`;
        draw(vote < 0 ? 50 - length : 50, length, vote < 0 ? ORANGE : BLUE, words);
      };
      for (const part of parts) {
        part.veil.setAttribute("fill-opacity", part.box.checked ? 0 : 0.85);
        if (part.box.checked) show(part.draw, lead(part.votes));
        else part.draw(0, 0, BLUE, "hidden");
      }
      show(bias, lead(bird.bias));
      show(total, lead(logits));
    };
    form.oninput();
  };
  offer(form, birds.map((x) => x.image), birds.map((x) => x.name), choose, 0);
}

force(document.getElementById("force"), NUMBERS.force);
hide(document.getElementById("hide"), NUMBERS.hide);
