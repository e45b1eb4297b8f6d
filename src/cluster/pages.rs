//! Listing pods a page at a time.

use futures::{Stream, TryStreamExt, stream};
use kube::api::ListParams;
use kube::{Api, Client};

use super::describe;
use super::resource::Slim;
use crate::model::Namespace;
use crate::model::object::PodObject;

const PAGE: u32 = 500;

pub fn pods_where(
    client: &Client,
    namespace: Option<&Namespace>,
    selection: ListParams,
) -> impl Stream<Item = Result<PodObject, String>> + use<> {
    let api = match namespace {
        Some(namespace) => Api::<Slim<PodObject>>::namespaced_with(client.clone(), namespace, &()),
        None => Api::all(client.clone()),
    };
    let first = selection.limit(PAGE);
    let pages = stream::try_unfold(Some((api, first)), |next| async move {
        let Some((api, options)) = next else { return Ok::<_, String>(None) };
        let page = api.list(&options).await.map_err(|error| describe(&error))?;
        let token = page.metadata.continue_.filter(|token| !token.is_empty());
        let pods = stream::iter(page.items.into_iter().map(|slim| Ok(slim.object)));
        Ok(Some((pods, token.map(|token| (api, options.continue_token(&token))))))
    });
    pages.try_flatten()
}
