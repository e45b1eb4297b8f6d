//! The queued pods, their applications, and what they are charged.
//!
//! Usage is the sum over members, so it can always be rebuilt from live pods.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::application::{Application, Applications};
use super::first_pods::FirstPod;
use super::shortfall::Demand;
use super::tree::{HeldQuota, Holder, Payer, Tree};
use super::waiting::{AppRank, Waiting};
use super::{AppRef, Config, LimitId, Member, Shortfall, Stage};
use crate::model::{
    AppId, Assignment, Namespace, NamespaceFacts, OfPod, PodTable, PodUid, QueueOrder, QueuePath,
    Resources, User,
};

#[derive(Clone, Default)]
pub struct QuotaCache {
    pub tree: Tree,
    members: PodTable<(Member, Arc<Payer>)>,
    /// Oldest first. Most applications are small, and a tree would take ten times the memory.
    by_id: HashMap<AppRef, VecDeque<PodUid>>,
    applications: Applications,
    waiting: Waiting,
    /// Applications whose first pods may have changed since [`QuotaCache::take_first_pods`].
    reordered: HashSet<AppRef>,
    /// Charged pods that are not bound, and what they are counted with as such.
    unbound: HashMap<PodUid, Arc<Resources>>,
}

impl OfPod for (Member, Arc<Payer>) {
    fn uid(&self) -> &PodUid {
        self.0.order.uid()
    }
}

impl QuotaCache {
    /// Every pod keeps its queue, which drains if the file no longer has it.
    pub fn reconfigure(&mut self, config: &Arc<Config>) {
        let tree = self.tree.reconfigured(config);
        let old = std::mem::replace(self, Self { tree, ..Self::default() });
        self.reordered = old.reordered;
        for (member, _) in old.members.into_rows() {
            let uid = member.order.uid().clone();
            self.insert(member);
            self.set_bound(&uid, !old.unbound.contains_key(&uid));
        }
    }

    pub fn set_held(&mut self, held: HeldQuota) {
        let old = std::mem::replace(&mut self.tree.held, held);
        for (queue, _) in old.iter().filter(|(queue, was)| self.tree.held.get(*queue) != Some(was))
        {
            self.waiting.reopen(queue);
        }
    }

    /// To be called again after any change to the pod's charge.
    pub fn set_bound(&mut self, uid: &PodUid, is_bound: bool) {
        let Some((member, payer)) = self.members.get(uid) else { return };
        let cost = (member.stage == Stage::Charged && !is_bound).then_some(&member.cost);
        if self.unbound.get(uid) == cost {
            return;
        }
        if let Some(old) = self.unbound.remove(uid) {
            self.tree.each_upward(&payer.queue, |queue| queue.unbound.subtract(&old));
        }
        if let Some(cost) = cost {
            self.unbound.insert(uid.clone(), cost.clone());
            self.tree.each_upward(&payer.queue, |queue| queue.unbound.add(cost));
        }
    }

    pub fn apply_namespace_quota(&mut self, queue: &QueuePath, namespace: &NamespaceFacts) {
        if self.tree.set_quota(queue, &namespace.quota) {
            self.waiting.reopen(queue);
        }
    }

    pub fn member(&self, uid: &PodUid) -> Option<&Member> {
        self.members.get(uid).map(|entry| &entry.0)
    }

