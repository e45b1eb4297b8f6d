//! The last good policy in the cluster: in a Secret for a replica to start from, and with secrets
//! redacted in a ConfigMap for `explain` and `doctor`.
//!
//! The chart makes both objects empty, so that they go when it does. Each holds one key, with
//! [`Files`] as gzipped JSON, since the files alone may fill the 1 MiB that an object can hold.

use std::collections::BTreeMap;
use std::io::BufReader;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};

use crate::policy::{Files, Stored};
use crate::runtime::api::cannot;
use crate::runtime::install::{LAST_GOOD_POLICY as NAME, NAMESPACE};
use crate::runtime::store;

const KEY: &str = "policy.json.gz";

type Data = Option<BTreeMap<String, ByteString>>;

fn encode(files: &Files) -> Result<Data> {
    let mut zipper = GzEncoder::new(Vec::new(), Compression::default());
    serde_json::to_writer(&mut zipper, files)?;
    Ok(Some([(KEY.into(), ByteString(zipper.finish()?))].into()))
}

fn decode(data: &Data) -> Result<Option<Files>> {
    let zipped = data.as_ref().and_then(|data| data.get(KEY));
    let read = |zipped: &ByteString| {
        serde_json::from_reader(BufReader::new(GzDecoder::new(&zipped.0[..])))
    };
    zipped.map(read).transpose().with_context(|| format!("{NAME} is damaged"))
}

pub async fn read_private(client: &Client) -> Result<Option<Files>> {
    let found = Api::<Secret>::namespaced(client.clone(), NAMESPACE).get_opt(NAME).await;
    decode(&found.map_err(cannot("read the last good policy"))?.and_then(|secret| secret.data))
}

pub async fn read_public(client: &Client) -> Result<Option<Files>> {
    let found = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE).get_opt(NAME).await;
    decode(&found.map_err(cannot("read the last good policy"))?.and_then(|map| map.binary_data))
}

/// Reads the policy from a ConfigMap that came in a snapshot.
pub fn public_in(map: &ConfigMap) -> Result<Option<Files>> {
    decode(&map.binary_data)
}

/// The Secret goes last, so that whoever sees it knows that both are there.
pub async fn write(client: &Client, stored: &Stored) -> Result<()> {
    let holds = |data: &Data, files| decode(data).ok().flatten().as_ref() == Some(files);

    let maps = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE);
    let mut map = maps.get(NAME).await.map_err(cannot("read the last good policy"))?;
    if !holds(&map.binary_data, &stored.public) {
        map.binary_data = encode(&stored.public)?;
        store(&maps, NAME, map).await.map_err(cannot("store the policy"))?;
    }

    let secrets = Api::<Secret>::namespaced(client.clone(), NAMESPACE);
    let mut secret = secrets.get(NAME).await.map_err(cannot("read the last good policy"))?;
    if !holds(&secret.data, &stored.private) {
        secret.data = encode(&stored.private)?;
        if store(&secrets, NAME, secret).await.map_err(cannot("store the policy"))? {
            tracing::info!(digest = %stored.digest, "the policy is stored");
        }
    }
    Ok(())
}
