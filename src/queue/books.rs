//! The queued pods, their applications, and what they are charged.
//!
//! Usage is the sum over members, so it can always be rebuilt from live pods.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::shortfall::Demand;
use super::tree::{Payer, Tree};
use super::waiting::{AppRank, Head, Waiting};
use super::{Config, Shortfall};
use crate::model::{
    AppId, Assignment, Namespace, NamespaceFacts, QueuePath, Resources, Revision, Turn, Uid, User,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Behind someone else's gate: neither waiting for us nor charged.
    Idle,
    Waiting,
    Charged,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub namespace: Namespace,
    pub app: AppId,
    pub assignment: Assignment,
    pub service_account: SmolStr,
    pub turn: Turn,
    pub cost: Arc<Resources>,
    pub stage: Stage,
}

/// The same id under another user is another application, so borrowing an id gains nothing.
type AppKey = (Namespace, AppId, Arc<Payer>);

/// Age, except that within a second a submitter's pod comes before those that it made itself.
type Seniority = (i64, bool, Revision, Uid);

#[derive(Clone, Default)]
struct Application {
    pods: u32,
    submitted: i128,
    /// From its first charged pod until its last pod of any kind is gone.
    running: bool,
    used: Resources,
    waiting: HashMap<Resources, BTreeSet<Turn>>,
    /// Its places in the waiting lines.
    listed: Vec<(Demand, Head)>,
}

#[derive(Clone, Default)]
pub struct Books {
    pub tree: Tree,
    members: HashMap<Uid, (Box<Member>, Arc<Payer>)>,
    /// Sorted. Most applications are small, and a tree would take ten times the memory.
    by_id: HashMap<(Namespace, AppId), VecDeque<Seniority>>,
    applications: HashMap<AppKey, Box<Application>>,
    waiting: Waiting,
    /// Charged pods that no node can run.
    homeless: HashMap<Uid, Resources>,
}

impl Member {
    fn seniority(&self) -> Seniority {
        let made_by_itself =
            self.assignment.user.is_service_account(&self.namespace, &self.service_account);
        (self.turn.second(), made_by_itself, self.turn.revision(), self.turn.uid().clone())
    }

    fn leads(&self, creator: &User) -> bool {
        creator.follows(&self.assignment.user, &self.namespace, &self.service_account)
    }
}

impl Books {
    /// Every pod keeps its queue, which drains if the file no longer has it.
    pub fn reconfigure(&mut self, config: Arc<Config>) {
        let tree = self.tree.reconfigured(config);
        let old = std::mem::replace(self, Self { tree, ..Self::default() });
        for (uid, cost) in &old.homeless {
            self.set_homeless(uid, Some(cost));
        }
        for (member, payer) in old.members.into_values() {
            let key = (member.namespace.clone(), member.app.clone(), payer);
            let (uid, was_running) = (
                member.turn.uid().clone(),
                old.applications.get(&key).is_some_and(|app| app.running),
            );
            self.insert(*member);
            if was_running {
                self.change(&uid, |_, application, tree, payer| application.start(tree, payer));
            }
        }
    }

    pub fn set_capacity(&mut self, capacity: &Resources, is_limit: bool) {
        if (&self.tree.capacity, self.tree.capacity_is_limit) != (capacity, is_limit) {
            (self.tree.capacity, self.tree.capacity_is_limit) = (capacity.clone(), is_limit);
            self.waiting.reopen(&QueuePath::ROOT.into());
        }
    }

    pub fn keep(&mut self, kept: HashMap<QueuePath, Resources>) {
        let old = std::mem::replace(&mut self.tree.kept, kept);
        for (queue, _) in old.iter().filter(|(queue, was)| self.tree.kept.get(*queue) != Some(was))
        {
            self.waiting.reopen(queue);
        }
    }

    pub fn set_homeless(&mut self, uid: &Uid, cost: Option<&Resources>) {
        self.homeless.remove(uid).inspect(|old| self.tree.homeless.subtract(old));
        if let Some(cost) = cost {
            self.homeless.insert(uid.clone(), cost.clone());
            self.tree.homeless.add(cost);
            self.waiting.reopen(&QueuePath::ROOT.into());
        }
    }

    pub fn apply_namespace_quota(&mut self, queue: &QueuePath, namespace: &NamespaceFacts) {
        if self.tree.set_quota(queue, &namespace.quota) {
            self.waiting.reopen(queue);
        }
    }

