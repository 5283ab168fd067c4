// Buttons that jump to the panels of a long page. The URL's fragment is taken by the view.

/** A panel's ID is its label in lower case. */
export function SectionLinks({ labels }: { labels: string[] }) {
  const jump = (id: string) => {
    document.getElementById(id)?.scrollIntoView();
    document.getElementById(`${id}-title`)?.focus({ preventScroll: true });
  };
  return (
    <nav id="sections" aria-label="Panels">
      {labels.map((label) => (
        <button key={label} type="button" onClick={() => jump(label.toLowerCase())}>
          {label}
        </button>
      ))}
    </nav>
  );
}
