//! Admitting every workload's next pod under the installed policy, and then under another.

use std::cell::RefCell;
use std::collections::BTreeMap;

use rayon::prelude::*;

use super::admission::Lookups;
use super::inventory::Inventory;
use super::submissions::{Found, Occasion, Submission, pods_that_share_an_application};
use super::{Cluster, ClusterDump};
use crate::cache::WatchEvent;
use crate::engine::Input;
use crate::explain::preview::{Change, Judgement, Preview, What, WorkloadPreview, take_as_bound};
use crate::model::{Assignment, Namespace, Pod, Role, User, keys};
use crate::policy::Policy;
use crate::webhook::{Admitted, Denial, Trace, Via};

pub struct Proposal {
    pub policy: Policy,
    /// Namespaces to take as labelled for enforcement.
    pub enforce: Vec<Namespace>,
    /// Who made the pods for which nothing records that.
    pub user: Option<User>,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no namespace {0} to enforce")]
pub struct NoSuchNamespace(Namespace);

impl Cluster {
    pub async fn preview(
        installed: Option<Policy>,
        Proposal { policy, enforce, user }: Proposal,
        via: Via,
        dump: ClusterDump,
    ) -> Result<Preview, NoSuchNamespace> {
        let labelled = |name: Namespace| {
            let found = dump.cache.objects().namespace(&name).cloned();
            let mut facts = found.ok_or_else(|| NoSuchNamespace(name.clone()))?;
            facts.labels.insert(keys::ENFORCE.into(), "true".into());
            Ok((name, facts))
        };
        let enforced: BTreeMap<_, _> =
            enforce.into_iter().map(labelled).collect::<Result<_, _>>()?;
        let has_installed_policy = installed.is_some();
        let cluster = Self::fixed(installed.unwrap_or_default(), via, dump);
        let (installed, none) = (cluster.engine.policy(), Inventory::default());
        let inventory = cluster.inventory().unwrap_or(&none);
        let objects = cluster.engine.admission_view().objects;

        let accompanied = cluster.engine.read(pods_that_share_an_application);
        let mut submissions: Vec<_> = (inventory.workloads().collect::<Vec<_>>().into_par_iter())
            .map(|found| {
                (found, cluster.submissions(inventory, found, user.as_ref(), &accompanied))
            })
            .collect();
        let needs_conf = |all: &&mut Vec<Submission<'_>>| {
            let Some(driver) = all.iter().find(|one| one.role() == Some(Role::Driver)) else {
                return false;
            };
            let has_executor = all.iter().any(|one| one.role() == Some(Role::Executor));
            let facts = objects.namespace_or_name(driver.namespace);
            let both = [
                (&*installed, &*facts),
                (&policy, enforced.get(driver.namespace).unwrap_or(&facts)),
            ];
            both.into_iter().any(|(policy, facts)| {
                driver.is_admitted_whole(policy, facts)
                    || !has_executor && policy.rules.iter().any(|rule| rule.scope.covers(facts))
            })
        };
        let of_spark = submissions.iter_mut().map(|(_, all)| all).filter(needs_conf);
        let unsized_drivers = cluster.add_executors(of_spark.collect()).await;

        let judge_before = |one| (cluster.judge_as_installed(&one, has_installed_policy), one);
        let before: Vec<_> = (submissions.into_par_iter())
            .map(|(found, all)| (found, all.into_iter().map(judge_before).collect::<Vec<_>>()))
            .collect();

        let had_queues = |namespace: &Namespace| {
            let facts = objects.namespace_or_name(namespace);
            installed.queues.as_ref().is_some_and(|queues| queues.selects(&facts))
        };
        cluster.reload(policy);
        cluster.engine.change(|engine, now| {
            for namespace in enforced.into_values() {
                engine.apply(Input::Watch(WatchEvent::Namespace(namespace)), now);
            }
            engine.catch_up(now);
        });

