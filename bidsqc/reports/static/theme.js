// Light or dark: the system's choice, until the reader makes one of their own.
(() => {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (system.matches ? "dark" : "light");
  const apply = (theme) => {
    document.documentElement.dataset.theme = theme;
    dispatchEvent(new Event("themechange"));
  };

  // Some browsers deny storage to plain files. The page then just remembers nothing.
  window.remembered = (key, value) => {
    try {
      if (value !== undefined) localStorage.setItem(`bidsqc-${key}`, value);
      return localStorage.getItem(`bidsqc-${key}`);
    } catch {
      return null;
    }
  };

  apply(remembered("theme") || systemTheme());
  system.addEventListener("change", () => apply(remembered("theme") || systemTheme()));
  addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
    remembered("theme", theme === systemTheme() ? "" : theme);
    apply(theme);
  });
})();
