// Works each control of the page, and replaces the page with a line for each expectation.
addEventListener("load", async () => {
  const lines = [];
  const expect = (what, got, want) => lines.push(got === want ? `ok ${what}` : `FAIL ${what}: got ${got}, want ${want}`);
  const settle = () => new Promise((resolve) => setTimeout(resolve, 50));
  addEventListener("error", ({ message }) => lines.push(`FAIL ${message}`));
  try {
    const entry = document.querySelector(".entry"), slider = entry.querySelector("input"), address = entry.querySelector("samp");
    const held = () => [...new Set(Array.from(entry.querySelectorAll(".held"), (cell) => cell.textContent.trim()))].join();
    const hint = address.textContent;
    entry.querySelector(".lanes").rows[2].cells[2].dispatchEvent(new PointerEvent("pointerover", { bubbles: true }));
    expect("a cell's address", address.textContent, "token 1, channels 4–7: from bit 0 of byte 80 of the tile");
    expect("a cell's lane", held(), "5");
    slider.value = 9;
    slider.dispatchEvent(new Event("input"));
    expect("the slider's lane", held(), "9");
    expect("the slider's address", address.textContent, hint);

    const link = entry.querySelector('a[href^="#merge"]'), kernel = document.querySelector(link.hash);
    link.click();
    await settle();
    expect("a link opens a kernel", kernel.open, true);
    const counts = () => Array.from(kernel.querySelectorAll(".panes output"), (output) => output.value).join();
    const inThree = (text) => [text, text, text].join();
    const op = kernel.querySelector(".finder button"), uses = op.querySelector("small").textContent.slice(1);
    for (const number of [1, 2]) {
      op.click();
      expect(`use ${number} of an op`, counts(), inThree(`${number} of ${uses}`) + ",");
    }
    expect("the marks", CSS.highlights.get("current").size, 3);

    const search = kernel.querySelector(".finder input");
    for (const [text, want] of [["[(.*\\", inThree("none") + ","], ["", ",,,"]]) {
      search.value = text;
      search.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
      expect(`a search for "${text}"`, counts(), want);
    }
    kernel.querySelector("figcaption button").click();
    expect("a widened stage", [...kernel.querySelectorAll("figure")].filter((pane) => pane.checkVisibility()).length, 1);

    location.hash = "shortlist";
    await settle();
    expect("an address opens a kernel", document.querySelector("#shortlist").open, true);
  } catch (error) {
    lines.push(`FAIL ${error}`);
  }
  document.documentElement.textContent = `\n${lines.join("\n")}\nfinished\n`;
});
