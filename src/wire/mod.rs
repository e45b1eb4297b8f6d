//! Extender, admission, JSON patch and object file formats.

pub mod admission;
pub mod extender;
pub mod next_pod;
pub mod objects;
pub mod patch;
pub mod placeholder;
#[cfg(test)]
mod tests;
mod workload;
pub mod write;

/// A request that cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum BadRequest {
    #[error("the body is not {expected} in JSON: {}", clipped(.cause))]
    Json { expected: &'static str, cause: serde_json::Error },
    #[error("within request.object: {}", clipped(.0))]
    Object(serde_json::Error),
    #[error("the body is not UTF-8: {0}")]
    Encoding(#[from] std::str::Utf8Error),
    #[error("the request has no {0}")]
    Missing(&'static str),
}

/// serde quotes a mistyped string whole, however long.
fn clipped(error: &serde_json::Error) -> String {
    let text = error.to_string();
    match text.char_indices().nth(300) {
        Some((cut, _)) => {
            format!("{}... at line {} column {}", &text[..cut], error.line(), error.column())
        }
        None => text,
    }
}

/// Checking UTF-8 once is quicker than checking each string.
pub fn from_json<'a, T: serde::Deserialize<'a>>(
    body: &'a [u8],
    expected: &'static str,
) -> Result<T, BadRequest> {
    let text = std::str::from_utf8(body)?;
    serde_json::from_str(text).map_err(|cause| BadRequest::Json { expected, cause })
}
