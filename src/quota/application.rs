//! The applications in the quota cache: what each is charged, and where its waiting pods stand.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::shortfall::Demand;
use super::tree::{Payer, Tree};
use super::waiting::{AppRank, Head, Waiting};
use super::{AppRef, Member, Stage};
use crate::model::{QueueOrder, Resources};

/// The same id under another user is another application, so borrowing an id gains nothing.
#[derive(Clone, Default)]
pub struct Applications(HashMap<Arc<Payer>, HashMap<AppRef, Box<Application>>>);

#[derive(Clone)]
pub struct Application {
    pods: u32,
    /// The age of the oldest pod that it has had.
    submitted: i128,
    /// How many of its pods are charged. It runs while any is, which a new leader can tell too.
    pub charged: u32,
    used: Resources,
    /// Boxed, since most applications have no pod that waits.
    waiting: Option<Box<WaitingPods>>,
}

#[derive(Clone, Default)]
struct WaitingPods {
    by_cost: HashMap<Resources, BTreeSet<QueueOrder>>,
    /// The application's places in the waiting lines.
    places: Vec<(Demand, Head)>,
}

impl Applications {
    pub fn get(&self, member: &Member, payer: &Payer) -> Option<&Application> {
        self.0.get(payer)?.get(&member.id()).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, member: &Member, payer: &Payer) -> Option<&mut Application> {
        self.0.get_mut(payer)?.get_mut(&member.id()).map(Box::as_mut)
    }

    /// Counts a pod in. Returns the copy of its payer that all applications share.
    pub fn add_pod(&mut self, member: &Member, tree: &mut Tree) -> Arc<Payer> {
        let assignment = member.assignment();
        let of_payer = self.0.entry(tree.payer(&assignment.queue, &assignment.user).into());
        let payer = of_payer.key().clone();
        let application = of_payer.or_default().entry(member.id()).or_insert_with(|| {
            tree.enter(&payer.queue);
            tree.count_namespace(&payer.queue, &member.affiliation.namespace, true);
            Box::new(Application::new())
        });
        application.pods += 1;
        application.submitted = application.submitted.min(member.order.age());
        payer
    }

    /// Counts a pod out. Its application ends if that has no other.
    pub fn remove_pod(&mut self, member: &Member, payer: &Payer, tree: &mut Tree) {
        let Some(of_payer) = self.0.get_mut(payer) else { return };
        let Some(application) = of_payer.get_mut(&member.id()) else { return };
        application.pods -= 1;
        if application.pods > 0 {
            return;
        }
        of_payer.remove(&member.id());
        if of_payer.is_empty() {
            self.0.remove(payer);
        }
        tree.count_namespace(&payer.queue, &member.affiliation.namespace, false);
        tree.leave(&payer.queue);
    }
}

impl Application {
    fn new() -> Self {
        let used = Resources::default();
        Self { pods: 0, submitted: i128::MAX, charged: 0, used, waiting: None }
    }

    /// `None` if none of its pods waits.
    pub fn rank(&self) -> Option<AppRank> {
        let (_, (rank, _)) = self.waiting.as_ref()?.places.first()?;
        Some(*rank)
    }

    /// Its rank if the highest priority among its waiting pods is this.
    pub fn rank_with(&self, priority: i32, tree: &Tree, payer: &Payer) -> AppRank {
        let order = tree.get(&payer.queue).map(|queue| queue.settings.order).unwrap_or_default();
        let by_policy =
            if order.fair { tree.share(&payer.queue, &self.used) } else { self.submitted };
        let mut rank: AppRank = [-i128::from(priority), by_policy, self.submitted];
        if order.priority_second {
            rank.swap(0, 1);
        }
        rank
    }

    /// Counts the pod in or out at its present stage.
    pub fn count(&mut self, member: &Member, tree: &mut Tree, payer: &Payer, arrives: bool) {
        let Member { cost, order, stage, .. } = member;
        match stage {
            Stage::Idle => {}
            Stage::Charged => {
                let change = if arrives { Resources::add } else { Resources::subtract };
                change(&mut self.used, cost);
                tree.charge(payer, |usage| change(&mut usage.resources, cost));
                tree.note_charged(&payer.queue, order.priority(), arrives);
                if member.lasts {
                    tree.each_upward(&payer.queue, |queue| change(&mut queue.lasting, cost));
                }
                let was_running = self.charged > 0;
                self.charged = if arrives { self.charged + 1 } else { self.charged - 1 };
                match (was_running, self.charged > 0) {
                    (false, true) => tree.charge(payer, |usage| usage.applications += 1),
                    (true, false) => tree.charge(payer, |usage| usage.applications -= 1),
                    _ => {}
                }
            }
            Stage::Waiting => {
                tree.note_waiting(&payer.queue, cost, order.priority(), arrives);
                let by_cost = &mut self.waiting.get_or_insert_default().by_cost;
                let line = by_cost.entry(Resources::clone(cost)).or_default();
                if arrives {
                    line.insert(order.clone());
                } else if line.remove(order) && line.is_empty() {
                    by_cost.remove(&**cost);
                }
            }
        }
    }

    /// Any change to an application can move it in every line that it stands in.
    pub fn update_places(&mut self, tree: &Tree, payer: &Payer, lines: &mut Waiting) {
        let Some(mut waiting) = self.waiting.take() else { return };
        for (demand, head) in &waiting.places {
            lines.leave(demand, head);
        }
        waiting.places = self.places(&waiting, tree, payer);
        for (demand, head) in &waiting.places {
            lines.join(demand.clone(), head.clone());
        }
        self.waiting = Some(waiting).filter(|waiting| !waiting.places.is_empty());
    }

    fn places(&self, waiting: &WaitingPods, tree: &Tree, payer: &Payer) -> Vec<(Demand, Head)> {
        let heads =
            || waiting.by_cost.iter().filter_map(|(cost, pods)| Some((cost, pods.first()?)));
        let Some(priority) = heads().map(|(_, order)| order.priority()).max() else {
            return Vec::new();
        };
        let rank = self.rank_with(priority, tree, payer);
        let demand = |cost: &Resources| Demand {
            payer: payer.clone(),
            cost: cost.clone(),
            starts_application: self.charged == 0,
        };
        heads().map(|(cost, order)| (demand(cost), (rank, order.clone()))).collect()
    }
}