    pub fn member(&self, uid: &Uid) -> Option<&Member> {
        self.members.get(uid).map(|(member, _)| &**member)
    }

    /// The oldest pod of the application that a new pod by `creator` would join.
    pub fn lead(&self, namespace: &Namespace, app: &AppId, creator: &User) -> Option<&Member> {
        let pods = self.by_id.get(&(namespace.clone(), app.clone()))?;
        let mut users = BTreeSet::new();
        let mut oldest_of_each = (pods.iter().filter_map(|(.., uid)| self.member(uid)))
            .filter(|member| users.insert(&member.assignment.user.name));
        oldest_of_each.find(|member| member.leads(creator))
    }

    pub fn insert(&mut self, mut member: Member) {
        let (uid, queue) = (member.turn.uid().clone(), &member.assignment.queue);
        let payer = Arc::new(self.tree.payer(queue, &member.assignment.user));
        let id = (member.namespace.clone(), member.app.clone());
        let entry = self.applications.entry((id.0.clone(), id.1.clone(), payer));
        let payer = entry.key().2.clone();
        let application = entry.or_insert_with(|| {
            self.tree.enter(queue);
            Box::new(Application { submitted: i128::MAX, ..Application::default() })
        });
        application.pods += 1;
        application.submitted = application.submitted.min(member.turn.age());
        let (pods, seniority) = (
            self.by_id.entry(id).or_insert_with(|| VecDeque::with_capacity(2)),
            member.seniority(),
        );
        pods.insert(pods.partition_point(|older| *older < seniority), seniority);
        let (stage, cost) =
            (std::mem::replace(&mut member.stage, Stage::Idle), member.cost.clone());
        self.members.insert(uid.clone(), (Box::new(member), payer));
        self.set(&uid, stage, &cost);
    }

    pub fn remove(&mut self, uid: &Uid) {
        self.set_homeless(uid, None);
        self.set(uid, Stage::Idle, &Arc::default());
        let Some((member, payer)) = self.members.remove(uid) else { return };
        let (seniority, id) = (member.seniority(), (member.namespace, member.app));
        let emptied = self.by_id.get_mut(&id).and_then(|pods| {
            pods.remove(pods.binary_search(&seniority).ok()?);
            pods.is_empty().then_some(())
        });
        if emptied.is_some() {
            self.by_id.remove(&id);
        }
        let key = (id.0, id.1, payer);
        let Some(application) = self.applications.get_mut(&key) else { return };
        application.pods -= 1;
        if application.pods == 0 {
            if application.running {
                self.tree.charge(&key.2, |usage| usage.applications -= 1);
                self.waiting.reopen(&key.2.queue);
            }
            self.tree.leave(&key.2.queue);
            self.applications.remove(&key);
        }
    }

    pub fn set(&mut self, uid: &Uid, stage: Stage, cost: &Arc<Resources>) {
        let Some(old) = self.member(uid).filter(|old| (old.stage, &old.cost) != (stage, cost))
        else {
            return;
        };
        if old.stage == Stage::Charged {
            self.waiting.reopen(&old.assignment.queue.clone());
        }
        self.change(uid, |member, application, tree, payer| {
            application.count(member, tree, payer, false);
            (member.stage, member.cost) = (stage, cost.clone());
            application.count(member, tree, payer, true);
        });
    }

    /// Any change to an application can move it in every line that it stands in.
    fn change(
        &mut self,
        uid: &Uid,
        change: impl FnOnce(&mut Member, &mut Application, &mut Tree, &Payer),
    ) {
        let Some((member, payer)) = self.members.get_mut(uid) else { return };
        let key = (member.namespace.clone(), member.app.clone(), payer.clone());
        let Some(application) = self.applications.get_mut(&key) else { return };
        change(member, application, &mut self.tree, payer);
        let places = application.places(&self.tree, payer);
        for (demand, head) in std::mem::replace(&mut application.listed, places) {
            self.waiting.leave(&demand, &head);
        }
        for (demand, head) in &application.listed {
            self.waiting.join(demand.clone(), head.clone());
        }
    }

    /// Charges the next waiting pod that fits.
    pub fn grant_next(&mut self) -> Option<Uid> {
        let uid = self.waiting.next(&self.tree)?;
        let cost = self.member(&uid)?.cost.clone();
        self.set(&uid, Stage::Charged, &cost);
        Some(uid)
    }

