//! Reading the files that users name.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::model::WorkloadKind;
use crate::model::object::PodObject;
use crate::policy::text;
use crate::wire::next_pod::NextPod;
use crate::wire::objects;

/// `-` is standard input.
pub fn read_bytes(file: &Path) -> io::Result<Vec<u8>> {
    if file != Path::new("-") {
        return std::fs::read(file);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}

/// Passes the text to `read` without a copy, since a snapshot can be gigabytes long.
fn with_text<T>(file: &Path, read: impl FnOnce(&str) -> T) -> Result<T> {
    let decode = || anyhow::Ok(read(&text::decode(&read_bytes(file)?)?));
    decode().with_context(|| format!("cannot read {}", file.display()))
}

pub fn read_text(file: &Path) -> Result<String> {
    with_text(file, str::to_owned)
}

pub fn read_objects(file: &Path) -> Result<Vec<objects::Object<'_>>> {
    Ok(with_text(file, |text| objects::read(file, text))??)
}

/// A pod or a workload. The file may hold other objects beside it, such as its Service.
pub fn read_workload(file: &Path) -> Result<Value> {
    let (mut objects, file) = (read_objects(file)?, file.display());
    let makes_pods =
        |kind: &str| matches!(kind, "Pod" | "") || kind.parse::<WorkloadKind>().is_ok();
    if objects.iter().any(|object| makes_pods(&object.kind)) {
        objects.retain(|object| makes_pods(&object.kind));
    }
    let [object] = objects.as_slice() else {
        bail!("{file} holds {} objects; give exactly one Pod or workload", objects.len());
    };
    let whole: Value = object.read()?;
    let next = NextPod::of(whole.clone()).with_context(|| file.to_string())?;
    if next.owner.is_none() {
        let pod: PodObject = object.read()?;
        ensure!(!pod.spec.containers.is_empty(), "{file}: the pod has no spec.containers");
    }
    Ok(whole)
}
