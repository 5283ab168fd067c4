//! The links between the repository's Markdown files, and from them into the sources.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

fn markdown_below(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in folder.read_dir().expect("a folder").flatten() {
        let (path, name) = (entry.path(), entry.file_name());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            if ![".git", "node_modules", "target"].iter().any(|skipped| name == *skipped) {
                files.extend(markdown_below(&path));
            }
        } else if path.extension().is_some_and(|extension| extension == "md") {
            files.push(path);
        }
    }
    files
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let kept = |c: &char| c.is_alphanumeric() || "-_".contains(*c);
    heading.to_lowercase().replace(' ', "-").chars().filter(kept).collect()
}

#[derive(Default)]
struct Page {
    anchors: Vec<String>,
    links: Vec<String>,
}

impl Page {
    fn read(file: &Path) -> Self {
        let text = fs::read_to_string(file).expect("a page");
        let (mut page, mut heading) = (Self::default(), String::new());
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. }) => heading.clear(),
                Event::Text(words) | Event::Code(words) => heading += &words,
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&heading)),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. })
                    if !dest_url.contains("://") =>
                {
                    page.links.push(dest_url.into_string());
                }
                _ => {}
            }
        }
        page
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the checkout")
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let (files, mut broken) = (markdown_below(root()), Vec::new());
    assert!(files.contains(&root().join("docs/README.md")));
    for file in files {
        for link in Page::read(&file).links {
            let (path, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if path.is_empty() { file.clone() } else { file.with_file_name(path) };
            let has_anchor = || Page::read(&target).anchors.iter().any(|own| own == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", file.display()));
            }
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn the_index_lists_every_page() {
    let docs = root().join("docs");
    let index = docs.join("README.md");
    let listed: Vec<_> = Page::read(&index).links.iter().map(|link| docs.join(link)).collect();
    for page in markdown_below(&docs) {
        assert!(page == index || listed.contains(&page), "docs/README.md lacks {}", page.display());
    }
}
