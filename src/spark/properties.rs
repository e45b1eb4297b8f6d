//! Java properties, read as Spark reads `spark-defaults.conf`.

/// A line and a column, both from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: u64,
    pub column: u64,
}

/// Has no `Debug`: a value may be a secret.
pub struct Property {
    pub key: String,
    pub value: String,
    pub key_at: Position,
    pub value_at: Position,
    pub last_line: u64,
    /// The keys of continuation lines that look like Spark properties, as after a stray backslash.
    pub swallowed_keys: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(r"\u must be followed by four hexadecimal digits; write \\ for a backslash")]
pub struct BadEscape(pub Position);

type Located = (char, Position);

fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\x0c')
}

/// Every property in file order, duplicates included.
pub fn parse(text: &str) -> Result<Vec<Property>, BadEscape> {
    let whole = |line: &Vec<Located>| {
        let continued = line.chunk_by(|(_, one), (_, other)| one.line == other.line).skip(1);
        let swallowed = continued.filter_map(|part| property(part).ok());
        let swallowed =
            swallowed.filter(|one| one.key.starts_with("spark.") && !one.value.is_empty());
        Ok(Property { swallowed_keys: swallowed.map(|one| one.key).collect(), ..property(line)? })
    };
    logical_lines(text).iter().map(whole).collect()
}

/// Drops comments and blank lines, and joins a line that ends in an odd number of backslashes to
/// the next.
fn logical_lines(text: &str) -> Vec<Vec<Located>> {
    let mut lines = Vec::new();
    let mut current: Vec<Located> = Vec::new();
    for (line, natural) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        if current.is_empty() && natural.trim_start_matches(is_blank).starts_with(['#', '!']) {
            continue;
        }
        let located = (1..).zip(natural.chars()).map(|(column, c)| (c, Position { line, column }));
        current.extend(located.skip_while(|(c, _)| is_blank(*c)));
        if natural.chars().rev().take_while(|c| *c == '\\').count() % 2 == 1 {
            current.pop();
        } else {
            lines.push(std::mem::take(&mut current));
        }
    }
    lines.push(current);
    lines.retain(|line| !line.is_empty());
    lines
}

fn skip_blanks(text: &[Located]) -> &[Located] {
    &text[text.iter().take_while(|(c, _)| is_blank(*c)).count()..]
}

fn property(line: &[Located]) -> Result<Property, BadEscape> {
    let mut escaped = false;
    let key_end = line.iter().position(|&(c, _)| {
        let ends = !escaped && (is_blank(c) || c == '=' || c == ':');
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(key_end.unwrap_or(line.len()));
    let value = match skip_blanks(rest) {
        [('=' | ':', _), value @ ..] | value => skip_blanks(value),
    };
    let key_at = line.first().map(|(_, at)| *at).unwrap_or_default();
    Ok(Property {
        key: unescape(key)?,
        value: trim(&unescape(value)?).to_owned(),
        key_at,
        value_at: value.first().map_or(key_at, |(_, at)| *at),
        last_line: line.last().map_or(0, |(_, at)| at.line),
        swallowed_keys: Vec::new(),
    })
}

/// Spark trims after unescaping, and keeps line ends so that they can serve as delimiters.
fn trim(value: &str) -> &str {
    value.trim_matches(|c| c <= ' ' && c != '\n' && c != '\r')
}

/// A key or a value, written so that [`parse`] reads it back.
pub fn escape(text: &str) -> String {
    let escaped = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_graphic() && !br"\=:#!".contains(&byte) => {
            char::from(byte).to_string()
        }
        _ => format!(r"\u{unit:04x}"),
    };
    text.encode_utf16().map(escaped).collect()
}

/// Goes through UTF-16 because two `\u` escapes can make one character.
fn unescape(text: &[Located]) -> Result<String, BadEscape> {
    let mut units = Vec::with_capacity(text.len());
    let mut rest = text.iter().copied();
    while let Some((c, at)) = rest.next() {
        let c = if c == '\\' {
            let Some((escaped, _)) = rest.next() else { break };
            match escaped {
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                'u' => {
                    units.push(code_unit(&mut rest).ok_or(BadEscape(at))?);
                    continue;
                }
                other => other,
            }
        } else {
            c
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Ok(String::from_utf16_lossy(&units))
}

/// Reads the four hexadecimal digits of a `\u` escape.
fn code_unit(rest: &mut impl Iterator<Item = Located>) -> Option<u16> {
    let code = (0..4).try_fold(0, |code, _| Some(code * 16 + rest.next()?.0.to_digit(16)?))?;
    code.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_survive_continuations_and_every_line_ending() {
        let parsed = parse("# c\r\n  a = \\\r\n    b\rc\nd:e").unwrap();
        let at = |position: Position| (position.line, position.column);
        let found: Vec<_> =
            parsed.iter().map(|p| (&*p.key, &*p.value, at(p.key_at), at(p.value_at))).collect();
        assert_eq!(
            found,
            [("a", "b", (2, 3), (3, 5)), ("c", "", (4, 1), (4, 1)), ("d", "e", (5, 1), (5, 3))]
        );
    }

    #[test]
    fn a_windows_path_that_spark_would_refuse_is_located() {
        let error = parse("a b\npath C:\\users").err();
        assert_eq!(error, Some(BadEscape(Position { line: 2, column: 8 })));
    }
}
