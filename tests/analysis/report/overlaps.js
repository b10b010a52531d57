// Name each pair of texts in a chart that cover each other, whatever their angles.
(sections) => {
  const corners = (text) => {
    const { x, y, width, height } = text.getBBox();
    const lineHeight = height / (text.children.length || 1);
    const [dx, dy] = [0.5, lineHeight / 5]; // a text's box has room around its letters
    const [left, right, top, bottom] = [x + dx, x + width - dx, y + dy, y + height - dy];
    return [[left, top], [right, top], [right, bottom], [left, bottom]]
      .map((point) => new DOMPoint(...point).matrixTransform(text.getScreenCTM()));
  };
  // Two rectangles are apart if their shadows are apart along a side of one of them.
  const areApart = (one, other) => [0, 1].some((side) => {
    const [from, to] = [one[side], one[side + 1]];
    const shadow = (box) => box.map(({ x, y }) => x * (to.x - from.x) + y * (to.y - from.y));
    const [a, b] = [shadow(one), shadow(other)];
    return Math.max(...a) <= Math.min(...b) || Math.max(...b) <= Math.min(...a);
  });
  // The drawings of folded findings have boxes too, which lie over whatever follows them.
  return sections.flatMap((section) => [...section.querySelectorAll("svg")].flatMap((drawing) => {
    const texts = [...drawing.querySelectorAll("text:not([opacity='0'])")]
      .filter((text) => text.textContent.trim());
    const boxes = texts.map(corners);
    return texts.flatMap((text, n) => texts.slice(0, n)
      .filter((_, m) => !areApart(boxes[n], boxes[m]) && !areApart(boxes[m], boxes[n]))
      .map((other) => `${section.id}: ${other.textContent} / ${text.textContent}`));
  }));
}
