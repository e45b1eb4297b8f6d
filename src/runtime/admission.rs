//! Admission with what it needs from the cluster, asking the API server where the watch is behind.

use std::cell::RefCell;
use std::time::Duration;

use futures::TryStreamExt;
use kube::Api;
use kube::api::ListParams;

use super::handle::AdmissionView;
use super::pages::pages;
use super::resource::{Partial, Watched};
use super::{Cluster, describe};
use crate::model::object::{GameServerObject, NamespaceObject, PodObject};
use crate::model::{
    Assignment, GameServer, Namespace, NamespaceFacts, Pod, PodField, PodName, Resources, User,
};
use crate::quota::Refusal;
use crate::webhook::{
    self, Admitted, AppLookup, Context, Denial, Edit, Stamp, Template, Trace, Tracer,
};
use crate::wire::next_pod::NextPod;

/// Half of the shortest webhook timeout that we ship.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// Half of the timeout of the webhooks that fail closed.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);

/// A transient error, answered with 503.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {what} from the API server: {cause}")]
pub struct LookupFailed {
    what: String,
    cause: String,
}

impl LookupFailed {
    pub(super) fn new(what: String, cause: String) -> Self {
        Self { what, cause }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NotAdmitted {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    Lookup(#[from] LookupFailed),
}

/// What admission needs besides its view of the engine.
pub struct Lookups {
    namespace: NamespaceFacts,
    game_server: Result<Option<GameServer>, LookupFailed>,
    pub first_pod: Option<Assignment>,
    /// The name under which to charge a pod that sets `spec.nodeName`. `None` charges nothing.
    charge_as: Option<PodName>,
    /// Takes the pod to be the first of its application, whatever pods there are.
    pub(super) is_new_application: bool,
    /// Leaves the quota of a pod that sets `spec.nodeName` for the caller to judge.
    pub(super) skips_approval: bool,
}

impl Lookups {
    pub(super) fn new(namespace: NamespaceFacts, game_server: Option<GameServer>) -> Self {
        Self {
            namespace,
            game_server: Ok(game_server),
            first_pod: None,
            charge_as: None,
            is_new_application: false,
            skips_approval: false,
        }
    }

    fn game_server(&self) -> Option<&GameServer> {
        self.game_server.as_ref().ok()?.as_ref()
    }
}

impl Cluster {
    /// A pod that names its node is charged as `name`. With none, as in a dry run, nothing is charged.
    pub async fn admit(
        &self,
        pod: &PodObject,
        json: &str,
        namespace: &Namespace,
        creator: &User,
        name: Option<&PodName>,
    ) -> Result<Admitted, NotAdmitted> {
        let mut lookups = self.look_up_for(pod, namespace).await?;
        lookups.charge_as = name.cloned();
        let decision = self.decide(pod, json, &lookups, creator, None);
        if let Err(Denial::NoQueue { lookup: Some(lookup), .. }) = &decision {
            lookups.first_pod = self.find_first_pod(namespace, lookup).await?;
        }
        if lookups.first_pod.is_some() {
            return Ok(self.decide(pod, json, &lookups, creator, None)?);
        }
        Ok(decision?)
    }

    pub async fn resize(
        &self,
        old: &Pod,
        requests: Resources,
        is_dry_run: bool,
    ) -> Result<(), NotAdmitted> {
        let namespace = self.namespace(&old.id.namespace).await?;
        let approved = self.engine.change(|engine, now| {
            engine.catch_up(now);
            let Some(charge) = engine.charge_for_resize(old, requests) else { return Ok(()) };
            if charge.affiliation.assignment.queue.is_recovery() {
                return Err(Refusal::NoQueue);
            }
            engine.approve(&old.id.name(), charge, &namespace, (!is_dry_run).then_some(now))
        });
        Ok(approved.map_err(Denial::ResizeOverQuota)?)
    }

    pub fn has_queues(&self) -> bool {
        self.engine.policy().queues.is_some()
    }

    pub async fn look_up_for(
        &self,
        pod: &PodObject,
        namespace: &Namespace,
    ) -> Result<Lookups, LookupFailed> {
        let game_server = self.game_server(pod, namespace).await;
        Ok(Lookups { game_server, ..Lookups::new(self.namespace(namespace).await?, None) })
    }

    /// For a pod that no controller has submitted yet.
    pub async fn look_up_for_next(
        &self,
        pod: &PodObject,
        next: &NextPod,
        namespace: &Namespace,
    ) -> Result<Lookups, LookupFailed> {
        match &next.game_server {
            Some(server) => {
                Ok(Lookups::new(self.namespace(namespace).await?, Some(server.clone())))
            }
            None => self.look_up_for(pod, namespace).await,
        }
    }

    pub fn decide(
        &self,
        pod: &PodObject,
        json: &str,
        lookups: &Lookups,
        creator: &User,
        trace: Option<&RefCell<Trace>>,
    ) -> Result<Admitted, Denial> {
        let AdmissionView { policy, objects, queues } = &self.engine.admission_view();
        let context = Context {
            policy,
            via: self.via,
            json,
            objects,
            queues,
            first_pod: &|app, user| {
                self.engine
                    .first_pod(&lookups.namespace.name, app, user)
                    .filter(|_| !lookups.is_new_application)
            },
            creator,
            namespace: &lookups.namespace,
            game_server: lookups.game_server(),
            found_first_pod: lookups.first_pod.as_ref(),
            tracer: Tracer(trace),
        };
        let mut admitted = webhook::admit(pod, &context)?;
        if let Some((charge, queue_info)) =
            admitted.charge.take_if(|_| !lookups.skips_approval).map(|boxed| *boxed)
        {
            let name =
                lookups.charge_as.clone().unwrap_or_else(|| pod.metadata.name.as_str().into());
            // A pod that sets `spec.nodeName` cannot be gated, so it has to be charged now. No other
            // pod takes the engine's lock at admission.
            let approved = self.engine.change(|engine, now| {
                engine.catch_up(now);
                if charge.affiliation.assignment.queue.is_recovery()
                    && !engine.may_recover(&queue_info, &charge.affiliation)
                {
                    return Err(Refusal::NoQueue);
                }
                let charged_at = (lookups.charge_as.is_some() && self.is_live()).then_some(now);
                engine.approve(&name, charge, &lookups.namespace, charged_at)
            });
            approved.map_err(Denial::OverQuota)?;
            if *name != *pod.metadata.name {
                admitted.edits.push(Edit::Name(name));
            }
        }
        // A denial would put the GameServer in Error, which is worse than not spreading one pod.
        if let Err(fault) = &lookups.game_server {
            admitted.warnings.push(format!("the pod does not get its Fleet's strategy: {fault}"));
        }
        Ok(admitted)
    }

    /// Adds the refusal that the API server would give after the webhook. Real admission leaves that
    /// to it, as the watch may not have shown a new class yet.
    pub(super) fn check_priority_class(&self, admitted: Admitted) -> Result<Admitted, Denial> {
        let class = admitted.edits.iter().rev().find_map(|edit| match edit {
            Edit::Set(PodField::PriorityClass, name) => Some(name),
            _ => None,
        });
        match class {
            Some(name) if self.engine.read(|own| own.cache().disruptions.lacks_class(name)) => {
                Err(Denial::NoPriorityClass(name.clone()))
            }
            _ => Ok(admitted),
        }
    }

    pub async fn stamp(
        &self,
        template: &Template,
        namespace: &Namespace,
        author: &User,
    ) -> Result<Stamp, LookupFailed> {
        let namespace = self.namespace(namespace).await?;
        let is_queued =
            self.engine.policy().queues.as_ref().is_some_and(|queues| queues.selects(&namespace));
        Ok(webhook::stamp(template, author, is_queued))
    }

    /// A GameServer exists before its pod, but our watch may not have seen it yet.
    async fn game_server(
        &self,
        pod: &PodObject,
        namespace: &Namespace,
    ) -> Result<Option<GameServer>, LookupFailed> {
        let Some(owner) = pod.metadata.game_server() else { return Ok(None) };
        let known = self.engine.admission_view().objects.game_server(&owner.uid).cloned();
        let Some(client) = self.client().filter(|_| known.is_none()) else {
            return Ok(known);
        };
        let found =
            look_up::<GameServerObject>(Api::namespaced_with(client, namespace, &()), &owner.name)
                .await?;
        Ok(found.map(GameServer::from))
    }

    /// A pod can be created before our watch has shown its namespace.
    async fn namespace(&self, name: &Namespace) -> Result<NamespaceFacts, LookupFailed> {
        let view = self.engine.admission_view();
        let matters = view.policy.reads_namespaces();
        let known = view.objects.namespace(name).filter(|_| matters).cloned();
        let found = match self.client().filter(|_| matters && known.is_none()) {
            Some(client) => {
                look_up::<NamespaceObject>(Api::all(client), name).await?.map(Into::into)
            }
            None => known,
        };
        Ok(found.unwrap_or_else(|| NamespaceFacts::named(name)))
    }

    /// An executor can be created before our watch has shown its driver.
    async fn find_first_pod(
        &self,
        namespace: &Namespace,
        lookup: &AppLookup,
    ) -> Result<Option<Assignment>, LookupFailed> {
        let Some(client) = self.client() else { return Ok(None) };
        let options = ListParams {
            label_selector: lookup.selector.clone(),
            field_selector: PodObject::FIELD_SELECTOR.map(Into::into),
            ..ListParams::default()
        };
        let pods =
            pages::<PodObject>(&client, Some(namespace), options).map_ok(Pod::from).try_collect();
        let pods: Vec<_> = within(LIST_TIMEOUT, format!("the pods of {namespace}"), pods).await?;
        Ok(lookup.first_pod_among(pods.into_iter()))
    }
}

async fn look_up<T: Watched>(api: Api<Partial<T>>, name: &str) -> Result<Option<T>, LookupFailed> {
    let found = within(LOOKUP_TIMEOUT, format!("{} {name}", T::PLURAL), api.get_opt(name)).await?;
    Ok(found.map(|partial| *partial.object))
}

pub(super) async fn within<T>(
    limit: Duration,
    what: String,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, LookupFailed> {
    match tokio::time::timeout(limit, request).await {
        Ok(Ok(found)) => Ok(found),
        Ok(Err(error)) => Err(LookupFailed { what, cause: describe(&error) }),
        Err(elapsed) => Err(LookupFailed { what, cause: elapsed.to_string() }),
    }
}