    /// For a pod whose quota, and whose room in the cluster, were set aside for it.
    pub fn grant_out_of_turn(&mut self, uid: &Uid) -> bool {
        let fits =
            |member: &&Member| self.shortfall(member, None).is_none_or(|limit| limit.is_capacity());
        let cost = self.member(uid).filter(fits).map(|member| member.cost.clone());
        cost.inspect(|cost| self.set(uid, Stage::Charged, cost)).is_some()
    }

    /// A waiting pod's place among those of its queue, from 1, and how many those are.
    pub fn place_in_line(&self, uid: &Uid) -> Option<(usize, usize)> {
        let queue = &self.member(uid)?.assignment.queue;
        let mut line = Vec::new();
        for (_, application) in self.applications.iter().filter(|(key, _)| key.2.queue == *queue) {
            if let Some((_, (rank, _))) = application.listed.first() {
                line.extend(application.waiting.values().flatten().map(|turn| (rank, turn)));
            }
        }
        let own = line.iter().find(|(_, turn)| turn.uid() == uid)?;
        Some((line.iter().filter(|other| *other <= own).count(), line.len()))
    }

    pub fn may_grant(&self) -> bool {
        self.waiting.has_open_lines()
    }

    /// What keeps this pod out, whether or not it is a member yet. A limit that it can never fit
    /// comes first, and the cluster's capacity last.
    pub fn shortfall(
        &self,
        member: &Member,
        namespace: Option<&NamespaceFacts>,
    ) -> Option<Shortfall> {
        let Member { assignment: Assignment { queue, user, .. }, .. } = member;
        let payer = self.tree.payer(queue, user);
        let application = self.applications.get(&(
            member.namespace.clone(),
            member.app.clone(),
            payer.clone().into(),
        ));
        let starts_application = !application.is_some_and(|application| application.running);
        let demand = Demand { payer, cost: Resources::clone(&member.cost), starts_application };

        // A queue that the pod would make has its limits from the start.
        let unmade = self.tree.get(queue).is_none().then(|| self.tree.with_only(queue, namespace));
        let shortfalls = unmade
            .iter()
            .flat_map(|tree| tree.shortfalls(&demand))
            .chain(self.tree.shortfalls(&demand));
        shortfalls.min_by_key(|shortfall| (!shortfall.can_never_fit(), shortfall.is_capacity()))
    }
}

impl Application {
    fn start(&mut self, tree: &mut Tree, payer: &Payer) {
        if !std::mem::replace(&mut self.running, true) {
            tree.charge(payer, |usage| usage.applications += 1);
        }
    }

    /// Counts the pod in or out at its present stage.
    fn count(&mut self, member: &Member, tree: &mut Tree, payer: &Payer, arrives: bool) {
        let Member { cost, turn, stage, .. } = member;
        match stage {
            Stage::Idle => {}
            Stage::Charged => {
                let change = if arrives { Resources::add } else { Resources::subtract };
                change(&mut self.used, cost);
                tree.charge(payer, |usage| change(&mut usage.resources, cost));
                self.start(tree, payer);
            }
            Stage::Waiting => {
                tree.note_waiting(&payer.queue, cost, turn.priority(), arrives);
                let line = self.waiting.entry(Resources::clone(cost)).or_default();
                if arrives {
                    line.insert(turn.clone());
                } else if line.remove(turn) && line.is_empty() {
                    self.waiting.remove(&**cost);
                }
            }
        }
    }

    fn places(&self, tree: &Tree, payer: &Payer) -> Vec<(Demand, Head)> {
        let heads = || self.waiting.iter().filter_map(|(cost, turns)| Some((cost, turns.first()?)));
        let Some(priority) = heads().map(|(_, turn)| turn.priority()).max() else {
            return Vec::new();
        };
        let order = tree.get(&payer.queue).map(|queue| queue.settings.order).unwrap_or_default();
        let by_policy =
            if order.fair { tree.share(&payer.queue, &self.used) } else { self.submitted };
        let mut rank: AppRank = [-i128::from(priority), by_policy, self.submitted];
        if order.priority_second {
            rank.swap(0, 1);
        }
        let demand = |cost: &Resources| Demand {
            payer: payer.clone(),
            cost: cost.clone(),
            starts_application: !self.running,
        };
        heads().map(|(cost, turn)| (demand(cost), (rank, turn.clone()))).collect()
    }
}
