//! Reading a TOML file that a person wrote.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use serde::de::DeserializeOwned;

const MAX_BYTES: u64 = 1 << 20;

/// Reads a config file. An error is one line, and names the line of the file.
pub fn load<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    parse(&read(path)?).map_err(|why| anyhow!("{}, {why}", path.display()))
}

/// The text of a config file.
pub fn read(path: &Path) -> anyhow::Result<String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(text.len() as u64 <= MAX_BYTES, "{} is larger than 1 MiB", path.display());
    Ok(text)
}

/// Parses a config file's text. An error begins with the line.
pub fn parse<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    toml::from_str(text).map_err(|error| {
        let line = line_at(text, error.span().map_or(0, |span| span.start));
        anyhow!("line {line}: {}", error.message())
    })
}

/// The number of the line that has the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn load_text(text: &str) -> anyhow::Result<BTreeMap<String, u8>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        load(file.path())
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        assert_eq!(
            load_text("\u{feff}a = 1\r\n\r\nb = 2").unwrap(),
            load_text("a=1\nb=2\n").unwrap()
        );
    }

    #[test]
    fn an_error_names_its_line() {
        let error = load_text("a = 1\n\nb = 'two'\n").unwrap_err().to_string();
        assert!(error.contains(", line 3: invalid type"), "{error}");
    }

    #[test]
    fn an_endless_file_is_refused() {
        let error = load::<BTreeMap<String, u8>>(Path::new("/dev/zero")).unwrap_err();
        assert!(error.to_string().contains("larger than 1 MiB"));
    }
}
