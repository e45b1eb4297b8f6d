//! The edits for a pod whose node berth has a say in.

use super::{Context, Denial, Draft, Edit, Via};
use crate::model::options::{Domains, SchedulingOptions, Strategy};
use crate::model::{GameServer, Labels, NodeSelectorTerm, PodField, keys};
use crate::place::{Ladder, affinity};
use crate::policy::Policy;

/// Two schedulers can give away the same room, so the pods that berth releases must all use the
/// same.
pub fn inject_scheduler(draft: &mut Draft<'_>, policy: &Policy) {
    if let Some(name) = &policy.injected_scheduler
        && draft.scheduler().is_unset()
    {
        draft.others.insert(PodField::SchedulerName, (**name).into());
    }
}

/// Writes the pod's locality, and says whether berth has to choose its node at the gate.
pub fn route(
    draft: &mut Draft<'_>,
    options: &SchedulingOptions,
    context: &Context<'_>,
    edits: &mut Vec<Edit>,
) -> Result<bool, Denial> {
    let Context { policy, objects, via, .. } = context;
    draft.terms =
        affinity::for_locality(&draft.terms, &options.locality, &policy.topology, objects)?;
    if !draft.terms.is_empty() && draft.terms.iter().all(NodeSelectorTerm::is_contradictory) {
        let warning = "the pod's own node affinity rules out its locality, so it will never be \
                       scheduled; if it is a copy, remove spec.affinity";
        draft.warnings.push(warning.into());
    }
    inject_scheduler(draft, policy);
    if *via != Via::Gate && !draft.pod.spec.is_marked() {
        edits.push(Edit::MarkManaged);
    }

    // With no nodes at all, as offline, there is nothing to compare the names with.
    if objects.nodes().next().is_some() {
        let missing = Ladder::names_nothing(&options.locality, &policy.topology, objects);
        draft.warnings.extend(missing.map(|missing| missing.to_string()));
    }
    if options.locality.has_ladder() {
        let domains =
            Ladder::new(&options.locality, &policy.topology, || objects.nodes_past_and_present())
                .domains();
        if domains != Domains::default() {
            draft.annotations.insert(
                keys::LOCALITY_DOMAINS.into(),
                serde_json::json!(domains).to_string().into(),
            );
        }
    }
    let spreads = options.spread.is_some() && policy.is_kube_scheduler(&draft.scheduler());
    // The extender's choices do not outlive a restart, and a scheduler may use only its scores. So a
    // limit is kept at the gate on every route.
    Ok(options.locality.has_ladder() || spreads && (*via != Via::Extender || options.has_limits()))
}

/// Writes a GameServer's strategy and Fleet on its pod, so that nothing later has to look them up.
pub fn follow_fleet(server: &GameServer, annotations: &mut Labels) -> Result<(), Denial> {
    // Agones packs across Fleets by a preference, which the scheduler skips if berth names a node.
    let own = SchedulingOptions::read(annotations)?;
    if server.strategy == Strategy::Packed && own.spread.is_none() && !own.locality.has_ladder() {
        return Ok(());
    }
    // `max-skew` already says Distributed, and would be denied beside Packed.
    if !annotations.contains_key(keys::MAX_SKEW) {
        annotations.entry(keys::SPREAD.into()).or_insert(server.strategy.as_str().into());
    }
    if let Some(fleet) = &server.fleet {
        annotations.entry(keys::SPREAD_GROUP.into()).or_insert(fleet.clone());
    }
    Ok(())
}
