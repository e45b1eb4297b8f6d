//! Listing a page at a time.

use std::fmt::Debug;

use futures::{Stream, TryStreamExt, stream};
use kube::api::ListParams;
use kube::{Api, Client};
use serde::de::DeserializeOwned;

use super::resource::{ApiResource, Partial};
use crate::model::Namespace;

/// Objects in one page. It is small, since a page is in memory several times over while it is parsed.
pub const PAGE: u32 = 100;

/// Lists one of berth's partial types, in one namespace or in all.
pub fn pages<T: ApiResource>(
    client: &Client,
    namespace: Option<&Namespace>,
    selection: ListParams,
) -> impl Stream<Item = kube::Result<T>> + use<T> {
    let api = match namespace {
        Some(namespace) => Api::<Partial<T>>::namespaced_with(client.clone(), namespace, &()),
        None => Api::all(client.clone()),
    };
    of_api(api, selection).map_ok(|partial| *partial.object)
}

pub fn of_api<K: Clone + Debug + DeserializeOwned>(
    api: Api<K>,
    selection: ListParams,
) -> impl Stream<Item = kube::Result<K>> {
    let pages = stream::try_unfold(Some((api, selection.limit(PAGE))), |next| async move {
        let Some((api, options)) = next else { return Ok::<_, kube::Error>(None) };
        let page = api.list(&options).await?;
        let token = page.metadata.continue_.filter(|token| !token.is_empty());
        let objects = stream::iter(page.items.into_iter().map(Ok));
        Ok(Some((objects, token.map(|token| (api, options.continue_token(&token))))))
    });
    pages.try_flatten()
}
