//! Nodes for a whole crew. One that does not fit keeps later crews off the nodes that it could use.

use std::collections::BTreeMap;

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::{Crews, Key, Request};
use crate::gate::{Gate, Notice, Step, later};
use crate::ledger::Version;
use crate::model::object::PodObject;
use crate::model::{Early, Held, List, Node, NodeName, Pod, Role, Target, keys};
use crate::place::{Placer, room};
use crate::spark::Size;

const SOONEST_LOOK: SignedDuration = SignedDuration::from_millis(20);
/// For what moves with the clock alone: ladders, and `capacityWait`.
const LATEST_LOOK: SignedDuration = SignedDuration::from_millis(500);
/// Each look costs a pass over the nodes, so those further back wait for the line to move.
const LOOK_AHEAD: usize = 16;

impl Crews {
    pub(super) fn next_look(&self, version: Version, now: Timestamp) -> Option<Timestamp> {
        let next = |(at, seen)| later(at, if seen == version { LATEST_LOOK } else { SOONEST_LOOK });
        (!self.line.is_empty()).then(|| self.looked.map_or(now, next))
    }

    /// The zones to try, those with the fewest applications first.
    fn zones(&self, step: &Step<'_>, request: &Request) -> Vec<Option<SmolStr>> {
        if !request.whole.one_zone {
            return vec![None];
        }
        let zones =
            step.ledger.nodes().filter_map(|node| node.label(&step.policy.topology.zone_label));
        let mut applications: BTreeMap<_, u32> = zones.map(|zone| (zone, 0)).collect();
        for zone in self.all.values().filter_map(|crew| crew.held.as_ref()?.zone.as_ref()) {
            applications.entry(zone).and_modify(|count| *count += 1);
        }
        let mut zones = Vec::from_iter(applications);
        zones.sort_by_key(|(_, count)| *count);
        zones.into_iter().map(|(zone, _)| Some(zone.clone())).collect()
    }
}

impl Gate {
    pub(in crate::gate) fn find_nodes_for_crews(&mut self, step: &mut Step<'_>) {
        if self.crews.next_look(step.ledger.version(), step.now).is_none_or(|at| at > step.now) {
            return;
        }
        let early =
            || self.crews.early.iter().filter_map(|key| self.crews.all.get(key)?.held.as_ref());
        let room_is_promised =
            early().any(|held| held.early == Some(Early::NeedsRoom) && held.until > step.now);
        let (mut spoken_for, mut oldest, mut blocked) = (HashSet::default(), None, 0);
        for key in self.crews.line.values().cloned().collect::<Vec<Key>>() {
            let Some(request) = self.crews.all.get_mut(&key).and_then(|crew| crew.request.take())
            else {
                continue;
            };
            let first = request.turn.uid();
            let has_quota = !self.quota.is_waiting(first);
            let stands_back = self.crews.terms(first).is_some_and(|terms| terms.stands_back);
            let needs_only_room = has_quota
                || !stands_back && self.shortfall(first).is_some_and(|limit| limit.is_capacity());
            let may_look = has_quota && !room_is_promised && blocked < LOOK_AHEAD;
            let mut held = may_look.then(|| self.find_nodes(step, &request, &spoken_for)).flatten();

            if held.is_none() && needs_only_room {
                blocked += 1;
                let (reach, could_fit) =
                    if blocked <= LOOK_AHEAD { reach(step, &request) } else { Default::default() };
                spoken_for.extend(reach.into_iter().filter(|_| could_fit));
                if oldest.is_some() {
                    self.tell(first, Notice::WaitingInLine("nodes".into()));
                } else {
                    let since = self
                        .crews
                        .head
                        .take()
                        .filter(|(earlier, _)| *earlier == key)
                        .map_or(step.now, |(_, since)| since);
                    oldest = Some((key.clone(), since));
                    held = self.give_up_waiting(step, &request, since, could_fit);
                }
            }
            match held {
                Some(held) => self.launch(step, &key, &request, held),
                None => self.crews.all.entry(key).or_default().request = Some(request),
            }
        }
        self.crews.head = oldest;
        self.crews.looked = Some((step.now, step.ledger.version()));
    }

    /// A gated pod is invisible to autoscalers, so one crew at a time goes ahead without room.
    fn give_up_waiting(
        &mut self,
        step: &Step<'_>,
        request: &Request,
        since: Timestamp,
        could_fit: bool,
    ) -> Option<Held> {
        let (first, wait) = (request.turn.uid(), request.whole.capacity_wait);
        let pods = request.pods.len()
            + request.executors.as_ref().map_or(0, |size| size.executors as usize);
        self.tell(first, Notice::WaitingForRoom(pods));
        if step.now < later(since, wait) || !self.crews.early.is_empty() {
            return None;
        }
        self.tell(first, Notice::ReleasedWithoutRoom(wait));
        Some(Held {
            early: Some(if could_fit { Early::NeedsRoom } else { Early::NeedsNodes }),
            ..Held::default()
        })
    }

