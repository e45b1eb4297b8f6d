//! Turning a file's bytes into text.

use std::borrow::Cow;

/// The text is still there for a caller that can do without the bad bytes, which became U+FFFD.
#[derive(thiserror::Error)]
#[error("line {} is not UTF-8; save the file as UTF-8", self.line())]
pub struct NotUtf8(pub String);

/// UTF-8, unless a byte order mark says UTF-16.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotUtf8> {
    let (text, _, had_errors) = encoding_rs::UTF_8.decode(bytes);
    if had_errors { Err(NotUtf8(text.into())) } else { Ok(text) }
}

impl NotUtf8 {
    fn line(&self) -> usize {
        1 + self.0.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count()
    }
}

impl std::fmt::Debug for NotUtf8 {
    /// Leaves out the text, which may hold secrets.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}
