//! berth's parsers, included by path because its library keeps them private, and shared checks.

#[path = "../../../src/model/mod.rs"]
pub mod model;
#[path = "../../../src/spark/mod.rs"]
pub mod spark;

/// Messages go into events and log lines, whatever text they quote.
pub fn assert_one_bounded_line(message: &str) {
    let breaks = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    assert!(!message.is_empty() && !message.contains(breaks), "not one line: {message:?}");
    assert!(message.len() <= 2048, "{} bytes: {message:?}", message.len());
}

/// Splits at a byte that UTF-8 never uses, so that a field may hold any text.
pub fn fields(data: &[u8]) -> impl Iterator<Item = &[u8]> {
    data.split(|byte| *byte == 0xff)
}

/// Each field's first byte picks its key, as chance would seldom spell one. The rest is the value.
pub fn pairs<'a>(data: &[u8], keys: &[&'a str]) -> Vec<(&'a str, String)> {
    fields(data)
        .filter_map(<[u8]>::split_first)
        .map(|(pick, value)| {
            (keys[usize::from(*pick) % keys.len()], String::from_utf8_lossy(value).into_owned())
        })
        .collect()
}

/// An input is short, so this is how one reaches the limits on length.
pub fn stretched(text: &str) -> String {
    text.replacen('~', &"x".repeat(3000), 1)
}

/// Resource names are printed unquoted, and recorded on pods.
pub fn assert_recordable(resources: &model::Resources) {
    for (name, _) in resources.iter() {
        assert_eq!(model::syntax::label_key(name), Ok(()), "{name:?}");
    }
    let json = serde_json::to_string(resources).unwrap();
    assert_eq!(&serde_json::from_str::<model::Resources>(&json).unwrap(), resources);
}
