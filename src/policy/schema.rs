//! A JSON Schema of `berth.yaml` for editors, made from the types that read the file.

use serde_json::{Value, json};
use serde_saphyr::Spanned;

use super::document::{BuiltIn, Document, MatchSection, Pairs, Reclaim};
use super::template::PodTemplate;
use crate::model::{Resources, Role};

pub trait Described {
    fn schema() -> Value;
}

pub fn schema() -> Value {
    let mut schema =
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "berth.yaml"});
    json_patch::merge(&mut schema, &Document::schema());
    schema
}

/// Fields have their Rust names, and their comments. Any of them may be left empty.
pub fn section(fields: Vec<(&str, &str, Value)>) -> Value {
    let property = |(name, comment, mut schema): (&str, &str, Value)| {
        let mut words = name.split('_');
        let first =
            words.next().map(|word| if name == "scope" { "match" } else { word }.to_owned());
        let rest = words.map(|word| word[..1].to_uppercase() + &word[1..]);
        schema["description"] = comment.trim().into();
        for (key, none) in [("type", json!("null")), ("enum", Value::Null)] {
            if let Some(allowed) = schema.get_mut(key).and_then(Value::as_array_mut) {
                allowed.push(none);
            }
        }
        (first.into_iter().chain(rest).collect::<String>(), schema)
    };
    let properties: Value = fields.into_iter().map(property).collect();
    json!({"type": ["object"], "additionalProperties": false, "properties": properties})
}

macro_rules! described {
    ($($type:ty => $schema:tt,)*) => {$(
        impl Described for $type {
            fn schema() -> Value {
                json!($schema)
            }
        }
    )*};
}

described! {
    // Any scalar reads as it is written.
    String => {"type": ["string", "number", "boolean"]},
    Pairs => {"type": ["object"], "additionalProperties": {"type": ["string", "number", "boolean", "null"]}},
    bool => {"type": ["boolean"]},
    u32 => {"type": ["integer"], "minimum": 0},
    Resources => {"type": ["object"], "additionalProperties": {"type": ["string", "number"]}},
    Value => {"type": ["object"]},
    PodTemplate => {"type": ["object"]},
    Role => {"enum": ["driver", "executor"]},
    Reclaim => {"enum": ["Never", "Evict"]},
    BuiltIn => {"enum": ["volcano", "coscheduling", "yunikorn"]},
    MatchSection => (section(vec![
        ("namespaces", "Only these namespaces.", Vec::<String>::schema()),
        ("namespace_labels", "Only namespaces with these labels.", Pairs::schema()),
        ("labels", "Only pods with these labels.", Pairs::schema()),
        ("role", "Only Spark pods of this role.", Role::schema()),
    ])),
}

impl<T: Described> Described for Option<T> {
    fn schema() -> Value {
        T::schema()
    }
}

impl<T: Described> Described for Spanned<T> {
    fn schema() -> Value {
        T::schema()
    }
}

impl<T: Described> Described for Vec<T> {
    fn schema() -> Value {
        json!({"type": ["array"], "items": T::schema()})
    }
}