    /// In no order.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.rows().iter().map(|(member, _)| member)
    }

    /// The pods that are charged against the limit.
    pub fn charged_to<'a>(&'a self, limit: &'a LimitId) -> impl Iterator<Item = &'a Member> {
        let counts = |payer: &Payer| {
            payer.queue.is_within(&limit.queue)
                && match &limit.holder {
                    Holder::Everyone => true,
                    Holder::User(user) => payer.user == *user,
                    Holder::Group(group) => payer.group.as_ref() == Some(group),
                }
        };
        let all = self.members.rows().iter();
        all.filter(move |(member, payer)| member.stage == Stage::Charged && counts(payer))
            .map(|(member, _)| member)
    }

    /// The place of the pod's application among those that wait for quota in its queue. Lower goes first.
    pub fn rank_of(&self, uid: &PodUid) -> Option<AppRank> {
        let (member, payer) = self.members.get(uid)?;
        let application = self.applications.get(member, payer)?;
        // A gang that is in line behind another does not ask for quota yet.
        let if_it_asked = || application.rank_with(member.order.priority(), &self.tree, payer);
        Some(application.rank().unwrap_or_else(if_it_asked))
    }

    pub fn is_only_charge_of_application(&self, uid: &PodUid) -> bool {
        self.members.get(uid).is_some_and(|(member, payer)| {
            self.applications.get(member, payer).is_some_and(|own| own.charged == 1)
        })
    }

    /// The oldest pod of each user among those with the id, oldest first.
    fn oldest_of_each_user(&self, id: &AppRef) -> impl Iterator<Item = &Member> {
        let mut users = BTreeSet::new();
        let pods = self.by_id.get(id).into_iter().flatten().filter_map(|uid| self.member(uid));
        pods.filter(move |member| users.insert(&member.assignment().user.name))
    }

    /// The oldest pod of the application that a new pod by `creator` would join.
    pub fn first_pod(&self, namespace: &Namespace, app: &AppId, creator: &User) -> Option<&Member> {
        self.oldest_of_each_user(&(namespace.clone(), app.clone()))
            .find(|member| member.affiliation.is_followed_by(creator))
    }

    /// What admission's copy of the first pods has to learn. An empty list removes an application.
    pub fn take_first_pods(&mut self) -> Vec<(AppRef, Box<[FirstPod]>)> {
        let first_pods = |id: AppRef| {
            let pods = self.oldest_of_each_user(&id).map(FirstPod::of).collect();
            (id, pods)
        };
        let changes = self.reordered.iter().cloned().map(first_pods).collect();
        self.reordered = HashSet::default();
        changes
    }

    /// Notes that a pod which comes or goes at `rank` may change its application's first pods. It cannot
    /// if the pod before it has the same user, or if it is an application by itself.
    fn note_reordering(&mut self, member: &Member, rank: usize) {
        let id = member.id();
        let before = rank.checked_sub(1).and_then(|at| self.member(self.by_id.get(&id)?.get(at)?));
        let user = &member.assignment().user.name;
        if PodUid::from(&*id.1) != *member.order.uid()
            && before.is_none_or(|before| before.assignment().user.name != *user)
        {
            self.reordered.insert(id);
        }
    }

    /// Where the pod stands, or would stand, among those with its id.
    fn rank_by_id(&self, member: &Member) -> usize {
        let is_older = |uid: &PodUid| {
            self.member(uid).is_some_and(|other| other.creation_order() < member.creation_order())
        };
        self.by_id.get(&member.id()).map_or(0, |pods| pods.partition_point(is_older))
    }

    pub fn insert(&mut self, mut member: Member) {
        let uid = member.order.uid().clone();
        let payer = self.applications.add_pod(&member, &mut self.tree);
        let rank = self.rank_by_id(&member);
        self.note_reordering(&member, rank);
        let pods = self.by_id.entry(member.id()).or_insert_with(|| VecDeque::with_capacity(2));
        let neighbour = pods.get(rank.saturating_sub(1)).and_then(|uid| self.members.get(uid));
        if let Some((alike, _)) =
            neighbour.filter(|(other, _)| other.affiliation == member.affiliation)
        {
            member.affiliation = alike.affiliation.clone();
        }
        pods.insert(rank, uid.clone());
        let stage = std::mem::replace(&mut member.stage, Stage::Idle);
        let cost = member.cost.clone();
        self.members.insert((member, payer));
        self.set(&uid, stage, &cost);
    }

    pub fn remove(&mut self, uid: &PodUid) {
        self.set_bound(uid, true);
        self.set(uid, Stage::Idle, &Arc::default());
        let Some(rank) = self.member(uid).map(|member| self.rank_by_id(member)) else { return };
        let Some((member, payer)) = self.members.remove(uid) else { return };
        self.note_reordering(&member, rank);
        if let Some(pods) = self.by_id.get_mut(&member.id()) {
            pods.remove(rank);
            if pods.is_empty() {
                self.by_id.remove(&member.id());
            }
        }
        self.applications.remove_pod(&member, &payer, &mut self.tree);
    }

    pub fn set(&mut self, uid: &PodUid, stage: Stage, cost: &Arc<Resources>) {
        let Some(old) = self.member(uid).filter(|old| (old.stage, &old.cost) != (stage, cost))
        else {
            return;
        };
        if old.stage == Stage::Charged {
            self.waiting.reopen(&old.assignment().queue.clone());
        }
        self.change(uid, |member, application, tree, payer| {
            application.count(member, tree, payer, false);
            (member.stage, member.cost) = (stage, cost.clone());
            application.count(member, tree, payer, true);
        });
    }

    pub fn set_lasts(&mut self, uid: &PodUid, lasts: bool) {
        if self.member(uid).is_some_and(|member| member.lasts != lasts) {
            self.change(uid, |member, application, tree, payer| {
                application.count(member, tree, payer, false);
                member.lasts = lasts;
                application.count(member, tree, payer, true);
            });
        }
    }

    fn change(
        &mut self,
        uid: &PodUid,
        change: impl FnOnce(&mut Member, &mut Application, &mut Tree, &Payer),
    ) {
        let Some((member, payer)) = self.members.get_mut(uid) else { return };
        let Some(application) = self.applications.get_mut(member, payer) else { return };
        change(member, application, &mut self.tree, payer);
        application.update_places(&self.tree, payer, &mut self.waiting);
    }

    /// Sets aside the waiting pods that do not fit, until room appears at the limit that stops them.
    /// Returns the first of each kind that is newly set aside, in no order.
    pub fn park_those_that_do_not_fit(&mut self) -> Vec<QueueOrder> {
        self.waiting.park(&self.tree)
    }

    /// The waiting pod whose turn it is, once those that do not fit are parked.
    pub fn next_waiting(&self) -> Option<PodUid> {
        self.waiting.next(&self.tree)
    }

    pub fn charge(&mut self, uid: &PodUid) {
        if let Some(cost) = self.member(uid).map(|member| member.cost.clone()) {
            self.set(uid, Stage::Charged, &cost);
        }
    }

    /// Undoes the charge of a pod that never left the gate.
    pub fn take_back(&mut self, uid: &PodUid) {
        let Some(cost) = self.member(uid).map(|member| member.cost.clone()) else { return };
        self.set(uid, Stage::Idle, &cost);
    }

    /// Whether the pod fits its queues' limits, if Reservations hold only `held` of them.
    pub fn fits_queues(&self, member: &Member, held: Option<&HeldQuota>) -> bool {
        let (demand, held) = (self.demand(member), held.unwrap_or(&self.tree.held));
        self.tree.shortfalls(&demand, held).next().is_none()
    }

    /// Every limit that keeps out a pod which is not charged.
    pub fn shortfalls(&self, member: &Member) -> Vec<Shortfall> {
        self.tree.shortfalls(&self.demand(member), &self.tree.held).collect()
    }

    /// The first pod of each kind that is short of a limit, in no order.
    pub fn firsts_short_of_quota(&self) -> impl Iterator<Item = &QueueOrder> {
        self.waiting.parked_firsts()
    }

    pub fn may_grant(&self) -> bool {
        self.open_lines() > 0
    }

    /// How many kinds of waiting pod are not known to be short of a limit.
    pub fn open_lines(&self) -> usize {
        self.waiting.open_lines()
    }

    fn demand(&self, member: &Member) -> Demand {
        let Assignment { queue, user, .. } = member.assignment();
        let payer = self.tree.payer(queue, user);
        let application = self.applications.get(member, &payer);
        let starts_application = application.is_none_or(|application| application.charged == 0);
        Demand { payer, cost: Resources::clone(&member.cost), starts_application }
    }

    /// What keeps this pod out, whether or not it is a member yet. A limit that it can never fit
    /// comes first.
    pub fn shortfall(
        &self,
        member: &Member,
        namespace: Option<&NamespaceFacts>,
    ) -> Option<Shortfall> {
        let (queue, demand) = (&member.assignment().queue, self.demand(member));
        // A queue that the pod would make has its limits from the start.
        let unmade = self.tree.get(queue).is_none().then(|| self.tree.with_only(queue, namespace));
        let shortfalls = unmade
            .iter()
            .flat_map(|tree| tree.shortfalls(&demand, &tree.held))
            .chain(self.tree.shortfalls(&demand, &self.tree.held));
        shortfalls.min_by_key(|shortfall| !shortfall.can_never_fit())
    }
}