    /// Holds a node for each of the request's pods, or none.
    fn find_nodes(
        &mut self,
        step: &mut Step<'_>,
        request: &Request,
        spoken_for: &HashSet<NodeName>,
    ) -> Option<Held> {
        let (topology, now) = (&step.policy.topology, step.now);
        self.crews.zones(step, request).into_iter().find_map(|zone| {
            let considered = |node: &Node| {
                !spoken_for.contains(&node.name)
                    && (zone.is_none() || node.label(&topology.zone_label) == zone.as_ref())
            };
            let mut nodes = BTreeMap::new();
            let homes = step.ledger.hold_all(&request.pods, now, |ledger, pod| {
                let scene = crate::place::Scene { ledger, topology, now };
                let placer = Placer::new(scene, pod)?;
                let Some(size) = &request.executors else {
                    return Some(
                        placer.best(|name| ledger.node(name).is_some_and(considered))?.node,
                    );
                };
                let executor = executor(step.policy, ledger, pod, size)?;
                let plan = room::plan(
                    &placer,
                    &Placer::new(scene, &executor)?,
                    size.executors,
                    considered,
                    |name| ledger.node(name),
                )?;
                nodes = plan.executors;
                Some(plan.driver)
            })?;
            for (uid, home) in request.pods.iter().zip(homes) {
                self.crews.terms.entry(uid.clone()).or_default().node = Some(home);
            }
            Some(Held { nodes, zone, ..Held::default() })
        })
    }

    fn launch(&mut self, step: &mut Step<'_>, key: &Key, request: &Request, mut held: Held) {
        (held.until, held.one_zone) =
            (later(step.now, request.whole.hold_time), request.whole.one_zone);
        match &request.executors {
            Some(size) => (held.count, held.each) = (size.executors, size.each.clone()),
            None => held.count = u32::try_from(request.pods.len()).unwrap_or(u32::MAX),
        }
        for uid in &request.pods {
            let terms = self.crews.terms.entry(uid.clone()).or_default();
            terms.annotations.push((keys::HELD, Some(held.record())));
        }
        self.crews.line.remove(&request.turn);
        self.crews.all.entry(key.clone()).or_default().held = Some(held);
        self.hand_out_quota(step, request);
        self.keep_room(step, key);
        self.crews.changed.insert(key.clone());
    }
}

/// The nodes that the crew could use, and whether it would fit them if they were empty.
fn reach(step: &Step<'_>, request: &Request) -> (Vec<NodeName>, bool) {
    let Some(first) = step.ledger.pod(request.turn.uid()) else { return Default::default() };
    let executor = request.executors.as_ref().and_then(|size| {
        Some((executor(step.policy, step.ledger, first, size)?, u64::from(size.executors)))
    });
    let (mut nodes, mut could_fit) = (Vec::new(), true);
    for (pod, count) in executor
        .iter()
        .map(|(pod, count)| (pod, *count))
        .chain([(first, request.pods.len() as u64)])
    {
        let Some(placer) = Placer::new(step.scene(), pod) else { continue };
        could_fit &=
            placer.reach().map(|(node, _)| u64::from(placer.copies(node, &[]))).sum::<u64>()
                >= count;
        nodes.extend(placer.reach().map(|(node, _)| node.name.clone()));
    }
    (nodes, could_fit)
}

/// An executor as it is likely to be admitted. A template that Spark itself reads is out of sight,
/// so the driver's tolerations stand in for what that may give.
fn executor(
    policy: &crate::policy::Policy,
    ledger: &crate::ledger::Ledger,
    driver: &Pod,
    size: &Size,
) -> Option<Pod> {
    let mut labels = driver.crew.as_ref()?.details.as_ref()?.labels.clone();
    labels.insert(keys::SPARK_ROLE.into(), Role::Executor.as_str().into());
    let (mut selector, mut annotations) = (size.node_selector.clone(), size.annotations.clone());
    let (mut tolerations, mut terms) = (Vec::<Value>::new(), Value::Null);
    for rule in policy.matching(&ledger.namespace_or_name(&driver.id.namespace), &labels) {
        for (target, setting) in rule.settings(Some(Role::Executor)) {
            let (map, own, key) = match target {
                Target::NodeSelector(key) => (&mut selector, &size.node_selector, key),
                Target::Annotation(key) if !setting.expands => {
                    (&mut annotations, &size.annotations, key)
                }
                Target::Item(List::Tolerations, _) => {
                    tolerations.extend(serde_json::from_str(&setting.value).ok());
                    continue;
                }
                Target::RequiredNodes => {
                    terms = serde_json::from_str(&setting.value).ok()?;
                    continue;
                }
                _ => continue,
            };
            map.extend(
                (rule.enforce || !own.contains_key(key))
                    .then(|| (key.clone(), setting.value.clone())),
            );
        }
    }
    let object = json!({
        "metadata": {"namespace": driver.id.namespace, "labels": labels, "annotations": annotations},
        "spec": {
            "nodeSelector": selector,
            "tolerations": tolerations,
            "affinity": {"nodeAffinity": {crate::model::target::REQUIRED: {"nodeSelectorTerms": terms}}},
        },
    });
    let mut executor =
        Pod { requests: size.each.clone(), ..PodObject::deserialize(object).ok()?.into() };
    let pending = executor.pending.as_mut()?;
    pending
        .constraints
        .tolerations
        .extend(driver.pending.as_ref()?.constraints.tolerations.clone());
    // A bad annotation will be denied on the real executor, and says nothing of where it would go.
    pending.ask = Ok(pending.ask.clone().unwrap_or_default());
    Some(executor)
}
