// A page opened as a plain file has no server to save to, so it downloads its rating.
(() => {
  const form = document.querySelector("#rating");
  const viewer = new Viewer(document.querySelector("#pictures"), { found: foundSlices(document) });
  const questions = new Questions(form.querySelector(".questions"), viewer);
  form.rater.value = remembered("rater") ?? "";
  listenForKeys(form, () => questions);

  // The same as `checksum` in bidsqc.dataset.rating.
  function checksum({ bids_name, rater, rating, rated_at }) {
    let crc = ~0;
    for (const byte of new TextEncoder().encode([bids_name, rater, rating.toFixed(2), rated_at].join("\n"))) {
      crc ^= byte;
      for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return (~crc >>> 0).toString(16).padStart(8, "0");
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const answers = completeAnswers(questions);
    const rater = form.rater.value.trim();
    if (!answers) return;
    if (!rater) {
      form.rater.focus();
      return showStatus("Type your name, so that the rating is yours.", "review");
    }
    remembered("rater", rater);
    const seen = { bids_name: form.dataset.scan, voxel_sha256: form.dataset.voxels || undefined };
    const rating = { ...seen, rater, ...answers, blind: false, rated_at: new Date().toISOString() };
    const content = { format: "bidsqc-rating", format_version: 1, checksum: checksum(rating), ...rating };
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([JSON.stringify(content, null, 2)], { type: "application/json" }));
    link.download = `${rating.bids_name}_${rater}_${rating.rated_at.replace(/[-:]|\..*/g, "")}.json`;
    link.click();
    showStatus("Downloaded. Move it to OUT_DIR/ratings.", "accept");
  });
})();