        let examined = before.len();
        let compare =
            |((namespace, name, workload), submissions): (Found<'_>, Vec<(Vec<_>, _)>)| {
                let mut found = WorkloadPreview {
                    namespace: namespace.clone(),
                    workload: name.clone(),
                    pods: workload.pods.len(),
                    assumed_user: None,
                    changes: Vec::new(),
                };
                for (judgements, submission) in submissions {
                    cluster.compare(&submission, &judgements, &mut found);
                }
                found
            };
        let mut workloads: Vec<_> = before.into_par_iter().map(compare).collect();

        cluster.engine.change(|engine, now| {
            take_as_bound(engine, now);
            for (found, (namespace, _, workload)) in workloads.iter_mut().zip(inventory.workloads())
            {
                if !had_queues(namespace) {
                    found.add_existing_pods(engine, &workload.pods);
                }
            }
        });
        workloads.retain(|found| !found.changes.is_empty());
        Ok(Preview { has_installed_policy, examined, workloads, unsized_drivers })
    }

    /// For each occasion. With no installed policy, only the queue that its pods record is known.
    fn judge_as_installed(&self, one: &Submission<'_>, has_policy: bool) -> Vec<Judgement> {
        let recorded = |pod: &Pod| pod.queue_info.as_ref()?.recorded_queue.clone();
        let judge = |occasion: &Occasion| {
            if has_policy {
                self.judge(one, *occasion)
            } else {
                Judgement::in_queue(self.engine.read(|engine| one.alike(engine).find_map(recorded)))
            }
        };
        one.occasions.iter().map(judge).collect()
    }

    fn compare(
        &self,
        submission: &Submission<'_>,
        before: &[Judgement],
        into: &mut WorkloadPreview,
    ) {
        let role = submission.role().map(Role::as_str);
        // The driver's lines already say if the application is denied, moves or is over a limit.
        let is_from_conf = submission.driver.is_some();
        if is_from_conf && into.is_denied() {
            return;
        }
        for (&occasion, before) in submission.occasions.iter().zip(before) {
            for (what, origin) in self.judge(submission, occasion).changes_from(before) {
                if is_from_conf && !matches!(what, What::Setting { .. } | What::Denied { .. }) {
                    continue;
                }
                if submission.is_creator_assumed
                    && matches!(what, What::Denied { .. } | What::Queue { .. })
                {
                    into.assumed_user = Some(submission.creator.name.clone());
                }
                into.add(Change { what, when: occasion.when, role, origin });
            }
        }
    }

    pub(super) fn admit_in_preview(
        &self,
        one: &Submission<'_>,
        occasion: Occasion,
    ) -> (Result<Admitted, Denial>, Trace) {
        let namespace =
            self.engine.admission_view().objects.namespace_or_name(one.namespace).into_owned();
        let mut lookups = Lookups::new(namespace, one.game_server.clone());
        lookups.is_new_application = occasion.is_new_application;
        lookups.skips_approval = true;
        lookups.first_pod = (one.driver.as_ref())
            .and_then(|driver| self.admit_in_preview(driver, occasion).0.ok()?.assignment);
        let trace = RefCell::default();
        (self.decide(&one.pod, &one.json, &lookups, &one.creator, Some(&trace)), trace.take())
    }

    fn judge(&self, one: &Submission<'_>, occasion: Occasion) -> Judgement {
        let (decision, trace) = self.admit_in_preview(one, occasion);
        let mut decision = decision.and_then(|admitted| self.check_priority_class(admitted));
        // Admission does not know that the gate will move the pod to where its gang runs.
        if let Ok(Admitted { assignment: Some(assignment), charge: None, .. }) = &mut decision
            && !occasion.is_new_application
            && let Some(started) = self.engine.read(|engine| {
                one.alike(engine).find_map(|pod| engine.assignment_of_unadmitted_gang(pod).cloned())
            })
        {
            *assignment = Assignment { user: assignment.user.clone(), ..started };
        }
        let mut judgement = Judgement::of(&decision, &trace, &self.engine.policy());
        if let Ok(Admitted { assignment: Some(assignment), charge, edits, .. }) = &decision {
            self.engine.read(|engine| {
                judgement.check_limits(
                    engine,
                    (one.namespace, assignment),
                    &one.demand(engine, edits),
                )
            });
            if charge.is_some() {
                judgement.deny_if_over_limit();
            }
        }
        judgement
    }
}
