//! Users' text and numbers in messages.

use std::fmt;

/// A user's text inside a message: quoted, on one line, and of bounded length.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(100) {
            Some((cut, _)) => write!(f, "{:?}...", &self.0[..cut]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

/// A number and its noun: "1 pod", "2 pods".
pub struct Counted<N>(pub N, pub &'static str);

impl<N: fmt::Display> fmt::Display for Counted<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.0.to_string();
        write!(f, "{count} {}{}", self.1, if count == "1" { "" } else { "s" })
    }
}
