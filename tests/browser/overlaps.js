// What a reader could not read in a plot: text on other text, or cut off at the edge.
(plot) => {
  const edge = plot.getBoundingClientRect();
  const slanted = (text) => /rotate\((?!-?90|0[,)])/.test(text.getAttribute("transform") ?? "");
  const texts = [...plot.querySelectorAll("svg text")]
    .filter((text) => text.textContent.trim() && !text.closest(".hoverlayer"))
    .filter((text) => text.checkVisibility({ opacityProperty: true }))
    .map((text) => ({ words: text.textContent, box: text.getBoundingClientRect(), text }))
    .filter(({ box }) => box.width);
  const bar = plot.querySelector(".modebar");
  const others = [...texts, { words: "the tool bar", box: bar.getBoundingClientRect(), text: bar }];
  const found = [];
  texts.forEach(({ words, box, text }, at) => {
    const outside = Math.max(
      ...[edge.left - box.left, box.right - edge.right, edge.top - box.top, box.bottom - edge.bottom],
    );
    if (outside > 2) found.push(`"${words}" is cut off`);
    for (const other of others.slice(at + 1)) {
      const across = Math.min(box.right, other.box.right) - Math.max(box.left, other.box.left);
      const down = Math.min(box.bottom, other.box.bottom) - Math.max(box.top, other.box.top);
      // The boxes of parallel slanted labels cross, though their letters do not.
      const parallel = slanted(text) && slanted(other.text);
      if (across > 0.5 && down > 3 && !parallel) found.push(`"${words}" is on "${other.words}"`);
    }
  });
  return found;
}
